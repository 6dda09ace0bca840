"""A matrix as it stands on disk. Reading it writes nothing and needs no lock."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from trysquare.agents.sessions import read_session
from trysquare.archive import format0, layout
from trysquare.archive.agent_files import read_agent_files
from trysquare.archive.commands import matrix_command, overwrite_flags, timeout_flag
from trysquare.archive.files import as_record, damaged, encode, read_json, read_record
from trysquare.archive.records import (
    FORMAT,
    RESULTS,
    ArmRecord,
    Configuration,
    Design,
    Layout,
    Ledger,
    Row,
    Run,
    State,
)
from trysquare.errors import Refusal
from trysquare.masking.secrets import adds_a_mask
from trysquare.scenario.arm import SCRIPTED, Arm, Blob, arm_key
from trysquare.text import count, first_few, read_text, slug, slug_without_marks

if TYPE_CHECKING:
    pass
if TYPE_CHECKING:
    pass

# MERGED Whether a matrix's rows and its runs' folders tell of the same runs, as they may not after a merge.
# MERGED
# MERGED It reads each run's small records and its patch, and never a session.


_FIGURES = {"state", "metrics", "usage", "duration", "generation"}


def flaws(matrix: "Matrix") -> dict[str, str]:
    """What is wrong with each run whose row and folder do not go together."""
    results = [row for row in matrix.rows.values() if row.is_result]
    sessions = {row.id: _sessions(matrix.run_path(row.id)) for row in results}
    # A team may keep all its sessions out of git, for their size.
    keeps_sessions = any(sessions.values())
    found = {row.id: _flaw(matrix, row, sessions[row.id] if keeps_sessions else None) for row in results}
    for folder in layout.run_folders(matrix.path):
        if _is_unrecorded(matrix, folder):
            found[folder.name] = "its result is in runs/, and not in the measures"
    return {run: flaw for run, flaw in found.items() if flaw}


def patch_digest(patch: bytes) -> str:
    return Blob(patch).digest


def is_row_of(row: Row, configuration: Configuration) -> bool:
    """Whether a row tells of the attempt that a folder kept. With no record of attempts, it is taken to."""
    if not (row.has_run_record or configuration.tries):
        return True
    return any((kept.usage, kept.duration) == (row.usage, row.duration) for kept in configuration.tries[-1:])


def foreign_sessions(sessions: Collection[str], configuration: Configuration) -> set[str]:
    """No two sessions share a name, so a merge of two measurements of one run leaves those of both."""
    return set(sessions) - {each.session for each in configuration.tries} if configuration.tries else set()


def is_void(matrix: "Matrix", folder: Path) -> bool:
    """Whether a folder with no row is one that an overwrite replaced, and was stopped before it moved."""
    entry = matrix.ledger.runs.get(folder.name)
    if (folder / layout.ROW).exists():
        row = read_record(folder / layout.ROW, Row)
        return row.generation < matrix.ledger.reset.get(row.arm, 0)
    if entry is None or entry.arm not in matrix.ledger.reset:
        return False
    return not any(row.arm == entry.arm for row in matrix.rows.values())


def _sessions(folder: Path) -> set[str]:
    return {path.name for path in layout.sessions_in(folder)}


def _flaw(matrix: "Matrix", row: Row, sessions: set[str] | None) -> str | None:
    folder = matrix.run_path(row.id)
    if not folder.is_dir():
        stands_alone = not row.has_run_record and not (matrix.path / layout.RUNS).exists()
        return None if stands_alone else "its folder is missing"
    if not row.has_run_record:
        return None
    if missing := [name for name in layout.OF_A_RESULT if not (folder / name).is_file()]:
        return f"its {missing[0]} is missing"
    configuration = matrix.configuration(row.id)
    if not is_row_of(row, configuration):
        return "its row is not that of its files"
    if sessions is not None and configuration.tries[-1].session not in sessions:
        return "its session is missing"
    if foreign_sessions(sessions or (), configuration):
        return "its folder mixes two measurements"
    if row.patch_digest and row.patch_digest != patch_digest((folder / layout.PATCH).read_bytes()):
        return f"its {layout.PATCH} is not the one that was scored"
    if row.arm_digest and row.arm_digest != matrix.ledger.cells.get(row.arm):
        return "it was measured with another set-up than its cell's"
    if _has_other_figures(matrix, row):
        return f"its row differs from its {layout.ROW}"
    return None


def _has_other_figures(matrix: "Matrix", row: Row) -> bool:
    own = matrix.run_path(row.id) / layout.ROW
    if not own.exists() or (matrix.path / layout.PENDING / row.id).exists():
        return False
    return read_record(own, Row).model_dump(include=_FIGURES) != row.model_dump(include=_FIGURES)


def _is_unrecorded(matrix: "Matrix", folder: Path) -> bool:
    """Only a result has a patch. A launch that is writing or carrying it has its row elsewhere."""
    row, entry = matrix.rows.get(folder.name), matrix.ledger.runs.get(folder.name)
    if row and (row.is_result or not row.has_run_record):
        return False
    if folder.name in matrix.held or (entry and entry.carried) or not (folder / layout.PATCH).exists():
        return False
    try:
        return not is_void(matrix, folder)
    except Refusal:
        return True


# MERGED What a report needs of a matrix, as a value. It has no path, so nothing that holds it can open a file.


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


@dataclass(frozen=True)
class Matrix:
    """`rows` are in plan order, and are the truth: the ledger's states are derived from them."""

    path: Path
    ledger: Ledger
    rows: dict[str, Row]

    @classmethod
    def open(cls, path: Path) -> "Matrix":
        """Refuses a matrix whose rows and runs' folders do not go together."""
        matrix = cls.read(path)
        if found := flaws(matrix):
            # A launch under way may have moved a run between two reads. Damage is still there a moment later.
            matrix = cls.read(path)
            _refuse(path, {run: flaw for run, flaw in flaws(matrix).items() if run in found})
        return matrix

    @classmethod
    def read(cls, path: Path) -> "Matrix":
        """The ledger and the rows alone, with no look at the runs' folders."""
        if not (path / layout.LEDGER).exists():
            if layout.is_matrix(path):
                raise damaged(path, f"it has no {layout.LEDGER}")
            raise Refusal(f"{path} holds no matrix: it has no {layout.LEDGER}.")
        raw = read_json(path / layout.LEDGER)
        refuse_later_format(path, raw)
        ledger = as_record(format0.converted_ledger(raw), Ledger, path / layout.LEDGER)
        # In the reverse of the order they are written in, so that a launch under way loses no row between.
        journal = list(_journal(path, layout.DONE))
        found = {row.id: row for row in (*_measures(path), *journal) if ledger.admits(row)}
        for run, entry in ledger.runs.items():
            if run not in found and entry.state in RESULTS:
                raise damaged(
                    path / layout.MEASURES, f"it has no row for the run {run}, which {layout.LEDGER} lists"
                )
            if run in found and (found[run].arm, found[run].repetition) != (entry.arm, entry.repetition):
                raise damaged(
                    path / layout.MEASURES, f"it and {layout.LEDGER} disagree on which run {run} is"
                )
        stored = cls(path, ledger, {run: found[run] for run in ledger.plan_order if run in found})
        return cls(path, ledger, format0.converted_rows(stored.rows, stored.run_path))

    @classmethod
    def find(cls, path: Path) -> "Matrix | None":
        return cls.open(path) if layout.is_matrix(path) else None

    def refuse_flaws(self) -> None:
        _refuse(self.path, flaws(self))

    def with_design(self, design: Design, hypothesis: str) -> "Matrix":
        """As it would read with these settings, which are not written."""
        other = Matrix(self.path, self.ledger, self.rows)
        vars(other).update(design=design, hypothesis=hypothesis)
        return other

    @property
    def name(self) -> str:
        return self.path.resolve().name

    @cached_property
    def contents(self) -> Contents:
        """All that a report needs, read once."""
        return read_contents(self)

    @cached_property
    def design(self) -> Design | None:
        """None until a matrix that has no `inputs/` is rendered with its scenario."""
        path = self.path / layout.DESIGN
        return read_record(path, Design) if path.exists() else None

    @cached_property
    def hypothesis(self) -> str:
        path = self.path / layout.HYPOTHESIS
        return read_text(path) if path.exists() else ""

    @cached_property
    def held(self) -> dict[str, Row]:
        """Runs under way when a launch ended: results still to score, and failed attempts."""
        rows = (row for row in _journal(self.path, layout.HELD) if self.ledger.admits(row))
        return {
            row.id: row
            for row in rows
            if row.id not in self.rows or row.attempts > self.rows[row.id].attempts
        }

    @cached_property
    def arms(self) -> dict[str, ArmRecord]:
        """What reached the agent, for each arm that `inputs/` holds."""
        named = {entry.arm: self.arm_folder(entry.cell, entry.task) for entry in self.ledger.runs.values()}
        paths = {key: self.path / folder / "arm.json" for key, folder in named.items()}
        return {key: read_record(path, ArmRecord) for key, path in paths.items() if path.exists()}

    def arm_folder(self, cell: str, task: str | None) -> str:
        """An arm that format 1 stored under another spelling stays there."""
        usual, earlier = layout.arm_folder(cell, task), layout.arm_folder(cell, task, slug_without_marks)
        if earlier != usual and (path := self.path / earlier / "arm.json").exists():
            record = read_record(path, ArmRecord)
            if (record.cell, record.task) == (cell, task):
                return earlier
        return usual

    def arm(self, key: str) -> Arm:
        record = self.arms[key]
        folder = self.path / self.arm_folder(record.cell, record.task)
        files = {}
        for name in record.files:
            if ".." in Path(name).parts or Path(name).is_absolute() or not (folder / name).is_file():
                raise damaged(folder, f"{name} is missing")
            files[name] = Blob((folder / name).read_bytes(), name in record.executable)
        return Arm(record.cell, record.task, record.settings, files | read_agent_files(self.path, record))

    @cached_property
    def cells(self) -> list[str]:
        """In the order the scenario declares them, then those it no longer does."""
        present = dict.fromkeys(entry.cell for entry in self.ledger.runs.values())
        declared = self.design.cells if self.design else {}
        return [cell for cell in declared | present if cell in present]

    @cached_property
    def tasks(self) -> list[str | None]:
        return [*dict.fromkeys(entry.task for entry in self.ledger.runs.values())]

    @cached_property
    def states(self) -> Counter[State]:
        """How many runs of the declared cells are in each state."""
        stale = set(self.ledger.stale)
        declared = (run for run, entry in self.ledger.runs.items() if entry.arm not in stale)
        return Counter(self.rows[run].state if run in self.rows else "missing" for run in declared)

    @property
    def complete(self) -> bool:
        return set(self.states) == {"valid"}

    @cached_property
    def awaiting_form(self) -> list[str]:
        """The runs that a person has still to score."""
        metrics = self.design.form_metrics if self.design else []
        results = (row for row in self.rows.values() if row.is_result)
        return [
            row.id for row in results if any(m not in row.metrics and m not in row.unjudged for m in metrics)
        ]

    @property
    def other_references(self) -> list[str]:
        """The cells that it has also been rendered against."""
        return [cell for cell in self.cells if (self.path / f"synthesis_ref-{slug(cell)}.md").exists()]

    @cached_property
    def layout(self) -> Layout:
        if self.ledger.layout:
            return self.ledger.layout
        return "blind" if any((self.path / "runs" / run).is_dir() for run in self.rows) else "by-cell"

    def run_path(self, run: str) -> Path:
        return self._cell_folder(self.ledger.runs[run]) / run

    def label(self, run: str) -> str:
        """A run's name for a blind scorer. Its id would not do: every matrix of a scenario has the same ids.

        Sessions are named at random, so a run that is measured again has another label.
        """
        sessions = sorted(path.name for path in layout.sessions_in(self.run_path(run)))
        return hashlib.sha256(f"label/{run}/{sessions}".encode()).hexdigest()[:12]

    def configuration(self, run: str) -> Configuration:
        path = self.run_path(run) / layout.CONFIGURATION
        return read_record(path, Configuration) if path.exists() else Configuration()

    @cached_property
    def configurations(self) -> dict[str, Configuration]:
        """What each result really ran."""
        return {row.id: self.configuration(row.id) for row in self.rows.values() if row.is_result}

    def sessions(self, run: str) -> list[Path]:
        """One for each attempt. The last is the kept one's."""
        order = {each.session: number for number, each in enumerate(self.configuration(run).tries)}
        found = layout.sessions_in(self.run_path(run))
        return sorted(found, key=lambda path: (order.get(path.name, -1), path.name))

    def texts(self, run: str) -> tuple[bytes, bytes]:
        """The prompt that a run got, and its final response."""
        prompt, response = (self.run_path(run) / name for name in (layout.PROMPT, layout.RESPONSE))
        if prompt.exists() and response.exists():
            return prompt.read_bytes(), response.read_bytes()
        sessions = self.sessions(run)
        asked, answered = format0.texts_in(read_session(sessions[-1])) if sessions else ("", "")
        return encode(asked), encode(answered)

    def commit(self, cell: str, task: str | None) -> str | None:
        """The commit that an arm's results were measured on."""
        key = arm_key(cell, task)
        if key in self.arms:
            return self.arms[key].settings.commit
        results = (row.id for row in self.rows.values() if row.arm == key and row.is_result)
        return next(filter(None, (self.configuration(run).etalon_commit for run in results)), None)

    def _cell_folder(self, run: Run) -> Path:
        if self.layout == "blind":
            return self.path / "runs"
        return self._cell_folders[run.cell]

    @cached_property
    def _cell_folders(self) -> dict[str, Path]:
        """Earlier formats spelled some cells' folders differently, so those are found by their runs."""
        cells = {row.cell for row in self.rows.values()}
        respelled = {cell for cell in cells if slug(cell) != slug_without_marks(cell)}
        doubtful = (row for row in self.rows.values() if row.cell in respelled or not row.has_run_record)
        one_each = {row.cell: row.id for row in doubtful}
        found = {cell: next((self.path / "runs").glob(f"*/{run}"), None) for cell, run in one_each.items()}
        planned = {entry.cell for entry in self.ledger.runs.values()}
        usual = {cell: self.path / "runs" / slug(cell) for cell in planned | cells}
        return usual | {cell: path.parent for cell, path in found.items() if path}


