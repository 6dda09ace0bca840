"""Whether what an agent did is a result, and whether trying again could help."""

import re
from dataclasses import dataclass

from trysquare import limits
from trysquare.agents.transcript import Transcript
from trysquare.archive.records import Ended
from trysquare.process.supervisor import Finished
from trysquare.text import one_line

_LOST_CAUSE = re.compile(
    r"^\W*40[12]\b|status:? 40[12]\b|API Error: 40[12]\b|(invalid|incorrect|no|missing).{0,12}api.?key|unauthori[sz]ed"
    r"|authentication.(error|failed)|insufficient.(quota|credit|balance|funds)|credit balance|not logged in",
    re.IGNORECASE,
)
_LOST_FROM_THE_START = re.compile(r"^\W*40[34]\b|status:? 40[34]\b|API Error: 40[34]\b|model.not.found", re.I)


@dataclass(frozen=True)
class Outcome:
    ended: Ended
    problem: str = ""
    """Why it is not a result, if it is not."""
    fatal: bool = False


def outcome_of(finished: Finished, transcript: Transcript) -> Outcome:
    worked = transcript.usage.shows_work
    if finished.flooded:
        return Outcome("harness_error", limits.exceeded("the agent's output", limits.STREAM))
    # An agent may exit 0 after giving up on its provider, so its last message decides, not its status.
    if error := transcript.error:
        hopeless = _LOST_CAUSE.search(error) or (not worked and _LOST_FROM_THE_START.search(error))
        return Outcome("provider_error", one_line(error), fatal=bool(hopeless))
    if finished.timed_out:
        return Outcome("timeout", "" if worked else "the timeout came before any answer from the provider")
    if finished.status != 0 and not transcript.cut:  # Some agents exit 1 after a length cut.
        return Outcome(
            "harness_error", f"the agent exited with {finished.status}: {one_line(finished.complaint())}"
        )
    if transcript.stale:  # It would do so again, and every run would be paid for in vain.
        problem = (
            "the agent printed more after its report, which must be its last line. Log to standard error"
        )
        return Outcome("harness_error", problem, fatal=True)
    if not worked:
        return Outcome("provider_error", "the agent reported no turn with input and output tokens")
    return Outcome("length" if transcript.cut else "finished")


def mismatch(transcript: Transcript, model: str, alias: str | None, thinking: str) -> str | None:
    """How what ran differs from what was declared. What a session does not say is no mismatch."""
    if transcript.model and not any(
        names(pattern, transcript.model) for pattern in (model, alias) if pattern
    ):
        return (
            f'the model "{transcript.model}" answers, and "{model}" was declared. If they are one model, '
            f'add aliases = {{ "{model}" = "{transcript.model}" }} to [agent].'
        )
    if transcript.thinking and thinking and transcript.thinking != thinking:
        return f'thinking was "{transcript.thinking}", and "{thinking}" was declared.'
    return None


def names(pattern: str, model: str) -> bool:
    """Whether a pattern names a model, whatever their case, punctuation and owner's prefix."""
    wanted, found = (re.sub(r"[\W_]", "", text).lower() for text in (pattern.rpartition("/")[2], model))
    return wanted in found
