"""A provider on loopback that speaks three protocols, shares no code with the product, and keeps accounts."""

import json
import threading
from collections import Counter
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-made-up-0123456789abcdef"


@dataclass
class Request:
    route: str
    body: dict
    key: str
    headers: object
    path: str

    @property
    def text(self):
        return json.dumps(self.body)

    @property
    def turn(self):
        if self.route == "responses":
            return sum(item.get("type", "").endswith("_call") for item in self.body["input"])
        return sum(message["role"] == "assistant" for message in self.body["messages"])


def text_of(request, *roles):
    """The text of a chat completion's messages, from these roles or from all."""
    texts = []
    for message in request.body["messages"]:
        if roles and message["role"] not in roles:
            continue
        content = message.get("content") or ""
        texts.append(content if isinstance(content, str) else "".join(b.get("text", "") for b in content))
    return "\n".join(texts)


def bash(command, **more):
    return {"bash": command, **more}


def in_turn(*replies):
    """Gives these replies in order in each conversation, then says that it is done."""
    return lambda request: replies[request.turn] if request.turn < len(replies) else {"say": "Done."}


class Provider(ThreadingHTTPServer):
    """`reply(request)` gives a dict with: say, bash, tool and arguments, status, model, usage, cut, void or drop.

    `error` adds to the error that comes with a `status`, and `headers` to its headers. `stop` is the
    protocol's own word for why a reply ends, which on `responses` is the code of a failed one.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.requests, self.billed, self.keys = [], Counter(), {KEY}
        self.renewal = {}
        self.flat_usage = None
        self.reply = in_turn({"bash": "echo 'a = 2' > app.py"})
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def declare(self, folder, key=KEY, **model):
        """Names this server `acme` in a pi directory."""
        cost = {"input": 1, "output": 10, "cacheRead": 0, "cacheWrite": 0}
        models = [{"id": "m-1", "cost": cost, **model}, {"id": "thinker", "reasoning": True}]
        acme = {"baseUrl": f"{self.url}/v1", "api": "openai-completions", "models": models}
        if key:
            acme["apiKey"] = key
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "models.json").write_text(json.dumps({"providers": {"acme": acme}}))

    @property
    def conversations(self):
        """The first request of each."""
        return [request for request in self.requests if request.turn == 0]

    def bill(self, route, given=None):
        """Unless they are given, the figures differ from each other and by reply, so that no mix-up adds up."""
        with self.lock:
            number = self.billed["turns"] + 1
            usage = {"input": 1000 + number, "output": 50 + number, "cacheRead": 300 + number}
            usage["cacheWrite"] = 20 + number if route == "messages" else 0
            usage = Counter(given or self.flat_usage or usage)
            self.billed.update(usage, turns=1)
        return number, usage


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        route = self.path.partition("?")[0].rpartition("/")[2]
        if route == "token":
            return self.send(200, "application/json", json.dumps(self.server.renewal))
        if route not in PROTOCOLS:
            return self.send(404, "application/json", "{}")
        key = self.headers.get("X-Api-Key") or self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.server.requests.append(request := Request(route, body, key, self.headers, self.path))
        refused = {
            "status": 401,
            "say": "Incorrect API key provided",
            "error": {"type": "authentication_error"},
        }
        reply = self.server.reply(request) if key in self.server.keys else refused
        if "status" in reply:
            error = {"type": "api_error", "message": reply["say"]} | reply.get("error", {})
            text = json.dumps({"type": "error", "error": error})
            return self.send(reply["status"], "application/json", text, headers=reply.get("headers"))
        free = len(self.server.requests), Counter()
        bill = free if "void" in reply or "drop" in reply else self.server.bill(route, reply.get("usage"))
        events = list(PROTOCOLS[route]({"model": body["model"]} | reply, *bill))
        if "drop" in reply:
            del events[-2:]
        lines = (
            f"event: {e['type']}\n" * (route != "completions") + f"data: {json.dumps(e)}\n\n" for e in events
        )
        text = "".join(lines) + "data: [DONE]\n\n" * (route == "completions")
        return self.send(200, "text/event-stream", text, reply.get("model"))

    def send(self, status, kind, body, model=None, headers=None):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        for header in (headers or {}).items():
            self.send_header(*header)
        if model:
            self.send_header("OpenAI-Model", model)
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def call_in(reply, shell, argument):
    if "bash" in reply:
        return shell, json.dumps({argument: reply["bash"]})
    return reply.get("tool"), json.dumps(reply.get("arguments"))


def completions(reply, number, usage):
    name, arguments = call_in(reply, "bash", "command")
    delta = {"role": "assistant", "content": reply.get("say")}
    if name:
        function = {"name": name, "arguments": arguments}
        delta["tool_calls"] = [{"index": 0, "id": f"c{number}", "type": "function", "function": function}]
    finish = "length" if "cut" in reply else "tool_calls" if name else "stop"
    counted = {
        "prompt_tokens": usage["input"] + usage["cacheRead"],
        "prompt_tokens_details": {"cached_tokens": usage["cacheRead"]},
        "completion_tokens": usage["output"],
    }
    choice = {"index": 0, "delta": delta, "finish_reason": reply.get("stop", finish)}
    yield {"type": "chunk", "id": "x", "model": reply["model"], "choices": [choice], "usage": counted}


def messages(reply, number, usage):
    name, arguments = call_in(reply, "Bash", "command")
    counted = {
        "input_tokens": usage["input"],
        "cache_read_input_tokens": usage["cacheRead"],
        "cache_creation_input_tokens": usage["cacheWrite"],
        "output_tokens": min(1, usage["output"]),
    }
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": reply["model"]}
    yield {"type": "message_start", "message": message | {"content": [], "usage": counted}}
    blocks = []
    if "say" in reply:
        blocks.append(({"type": "text", "text": ""}, {"type": "text_delta", "text": reply["say"]}))
    if name:
        block = {"type": "tool_use", "id": f"toolu_{number}", "name": name, "input": {}}
        blocks.append((block, {"type": "input_json_delta", "partial_json": arguments}))
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = "max_tokens" if "cut" in reply else "tool_use" if name else "end_turn"
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": reply.get("stop", stop)},
        "usage": {"output_tokens": usage["output"]},
    }
    yield {"type": "message_stop"}


def responses(reply, number, usage):
    name, arguments = call_in(reply, "exec_command", "cmd")
    response = {"id": f"resp_{number}", "model": reply["model"]}
    yield {"type": "response.created", "response": response}
    if "stop" in reply:
        error = {"code": reply["stop"], "message": reply["say"]}
        yield {"type": "response.failed", "response": response | {"error": error}}
        return
    items = []
    if "say" in reply:
        content = [{"type": "output_text", "text": reply["say"]}]
        items.append({"type": "message", "role": "assistant", "content": content})
    if name:
        call = {"call_id": f"call_{number}", "name": name} | (
            {"namespace": reply["in"]} if "in" in reply else {}
        )
        if isinstance(text := reply.get("arguments"), str):
            items.append(call | {"type": "custom_tool_call", "input": text})
        else:
            items.append(call | {"type": "function_call", "arguments": arguments})
    for item in items:
        yield {"type": "response.output_item.done", "item": item}
    response["usage"] = {
        "input_tokens": usage["input"] + usage["cacheRead"],
        "input_tokens_details": {"cached_tokens": usage["cacheRead"]},
        "output_tokens": usage["output"],
        "output_tokens_details": {"reasoning_tokens": usage["output"] // 7},
        "total_tokens": sum(usage.values()),
    }
    if "cut" in reply:
        response["incomplete_details"] = {"reason": "max_output_tokens"}
    yield {"type": "response.incomplete" if "cut" in reply else "response.completed", "response": response}


PROTOCOLS = {"completions": completions, "messages": messages, "responses": responses}


def clarity_judge(rubric="Is it clear?"):
    """The table of a judge that this provider answers for."""
    return {"mode": "judge", "metrics": ["clear"], "provider": "acme", "model": "m-1", "rubric": rubric}