def refuse_later_format(path: Path, ledger: object) -> None:
    if isinstance(ledger, dict) and isinstance(ledger.get("format"), int) and ledger["format"] > FORMAT:
        raise Refusal(f"{path} is in format {ledger['format']}, from a later trysquare. Upgrade to read it.")


def _refuse(path: Path, flaws: dict[str, str]) -> None:
    for run, flaw in flaws.items():
        others = f"; and {count(len(flaws) - 1, 'other run')}" if len(flaws) > 1 else ""
        raise damaged(path, f"the run {run}: {flaw}{others}")


def _measures(path: Path) -> list[Row]:
    file = path / layout.MEASURES
    raw = read_json(file) if file.exists() else []
    if not isinstance(raw, list):
        raise damaged(file, "it is not a list of rows")
    rows = [as_record(each, Row, file) for each in raw]
    if twice := [run for run, seen in Counter(row.id for row in rows).items() if seen > 1]:
        raise damaged(file, f"the run {twice[0]} has two rows")
    return rows


def _journal(path: Path, name: str) -> Iterator[Row]:
    for file in (path / layout.PENDING).glob(f"*/{name}"):
        try:
            yield read_record(file, Row)
        except Refusal:
            if file.exists():  # Otherwise a launch has just moved it into the measures.
                raise


