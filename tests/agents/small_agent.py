"""A whole agent under the `command` contract. It reports after each turn, so a timeout keeps its usage."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

settings = json.loads(Path(sys.argv[1]).read_text())
files = [Path(settings["context"])] if settings["context"] else []
files += Path(settings["skills"]).glob("*/SKILL.md") if settings["skills"] else []
system = "\n".join([settings["system"] or "You are an agent.", *(path.read_text() for path in files)])
messages = [{"role": "system", "content": system}, {"role": "user", "content": sys.stdin.read()}]
url = f"{settings['endpoint'] or os.environ['ACME_URL']}/chat/completions"
usage, calls = Counter(), True

while calls:
    if usage["turns"] == settings.get("max_turns"):
        print(json.dumps({"usage": usage, "model": settings["model"], "ended": "limit"}))
        break
    body = {"model": settings["model"], "reasoning_effort": settings["thinking"], "messages": messages}
    key = {"Authorization": f"Bearer {os.environ.get('ACME_KEY')}"}
    try:
        with urlopen(Request(url, json.dumps(body).encode(), key)) as answer:
            chunk = json.loads(answer.readline().removeprefix(b"data: "))
    except HTTPError as error:
        print(json.dumps({"usage": usage, "error": f"{error.code} {error.read().decode()}"}))
        break
    counted, reply = chunk["usage"], chunk["choices"][0]["delta"]
    cached = counted.get("prompt_tokens_details", {}).get("cached_tokens", 0)
    usage.update(input=counted["prompt_tokens"] - cached, cacheRead=cached)
    usage.update(output=counted["completion_tokens"], turns=1)
    print(json.dumps({"usage": usage, "response": reply["content"], "model": chunk["model"]}), flush=True)
    messages.append(reply)
    for call in (calls := reply.get("tool_calls", [])):
        command = json.loads(call["function"]["arguments"])["command"]
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": done.stdout})
