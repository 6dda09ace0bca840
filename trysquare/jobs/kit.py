"""What the jobs of one launch share, and what each is asked and returns. All of it can travel to a worker."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from trysquare.archive.records import Configuration, Try
from trysquare.jobs.outcome import Course
from trysquare.process.sandbox import Sandbox
from trysquare.scenario.arm import Arm, digest_of
from trysquare.scenario.schema import VerdictTable
from trysquare.scenario.validators import Task, Validator
from trysquare.scoring.answer import Answer
from trysquare.scoring.evidence import Evidence


@dataclass(frozen=True)
class Kit:
    arms: dict[str, Arm]
    measured: frozenset[str]
    """The arms that the agent will run on. The others are only scored."""
    validators: dict[str, Validator]
    tasks: dict[str | None, Task]
    verdict: VerdictTable
    timeout: int
    versions: dict[str, str] = field(default_factory=dict)
    """The agents that are pinned."""
    sandbox: Sandbox | None = None
    ping: bool = False
    private_home: bool = False
    bound: tuple[str, ...] = ()
    """The operator's paths that a private home links to."""


def checkout_in(supplies: Path, arm: Arm) -> Path:
    return supplies / "etalons" / digest_of([arm.settings.commit, arm.settings.etalon])


def extension_in(supplies: Path, arm: Arm, name: str) -> Path:
    commit = next(each.commit for each in arm.settings.extensions if each.name == name)
    return supplies / "extensions" / (commit or name)


@dataclass(frozen=True)
class AttemptJob:
    arm: str
    run: str
    number: int


@dataclass(frozen=True)
class Attempt:
    """`files` has the patch only for a result."""

    record: Try
    files: dict[str, bytes]
    configuration: Configuration | None = None
    course: Course = Course.RETRY

    @property
    def is_result(self) -> bool:
        return self.course is Course.RESULT

    @property
    def fatal(self) -> str | None:
        """Why no other attempt should be made, of any run."""
        return self.record.detail if self.course is Course.STOP else None


@dataclass(frozen=True)
class ScoreJob:
    arm: str
    run: str
    repetition: int
    evidence: Evidence
    validators: tuple[str, ...]


class Place(Protocol):
    """Where jobs run: this machine, or a cluster. Calls block, and come from many threads."""

    @property
    def versions(self) -> dict[str, str]:
        """The version of each agent that runs there."""

    def attempt(self, job: AttemptJob) -> Attempt: ...

    def score(self, job: ScoreJob) -> dict[str, Answer]: ...