# MERGED What all the runs of a matrix must share. A launch sees to that, and a merge of two branches can undo it.


_RUNS_NAMED = 40


def sandbox_of(record: Configuration | Ledger) -> str:
    """The sandbox of a run or of a matrix, in the config's own words."""
    settings = [f'backend = "{record.isolation}"', f'network = "{record.network or "open"}"']
    if record.allow:
        settings.append(f"allow = {json.dumps(sorted(set(record.allow)))}")
    if record.toolchain:
        settings.append(f'toolchain = "{record.toolchain}"')
    return ", ".join(settings)


def mixed_sandboxes(matrix: Matrix) -> str | None:
    """Names the runs of each sandbox, if there are several. A run that did not record its own is left out."""
    runs: dict[str, list[str]] = {}
    for run, configuration in matrix.configurations.items():
        if configuration.isolation:
            runs.setdefault(sandbox_of(configuration), []).append(run)
    if len(runs) < 2:
        return None
    lines = ["The runs were measured in different sandboxes, which could pass for an effect."]
    for sandbox, ids in runs.items():
        lines.append(f"  {count(len(ids), 'run')} with {sandbox}: {first_few(sorted(ids), _RUNS_NAMED)}.")
    kept = sandbox_of(matrix.ledger)
    others = [run for sandbox, ids in runs.items() if sandbox != kept for run in ids]
    arms = dict.fromkeys(matrix.rows[run].arm for run in others)
    overwrite = matrix_command("run", matrix.path, *timeout_flag(matrix.ledger), *overwrite_flags(arms))
    lines.append(
        f"No synthesis is published. With {kept} in the config, `{overwrite}` measures the others again."
    )
    return "\n".join(lines)
