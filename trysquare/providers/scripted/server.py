"""The HTTP side of the scripted provider. A request's path names its script and its run."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from trysquare.providers.scripted import chat, messages, responses
from trysquare.providers.scripted.script import ModelRequest, Script, load_script
from trysquare.scenario.arm import Blob

_PROTOCOLS = {
    "v1/chat/completions": (chat.read, chat.stream),
    "v1/messages": (messages.read, messages.stream),
    "v1/responses": (responses.read, responses.stream),
}
BYTES_PER_TOKEN = 4


class ScriptedServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.scripts: dict[str, Script] = {}
        self.heard: dict[str, list[ModelRequest]] = {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def endpoint(self, script: Blob | None, run: str) -> str:
        key = script.digest if script else "default"
        if key not in self.scripts:
            self.scripts[key] = load_script(script)
        return f"http://127.0.0.1:{self.server_port}/{key}/{run}"

    def listen_to(self, run: str) -> list[ModelRequest]:
        """A list that will hold the run's requests. Those of other runs are not kept."""
        return self.heard.setdefault(run, [])

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """An agent that is stopped drops its connection, which is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: ScriptedServer

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            _, key, run, route = self.path.partition("?")[0].split("/", 3)
            script, (read, stream) = self.server.scripts[key], _PROTOCOLS[route]
            request = read(json.loads(body))
        except (LookupError, TypeError, ValueError) as error:
            return self._fail(404, f"the scripted provider cannot answer this request: {error!r}")
        if run in self.server.heard:
            self.server.heard[run].append(request)
        step = script.next_step(request, run)
        if step.fail:
            return self._fail(step.fail, step.say or "scripted failure")
        written = len(step.model_dump_json(include={"bash", "arguments", "say"}))
        events = stream(request, step, len(body) // BYTES_PER_TOKEN, written // BYTES_PER_TOKEN)
        return self._send(200, "text/event-stream", "".join(events))

    def _fail(self, status: int, message: str) -> None:
        error = {"type": "error", "error": {"type": "api_error", "message": message}}
        self._send(status, "application/json", json.dumps(error))

    def _send(self, status: int, kind: str, text: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass
