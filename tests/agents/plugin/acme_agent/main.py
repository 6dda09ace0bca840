"""The agent itself, which makes one request and does as its context says."""

import json
import sys
from pathlib import Path
from urllib.request import Request, urlopen

settings = json.loads(Path(sys.argv[1]).read_text())
body = {"model": settings["model"], "messages": [{"role": "user", "content": sys.stdin.read()}]}
with urlopen(Request(f"{settings['endpoint']}/chat/completions", json.dumps(body).encode())) as answer:
    usage = json.loads(answer.readline().removeprefix(b"data: "))["usage"]
Path("ruled.txt" if settings["context"] else "other.txt").write_text("y\n")
counts = {"input": usage["prompt_tokens"], "output": usage["completion_tokens"], "turns": 1}
print(json.dumps({"usage": counts, "response": "Acme has done it."}))
