"""The session that is made up for a command. Validators load this, so it needs the standard library only."""

import json
from collections.abc import Iterable
from typing import Any

from trysquare.agents.transcript import Cause, Fault, Message, SessionFormat, Transcript, amount, fault_in
from trysquare.usage import Request, Usage

_CAUSES = {"limit": Cause.OWN_LIMIT, "overflow": Cause.OVERFLOW, "refusal": Cause.REFUSAL}
_COUNTS = ("input", "output", "cacheRead", "cacheWrite", "turns", "retries")
_ENDINGS = ("finished", "length", *_CAUSES)


def read(records: Iterable[dict[str, Any]]) -> Transcript:
    transcript = Transcript(lists_tools=False)
    for record in records:
        if record["type"] == "command":
            transcript.events.append(Message("user", str(record["prompt"])))
        elif record["type"] == "output":
            transcript.events.append(Message("raw", str(record["text"])))
        elif record["type"] == "report":
            _read_report(record, transcript)
    return transcript


def _read_report(record: dict[str, Any], transcript: Transcript) -> None:
    report = record["report"]
    given = report.get("usage") or {}
    counts = {name: int(amount(given.get(name))) for name in _COUNTS}
    usage = Usage(**counts, cost=float(amount(given.get("cost"))))
    transcript.bill(Request(usage, model=str(report.get("model") or "")))
    transcript.response = str(report.get("response") or "")
    transcript.events.append(Message("assistant", transcript.response))
    transcript.stale = bool(record.get("stale"))
    _read_ending(report, transcript)
    # Any other value tells nothing, and is no reason to lose a paid run.
    skills = report.get("skills")
    if isinstance(skills, list) and all(isinstance(name, str) for name in skills):
        transcript.reported_skills = list(dict.fromkeys([*(transcript.reported_skills or ()), *skills]))
    for model in [*record.get("earlier_models", ()), report.get("model")]:
        if model:
            transcript.answered_by(str(model))


def _read_ending(report: dict[str, Any], transcript: Transcript) -> None:
    ended, error = report.get("ended") or "finished", str(report.get("error") or "")
    if ended not in _ENDINGS:
        transcript.misreport = (
            f'its report has "ended": {json.dumps(ended)}. Use one of: {", ".join(_ENDINGS)}'
        )
    transcript.cut = ended == "length"
    if cause := _CAUSES.get(str(ended)):
        transcript.fault = Fault(cause, error or f'its report has "ended": "{ended}"')
    elif error and not transcript.cut:
        transcript.fault = fault_in(error)


FORMAT = SessionFormat("command", read, lists_tools=False)
