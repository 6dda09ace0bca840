"""What earlier launches left to this one.

The archive is read once, by `read_past`. Nothing else in planning opens it.
"""

from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.commands import matrix_command, timeout_flag
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import ArmRecord, Entry, Ledger, Row
from trysquare.archive.stops import results_that_fix_the_rule
from trysquare.errors import Refusal, suggest
from trysquare.experiment.planning.lenders import (
    abandoned_baseline,
    best_lender,
    renews_the_baseline,
)
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.scenario.load import Scenario


@dataclass(frozen=True)
class Past:
    matrix: Matrix | None
    """The matrix that is launched, if it exists yet."""
    sizes: list[Matrix]
    """The experiment's matrices that can be read, that one included, smallest first."""
    reset: frozenset[str]
    """The arms whose runs are measured again."""
    source: Matrix | None
    """The matrix that results are carried from: a smaller one, or one of any size that lends its baseline."""
    check_archives: list[Path]
    """Where a task's check may be archived: this matrix, its other sizes, then those in the project's usual folder."""
    borrows_baseline: bool = False
    """Whether the source gives its baseline, and nothing else."""
    abandoned: Matrix | None = None
    """Where the reference has no baseline, the latest matrix with one under another name, model or etalon."""
    read_at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @cached_property
    def rows(self) -> list[Row]:
        """The rows of the matrix, with those of the runs that were under way when a launch ended."""
        return list((self.matrix.rows | self.matrix.held).values()) if self.matrix else []

    @cached_property
    def standing(self) -> list[Row]:
        """The results that this launch keeps, whether or not they have been scored."""
        return [row for row in self.rows if row.is_result and row.arm not in self.reset]

    @cached_property
    def replaced(self) -> list[Row]:
        """The results that this launch overwrites."""
        return [row for row in self.rows if row.is_result and row.arm in self.reset]

    @cached_property
    def recorded(self) -> dict[str, Row]:
        """The results that stand and have been scored, well or not."""
        if not self.matrix:
            return {}
        return {row.id: row for row in self.matrix.results if row.arm not in self.reset}

    @property
    def entries(self) -> dict[str, Entry]:
        """The runs that the matrix's ledger lists."""
        return self.matrix.ledger.runs if self.matrix else {}

    @property
    def continued(self) -> list[Matrix]:
        """The matrices whose results stand, and whose conditions this launch must therefore keep."""
        matrices = []
        if self.matrix and self.standing:
            matrices.append(self.matrix)
        if self.source:
            matrices.append(self.source)
        return matrices

    def baseline_rows_in(self, matrix: Matrix) -> list[Row]:
        """The baseline's results that stand in one of the continued matrices."""
        rows = self.standing if matrix is self.matrix else matrix.results
        return [row for row in rows if row.baseline]

    @property
    def baseline_arms(self) -> list[ArmRecord]:
        """The arms of the baseline that this launch goes on with, its own before those that it would copy."""
        arms = []
        for matrix in self.continued:
            arms += matrix.arms_of(self.baseline_rows_in(matrix))
        return arms

    def to_carry(self, runs: Mapping[str, Entry], arms: Container[str], extend: bool) -> dict[str, Row]:
        """Gives the source's results to copy. Without `extend`, only those of a carry that was cut short."""
        if not self.source:
            return {}
        already_here = {row.id for row in self.standing}
        overwritten = self.matrix.ledger.reset if self.matrix else {}
        rows = {}
        for row in self.source.results:
            entry = runs.get(row.id)
            if entry is None or entry.arm not in arms or row.id in already_here:
                continue
            if row.arm in overwritten:  # What an overwrite replaced must not come back.
                continue
            is_wanted = row.baseline if self.borrows_baseline else extend
            if is_wanted or entry.carried:
                rows[row.id] = row
        return rows

    def kept_arms(self, to_carry: Mapping[str, Row]) -> list[ArmRecord]:
        """What was recorded of the arms that this launch goes on with, or whose results it carries."""
        records = []
        if self.matrix and self.standing:
            records += [record for key, record in self.matrix.arms.items() if key not in self.reset]
        if self.source:
            records += self.source.arms_of(to_carry.values())
        return records

    def kept_versions(self, to_carry: Mapping[str, Row]) -> dict[str, str]:
        """The versions that cells which name none must go on with.

        An agent is free to change if its results that stand are all of cells with their own version.
        """
        versions: dict[str, str] = {}
        for matrix in self.continued:
            own, shared = set[str](), set[str]()
            for row in self.standing if matrix is self.matrix else to_carry.values():
                arm = matrix.arms.get(row.arm)
                if arm is None:
                    shared.update(matrix.ledger.agents)
                elif arm.settings.version:
                    own.add(arm.settings.agent)
                else:
                    shared.add(arm.settings.agent)
            for agent, version in matrix.ledger.agents.items():
                if agent in shared or agent not in own:
                    versions[agent] = version
        return versions

    def fixing_the_rule(self, ledger: Ledger, to_carry: Mapping[str, Row]) -> list[Matrix]:
        """The matrices that give a launch results, after which no rule for `stop_early` can be declared."""
        matrices = []
        if self.matrix and results_that_fix_the_rule(self.standing, ledger):
            matrices.append(self.matrix)
        if self.source and results_that_fix_the_rule(to_carry.values(), ledger):
            matrices.append(self.source)
        return matrices


