"""What a report needs of a matrix, as a value. It has no path, so nothing that holds it can open a file."""

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trysquare.archive import layout
from trysquare.archive.records import ArmRecord, Configuration, Design, Ledger, Row
from trysquare.masking.patches import adds_a_mask
from trysquare.scenario.arm import SCRIPTED

if TYPE_CHECKING:
    from trysquare.archive.matrix import Matrix


@dataclass(frozen=True, kw_only=True)
class Contents:
    name: str
    ledger: Ledger
    design: Design | None
    hypothesis: str
    rows: dict[str, Row]
    arms: dict[str, ArmRecord]
    cells: list[str]
    tasks: list[str | None]
    commits: list[str]
    """Those that the results were measured on."""
    configurations: dict[str, Configuration]
    """For each cell, what its first valid run really ran."""
    agent_versions: dict[str, list[str]]
    """For each agent, the versions that its results were measured with. Only a merge brings several."""
    launches: dict[str, str]
    """For each run, when its launch began. For one that does not say, the day of its session, or empty."""
    without_context: list[str]
    """The arms where `context = true` found nothing to load."""
    masked_patches: list[Row]
    """The runs that were scored on other bytes than their agent wrote."""
    session_pages: dict[str, list[str]]
    """For each run that has some, their paths in the matrix."""

    @property
    def valid(self) -> list[Row]:
        return [row for row in self.rows.values() if row.state == "valid"]

    @property
    def is_simulated(self) -> bool:
        """Whether the scripted provider answered for an agent or a judge."""
        agents = {arm.settings.provider for arm in self.arms.values()} or {self.ledger.provider}
        judges = {each.provider for each in self.design.validators} if self.design else set()
        return SCRIPTED in agents | judges


def read_contents(matrix: "Matrix") -> Contents:
    valid = [row for row in matrix.rows.values() if row.state == "valid"]
    first_runs = {row.cell: row.id for row in reversed(valid)}
    arms = {(entry.cell, entry.task) for entry in matrix.ledger.runs.values()}
    return Contents(
        name=matrix.name,
        ledger=matrix.ledger,
        design=matrix.design,
        hypothesis=matrix.hypothesis,
        rows=matrix.rows,
        arms=matrix.arms,
        cells=matrix.cells,
        tasks=matrix.tasks,
        commits=sorted({commit for cell, task in arms if (commit := matrix.commit(cell, task))}),
        configurations={cell: matrix.configurations[run] for cell, run in first_runs.items()},
        agent_versions=_agent_versions(matrix),
        launches={row.id: row.launched or _day_of(matrix, row.id) for row in valid},
        without_context=_without_context(matrix, valid),
        masked_patches=[row for row in valid if row.masked and _patch_adds_a_mask(matrix, row.id)],
        session_pages={run: pages for run in matrix.rows if (pages := _session_pages(matrix, run))},
    )


def _agent_versions(matrix: "Matrix") -> dict[str, list[str]]:
    versions: dict[str, set[str]] = {}
    for ran in matrix.configurations.values():
        if ran.agent_version:
            versions.setdefault(ran.agent, set()).add(ran.agent_version)
    return {agent: sorted(found) for agent, found in versions.items()}


def _day_of(matrix: "Matrix", run: str) -> str:
    """A session's name starts with its date."""
    sessions = (matrix.run_path(run) / layout.SESSIONS).glob("*")
    days = (re.match(r"\d{4}-\d\d-\d\d", path.name) for path in sessions)
    return max((day[0] for day in days if day), default="")


def _without_context(matrix: "Matrix", rows: list[Row]) -> list[str]:
    wanting = {key for key, arm in matrix.arms.items() if arm.settings.own_context}
    one_run_each = {row.arm: row.id for row in rows if row.arm in wanting}
    return [arm for arm, run in one_run_each.items() if matrix.configuration(run).no_context]


def _patch_adds_a_mask(matrix: "Matrix", run: str) -> bool:
    patch = matrix.run_path(run) / layout.PATCH
    return patch.is_file() and adds_a_mask(patch.read_bytes())


def _session_pages(matrix: "Matrix", run: str) -> list[str]:
    pages = (matrix.run_path(run) / layout.SESSIONS).glob("*.html")
    return sorted(page.relative_to(matrix.path).as_posix() for page in pages)
