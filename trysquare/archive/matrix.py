"""A matrix as it stands on disk. Reading it writes nothing and needs no lock."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from trysquare.agents.sessions import read_session
from trysquare.archive import formats, layout, runs, stops
from trysquare.archive.files import as_record, damaged, encode, read_json, read_record
from trysquare.archive.records import (
    ArmRecord,
    Carry,
    Configuration,
    Design,
    Layout,
    Ledger,
    MeasuredArm,
    Row,
    State,
    ToFinish,
)
from trysquare.errors import Refusal
from trysquare.masking.secrets import adds_a_mask
from trysquare.scenario.arm import AGENT_FILES, SCRIPTED, Arm, Blob, Settings, arm_key
from trysquare.scenario.schema import LATEST
from trysquare.text import count, read_text, slug

_FOR_PLANNING = ("name", "layout", "held", "measured_arms")
_FOR_A_REPORT = (
    *("name", "design", "hypothesis", "arms", "commits", "configurations"),
    *("launches", "without_context", "masked_patches", "session_pages"),
)


@dataclass(frozen=True)
class Matrix:
    """A matrix's ledger and rows. It reads each of its other properties when first asked, and only once."""

    path: Path
    ledger: Ledger
    rows: dict[str, Row]
    """They are in plan order. The ledger's states are derived from them."""
    awaiting_resume: frozenset[str] = frozenset()
    """The rows that `with_held_results` added, whose files are still in `.pending/`."""

    @classmethod
    def open(cls, path: Path) -> Self:
        """Reads a matrix, and refuses it if its rows and its runs' folders do not go together."""
        matrix = cls.read(path)
        seen_at_first = matrix.flaws()
        if seen_at_first:
            # A launch under way may have moved a run between two reads. Damage is still there a moment later.
            matrix = cls.read(path)
            lasting = {run: flaw for run, flaw in matrix.flaws().items() if run in seen_at_first}
            _refuse(path, lasting)
        return matrix

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads the ledger and the rows, and does not check the runs' folders."""
        ledger = _read_ledger(path)
        as_stored = cls(path, ledger, runs.read_rows(path, ledger))
        rows = dict(as_stored.rows)
        for run, row in as_stored.rows.items():
            if formats.lacks_unjudged_metrics(row):
                rows[run] = formats.with_unjudged_metrics(row, as_stored.run_path(run))
        return cls(path, ledger, rows)

    @classmethod
    def find(cls, path: Path) -> Self | None:
        return cls.open(path) if layout.is_matrix(path) else None

    def loaded_for_planning(self) -> Self:
        """Reads now all that a plan needs, so that deciding opens no file and sees no later write."""
        return self._loaded(_FOR_PLANNING)

    def loaded_for_report(self) -> Self:
        """Reads now all that a report shows, so that rendering opens no file and sees no later write."""
        return self._loaded(_FOR_A_REPORT)

    def _loaded(self, properties: tuple[str, ...]) -> Self:
        for name in properties:
            getattr(self, name)
        return self

    def with_design(self, design: Design, hypothesis: str) -> "Matrix":
        """The matrix as it would read with these settings, which are not written."""
        other = replace(self)
        vars(other).update(design=design, hypothesis=hypothesis)
        return other

    # What the ledger and the rows say.

    @cached_property
    def name(self) -> str:
        return self.path.resolve().name

    @property
    def results(self) -> list[Row]:
        """The runs that are never measured again, whatever their scores."""
        return [row for row in self.rows.values() if row.is_result]

    @property
    def valid(self) -> list[Row]:
        """The runs that figures rest on. Those beyond a stop are not among them."""
        return [row for row in self.rows.values() if row.state == "valid" and row.id not in self.beyond]

    @cached_property
    def uncontrolled(self) -> str:
        """What voided the rule of `stop_early`, so that it is judged as a fixed design. It is empty if nothing did."""
        design = self.design if self.ledger.stop_rule else None
        return stops.what_voids_the_rule(self.ledger, design, self.rows.values())

    @cached_property
    def beyond(self) -> frozenset[str]:
        """The runs past the look that stopped their cell, measured or not. The matrix is complete without them."""
        if not self.ledger.stops or self.uncontrolled:
            return frozenset()
        return stops.runs_beyond(self.ledger, stops.standing_stops(self.ledger, self.rows))

    @property
    def baseline_rows(self) -> list[Row]:
        """The results that were measured as a baseline's."""
        return [row for row in self.results if row.baseline]

    @cached_property
    def cells(self) -> list[str]:
        """The cells in the order that the scenario declares them, then those that it no longer does."""
        present = dict.fromkeys(entry.cell for entry in self.ledger.runs.values())
        declared = self.design.cells if self.design else {}
        return [cell for cell in declared | present if cell in present]

    @cached_property
    def tasks(self) -> list[str | None]:
        return list(dict.fromkeys(entry.task for entry in self.ledger.runs.values()))

    @cached_property
    def states(self) -> Counter[State]:
        """How many runs of the declared cells are in each state, of those that it needs."""
        states: Counter[State] = Counter()
        for run in self.ledger.declared_runs:
            if run not in self.beyond:
                states[self.rows[run].state if run in self.rows else "missing"] += 1
        return states

    @property
    def complete(self) -> bool:
        return set(self.states) == {"valid"}

    @cached_property
    def awaiting_form(self) -> list[str]:
        """The runs that a person has still to score."""
        asked = set(self.design.form_metrics) if self.design else set()
        awaiting = []
        for row in self.results:
            unanswered = asked - row.metrics.keys() - row.unjudged.keys()
            if unanswered:
                awaiting.append(row.id)
        return awaiting

    @cached_property
    def held(self) -> dict[str, Row]:
        """The runs that were under way when a launch ended: results still to score, and failed attempts."""
        held = {}
        for row in runs.pending_rows(self.path, layout.HELD):
            is_newer = row.id not in self.rows or row.attempts > self.rows[row.id].attempts
            if is_newer and self.ledger.admits(row):
                held[row.id] = row
        return held

    def with_held_results(self) -> "Matrix":
        """The matrix as a user is told it: a result that was paid for, and not yet scored, is among its rows."""
        if self.complete or self.awaiting_resume:  # A second reading could find more than its rows have.
            return self
        held = {}
        for run, row in self.held.items():
            if row.is_result and row.arm not in self.ledger.stale and run not in self.beyond:
                held[run] = row.but(state="unscored")
        if not held:
            return self
        rows = self.ledger.in_plan_order(self.rows | held)
        told = Matrix(self.path, self.ledger, rows, frozenset(held))
        return told.with_design(self.design, self.hypothesis) if self.design else told

    @property
    def why_stopped(self) -> str:
        """Why the last launch started no more runs. It is advice only, so a broken record counts as none."""
        try:
            return read_record(self.path / layout.TO_FINISH, ToFinish).stopped
        except Refusal:
            return ""

    @property
    def other_references(self) -> list[str]:
        """The cells that it has also been rendered against."""
        return [cell for cell in self.cells if (self.path / f"synthesis_ref-{slug(cell)}.md").exists()]

    # What `inputs/` holds.

    @cached_property
    def design(self) -> Design | None:
        """It is None until a matrix that has no `inputs/` is rendered with its scenario."""
        path = self.path / layout.DESIGN
        return read_record(path, Design) if path.exists() else None

    @cached_property
    def hypothesis(self) -> str:
        path = self.path / layout.HYPOTHESIS
        return read_text(path) if path.exists() else ""

    @cached_property
    def arms(self) -> dict[str, ArmRecord]:
        """What reached the agent, for each arm that `inputs/` holds."""
        arms = {}
        for key, (cell, task) in self.ledger.arms.items():
            path = self.path / self.arm_folder(cell, task) / layout.ARM
            if path.exists():
                arms[key] = read_record(path, ArmRecord)
        return arms

    def arms_of(self, rows: Iterable[Row]) -> list[ArmRecord]:
        """The arms that these rows were measured with, as far as `inputs/` holds them."""
        keys = {row.arm for row in rows}
        return [record for key, record in self.arms.items() if key in keys] if keys else []

    @cached_property
    def measured_arms(self) -> dict[str, MeasuredArm]:
        """What is on record of every arm, to compare with the scenario's arm of the same name."""
        return {key: self.measured_arm(key) for key in self.ledger.arms}

    def measured_arm(self, key: str) -> MeasuredArm:
        digest = self.ledger.cells.get(key)
        if key in self.arms:
            record = self.arms[key]
            return MeasuredArm(digest, record.parts, record.settings, frozenset(record.executable))
        # With no `inputs/`, there is only the little that a run records of its own set-up.
        for row in self.results:
            if row.arm == key:
                ran = self.configuration(row.id)
                parts = {
                    "etalon commit": self.commit(row.cell, row.task),
                    "provider": ran.provider,
                    "model": ran.model,
                    "thinking": ran.thinking,
                }
                return MeasuredArm(digest, {name: value for name, value in parts.items() if value})
        return MeasuredArm(digest, {})

    def carry_of(self, rows: list[Row]) -> Carry:
        """What another matrix records when it takes over these results of this one."""
        conditions = self.ledger.model_dump(include={"repetitions", "concurrency", "timeout", "relaunches"})
        commit = self.measured_arms[rows[0].arm].commit or None
        carry = Carry(source=self.name, runs=len(rows), etalon_commit=commit, **conditions)
        if all(row.baseline for row in rows):  # What befell the other cells does not bear on these.
            return carry.but(baseline=True, relaunches=0)
        return carry

    def runs_copied_by(self, carry: Carry) -> list[Row]:
        """The rows that came with it, and were not measured again since. It is empty if there is no telling.

        The ledger says that a run was copied, and not from where. A size lent the repetitions that it had, before
        any later repetition was launched. A baseline came from the last matrix that lent one.
        """
        copied = [row for row in self.rows.values() if self.ledger.runs[row.id].carried]
        later_carries = self.ledger.carried[self.ledger.carried.index(carry) + 1 :]
        if any(later.baseline for later in later_carries):
            copied = [row for row in copied if not row.baseline]
        if carry.baseline:
            return [row for row in copied if row.baseline]

        lent, later_launches = [], []
        for row in copied:
            if row.baseline or row.repetition < carry.repetitions:
                lent.append(row)
            elif row.launched:
                later_launches.append(row.launched)
        if later_launches:
            extended_at = min(later_launches)
            lent = [row for row in lent if (row.launched or "") < extended_at]
        return lent if len(lent) <= carry.runs else []

    def arm_folder(self, cell: str, task: str | None) -> str:
        return formats.arm_folder(self.path, cell, task)

    def arm(self, key: str) -> Arm:
        """An arm with the content of its files."""
        record = self.arms[key]
        folder = self.path / self.arm_folder(record.cell, record.task)
        files = {}
        for name in record.files:
            if ".." in Path(name).parts or Path(name).is_absolute() or not (folder / name).is_file():
                raise damaged(folder, f"{name} is missing")
            files[name] = Blob((folder / name).read_bytes(), name in record.executable)
        return Arm(record.cell, record.task, record.settings, files | read_agent_files(self.path, record))

    def commit(self, cell: str, task: str | None) -> str | None:
        """The commit that an arm's results were measured on."""
        key = arm_key(cell, task)
        if key in self.arms:
            return self.arms[key].settings.commit
        for row in self.results:
            if row.arm == key:
                commit = self.configuration(row.id).etalon_commit
                if commit:
                    return commit
        return None

    @cached_property
    def commits(self) -> list[str]:
        """The commits that the results were measured on."""
        commits = set()
        for cell, task in self.ledger.arms.values():
            commit = self.commit(cell, task)
            if commit:
                commits.add(commit)
        return sorted(commits)

    @cached_property
    def is_simulated(self) -> bool:
        """True if the scripted provider answered for an agent or a judge."""
        providers = {arm.settings.provider for arm in self.arms.values()} or {self.ledger.provider}
        if self.design:
            providers |= {validator.provider for validator in self.design.validators}
        return SCRIPTED in providers

    # What the runs' folders hold.

    @cached_property
    def layout(self) -> Layout:
        if self.ledger.layout:
            return self.ledger.layout
        is_blind = any((self.path / layout.RUNS / run).is_dir() for run in self.rows)
        return "blind" if is_blind else "by-cell"

    def run_path(self, run: str) -> Path:
        if run in self.awaiting_resume:
            return self.path / layout.PENDING / run
        cell = self.ledger.runs[run].cell
        if self.layout == "blind":
            return self.path / layout.RUNS / run
        return self._cell_folders[cell] / run

    @cached_property
    def _cell_folders(self) -> dict[str, Path]:
        folders = formats.respelled_cell_folders(self.path, self.rows.values())
        for cell, _task in self.ledger.arms.values():
            folders.setdefault(cell, self.path / layout.RUNS / slug(cell))
        return folders

    def label(self, run: str) -> str:
        """A run's name for a blind scorer. Its id would not do: every matrix of a scenario has the same ids.

        Sessions are named at random, so a run that is measured again has another label.
        """
        sessions = sorted(runs.session_names(self.run_path(run)))
        return hashlib.sha256(f"label/{run}/{sessions}".encode()).hexdigest()[:12]

    def configuration(self, run: str) -> Configuration:
        return runs.read_configuration(self.run_path(run))

    @cached_property
    def configurations(self) -> dict[str, Configuration]:
        """What each result really ran."""
        return {row.id: self.configuration(row.id) for row in self.results}

    def loaded_configuration(self, run: str) -> Configuration:
        """A run's configuration, which for a result is not read again."""
        return self.configurations.get(run) or self.configuration(run)

    @cached_property
    def cell_configurations(self) -> dict[str, Configuration]:
        """For each cell, what its first valid run really ran."""
        first: dict[str, Configuration] = {}
        for row in self.valid:
            first.setdefault(row.cell, self.configurations[row.id])
        return first

    def version_of(self, settings: Settings) -> str | None:
        """The version of its agent that an arm runs: its cell's own, or else the matrix's."""
        return settings.version or self.ledger.agents.get(settings.agent)

    @cached_property
    def versions(self) -> dict[str, list[str]]:
        """For each agent, the version that the matrix records, and those that cells name."""
        declared = [arm.settings for key, arm in self.arms.items() if key not in self.ledger.stale]
        return versions_in(self.ledger.agents, declared)

    @cached_property
    def shared_versions(self) -> dict[str, list[str]]:
        """For each agent, the versions of the results whose cells name none. Only a merge brings several."""
        versions: dict[str, set[str]] = {}
        for run, ran in self.configurations.items():
            arm = self.arms.get(self.rows[run].arm)
            if ran.agent_version and not (arm and arm.settings.version):
                versions.setdefault(ran.agent, set()).add(ran.agent_version)
        return {agent: sorted(found) for agent, found in versions.items()}

    @cached_property
    def launches(self) -> dict[str, str]:
        """For each valid run, when its launch began. If it does not say, the day of its session, or empty."""
        launches = {}
        for row in self.valid:
            launches[row.id] = row.launched or runs.day_measured(self.run_path(row.id))
        return launches

    @cached_property
    def without_context(self) -> list[str]:
        """The arms where `context = true` found nothing to load."""
        last_runs = {row.arm: row.id for row in self.valid}
        found = []
        for key, run in last_runs.items():
            if (
                key in self.arms
                and self.arms[key].settings.own_context
                and self.configurations[run].no_context
            ):
                found.append(key)
        return found

    @cached_property
    def masked_patches(self) -> list[Row]:
        """The valid runs that were scored on other bytes than their agent wrote."""
        found = []
        for row in self.valid:
            if row.masked:
                patch = self.run_path(row.id) / layout.PATCH
                if patch.is_file() and adds_a_mask(patch.read_bytes()):
                    found.append(row)
        return found

    @cached_property
    def session_pages(self) -> dict[str, list[str]]:
        """For each run that has pages of its sessions, their paths in the matrix."""
        pages: dict[str, list[str]] = {}
        for run in self.rows:
            for page in sorted((self.run_path(run) / layout.SESSIONS).glob("*.html")):
                pages.setdefault(run, []).append(page.relative_to(self.path).as_posix())
        return pages

    def sessions(self, run: str) -> list[Path]:
        """The session of each attempt. The last is the kept attempt's."""
        found = list(layout.sessions_in(self.run_path(run)))
        if len(found) < 2:
            return found
        order = {attempt.session: number for number, attempt in enumerate(self.configuration(run).tries)}
        return sorted(found, key=lambda path: (order.get(path.name, -1), path.name))

    def texts(self, run: str) -> tuple[bytes, bytes]:
        """The prompt that a run got, and its final response."""
        prompt = self.run_path(run) / layout.PROMPT
        response = self.run_path(run) / layout.RESPONSE
        if prompt.exists() and response.exists():
            return prompt.read_bytes(), response.read_bytes()
        sessions = self.sessions(run)
        if not sessions:
            return b"", b""
        asked, answered = formats.texts_in(read_session(sessions[-1]))
        return encode(asked), encode(answered)

    # Whether the rows and the folders tell of the same runs.

    def refuse_flaws(self) -> None:
        _refuse(self.path, self.flaws())

    def flaws(self) -> dict[str, str]:
        """What is wrong with each run whose row and folder do not go together."""
        # A team may keep all its sessions out of git, for their size.
        keeps_sessions = any(layout.sessions_in(self.run_path(row.id)) for row in self.results)
        flaws = {}
        for row in self.results:
            flaw = runs.flaw_in(self.path, self.ledger, row, self.run_path(row.id), keeps_sessions)
            if flaw:
                flaws[row.id] = flaw
        for folder in layout.run_folders(self.path):
            if self._is_unrecorded_result(folder):
                flaws[folder.name] = "its result is in runs/, and not in the measures"
        return flaws

    def _is_unrecorded_result(self, folder: Path) -> bool:
        row, entry = self.rows.get(folder.name), self.ledger.runs.get(folder.name)
        if row and (row.is_result or not row.has_run_record):
            return False
        if folder.name in self.held or (entry and entry.carried):  # A launch is writing or carrying it.
            return False
        if not (folder / layout.PATCH).exists():  # Only a result has a patch.
            return False
        # What is left may be a run that an overwrite replaced, and was stopped before it moved the folder.
        try:
            own = runs.read_row(folder)
        except Refusal:
            return True
        if own:
            return own.generation >= self.ledger.reset.get(own.arm, 0)
        if entry is None or entry.arm not in self.ledger.reset:
            return True
        return any(other.arm == entry.arm for other in self.rows.values())


