"""The sessions of a run, and what a reader must know before reading one."""

from dataclasses import dataclass
from pathlib import Path

from trysquare.archive.records import Row, Try
from trysquare.render import figures
from trysquare.text import count, one_line, slug
from trysquare.usage import Usage

_ENDINGS = {
    "timeout": "timed out",
    "length": "was cut at the model's output limit",
    "provider_error": "ended on an error of the provider",
    "harness_error": "crashed or was stopped",
}


@dataclass(frozen=True)
class AttemptView:
    """The last of `total` is the one that was kept. With `judge`, it is that judge's session about the run."""

    run: Row
    number: int
    session: Path
    record: Try | None
    total: int = 1
    judge: str = ""

    @property
    def stem(self) -> str:
        """Names its page and its copy on the site."""
        if self.judge:
            return f"judge-{self.run.id}-{self.number}-{slug(self.judge)}"
        return f"session-{self.run.id}-{self.number}"

    @property
    def label(self) -> str:
        return f"judge {self.judge}" if self.judge else f"attempt {self.number}"

    @property
    def notices(self) -> list[str]:
        if self.judge:
            failure = self.run.failures.get(self.judge)
            return [f"This judge gave no verdict: {one_line(failure)}"] if failure else []
        record, is_kept = self.record, self.number == self.total
        ended = ending("This session", record.ended, record.duration, record.detail) if record else ""
        if is_kept:
            ended = ended or ending("This session", self.run.ended, self.run.duration)
            return [notice for notice in (ended, retried(self.run)) if notice]
        spent = f" It used {_spending(record.usage)}." if record else ""
        discarded = (
            f"Attempt {self.number} of {self.total} was discarded, and the run was tried again.{spent}"
        )
        return [notice for notice in (ended, discarded) if notice]


def ending(subject: str, ended: str | None, seconds: float, detail: str = "") -> str:
    """Empty for an agent that finished, and where the archive does not say."""
    if ended is None or ended == "finished":
        return ""
    how = _ENDINGS.get(ended, f"ended early ({ended.replace('_', ' ')})")
    said = f"{subject} {how} after {figures.number(seconds, 'seconds')} s"
    return f"{said}: {one_line(detail)}" if detail else f"{said}."


def retried(row: Row) -> str:
    if row.attempts < 2:
        return ""
    said = f"This run took {count(row.attempts, 'attempt')}, and only the last is scored."
    if not row.discarded_usage:
        return said
    return f"{said} Before it, {_spending(row.discarded_usage)} were spent, which its figures leave out."


def _spending(usage: Usage) -> str:
    tokens = f"{figures.number(usage.tokens, 'count')} tokens"
    return f"{tokens} and {figures.number(usage.cost, 'price')}{usage.price_label}" if usage.cost else tokens
