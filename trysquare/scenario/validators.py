"""A validator is one `[[validation]]` table, loaded. Its `Scorer` is all that differs from one mode to the next."""

from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path
from typing import Protocol

from trysquare.scenario.arm import Blob
from trysquare.scenario.checks import Check
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import Piece, ValidationTable
from trysquare.scenario.task import Task


class Cost(IntEnum):
    """What an answer costs, cheapest first. It decides when a validator is asked, and asked again."""

    FREE = auto()
    """It scores again whenever it changes."""
    TOKENS = auto()
    """It calls the validator's `model`, and is priced at that model's rates. Only `--rejudge` asks it again."""
    PERSON = auto()
    """A person answers it in the form, so no job asks it."""


class Scorer(Protocol):
    """One `mode` of validator. Subclass it for the defaults, and give an instance to `scorers.register`."""

    mode: str
    cost: Cost
    work: str
    """The function that scores a run, as `module:name`. `scoring.job.Work` is its type.

    It is named and not imported, since reading a scenario must not load the code that starts processes.
    """
    table: type[ValidationTable] = ValidationTable
    """A subclass adds settings of the scorer's own."""
    required_keys: tuple[str, ...] = ()
    optional_keys: tuple[str, ...] = ()
    """The settings that it takes, besides `mode`, `metrics` and `timeout`."""
    numbers: tuple[str, ...] = ()
    """The metrics that it always gives as numbers, on which a pass mark is refused before anything is spent."""
    checks_tasks: bool = False
    """Whether each task's tests are checked before it scores by them. A scenario has one such validator at most."""

    def load(self, validator: "Validator", materials: Materials, key: str) -> "Validator":
        """Completes a validator with the files that its settings name. A refusal starts with `key`."""
        return validator

    def digest(self, validator: "Validator", task: Task) -> str:
        """A hash of all that decides an answer. An answer that is stored with another digest is out of date.

        It leaves out the metrics, which can be declared later. What depends on the task goes after a dot.
        """

    def needs_tree(self, validator: "Validator", task: Task) -> bool:
        """Whether it rebuilds a run's tree. If no validator does, scoring again runs no `setup`."""
        return True


@dataclass(frozen=True)
class Validator:
    """The fields with defaults are what the harness must know of any validator. `Scorer.load` fills them."""

    name: str
    scorer: Scorer
    settings: ValidationTable
    root: Path = Path()
    files: dict[str, Blob] = field(default_factory=dict)
    """What it reads as it scores, by path under `root`. They are archived, sent to workers and hidden from agents."""
    command: str = ""
    """The one of `files` that is started."""
    runs_tests: bool = False
    """Whether it may run the task's tests, whose programs a sandbox must then show."""
    rubric: str = ""
    pieces: tuple[Piece, ...] = ()
    """What a model or a person is shown of a run."""
    alias: str | None = None
    """The name under which the provider may report its model."""

    @property
    def mode(self) -> str:
        return self.scorer.mode

    @property
    def cost(self) -> Cost:
        return self.scorer.cost

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(self.settings.metrics)

    @property
    def timeout(self) -> int | None:
        return self.settings.timeout

    @property
    def provider(self) -> str:
        return self.settings.provider or ""

    @property
    def model(self) -> str:
        return self.settings.model or ""

    def digest(self, task: Task) -> str:
        return self.scorer.digest(self, task)

    def checks_on(self, task: Task) -> dict[str, Check]:
        """Its checks as they stand on a task. A replacement that has no `rule` keeps that of the original."""
        checks = {}
        for name, check in self.settings.checks.items():
            replacement = task.overrides.get(name, check)
            checks[name] = replacement.model_copy(update={"rule": replacement.rule or check.rule})
        return checks
