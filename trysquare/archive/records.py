"""What the archive's JSON files hold. Keys that a record does not know are kept as they are."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, ValidationError

from trysquare.scenario.arm import AGENT_FILES, Arm, Settings, arm_key, digest_of
from trysquare.scenario.checks import Check
from trysquare.scenario.config import Tariff
from trysquare.scenario.schema import Better, Draws, Mark, Over, Piece
from trysquare.scenario.scorers import cost_of
from trysquare.scenario.validators import Cost
from trysquare.usage import Usage

FORMAT = 2
LATEST_FORMAT = 4
"""A matrix has a later format than `FORMAT` only if an earlier release would misread it, and so must refuse it."""

State = Literal["missing", "empty", "unscored", "validator_failed", "valid"]
RESULTS: tuple[State, ...] = ("unscored", "validator_failed", "valid")
Ended = Literal[
    "finished",
    "timeout",
    "length",
    "overflow",
    "refusal",
    "malformed",
    "limit",
    "provider_error",
    "harness_error",
]
Layout = Literal["by-cell", "blind"]
RunId = Annotated[str, Field(pattern=r"^[\w-]+$")]


def _sparse(default: object) -> Any:
    """A key that is written only when it says something."""
    return Field(default, exclude_if=lambda value: not value)


def _usage_as_stored(usage: Usage) -> dict[str, float]:
    stored = asdict(usage)
    if not stored["estimated"]:
        del stored["estimated"]
    return stored


StoredUsage = Annotated[Usage, PlainSerializer(_usage_as_stored)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False, defer_build=True)

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Run(Record):
    """Which run this is."""

    cell: str
    repetition: int
    task: str | None = _sparse(None)

    @property
    def arm(self) -> str:
        return arm_key(self.cell, self.task)

    def name_with(self, run_id: str) -> str:
        """As terminals show it: `10c74469 base #0`."""
        return f"{run_id} {self.arm} #{self.repetition}"


class DeclaredMargin(Record):
    """How much worse a cell may be, on which criterion."""

    criterion: str
    better: Better
    amount: float


class Row(Run):
    """A run's `row.json`, and its line in `measures.json`."""

    id: RunId
    usage: StoredUsage = Usage()
    duration: int | float = 0
    waited: float = _sparse(0)
    metrics: dict[str, Any] = {}
    reasons: dict[str, Any] = {}
    unjudged: dict[str, str] = _sparse({})
    state: State
    detail: str = ""
    attempts: int = 1
    ended: Ended | None = _sparse(None)
    model_id: str | None = _sparse(None)
    worker: str | None = _sparse(None)
    masked: bool = _sparse(False)
    left_out: list[str] = _sparse([])
    """The first few paths that it changed and that no validator sees, other than new ignored files."""
    missing_commands: list[str] = _sparse([])
    """The first few commands that the agent's shell did not find."""
    failed_servers: list[str] = _sparse([])
    """The MCP servers that did not start."""
    discarded_usage: StoredUsage = _sparse(Usage())
    discarded_after_work: int = _sparse(0)
    """How many of the earlier attempts had done real work."""
    judge_usage: StoredUsage = _sparse(Usage())
    passed_on_retry: bool = _sparse(False)
    """Whether its required tests failed at first, and passed when they were run again alone."""
    missing_packages: list[str] = _sparse([])
    """The dependencies that it adds, if it failed its tests and they could not be installed."""
    scored_by: dict[str, str] = _sparse({})
    """The digest of each validator that has seen the run."""
    failures: dict[str, str] = _sparse({})
    """Why each of those that failed did."""
    answered_late: bool = _sparse(False)
    """Whether a person scored it after the other cells' runs, and so could guess its cell."""
    generation: int = _sparse(0)
    """How many relaunches came before it. A row older than its cell's last reset is void."""
    arm_digest: str | None = _sparse(None)
    patch_digest: str | None = _sparse(None)
    timeout: int | None = _sparse(None)
    launched: str | None = _sparse(None)
    """When the launch that measured it began, in UTC. The runs of one launch were interleaved."""
    margin: DeclaredMargin | None = _sparse(None)
    """The one in force when it was measured. It stays with the run, wherever that is carried or merged."""
    at_least: dict[str, float] = _sparse({})
    """The pass marks in force when it was measured, which stay with it as the margin does."""
    baseline: bool = _sparse(False)
    """Whether it was measured as a baseline's. No other run may ever serve as one."""
    stop_rule: str | None = _sparse(None)
    """The digest of the rule of `stop_early` that was declared when it was measured."""

    @property
    def is_result(self) -> bool:
        """A result is never measured again, whatever its scores."""
        return self.state in RESULTS

    @property
    def has_run_record(self) -> bool:
        """Whether its folder records its attempts and texts, so that the two can be checked against each other."""
        return self.ended is not None

    @property
    def spent(self) -> Usage:
        return self.usage + self.discarded_usage + self.judge_usage