def read_past(scenario: Scenario, request: LaunchRequest) -> Past:
    own_size = request.size(scenario)
    own_path = layout.matrix_path(request.output, scenario, request.repetitions)
    here = layout.matrices_of(request.output, scenario)
    in_the_usual_folder = layout.matrices_of(scenario.path.resolve().parent.parent, scenario)
    check_archives = [own_path, *reversed(here.values()), *reversed(in_the_usual_folder.values())]

    sizes = _read_sizes(here, own_size, request.mode)
    matrix = sizes.get(own_size)
    smaller = [each for size, each in sizes.items() if size < own_size]
    reset = _to_reset(scenario, request, matrix) if request.mode is Mode.OVERWRITE else frozenset()
    source = None
    if request.mode is Mode.EXTEND:
        source = _to_extend(scenario, request, smaller)
    elif matrix and not any(carry.baseline for carry in matrix.ledger.carried[-1:]):
        awaited = _unfinished_carry_from(matrix)
        for each in smaller:
            if each.name == awaited:
                source = each
                break
    past = Past(matrix, list(sizes.values()), reset, source, check_archives)
    return past if source else _with_a_baseline_from_elsewhere(scenario, request, past)


def _with_a_baseline_from_elsewhere(scenario: Scenario, request: LaunchRequest, past: Past) -> Past:
    """Looks in the other matrices for the baseline that the launched one lacks."""
    size = scenario.protocol.baseline_size(request.repetitions)
    if not size:
        return past
    awaited = _unfinished_carry_from(past.matrix)
    others = [other for other in past.sizes if other is not past.matrix]
    lender = {other.name: other for other in others}.get(awaited or "")  # A copy that was cut short goes on.
    if lender is None:
        if any(row.is_result and row.cell == scenario.reference for row in past.rows):
            return past
        lender = best_lender(others, size, scenario.reference)
    if lender and not renews_the_baseline(scenario, request, past.matrix):
        lender.refuse_flaws()
        return replace(past, source=lender, borrows_baseline=True)
    for matrix in past.sizes:
        if matrix.baseline_rows and (matrix is past.matrix or matrix.ledger.is_baseline(scenario.reference)):
            return past
    renamed = best_lender(others, size)
    return replace(past, abandoned=renamed or abandoned_baseline(scenario, request.output))


def _read_sizes(paths: dict[int, Path], own_size: int, mode: Mode) -> dict[int, Matrix]:
    """Reads the experiment's matrices. One that this launch rests on must be sound, and any other may be left out.

    The largest is read first, since it tells which smaller one is needed.
    """
    found: dict[int, Matrix] = {}
    seeks_a_source = mode is Mode.EXTEND
    awaited = None
    for size, path in reversed(paths.items()):
        if size == own_size:
            found[size] = Matrix.open(path).loaded_for_planning()
            awaited = _unfinished_carry_from(found[size])
        elif size < own_size and (seeks_a_source or path.name == awaited):
            found[size] = Matrix.open(path).loaded_for_planning()
            seeks_a_source = seeks_a_source and not found[size].results
        else:
            with suppress(Refusal):
                found[size] = Matrix.read(path).loaded_for_planning()
    return dict(sorted(found.items()))


def _unfinished_carry_from(matrix: Matrix | None) -> str | None:
    """Names the source of a carry that was cut short. Its runs are copied, and not paid for again."""
    if matrix is None:
        return None
    arrived = {row.id for row in matrix.results}
    for run, entry in matrix.ledger.runs.items():
        if entry.carried and run not in arrived:
            return matrix.ledger.carried[-1].source
    return None


def _to_reset(scenario: Scenario, request: LaunchRequest, matrix: Matrix | None) -> frozenset[str]:
    """Gives the arms that an overwrite replaces. Each name in the request is a cell or a single arm.

    A baseline is replaced only by an overwrite that names it, or that launches nothing else.
    """
    cell_of = {arm.key: arm.cell for arm in scenario.arms}
    if matrix:
        for entry in matrix.ledger.runs.values():
            cell_of[entry.arm] = entry.cell
    cells = dict.fromkeys(cell_of.values())
    for name in request.overwrite:
        if name not in cell_of and name not in cells:
            raise Refusal(f'--overwrite: "{name}" is not a cell. {suggest(name, cells)}')

    named = request.overwrite or request.only or cells
    kept = _baselines_to_keep(scenario, request, matrix)
    reset = set()
    for key, cell in cell_of.items():
        if key not in named and cell not in named:
            continue
        if cell in kept and key not in request.overwrite:
            continue
        if request.only and cell not in request.only:
            raise Refusal(
                f'--overwrite would drop the results of "{key}", which --only would not measure again.'
            )
        reset.add(key)
    return frozenset(reset if matrix else ())


def _baselines_to_keep(scenario: Scenario, request: LaunchRequest, matrix: Matrix | None) -> set[str]:
    """The reference, and a cell that was measured as the baseline before it, unless the request names them."""
    if not scenario.protocol.reference_repetitions:
        return set()
    cells = {scenario.reference}
    if matrix:
        cells.update(row.cell for row in matrix.baseline_rows)
    if request.names_the_reference(scenario):
        cells.remove(scenario.reference)
    return cells.difference(request.overwrite)


def _to_extend(scenario: Scenario, request: LaunchRequest, smaller: list[Matrix]) -> Matrix:
    """Gives the largest smaller matrix that has a result."""
    for matrix in reversed(smaller):
        resume = matrix_command(
            "run", matrix.path, *timeout_flag(matrix.ledger), "--resume", scenario=scenario
        )
        if any(row.is_result for row in matrix.held.values()):
            raise Refusal(f"--extend: {matrix.name} holds a paid run that is not scored yet. First: {resume}")
        if matrix.results:
            return matrix
        if matrix.ledger.reset:  # A still smaller matrix may hold the very results that were replaced.
            raise Refusal(f"--extend: {matrix.name} was overwritten, and has no result yet. First: {resume}")
    raise Refusal(
        f"--extend: {request.output} has no results of this experiment at fewer than "
        f"{request.size(scenario)} repetitions. Ask for more with --repetitions."
    )
