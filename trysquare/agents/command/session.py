"""The session that is made up for a command. Validators load this, so it needs the standard library only."""

import json
from collections.abc import Iterable
from typing import Any

from trysquare.agents.command.atif import Json, from_atif
from trysquare.agents.transcript import Cause, Fault, Message, SessionFormat, Transcript, amount, fault_in
from trysquare.usage import Request, Usage

_CAUSES = {"limit": Cause.OWN_LIMIT, "overflow": Cause.OVERFLOW, "refusal": Cause.REFUSAL}
_COUNTS = ("input", "output", "cacheRead", "cacheWrite", "turns", "retries")
_ENDINGS = ("finished", "length", *_CAUSES)
_LONGEST_PIECE = 20_000
"""What a page shows of one event without cutting it."""


def read(records: Iterable[dict[str, Any]]) -> Transcript:
    transcript = Transcript(lists_tools=False)
    turns = trajectories = 0
    prompt, earlier = "", None
    for record in records:
        if record["type"] == "command":
            turns, prompt = turns + 1, str(record["prompt"])
            transcript.events.append(Message("user", prompt))
        elif record["type"] == "output":
            _read_output(record, transcript)
        elif record["type"] == "trajectory":
            transcript.missing = transcript.missing or str(record.get("problem", ""))
            if "atif" in record:
                _read_trajectory(record, prompt, earlier, transcript)
                trajectories, earlier = trajectories + 1, record["atif"]
        elif record["type"] == "report":
            _read_report(record, transcript)
    if 0 < trajectories < turns:
        transcript.missing = transcript.missing or 'the report of one of its turns has no "trajectory"'
    # A report with no turn is at fault for its usage, and must not pass for an agent that asked nothing.
    transcript.lists_tools &= transcript.usage.turns > 0
    return transcript


def _read_output(record: dict[str, Any], transcript: Transcript) -> None:
    """Long output becomes several events, which part at line ends where there are some."""
    if record.get("cut"):
        transcript.events.append(Message("raw", "The start of its output is left out."))
    text = str(record["text"])
    while len(text) > _LONGEST_PIECE:
        piece = text[:_LONGEST_PIECE].rpartition("\n")[0] or text[:_LONGEST_PIECE]
        transcript.events.append(Message("raw", piece))
        text = text[len(piece) :].removeprefix("\n")
    transcript.events.append(Message("raw", text))


def _read_trajectory(
    record: dict[str, Any], prompt: str, earlier: Json | None, transcript: Transcript
) -> None:
    """Adds what is new in one turn's trajectory. The session has the prompt already, and the report the usage."""
    own = from_atif(record["atif"], earlier)
    for event in own.events:
        if isinstance(event, Message) and event.role == "user" and event.text.strip() == prompt.strip():
            own.events.remove(event)
            break
    transcript.events += own.events
    transcript.lists_tools |= own.lists_tools
    transcript.missing = transcript.missing or own.missing
    transcript.cwd = own.cwd or str(record["cwd"])
    _add_skills(own.reported_skills, transcript)


def _add_skills(skills: object, transcript: Transcript) -> None:
    """Any other value than a list of names tells nothing, and is no reason to lose a paid run."""
    if isinstance(skills, list) and all(isinstance(name, str) for name in skills):
        transcript.reported_skills = list(dict.fromkeys([*(transcript.reported_skills or ()), *skills]))


def _has_just_said(text: str, transcript: Transcript) -> bool:
    for event in reversed(transcript.events):
        if isinstance(event, Message) and event.role in ("user", "assistant"):
            return event.role == "assistant" and text.strip() in ("", event.text.strip())
    return False


def _read_report(record: dict[str, Any], transcript: Transcript) -> None:
    report = record["report"]
    given = report.get("usage") or {}
    counts = {name: int(amount(given.get(name))) for name in _COUNTS}
    usage = Usage(**counts, cost=float(amount(given.get("cost"))))
    transcript.bill(Request(usage, model=str(report.get("model") or "")))
    transcript.response = str(report.get("response") or "")
    if not _has_just_said(transcript.response, transcript):
        transcript.events.append(Message("assistant", transcript.response))
    transcript.stale = bool(record.get("stale"))
    _read_ending(report, transcript)
    _add_skills(report.get("skills"), transcript)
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


FORMAT = SessionFormat("command", read, lists_tools=None, self_reported=True)