class Entry(Run):
    """A run's line in the ledger."""

    state: State = "missing"
    attempts: int = 0
    carried: bool = _sparse(False)


class Carry(Record):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    source: str = Field(alias="from")
    repetitions: int
    runs: int
    concurrency: int | None = None
    timeout: int | None = None
    etalon_commit: str | None = None
    relaunches: int = _sparse(0)
    """How many times the source's own results were overwritten."""
    baseline: bool = _sparse(False)
    """Whether it brought the source's baseline alone, which is no extension."""


class BaselineRecord(Record):
    """The cell that is measured once, and that later comparisons reuse."""

    cell: str
    repetitions: int
    days: int
    """How far from the baseline's start a comparison may start."""


class StopRule(Record):
    """All that decides where `stop_early` stops a cell. It is recorded before the first run."""

    repetitions: int
    reference_repetitions: int | None = _sparse(None)
    tasks: list[str | None] = Field(min_length=1)
    criterion: str
    is_a_cost: bool = _sparse(False)
    """Whether the criterion is a cost, and no validator's metric."""
    reference: str
    validity: list[str] = _sparse([])
    over: Over
    better: Better | None = _sparse(None)
    margin: float | None = _sparse(None)
    at_least: dict[str, Mark] = _sparse({})
    looks: list[int] = []
    """How many whole repetitions each look takes."""
    levels: list[Mark] = []
    """The two-sided confidence level of each look."""

    @property
    def digest(self) -> str:
        """It leaves out the looks and their levels, which follow from the rest."""
        return digest_of(self.model_dump(exclude={"looks", "levels"}))


class StoredStop(Record):
    """Where a look ended a cell."""

    repetitions: int
    scores: str
    """The digest of the scores that the look took."""


class Ledger(Record):
    """`state.json`."""

    format: int = _sparse(0)
    scenario: str
    repo: str = ""
    etalon: str
    provider: str
    model: str
    thinking: str = ""
    repetitions: int
    concurrency: int | None = None
    timeout: int | None = None
    layout: Layout | None = _sparse(None)
    overrides: dict[str, Any] = {}
    complete: bool = False
    agents: dict[str, str] = _sparse({})
    """The version of each agent that ran."""
    isolation: str | None = _sparse(None)
    private_home: bool = _sparse(False)
    """Whether runs with no sandbox had a home of their own."""
    toolchain: Literal["path"] | None = _sparse(None)
    network: Literal["provider"] | None = _sparse(None)
    """Absent for an open one."""
    allow: list[str] = _sparse([])
    servers_checked: list[str] = _sparse([])
    """The arms whose MCP servers must start, at every launch."""
    earlier_timeouts: list[int] = _sparse([])
    relaunches: int = _sparse(0)
    reset: dict[str, int] = _sparse({})
    """For each arm, the relaunch that last replaced its results."""
    stale: list[str] = _sparse([])
    """Arms that the scenario no longer declares."""
    carried: list[Carry] = _sparse([])
    baseline: BaselineRecord | None = _sparse(None)
    stop_rule: StopRule | None = _sparse(None)
    stops: dict[str, StoredStop] = _sparse({})
    """They are derived from the rows, by cell."""
    cells: dict[str, str] = {}
    """The digest of each arm."""
    runs: dict[RunId, Entry]

    @property
    def arms(self) -> dict[str, tuple[str, str | None]]:
        """The cell and the task of each arm, in the order of their runs."""
        return {entry.arm: (entry.cell, entry.task) for entry in self.runs.values()}

    @property
    def declared_runs(self) -> dict[str, Entry]:
        """The runs of the arms that the scenario still declares."""
        stale = set(self.stale)
        return {run: entry for run, entry in self.runs.items() if entry.arm not in stale}

    @property
    def declared_cells(self) -> set[str]:
        return {entry.cell for entry in self.declared_runs.values()}

    @property
    def baseline_runs(self) -> set[str]:
        """The runs that make the baseline whole."""
        return {run for run, entry in self.declared_runs.items() if self.is_baseline(entry.cell)}

    @property
    def has_a_capped_baseline(self) -> bool:
        """Whether `--repetitions` gave the baseline its size, as in a rehearsal."""
        return self.baseline is not None and self.baseline.repetitions == self.overrides.get("repetitions")

    @property
    def plan_order(self) -> list[str]:
        return sorted(self.runs, key=lambda run: self.runs[run].repetition)

    def is_baseline(self, cell: str) -> bool:
        return self.baseline is not None and cell == self.baseline.cell

    def repetitions_of(self, cell: str) -> int:
        if self.baseline and cell == self.baseline.cell:
            return self.baseline.repetitions
        return self.repetitions

    def in_plan_order(self, rows: Mapping[str, Row]) -> dict[str, Row]:
        return {run: rows[run] for run in self.plan_order if run in rows}

    def admits(self, row: Row) -> bool:
        """Whether a row is of one of its runs, and not from before a relaunch that replaced it."""
        return row.id in self.runs and row.generation >= self.reset.get(row.arm, 0) and row.state != "missing"


