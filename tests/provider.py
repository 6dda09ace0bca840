"""An OpenAI-compatible server on loopback that shares no code with the product, and records what it is sent."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-made-up-0123456789abcdef"


def bash(command, **more):
    return {"tool": "bash", "arguments": {"command": command}, **more}


def text_of(request, *roles):
    parts = (m.get("content") or "" for m in request["messages"] if not roles or m["role"] in roles)
    return "\n".join(p if isinstance(p, str) else "".join(b.get("text", "") for b in p) for p in parts)


def turn_of(request):
    return sum(message["role"] == "assistant" for message in request["messages"])


def in_turn(*replies):
    """Gives these replies in order in each conversation, then says that it is done."""
    return lambda request: replies[turn] if (turn := turn_of(request)) < len(replies) else {"say": "Done."}


class Provider(ThreadingHTTPServer):
    """`reply(request)` gives a dict with: say, tool and arguments, status, finish, usage or model."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests = []
        self.reply = in_turn(bash("echo 'a = 2' > app.py"))
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        if not self.closing.is_set():
            super().handle_error(request, client_address)

    def declare(self, folder, key=KEY, **model):
        cost = {"input": 1, "output": 10, "cacheRead": 0, "cacheWrite": 0}
        models = [{"id": "m-1", "cost": cost, **model}, {"id": "thinker", "reasoning": True}]
        acme = {
            "baseUrl": self.url,
            "api": "openai-completions",
            "models": models,
            **({"apiKey": key} if key else {}),
        }
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "models.json").write_text(json.dumps({"providers": {"acme": acme}}))

    @property
    def conversations(self):
        """The first request of each."""
        return [request for request in self.requests if turn_of(request) == 0]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        authorised = self.headers.get("Authorization") == f"Bearer {KEY}"
        reply = (
            self.server.reply(request) if authorised else {"status": 401, "say": "Incorrect API key provided"}
        )
        if "status" in reply:
            return self.send(
                reply["status"], "application/json", json.dumps({"error": {"message": reply["say"]}})
            )
        delta = {"role": "assistant", "content": reply.get("say")}
        if "tool" in reply:
            function = {"name": reply["tool"], "arguments": json.dumps(reply["arguments"])}
            delta["tool_calls"] = [
                {"index": 0, "id": f"c{turn_of(request)}", "type": "function", "function": function}
            ]
        finish = reply.get("finish", "tool_calls" if "tool" in reply else "stop")
        chunk = {
            "id": "x",
            "model": reply.get("model", request["model"]),
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish}],
            "usage": reply.get("usage", {"prompt_tokens": 1000, "completion_tokens": 50}),
        }
        return self.send(200, "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n")

    def send(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass
