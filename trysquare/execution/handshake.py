"""A program that greets MCP servers as an agent would. It runs in the agent's tree and sandbox.

It reads a JSON list of servers, and prints a JSON object that says why each one that failed did.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import urllib.error
import urllib.request
from contextlib import suppress
from typing import Any

Server = dict[str, Any]

NO_ANSWER = "it did not answer in time"
_CLIENT = {"name": "trysquare", "version": "1"}
_GREETING = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": _CLIENT},
}
# A server of another revision of the protocol may reject the greeting, and still serve an agent.
_REJECTIONS = (400, 405, 406, 415)


def _expand(text: str) -> str:
    """Fills in `${NAME}` and `${NAME:-default}`."""
    return re.sub(
        r"\$\{(\w+)(?::-([^}]*))?\}", lambda found: os.environ.get(found[1]) or found[2] or "", text
    )


def _values(table: dict[str, str]) -> dict[str, str]:
    """A value that starts with `!` is a command that prints it."""
    values = {}
    for name, value in table.items():
        values[name] = subprocess.getoutput(value[1:]) if value.startswith("!") else _expand(value)
    return values


def _is_reply(line: bytes) -> bool:
    try:
        reply = json.loads(line)
    except ValueError:
        return False
    return isinstance(reply, dict) and reply.get("id") == 1 and "method" not in reply


def _start(server: Server) -> str:
    """Starts a server that speaks on its standard streams, and returns its problem, if any."""
    argv = [os.path.expanduser(_expand(word)) for word in server["command"]]
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            argv,
            cwd=os.path.expanduser(_expand(server["cwd"])),
            env=os.environ | server["agent_env"] | _values(server["env"]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            bufsize=0,
        )
        assert process.stdin and process.stdout
        with suppress(BrokenPipeError):  # It has exited already, and what it printed tells why.
            process.stdin.write(json.dumps(_GREETING).encode() + b"\n")
        if any(map(_is_reply, process.stdout)):
            return ""
        status = process.wait()
        errors.seek(0)
        return f"it exited with {status}. {errors.read().decode(errors='replace')}"


def _call(server: Server) -> str:
    """Calls a server that has a URL, and returns its problem, if any."""
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    headers |= {"User-Agent": _CLIENT["name"], **_values(server["headers"])}
    body = None if server["uses_sse"] else json.dumps(_GREETING).encode()
    try:
        urllib.request.urlopen(urllib.request.Request(_expand(server["url"]), body, headers)).close()
    except urllib.error.HTTPError as error:
        if error.code >= 400 and error.code not in _REJECTIONS:
            return f"it answered HTTP {error.code}"
    return ""


def _greet(server: Server, problems: dict[str, str]) -> None:
    try:
        problems[server["name"]] = _start(server) if server["command"] else _call(server)
    except FileNotFoundError as error:
        problems[server["name"]] = f"{error.filename} was not found"
    except Exception as error:  # noqa: BLE001 (whatever went wrong is the answer)
        problems[server["name"]] = str(error) or type(error).__name__


def main() -> None:
    servers = json.load(sys.stdin)
    os.environ["CLAUDE_PROJECT_DIR"] = os.getcwd()
    problems = {server["name"]: NO_ANSWER for server in servers}
    threads = [threading.Thread(target=_greet, args=(server, problems), daemon=True) for server in servers]
    began = time.monotonic()
    for thread in threads:
        thread.start()
    for thread, server in zip(threads, servers, strict=True):
        thread.join(max(0, began + server["timeout"] - time.monotonic()))
    failed = {name: problem for name, problem in dict(problems).items() if problem}
    print(json.dumps(failed), flush=True)
    os._exit(0)  # Its keeper ends the servers.


if __name__ == "__main__":
    main()