class Quote(Record):
    """A model's rates on the day of a run, and where they came from."""

    provider: str
    model: str
    source: str
    tariff: Annotated[Tariff, PlainSerializer(lambda tariff: tariff.model_dump(exclude_defaults=True))]


class Judging(Record):
    """A judge's `context.json`."""

    provider: str
    model: str
    model_id: str | None
    pieces: list[Piece]
    declared: list[str]
    rates: dict[str, Quote] = _sparse({})


class AttemptRecord(Record):
    """One attempt at a run."""

    session: str
    ended: Ended
    detail: str = ""
    usage: StoredUsage = Usage()
    rates: dict[str, Quote] = _sparse({})
    """What the estimated part of its price was worked out from, by the model that answered."""
    duration: float = 0
    waited: float = _sparse(0)
    """The seconds lost to the provider, which `duration` leaves out."""
    worker: str | None = _sparse(None)
    refused: list[str] = _sparse([])
    """The first requests that a closed sandbox refused."""


class Configuration(Record):
    """`configuration.json`: what a run really ran."""

    cell: str = ""
    task: str | None = _sparse(None)
    repo: str = ""
    etalon: str = ""
    etalon_commit: str | None = None
    agent: str = "pi"
    agent_version: str | None = None
    provider: str = ""
    model: str = ""
    model_id: str | None = None
    thinking: str = ""
    isolation: str | None = None
    toolchain: Literal["path"] | None = _sparse(None)
    network: Literal["provider"] | None = _sparse(None)
    allow: list[str] = _sparse([])
    injected: list[str] = []
    given: list[str] = []
    agents: dict[str, Any] = {}
    extensions: list[Any] = _sparse([])
    ignored: list[str] = []
    left_out: list[str] = _sparse([])
    missing_commands: list[str] = _sparse([])
    failed_servers: list[str] = _sparse([])
    masked: bool = _sparse(False)
    not_secret: list[str] = _sparse([])
    """Fingerprints of secret-looking values that the etalon already held."""
    places: dict[str, str] = _sparse({})
    """The folders of the machine that the run's files name, each with what pages show in its place."""
    no_context: bool = _sparse(False)
    """Whether `context = true` found nothing to load."""
    session_gap: str = _sparse("")
    """Why its session may lack a part of what the agent did, such as a trajectory that could not be read."""
    tries: list[AttemptRecord] = []


class ArmRecord(Record):
    """`inputs/cells/<arm>/arm.json`, beside the files that it lists."""

    cell: str
    task: str | None = _sparse(None)
    settings: Settings
    parts: dict[str, str]
    files: list[str]
    executable: list[str] = _sparse([])
    stored: dict[str, str] = _sparse({})
    """Its agent files, which are not beside it, each with its name in `inputs/agent_files/`."""
    links: list[str] = _sparse([])
    """Those of them that are links, and are stored as the text of their target."""


@dataclass(frozen=True)
class MeasuredArm:
    """What a matrix of any format recorded of an arm. What it did not record counts as unchanged."""

    digest: str | None
    parts: dict[str, str]
    settings: Settings | None = None
    executable: frozenset[str] = frozenset()

    @property
    def commit(self) -> str:
        return self.parts.get("etalon commit", "")

    def changes_in(self, arm: Arm) -> list[str]:
        """How an arm of the same name differs from it, in words."""
        if self.digest == arm.digest:
            return self._changes_beside_the_digest(arm)
        before = self.parts if self.settings else arm.parts | self.parts
        changes = []
        for part in arm.parts | before:
            if before.get(part, "") != arm.parts.get(part, ""):
                changes.append(_change(arm, part, before.get(part, "")))
        if self.digest and not changes:
            return ["what it gives the agent changed"]
        return changes

    def _changes_beside_the_digest(self, arm: Arm) -> list[str]:
        """These are compared apart, so that the digests of released archives stay what they were."""
        if self.settings is None:
            return []
        changes = []
        for name in sorted((self.executable ^ arm.executable) & arm.files.keys()):
            state = "executable now" if name in arm.executable else "no longer executable"
            changes.append(f"{arm.files[name].origin or name} is {state}")
        if arm.has_setup and self.settings.setup_once != arm.settings.setup_once:
            changes.append(f"its setup_once is {str(arm.settings.setup_once).lower()} now")
        return changes


