"""What earlier launches left to this one: results that stand, are replaced, or can be carried."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property

from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Entry, Row
from trysquare.errors import Refusal, suggest
from trysquare.runner.request import Request
from trysquare.scenario.load import Scenario


@dataclass(frozen=True)
class Past:
    matrix: Matrix | None
    """The matrix that is launched, if it exists yet."""
    reset: frozenset[str]
    """The arms whose runs are measured again."""
    source: Matrix | None
    """The smaller matrix that results are carried from."""

    @cached_property
    def rows(self) -> list[Row]:
        """Runs that were under way when a launch ended are among them."""
        return list((self.matrix.rows | self.matrix.held).values()) if self.matrix else []

    @property
    def standing(self) -> list[Row]:
        return [row for row in self.rows if row.is_result and row.arm not in self.reset]

    @property
    def replaced(self) -> list[Row]:
        return [row for row in self.rows if row.is_result and row.arm in self.reset]

    @property
    def binding(self) -> list[Matrix]:
        """The matrices whose results stand. With none, nothing of an earlier launch binds this one."""
        return [each for each in (self.matrix if self.standing else None, self.source) if each]

    def recorded(self) -> dict[str, Row]:
        """The results that stand and have been scored, well or not."""
        rows = self.matrix.rows.values() if self.matrix else ()
        return {row.id: row for row in rows if row.is_result and row.arm not in self.reset}

    def to_carry(self, runs: Mapping[str, Entry], arms: Container[str], extend: bool) -> dict[str, Row]:
        """Without `extend`, only those of a carry that was cut short. Never what an overwrite replaced."""
        wanted = {run for run, entry in runs.items() if entry.arm in arms and (extend or entry.carried)}
        wanted -= {row.id for row in self.standing}
        replaced = self.matrix.ledger.reset if self.matrix else {}
        rows = self.source.rows.values() if self.source else ()
        return {row.id: row for row in rows if row.is_result and row.id in wanted and row.arm not in replaced}


def find_past(scenario: Scenario, request: Request) -> Past:
    matrix = Matrix.find(layout.matrix_path(request.output, scenario, request.repetitions))
    reset = _to_reset(scenario, request, matrix) if request.mode == "overwrite" else frozenset()
    source = _to_extend(scenario, request) if request.mode == "extend" else _half_carried(matrix)
    return Past(matrix, reset, source)


def _to_reset(scenario: Scenario, request: Request, matrix: Matrix | None) -> frozenset[str]:
    cells = {arm.key: arm.cell for arm in scenario.arms}
    cells |= {entry.arm: entry.cell for entry in (matrix.ledger.runs.values() if matrix else ())}
    for name in request.overwrite:
        if name not in cells and name not in cells.values():
            raise Refusal(
                f'--overwrite: "{name}" is not a cell. {suggest(name, dict.fromkeys(cells.values()))}'
            )
    named = request.overwrite or request.only
    reset = [key for key, cell in cells.items() if not named or key in named or cell in named]
    if request.only and (outside := [key for key in reset if cells[key] not in request.only]):
        raise Refusal(
            f'--overwrite would drop the results of "{outside[0]}", which --only would not measure again.'
        )
    return frozenset(reset if matrix else ())


def _to_extend(scenario: Scenario, request: Request) -> Matrix:
    """The largest smaller matrix that has a result."""
    for smaller in map(
        Matrix.open, reversed(layout.smaller_than(request.output, scenario, request.repetitions))
    ):
        resume = request.command(scenario, smaller.ledger.repetitions, "--resume")
        if any(row.is_result for row in smaller.held.values()):
            raise Refusal(
                f"--extend: {smaller.name} holds a paid run that is not scored yet. First: {resume}"
            )
        if any(row.is_result for row in smaller.rows.values()):
            return smaller
        if smaller.ledger.reset:  # A still smaller matrix may hold the very results that were replaced.
            raise Refusal(f"--extend: {smaller.name} was overwritten, and has no result yet. First: {resume}")
    raise Refusal(
        f"--extend: {request.output} has no results of this experiment at fewer than "
        f"{request.size(scenario)} repetitions. Ask for more with --repetitions."
    )


def _half_carried(matrix: Matrix | None) -> Matrix | None:
    """The source of a carry that was cut short, which is finished and not paid for."""
    if matrix is None:
        return None
    awaited = {run for run, entry in matrix.ledger.runs.items() if entry.carried}
    awaited -= {row.id for row in matrix.rows.values() if row.is_result}
    return Matrix.find(matrix.path.parent / matrix.ledger.carried[-1].source) if awaited else None
