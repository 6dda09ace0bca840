"""Applies a scenario's checks to everyday logs. Nothing was controlled there, so it counts and gives no verdict."""

import gc
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

from trysquare.agents.logs import Session, Skipped, sessions_in
from trysquare.agents.registry import known_secrets
from trysquare.agents.transcript import ToolUse
from trysquare.analysis.checks import NOT_APPLICABLE, Evidence, judge_check
from trysquare.analysis.edits import LoggedEdits
from trysquare.assay.activity import Activity
from trysquare.errors import Refusal
from trysquare.masking import MASK, SHORTEST, Secrets, credentials_in
from trysquare.masking.secrets import is_words
from trysquare.scenario.checks import ON_PATCH, Check
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import ValidationsFile
from trysquare.scenario.scorers import load_validators
from trysquare.scenario.tables import at, read_table
from trysquare.text import count, first_few, one_line

_NEEDS_A_TREE = "`passes` runs a command in a run's tree, and a log has none"
# A header, an option or a field with its value, as in `Authorization: Bearer x`, `--token x` or `KEY="x"`.
_NAMED_VALUE = re.compile(
    r"""(?<![\w-])(?=(?:--([\w-]+)[ =]|([\w-]+)["']?(?:: \w+ = |\s*(?::=|[:=])\s*))"""
    r"""["']?((?:Bearer |Basic |[Tt]oken )?[^\s"']+))"""
)
_PASSWORD_OPTION = re.compile(
    r"""(?: (?:-u|--user)[ =]?["']?[^\s:]+:|\b(?:mysql\w*|sshpass|login) (?:.*? )?-p ?)["']?([^\s"']+)"""
)
_LONG_WORD = re.compile(r"[\w+/-]{20,}")
_UNBROKEN = re.compile(r"[A-Za-z\d]{12,}")


@dataclass(frozen=True)
class Miss:
    """A session in which a check was false. There is no `line` where it was an absence that decided."""

    log: str
    line: int | None
    reason: str


@dataclass
class Tally:
    """What one check gave on all the sessions."""

    passed: int = 0
    missed: list[Miss] = field(default_factory=list)
    not_applicable: int = 0
    cannot_tell: int = 0

    @property
    def judged(self) -> int:
        return self.passed + len(self.missed)


@dataclass
class Observation:
    checks: dict[str, Check]
    tallies: dict[str, Tally]
    left_out: list[str]
    sessions: Counter[str] = field(default_factory=Counter)
    """How many were judged, by agent."""
    without_reply: int = 0
    skipped: list[Skipped] = field(default_factory=list)
    read_in_part: list[Skipped] = field(default_factory=list)


def checks_in(scenario: Path) -> dict[str, Check]:
    """A scenario's checks. Nothing else in the file is read, so it need not be ready to run."""
    file = read_table(scenario, ValidationsFile)
    tables = [table for table in file.validation if table.checks]
    with at(scenario):
        load_validators(tables, Materials(scenario.resolve().parent))
    checks: dict[str, Check] = {}
    for table in tables:
        checks |= table.checks
    if not checks:
        raise Refusal(
            f'{scenario} has no checks to apply. Add a [[validation]] with mode = "checks", and under '
            '[validation.checks] a line such as tested = { ran = "pytest" }.'
        )
    if all(check.commands for check in checks.values()):
        raise Refusal(f"{scenario}: no check can be applied to a log: {_NEEDS_A_TREE}. Add one without it.")
    return checks


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A log's records hold no cycles, and the collector would search them again and again as they pile up."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@_collecting_seldom()
def observe(checks: Mapping[str, Check], paths: Sequence[Path]) -> Observation:
    """Judges each session in these files and folders. All the text in the result is masked."""
    observation = Observation({}, {}, [])
    for name, check in checks.items():
        if check.commands:
            observation.left_out.append(name)
        else:
            observation.checks[name], observation.tallies[name] = check, Tally()
    secrets = known_secrets()
    for found in sessions_in(paths):
        if isinstance(found, Skipped):
            observation.skipped.append(_masked_place(found, secrets))
        elif _has_reply(found):
            observation.sessions[found.agent] += 1
            observation.read_in_part += [_masked_place(loss, secrets) for loss in found.losses]
            _judge(found, observation, secrets)
        elif found.losses:
            observation.skipped.append(_masked_place(found.losses[0], secrets))
        else:
            observation.without_reply += 1
    return observation


def _has_reply(session: Session) -> bool:
    """A session in which the model did nothing would pass every `never_` condition, and miss all the others."""
    return any(isinstance(event, ToolUse) or event.role == "assistant" for event in session.transcript.events)