def _change(arm: Arm, part: str, before: str) -> str:
    """Words the change of one part of an arm."""
    how = "changed" if before else "is new"
    if part.startswith(AGENT_FILES):
        return f"the agent file {part.removeprefix(AGENT_FILES)} {how if part in arm.files else 'is gone'}"
    if part in arm.files:
        origin = arm.files[part].origin or f"its inline {part}"
        return f"{origin} {how}"
    image = arm.settings.image
    if part == "image" and image and before:
        return f'its image "{image.name}" was {before} and is {image.short_id or "another"}'
    if part in arm.parts:
        return f"its {part} was {before or 'unset'} and is {arm.parts[part] or 'unset'}"
    return f"its {part} is gone"


class PromptLabel(Record):
    """A task's `prompt.json`: who wrote its prompt, and what may make it unfair."""

    prompt_from: str | None = None
    flags: tuple[str, ...] = ()


class SolutionRecord(Record):
    """A task's `solution.json`, beside the patch."""

    name: str
    commit: str | None = None


class FailedTest(Record):
    """A required test that a run did not pass."""

    test: str
    outcome: str
    """`failed`, `skipped` or `missing`."""
    shows_the_fix: bool
    message: str = ""


class ToFinish(Record):
    """`to-finish.json`, which a matrix has for as long as it has no synthesis."""

    stopped: str = ""
    """Why the last launch started no more runs."""


StoredChecks = dict[str, dict[str, Any]]
"""Checks by name, each as the table that was written."""


def _read_checks(stored: StoredChecks) -> dict[str, Check]:
    """A check that this version would refuse, as one from a later version, is known by its rule alone."""
    checks = {}
    for name, table in stored.items():
        try:
            checks[name] = Check.model_validate(table)
        except ValidationError:
            checks[name] = Check.model_construct(rule=str(table.get("rule") or "") or None)
    return checks


class ValidatorRecord(Record):
    name: str
    mode: str
    """It need not be registered: an archive is read without the scorers that wrote it."""
    metrics: list[str]
    pieces: list[Piece] = _sparse([])
    provider: str = _sparse("")
    model: str = _sparse("")
    checks: StoredChecks = _sparse({})
    """Those that are among its metrics."""
    task_checks: dict[str, StoredChecks] = _sparse({})
    """Those that replace them, by task."""
    unchecked: list[str] = _sparse([])
    """The rules that have no check."""

    @property
    def cost(self) -> Cost:
        return cost_of(self.mode)


class Design(Record):
    """`inputs/design.json`: what the tables need from the scenario."""

    title: str = ""
    cells: dict[str, str]
    """Each cell's description, in the order declared."""
    validators: list[ValidatorRecord]
    criterion: str
    reference: str
    validity: list[str] = []
    draws: Draws
    seed: int
    over: Over = "runs"
    better: Better | None = _sparse(None)
    margin: float | None = _sparse(None)
    at_least: dict[str, Mark] = _sparse({})
    """The pass marks, by metric."""
    grid: dict[str, dict[str, str]] = _sparse({})
    """Where there are several axes, the value of each in each cell of the grid."""
    stop_early: bool = _sparse(False)

    @property
    def has_a_gate(self) -> bool:
        """Whether there is something for the gate to decide: a margin, or a pass mark."""
        return bool(self.margin or self.at_least)

    @property
    def declared_margin(self) -> DeclaredMargin | None:
        if not (self.margin and self.better):
            return None
        return DeclaredMargin(criterion=self.criterion, better=self.better, amount=self.margin)

    @property
    def metrics(self) -> list[str]:
        metrics = []
        for validator in self.validators:
            metrics += validator.metrics
        return metrics

    @property
    def checks(self) -> dict[str, Check]:
        """The metrics that are checks, as the validators have them."""
        return self.checks_on(None)

    def checks_on(self, task: str | None) -> dict[str, Check]:
        """The metrics that are checks, as they stand on a task."""
        stored: StoredChecks = {}
        for validator in self.validators:
            stored |= validator.checks | validator.task_checks.get(task or "", {})
        return _read_checks({name: stored[name] for name in self.metrics if name in stored})

    @property
    def rules(self) -> dict[str, str]:
        """The text of each rule, by the name of its check."""
        return {name: check.rule for name, check in self.checks.items() if check.rule}

    @property
    def unchecked(self) -> list[str]:
        """The rules that have no check."""
        rules = []
        for validator in self.validators:
            rules += validator.unchecked
        return rules

    @property
    def forms(self) -> list[ValidatorRecord]:
        return [validator for validator in self.validators if validator.cost is Cost.PERSON]

    @property
    def form_metrics(self) -> list[str]:
        metrics = []
        for validator in self.validators:
            if validator.cost is Cost.PERSON:
                metrics += validator.metrics
        return metrics
