"""Whose failure it is: the one place that chooses between a result, another attempt and a stop."""

import errno
import os
import re
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import Enum, auto
from pathlib import Path

from trysquare import limits
from trysquare.agents.transcript import Cause, Fault, Transcript
from trysquare.archive.records import Ended
from trysquare.errors import Refusal
from trysquare.execution.clock import ProviderDelay
from trysquare.masking import Secrets
from trysquare.process.supervisor import Finished
from trysquare.providers.proxy.policy import Traffic
from trysquare.workspace.git import GitError

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_KEPT_START, _KEPT_END = 120, 400
_AGENTS_OWN_ENDINGS: dict[Cause, Ended] = {
    Cause.OVERFLOW: "overflow",
    Cause.REFUSAL: "refusal",
    Cause.MALFORMED: "malformed",
    Cause.OWN_LIMIT: "limit",
}


@dataclass(frozen=True)
class FinishedCall(Finished):
    """A call of an agent that is over."""

    traffic: Traffic
    delay: ProviderDelay
    secrets: Secrets = field(repr=False)
    """Those that were known once it had ended. Its logs are already masked for them."""


class Course(Enum):
    """What a launch does after an attempt."""

    RESULT = auto()
    """It is scored as it stands. Trying again would keep only the lucky attempts."""
    RETRY = auto()
    """The provider or the machine failed, and may not the next time."""
    WAIT = auto()
    """A rate limit came before anything was paid for, so starting again later is no other attempt."""
    STOP = auto()
    """Other attempts would fail alike, and be paid for in vain."""


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended, and what follows from that."""

    course: Course
    ended: Ended
    problem: str = ""
    """Why it is not a result, whole and with no secret masked. It is for people: nothing is decided on it."""

    def detail(self, secrets: Secrets) -> str:
        """Returns the problem on one line. Its end is kept, where a traceback names its exception."""
        line = " ".join(secrets.mask_text(self.problem).split())
        return (
            line if len(line) <= _KEPT_START + _KEPT_END else f"{line[:_KEPT_START]} ... {line[-_KEPT_END:]}"
        )


def outcome_of(finished: FinishedCall, transcript: Transcript) -> Outcome:
    traffic = finished.traffic
    if traffic.failure:
        return Outcome(Course.RETRY, "harness_error", traffic.problem)
    outcome = _by_how_it_ended(finished, transcript)
    if outcome.problem and traffic.refused:
        return replace(outcome, problem=f"{outcome.problem} (the sandbox last refused {traffic.refused[-1]})")
    return outcome


def _by_how_it_ended(finished: FinishedCall, transcript: Transcript) -> Outcome:
    worked = transcript.usage.shows_work
    if finished.flooded:
        return Outcome(Course.RETRY, "harness_error", limits.exceeded("the agent's output", limits.STREAM))
    if finished.timed_out and finished.delay.fault:
        return _outcome_while_waiting(finished.delay.fault, transcript)
    # An agent may exit 0 after giving up on its provider, so its last message decides, not its status.
    fault = transcript.fault
    if fault:
        # Gemini bills no output for a call that it rejects, though the model did answer.
        answered = fault.cause is Cause.MALFORMED and transcript.usage.turns > 0
        return _outcome_of_fault(fault, worked or answered)
    if finished.timed_out and worked:
        return Outcome(Course.RESULT, "timeout")
    if finished.timed_out:
        return Outcome(Course.RETRY, "timeout", "the timeout came before any answer from the provider")
    if finished.status and not transcript.cut:  # Some agents exit 1 after a length cut.
        return _crash(finished.status, finished.complaint(), transcript)
    if transcript.stale:
        problem = (
            "the agent printed more after its report, which must be its last line. Log to standard error"
        )
        return Outcome(Course.STOP, "harness_error", problem)
    if worked:
        return Outcome(Course.RESULT, "length" if transcript.cut else "finished")
    if transcript.never_asked:
        problem = (
            "the agent ended well without asking the model anything, as it does when the prompt is a slash "
            "command that the agent or an extension carries out itself. A run with no turn is no result, "
            "whatever it edits. Write a prompt that reaches the model, or have the command send it a message"
        )
        return Outcome(Course.STOP, "harness_error", problem)
    return Outcome(Course.RETRY, "provider_error", "the agent reported no turn with input and output tokens")


def broken_by(error: Exception) -> Outcome:
    """Returns the outcome of an attempt in which the harness itself raised."""
    no_room = isinstance(error, OSError) and error.errno in _NO_ROOM
    no_room |= isinstance(error, GitError) and _says_disk_is_full(str(error))
    problem = str(error) if isinstance(error, Refusal) else repr(error)
    return Outcome(Course.STOP if no_room else Course.RETRY, "harness_error", problem)


def full_disk(workdir: Path) -> Outcome:
    return Outcome(Course.STOP, "harness_error", f"the disk of the workdir {workdir} is full")


def _says_disk_is_full(complaint: str) -> bool:
    """True if another program quotes the system's error for a full disk. Only its words cross a pipe."""
    return any(os.strerror(code).lower() in complaint.lower() for code in _NO_ROOM)


