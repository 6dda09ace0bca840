"""A matrix read once into a value, so that planning can decide without opening a file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Layout, Ledger, Row
from trysquare.scenario.arm import AGENT_FILES, Arm, Settings


@dataclass(frozen=True)
class MeasuredArm:
    """What a matrix recorded of an arm. What it did not record counts as unchanged."""

    digest: str | None
    parts: dict[str, str]
    settings: Settings | None = None
    executable: frozenset[str] = frozenset()

    @classmethod
    def of(cls, matrix: Matrix, key: str) -> Self:
        digest = matrix.ledger.cells.get(key)
        if record := matrix.arms.get(key):
            return cls(digest, record.parts, record.settings, frozenset(record.executable))
        return cls(digest, _parts_in_a_run(matrix, key))

    @property
    def commit(self) -> str:
        return self.parts.get("etalon commit", "")

    def changes_in(self, arm: Arm) -> list[str]:
        """How an arm of the same name differs from it, in words."""
        if self.digest == arm.digest:
            return self._changes_beside_the_digest(arm)
        before = self.parts if self.settings else arm.parts | self.parts
        names = dict.fromkeys([*arm.parts, *before])
        changed = [name for name in names if before.get(name, "") != arm.parts.get(name, "")]
        found = [_change(arm, name, before.get(name, "")) for name in changed]
        return found or (["what it gives the agent changed"] if self.digest else [])

    def _changes_beside_the_digest(self, arm: Arm) -> list[str]:
        """These are compared apart, so that the digests of released archives stay what they were."""
        if self.settings is None:
            return []
        found = []
        for name in sorted((self.executable ^ arm.executable) & arm.files.keys()):
            state = "executable now" if name in arm.executable else "no longer executable"
            found.append(f"{arm.files[name].origin or name} is {state}")
        if arm.has_setup and self.settings.setup_once != arm.settings.setup_once:
            found.append(f"its setup_once is {str(arm.settings.setup_once).lower()} now")
        return found


@dataclass(frozen=True)
class Snapshot:
    path: Path
    name: str
    ledger: Ledger
    layout: Layout
    rows: dict[str, Row]
    held: dict[str, Row]
    """Runs that were under way when a launch ended."""
    arms: dict[str, MeasuredArm]

    @classmethod
    def of(cls, matrix: Matrix) -> Self:
        keys = dict.fromkeys(entry.arm for entry in matrix.ledger.runs.values())
        arms = {key: MeasuredArm.of(matrix, key) for key in keys}
        return cls(matrix.path, matrix.name, matrix.ledger, matrix.layout, matrix.rows, matrix.held, arms)

    @property
    def results(self) -> list[Row]:
        """Those that have been scored, well or not."""
        return [row for row in self.rows.values() if row.is_result]

    def as_matrix(self) -> Matrix:
        """For the work that follows the plan, and opens the runs' files."""
        return Matrix(self.path, self.ledger, self.rows)


def _parts_in_a_run(matrix: Matrix, key: str) -> dict[str, str]:
    """The little that a run records of its own set-up."""
    result = next((row for row in matrix.rows.values() if row.arm == key and row.is_result), None)
    if result is None:
        return {}
    ran, commit = matrix.configuration(result.id), matrix.commit(result.cell, result.task)
    parts = {"etalon commit": commit, "provider": ran.provider, "model": ran.model, "thinking": ran.thinking}
    return {name: value for name, value in parts.items() if value}


def _change(arm: Arm, part: str, before: str) -> str:
    if part.startswith(AGENT_FILES):
        how = ("changed" if before else "is new") if part in arm.files else "is gone"
        return f"the agent file {part.removeprefix(AGENT_FILES)} {how}"
    if part in arm.files:
        return f"{arm.files[part].origin or f'its inline {part}'} {'changed' if before else 'is new'}"
    if part in arm.parts:
        return f"its {part} was {before or 'unset'} and is {arm.parts[part] or 'unset'}"
    return f"its {part} is gone"