def read_agent_files(matrix: Path, record: ArmRecord) -> dict[str, Blob]:
    """An arm's files from `inputs/agent_files/`, by their names in the arm."""
    found = {}
    for name, stored in record.stored.items():
        path = matrix / layout.AGENT_FILES / stored
        leads_outside = "/" in stored or name.startswith(f"{AGENT_FILES}/") or ".." in name.split("/")
        if leads_outside or not path.is_file():
            raise damaged(path.parent, f"{stored} is missing")
        data, digest = path.read_bytes(), record.parts.get(name)
        masked_from = None if Blob(data).digest == digest else digest
        found[name] = Blob(
            data, name in record.executable, is_link=name in record.links, masked_from=masked_from
        )
    return found


def _read_ledger(matrix: Path) -> Ledger:
    path = matrix / layout.LEDGER
    if not path.exists():
        if layout.is_matrix(matrix):
            raise damaged(matrix, f"it has no {layout.LEDGER}")
        raise Refusal(f"{matrix} holds no matrix: it has no {layout.LEDGER}.")
    stored = read_json(path)
    formats.refuse_later_format(matrix, stored)
    return as_record(formats.converted_ledger(stored), Ledger, path)


def _refuse(matrix: Path, flaws: dict[str, str]) -> None:
    if flaws:
        (run, flaw), *others = flaws.items()
        more = f"; and {count(len(others), 'other run')}" if others else ""
        raise damaged(matrix, f"the run {run}: {flaw}{more}")


def versions_in(shared: Mapping[str, str], arms: Iterable[Settings]) -> dict[str, list[str]]:
    """For each agent, its shared version if it has one, then the exact versions that these arms name."""
    versions = {agent: [version] for agent, version in shared.items()}
    for settings in arms:
        if settings.version and settings.version not in (LATEST, *versions.get(settings.agent, ())):
            versions.setdefault(settings.agent, []).append(settings.version)
    return versions