def _outcome_while_waiting(fault: Fault, transcript: Transcript) -> Outcome:
    """Returns the outcome of an agent that was ended while it waited for its provider."""
    # The session may know more of a quota than the agent printed.
    if transcript.fault and transcript.fault.cause is Cause.QUOTA:
        fault = replace(transcript.fault, resets=transcript.fault.resets or fault.resets)
    worked = transcript.usage.shows_work
    if fault.cause is Cause.RATE_LIMIT and not worked:
        return Outcome(Course.STOP, "provider_error", f"the rate limit does not pass: {fault.message}")
    return _outcome_of_fault(fault, worked)


def _outcome_of_fault(fault: Fault, worked: bool) -> Outcome:
    if worked and fault.cause in _AGENTS_OWN_ENDINGS:
        return Outcome(Course.RESULT, _AGENTS_OWN_ENDINGS[fault.cause])
    match fault.cause:
        case Cause.KEY:
            return Outcome(Course.STOP, "provider_error", fault.message)
        case Cause.QUOTA:
            problem = f"the provider's quota or credit is spent{_until(fault.resets)}: {fault.message}"
            return Outcome(Course.STOP, "provider_error", problem)
        case Cause.TOO_LARGE:
            advice = "Raise the limit with the provider, or choose another model"
            problem = (
                f"one request is over the account's rate limit, so no wait helps: {fault.message} ({advice})"
            )
            return Outcome(Course.STOP, "provider_error", problem)
        case Cause.RATE_LIMIT if not worked:
            return Outcome(Course.WAIT, "provider_error", fault.message)
        case Cause.NO_ACCESS if not worked:  # A model that has just answered exists, so a gateway stumbled.
            return Outcome(Course.STOP, "provider_error", fault.message)
        case Cause.OVERFLOW:
            advice = "Shorten the prompt or the context, or choose a model with a larger window"
            problem = f"the first request is already too long for the model: {fault.message} ({advice})"
            return Outcome(Course.STOP, "provider_error", problem)
        case Cause.REFUSAL:
            return Outcome(Course.RETRY, "provider_error", f"refused before any work: {fault.message}")
        case _:
            return Outcome(Course.RETRY, "provider_error", fault.message)


def _until(resets: float | None) -> str:
    return f", and resets at {datetime.fromtimestamp(resets, UTC):%Y-%m-%d %H:%M} UTC" if resets else ""


def _crash(status: int, complaint: str, transcript: Transcript) -> Outcome:
    how = f"exited with {status}" if status > 0 else f"was killed by signal {-status}"
    if transcript.misreport:
        return Outcome(Course.STOP, "harness_error", f"the agent {how}, and {transcript.misreport}")
    course = Course.STOP if _says_disk_is_full(complaint) else Course.RETRY
    return Outcome(course, "harness_error", f"the agent {how}: {complaint}")