def _judge(session: Session, observation: Observation, secrets: Secrets) -> None:
    activity = Activity(session.transcript, is_whole=not session.losses)
    edits = LoggedEdits(activity)
    # Masking is slow, and only the reason of a miss is shown. So a miss is judged again, with the mask.
    bare = Evidence(activity, edits=edits)
    masked = Evidence(activity, edits=edits, mask=partial(_masked, secrets=secrets))
    for name, check in observation.checks.items():
        tally = observation.tallies[name]
        finding = judge_check(check, bare)
        if finding.value:
            tally.passed += 1
        elif finding.value is False:
            path, line = session.path, None
            if finding.place and finding.place.event is not None:
                path, line = session.source_of(finding.place.event)
            if finding.place:
                finding = judge_check(check, masked)
            reason = re.sub(r"^call \d+ ", "it ", finding.reason)
            tally.missed.append(Miss(secrets.mask_text(str(path)), line, reason))
        elif finding.reason.startswith(NOT_APPLICABLE):
            tally.not_applicable += 1
        else:
            tally.cannot_tell += 1


def _masked(text: str, secrets: Secrets) -> str:
    """A log may be old or a colleague's, so what looks like a key is masked as well as this machine's keys.

    Nothing is scored on a quotation, so even a short password is masked, and a hash may be taken for a key.
    """
    found = [*credentials_in("", text), *_PASSWORD_OPTION.findall(text)]
    for option, name, value in _NAMED_VALUE.findall(text):
        found += credentials_in(option or name, value)
    for word in _LONG_WORD.findall(text):
        if re.search(r"\d", word) and not all(map(is_words, _UNBROKEN.findall(word))):
            found.append(word)
    text = (secrets | Secrets.of(found)).mask_text(text)
    for value in found:
        if len(value) < SHORTEST and not value.startswith("$"):
            text = re.sub(rf"(?:(?<=[\s=:'\"])|(?<= -p)){re.escape(value)}(?!\w)", MASK, text)
    return text


def _masked_place(skipped: Skipped, secrets: Secrets) -> Skipped:
    return skipped._replace(path=Path(secrets.mask_text(str(skipped.path))))


def refuse_if_empty(observation: Observation) -> None:
    if observation.sessions:
        return
    found = "No log holds a reply of the model." if observation.without_reply else "No session was found."
    where = "Name *.jsonl logs, or a folder such as ~/.claude/projects, ~/.codex/sessions or ~/.pi/agent/sessions."
    raise Refusal("\n".join([*_listed("Skipped", observation.skipped), f"{found} {where}"]))


def as_json(observation: Observation) -> str:
    checks = {}
    for name, tally in observation.tallies.items():
        checks[name] = {"passed": tally.passed, "judged": tally.judged} | asdict(tally)
    document = {
        "checks": checks,
        "left_out": dict.fromkeys(observation.left_out, _NEEDS_A_TREE),
        "sessions": observation.sessions.total(),
        "without_reply": observation.without_reply,
        "skipped": [{"log": str(path), "reason": reason} for path, reason in observation.skipped],
        "read_in_part": [{"log": str(path), "reason": reason} for path, reason in observation.read_in_part],
    }
    return json.dumps(document, indent=2)


def as_text(observation: Observation) -> Iterator[str]:
    """The counts come last, where a long list of misses does not push them off the screen."""
    for name, tally in observation.tallies.items():
        if tally.missed:
            rule = observation.checks[name].rule
            yield f"Missed {name}: {one_line(rule, 100)}" if rule else f"Missed {name}:"
            for miss in tally.missed:
                place = f"{miss.log}:{miss.line}" if miss.line else miss.log
                yield f"  {_on_one_line(place)}: {miss.reason}"
            yield ""
    yield from _listed("Skipped", observation.skipped)
    yield from _listed(
        "Read in part, so that what is absent from it proves nothing", observation.read_in_part
    )

    agents = ", ".join(f"{agent} {number}" for agent, number in sorted(observation.sessions.items()))
    silent = f", and {observation.without_reply} more with no reply" if observation.without_reply else ""
    yield f"{count(observation.sessions.total(), 'session')} ({agents}){silent}:"
    width = max(map(len, observation.tallies))
    for name, tally in observation.tallies.items():
        unjudged = []
        if tally.not_applicable:
            unjudged.append(f"does not apply to {tally.not_applicable}")
        if tally.cannot_tell:
            unjudged.append(f"cannot tell in {tally.cannot_tell}")
        rate = f"{tally.passed}/{tally.judged}"
        yield f"  {name:<{width}}  {rate:<9}  {', '.join(unjudged)}".rstrip()
    yield ""
    if observation.left_out:
        yield f"Left out: {', '.join(observation.left_out)}. {_NEEDS_A_TREE}."
    on_edits = [name for name, check in observation.checks.items() if set(check.asks) & set(ON_PATCH)]
    if on_edits:
        yield (
            f"For {first_few(on_edits)}: a log shows the agent's own edits, "
            "and not what a formatter, a build or a person changed."
        )
    yield "These are counts and no verdict: nothing was controlled."


def _listed(title: str, logs: Sequence[Skipped]) -> Iterator[str]:
    if logs:
        yield f"{title}:"
        for path, reason in logs:
            yield f"  {_on_one_line(str(path))}: {reason}"
        yield ""


def _on_one_line(path: str) -> str:
    return path.replace("\n", r"\n")
