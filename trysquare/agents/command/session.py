"""The session that is made up for a command. Validators load this, so it needs the standard library only."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from trysquare.agents.transcript import Message, Transcript, amount
from trysquare.usage import Usage


def read(records: Iterable[dict[str, Any]]) -> Transcript:
    transcript = Transcript(lists_tools=False)
    for record in records:
        if record["type"] == "command":
            transcript.events.append(Message("user", str(record["prompt"])))
        elif record["type"] == "output":
            transcript.events.append(Message("raw", str(record["text"])))
        elif record["type"] == "report":
            report = record["report"]
            given = {each.name: amount((report.get("usage") or {}).get(each.name)) for each in fields(Usage)}
            counts = {name: int(value) for name, value in given.items()}
            transcript.usage = replace(Usage(**counts), cost=float(given["cost"]))
            transcript.response = str(report.get("response") or "")
            transcript.error = str(report["error"]) if report.get("error") else None
            transcript.stale = bool(record.get("stale"))
            transcript.model = str(report["model"]) if report.get("model") else None
            transcript.events.append(Message("assistant", transcript.response))
    return transcript