_SIZE = re.compile(r"[-_: ]\d+(?:[x.]\d+)?[bm](?![a-z\d\]])")
_WORDS = re.compile(r"(?:[\W_]+[a-z]+)+")
# As in `qwen3`, which names a whole generation: `qwen3-coder:30b` is one of its members.
_GENERATION = re.compile(r"[a-z]{3,}\d[\d.]*")
# As in `gpt-oss-120`, which leaves out the unit of a size. A single digit is a version.
_BARE_SIZE = re.compile(r"[-_:]\d\d+$")
_SAME_MODEL = re.compile(
    r"""(?:[\W_]+(?:
        \d{8} | \d{4}-\d\d-\d\d | \d\d-\d{4} | \d\d-\d\d | \d{4} | 0\d\d  # a snapshot
        | latest | preview | exp | v1(?::\d)? | v\d:\d | free | 1m\]       # a channel, or a host's own suffix
        | instruct | it | a\d+b | ud | i?q\d\w* | b?fp?\d+ | mxfp4 | awq | mlx | gguf  # the same weights, packaged
    ))*""",
    re.VERBOSE,
)

# What a request's name may carry and the reply's does not: a cloud's region and vendor, a channel, a window's size.
_ROUTING = re.compile(
    r"^(?:[a-z]+\.)?anthropic\.|(?:[-:@](?:latest|free|nitro|floor|exacto)|-v\d:\d|\[1m\])$"
)
_FIRST_RELEASE = re.compile(r"(?<=\d)-0$")
# Anthropic once put the version before the family, and OpenRouter still answers so: `claude-4.6-sonnet`.
_VERSION_FIRST = re.compile(r"(?<=claude-)(\d+(?:[.-]\d)?)-([a-z]+)")


def mismatch(transcript: Transcript, model: str, alias: str | None, thinking: str) -> str | None:
    """Says how what ran differs from what was declared. What a session does not say is no mismatch."""
    for answered in transcript.models:
        wrong = other_model(answered, model, alias)
        if wrong:
            return wrong
    if transcript.thinking and thinking and transcript.thinking != thinking:
        return f'thinking was "{transcript.thinking}", and "{thinking}" was declared.'
    return None


def other_model(answered: str | None, model: str, alias: str | None) -> str | None:
    """Says so if the model that answered is not the one that was declared."""
    if not answered or names(model, answered) or (alias and names(alias, answered)):
        return None
    return (
        f'the model "{answered}" answers, and "{model}" was declared. If they are one model, '
        f'add aliases = {{ "{model}" = "{answered}" }} to [agent].'
    )


def names(pattern: str, model: str) -> bool:
    """True if a pattern names a model, whatever their case, punctuation and owner's prefix.

    With no digit it is a family, and any name that holds it will do. With one it is a full name, which
    only a snapshot's date or the like may follow. Open weights have their size in their full name.
    """
    declared, answered = pattern.rpartition("/")[2].lower(), model.lower()
    bare = _FIRST_RELEASE.sub("", _ROUTING.sub("", declared)) or declared
    for name in (declared, bare):
        if _is_named(name, answered) or _is_named(_family_first(name), _family_first(answered)):
            return True
    return False


def _family_first(name: str) -> str:
    return _VERSION_FIRST.sub(r"\2-\1", name)


def _is_named(name: str, model: str) -> bool:
    wanted = re.findall(r"[^\W_]", name)
    spelled = r"[\W_]*".join(wanted)
    if not any(map(str.isdigit, wanted)):
        return bool(re.search(spelled, model))
    if "distill" in model and "distill" not in name:
        return False
    if _BARE_SIZE.search(name):
        spelled += "b?"
    for found in re.finditer(rf"(?<![^\W_]){spelled}(?![^\W_])", model):
        rest = model[found.end() :]
        if _SAME_MODEL.fullmatch(rest) or _picks_a_size(found[0], rest):
            return True
    return False


def _picks_a_size(name: str, rest: str) -> bool:
    """True if what follows a name is one of its sizes. A word in between makes another model: `gpt-5-oss-20b`."""
    for size in _SIZE.finditer(rest):
        between = rest[: size.start()]
        if _SAME_MODEL.fullmatch(between) or (_GENERATION.fullmatch(name) and _WORDS.fullmatch(between)):
            return True
    return False
