"""Making a matrix whole again from its runs' folders, after a merge or the loss of a file."""

import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from trysquare.agents.registry import known_secrets
from trysquare.archive import formats, inputs, layout
from trysquare.archive.files import read_folder, write
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import (
    RESULTS,
    ArmRecord,
    BaselineRecord,
    Configuration,
    Entry,
    Ledger,
    Row,
    StopRule,
)
from trysquare.archive.recovery import DamagedMatrix, Recovery, WithAnswers, first_readable
from trysquare.archive.runs import is_row_of
from trysquare.archive.store import Store, new_folder
from trysquare.errors import Refusal
from trysquare.events import caution, note
from trysquare.scenario.arm import Arm, digest_of
from trysquare.scenario.config import IsolationTable
from trysquare.scenario.load import ResolvedScenario
from trysquare.text import count, first_few
from trysquare.workspace.repository import sides


class Repair:
    """One repair of a matrix that is locked. Whatever it replaces or removes is first copied to the workdir."""

    def __init__(
        self,
        scenario: ResolvedScenario,
        damaged: DamagedMatrix,
        with_answers: WithAnswers,
        declare_rule: Callable[[Ledger], StopRule],
    ) -> None:
        """`declare_rule` gives the scenario's rule for `stop_early`, whose arithmetic is a layer above."""
        self._declare_rule = declare_rule
        self._scenario, self._damaged, self._path = scenario, damaged, damaged.path
        self._recovery = Recovery(scenario, damaged, with_answers)
        self._rows: dict[str, Row] = {}
        self._ran: dict[str, Configuration] = {}
        self._notes: dict[str, list[str]] = defaultdict(list)
        """The runs that each finding is about."""

    def carry_out(self) -> Store:
        draft = self._draft_ledger()
        rows_before = None
        with suppress(Refusal):
            rows_before = Matrix.read(self._path).rows
        self._back_up_summaries()
        self._recover_runs(draft)
        self._settle_conflicts()
        draft = draft.but(cells=self._settle_set_ups(draft))
        store = Store(Matrix(self._path, self._final_ledger(draft), self._rows))
        if self._notes or rows_before != self._rows:
            store.unpublish()
        store.rewrite()
        self._restore_inputs(store)
        self._report(store.matrix)
        return store

    @property
    def _results(self) -> list[Row]:
        return [row for row in self._rows.values() if row.is_result]

    # Which runs the matrix should have.

    def _draft_ledger(self) -> Ledger:
        """Every ledger that is left, joined. Where they differ, ours prevails."""
        ledgers = self._damaged.ledgers or [_ledger_from_nothing(self._scenario, self._path)]
        draft = ledgers[0]
        for theirs in ledgers[1:]:
            draft = draft.but(
                format=formats.newer_format(draft, theirs),
                agents=theirs.agents | draft.agents,
                relaunches=max(draft.relaunches, theirs.relaunches),
                carried=max(draft.carried, theirs.carried, key=len),
                cells=theirs.cells | draft.cells,
            )
        draft = draft.but(baseline=self._baseline(draft))
        return draft.but(reset=self._damaged.reset, runs=self._entries(draft, ledgers))

    def _baseline(self, draft: Ledger) -> BaselineRecord | None:
        """The largest that a ledger records. With no ledger left, the runs say whether they are a baseline's."""
        if self._damaged.ledgers:
            records = [ledger.baseline for ledger in self._damaged.ledgers if ledger.baseline]
            return max(records, key=lambda record: record.repetitions, default=None)
        rows = []
        for folder in layout.run_folders(self._path):
            row = first_readable(self._damaged.read(f"{folder.relative_to(self._path)}/{layout.ROW}"), Row)
            if row and row.baseline:
                rows.append(row)
        if not rows:
            return None
        protocol = self._scenario.protocol
        planned = protocol.baseline_size(draft.overrides.get("repetitions"))
        size = max(planned, *(row.repetition + 1 for row in rows))
        return BaselineRecord(cell=rows[0].cell, repetitions=size, days=protocol.baseline_days)

    def _entries(self, draft: Ledger, ledgers: list[Ledger]) -> dict[str, Entry]:
        """The runs of every ledger, and those that only the folders tell of, in the order of a plan."""
        entries: dict[str, Entry] = {}
        for ledger in ledgers:
            for run, entry in ledger.runs.items():
                if run not in entries or entries[run].state == "missing":
                    entries[run] = entry
        listed = {(entry.arm, entry.repetition) for entry in entries.values()}
        for cell, task in self._arms_on_disk():
            for repetition in range(draft.repetitions_of(cell)):
                entry = Entry(cell=cell, task=task, repetition=repetition)
                if (entry.arm, repetition) not in listed:
                    entries[layout.run_id(self._scenario.name, cell, task, repetition, entries)] = entry
        tasks = list(self._scenario.tasks)
        arms = sorted(self._scenario.arms, key=lambda arm: tasks.index(arm.task))
        rank = {arm.key: place for place, arm in enumerate(arms)}

        def place_in_plan(item: tuple[str, Entry]) -> tuple[int, int]:
            _, entry = item
            return entry.repetition, rank.get(entry.arm, len(rank))

        return dict(sorted(entries.items(), key=place_in_plan))

    def _arms_on_disk(self) -> list[tuple[str, str | None]]:
        """The declared arms that a launch has planned, then any other that has a run."""
        found = []
        for arm in self._scenario.arms:
            if (self._path / layout.arm_folder(arm.cell, arm.task)).exists():
                found.append((arm.cell, arm.task))
        for folder in layout.run_folders(self._path):
            for ran in self._damaged.configurations_in(folder):
                if ran.cell and (ran.cell, ran.task) not in found:
                    found.append((ran.cell, ran.task))
        return found

    # The runs' folders, and the other files.

    @cached_property
    def _aside(self) -> Path:
        return new_folder(self._scenario.config.workdir / "replaced", self._path.resolve().name)

    def _back_up_summaries(self) -> None:
        for pattern in (layout.LEDGER, layout.MEASURES, layout.FORM, "inputs", *layout.PUBLISHED):
            for path in self._path.glob(pattern):
                if path.is_dir():
                    shutil.copytree(path, self._aside / path.name)
                else:
                    shutil.copyfile(path, self._aside / path.name)

    def _set_aside(self, folder: Path) -> None:
        if folder.exists():
            target = self._aside / folder.relative_to(self._path)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder, target)

    def _recover_runs(self, draft: Ledger) -> None:
        on_disk = layout.run_folders(self._path)
        folders = {folder.name: folder for folder in on_disk}
        planned = Matrix(self._path, draft, {})
        lost = []
        for run, entry in draft.runs.items():
            folder = folders.get(run) or planned.run_path(run)
            found = self._recovery.best(run, entry, folder)
            if found is None:
                if entry.state in RESULTS:
                    lost.append(run)
                continue
            self._rows[run], self._ran[run] = found.row, found.configuration
            # A run with no record of its own may be in a folder that is spelled otherwise, and stays there.
            target = planned.run_path(run) if found.row.has_run_record else folder
            if found.note or target != folder:
                self._set_aside(folder)
                for name, data in found.files.items():
                    write(target / name, data)
                self._notes[found.note or "moved to its place"].append(run)
            folders[run] = target
        if lost and not self._rows:
            raise Refusal(
                f"No run of {self._path} is whole, on disk or in git. Bring back its runs/ folder first."
            )
        for folder in on_disk:
            run = folder.name
            if folder.exists() and (run not in self._rows or folder != folders[run]):
                self._set_aside(folder)
                self._notes["set aside: incomplete, overwritten, or no run of this matrix"].append(run)
        if lost:
            self._notes["no longer in the measures, for lack of files; a resume measures again"] = lost

    def _settle_conflicts(self) -> None:
        """Keeps our side of `inputs/`, which the scenario then brings up to date, and both sides of the form."""
        for name, data in read_folder(self._path / "inputs").items():
            ours, *theirs = sides(data)
            if theirs and not self._is_as_given(f"inputs/{name}", data):
                write(self._path / "inputs" / name, ours)
        if self._damaged.design is None:
            (self._path / layout.DESIGN).unlink(missing_ok=True)
        forms = sides(self._damaged.read(layout.FORM) or b"")
        if len(forms) > 1:
            write(self._path / layout.FORM, joined_forms(forms))

    def _is_as_given(self, name: str, data: bytes) -> bool:
        """True for a file that the scenario hands the agent, which may well have conflict markers."""
        if name.startswith(f"{layout.AGENT_FILES}/"):
            return True
        for arm in self._scenario.arms:
            for own, blob in arm.files.items():
                if name == f"{layout.arm_folder(arm.cell, arm.task)}/{own}" and blob.data == data:
                    return True
        return False

    def _settle_set_ups(self, draft: Ledger) -> dict[str, str]:
        """Gives each arm's digest. Where two set-ups were measured under one name, the scenario's stays."""
        cells = dict(draft.cells)
        planned = Matrix(self._path, draft, {})
        digests_by_arm: dict[str, dict[str, str]] = defaultdict(dict)
        for row in self._results:
            if row.arm_digest:
                digests_by_arm[row.arm][row.id] = row.arm_digest
        for key, digests in digests_by_arm.items():
            first_run = next(iter(digests))
            declared = self._recovery.as_declared(key, self._ran[first_run])
            if declared and declared.digest in digests.values():
                cells[key] = declared.digest
            elif cells.get(key) not in digests.values():
                cells[key] = digests[first_run]
            for run, digest in digests.items():
                if digest != cells[key]:
                    self._set_aside(planned.run_path(run))
                    self._notes[f'set aside: measured with another set-up of "{key}"'].append(run)
                    del self._rows[run], self._ran[run]
        for key, (cell, task) in draft.arms.items():
            record = None if key in cells else self._arm_record(cell, task)
            if record:
                parts = {name: value for name, value in record.parts.items() if value}
                cells[key] = digest_of(parts)
        return cells

    def _arm_record(self, cell: str, task: str | None) -> ArmRecord | None:
        return first_readable(self._damaged.read(f"{layout.arm_folder(cell, task)}/{layout.ARM}"), ArmRecord)

    def _restore_inputs(self, store: Store) -> None:
        """Writes from the scenario each arm that is lost, or is the other side's, if it still has its digest."""
        last_runs = {row.arm: row.id for row in self._results}
        for key, run in last_runs.items():
            arm = self._recovery.as_declared(key, self._ran[run])
            if arm is None or arm.digest != store.ledger.cells.get(key):
                continue
            record = self._arm_record(arm.cell, arm.task)
            has_its_files = all((self._path / path).exists() for path in inputs.archived_paths(arm))
            if not (record and record.parts == arm.parts and has_its_files):
                inputs.keep_arm(store, arm, known_secrets())
        if formats.has_inputs(store.ledger) and not (self._path / layout.VALIDATORS).exists():
            inputs.keep_validators(store, self._scenario, known_secrets(), self._scenario.validators)

    # The ledger that goes with the runs that were found.

    def _final_ledger(self, draft: Ledger) -> Ledger:
        """Adds what the runs themselves say of their conditions, which the synthesis must go on stating."""
        ledgers = self._damaged.ledgers
        declared = {arm.key for arm in self._scenario.arms}
        kept, relaunches = declared | set(draft.stale), draft.relaunches
        for row in self._rows.values():
            kept.add(row.arm)
            relaunches = max(relaunches, row.generation)
        runs = {}
        for run, entry in draft.runs.items():
            if run in self._rows:
                runs[run] = entry.but(state=self._rows[run].state, attempts=self._rows[run].attempts)
            elif entry.arm in kept:
                runs[run] = entry.but(state="missing", attempts=0)
        stale, cells = [], {}
        for key in draft.but(runs=runs).arms:
            if key not in declared:
                stale.append(key)
            if key in draft.cells:
                cells[key] = draft.cells[key]
        timeouts = self._timeouts()
        timeout = draft.timeout if ledgers or not timeouts else timeouts[-1]
        ran = [self._ran[row.id] for row in self._results] or list(self._ran.values())
        sandbox = _sandbox_to_keep(ran, self._scenario.config.isolation) or draft
        versions = {}
        for configuration in self._on_the_shared_version():
            if configuration.agent_version is not None:
                versions[configuration.agent] = configuration.agent_version
        ledger = draft.but(
            timeout=timeout,
            earlier_timeouts=timeouts if set(timeouts) - {timeout} else [],
            agents=versions | draft.agents,
            isolation=sandbox.isolation,
            private_home=self._had_private_homes(sandbox.isolation or "none"),
            toolchain=sandbox.toolchain,
            network=sandbox.network,
            allow=sandbox.allow,
            relaunches=relaunches,
            stale=stale,
            cells=cells,
            runs=runs,
        )
        parts = [arm.parts for arm in self._measured_arms().values()]
        ledger = formats.in_its_format(ledger.but(stop_rule=self._stop_rule(ledger)), parts)
        return ledger if ledgers else self._with_carries(ledger)

    def _had_private_homes(self, backend: str) -> bool:
        """No run records it. If no ledger of that backend is left, the config is the best guess."""
        for ledger in self._damaged.ledgers:
            if (ledger.isolation or "none") == backend:
                return ledger.private_home
        return backend == "none" and self._scenario.config.isolation.home == "private"

    def _measured_arms(self) -> dict[str, Arm | ArmRecord]:
        """Each arm that has a run: as it was recorded, or else as it is declared."""
        declared = {arm.key: arm for arm in self._scenario.arms}
        arms = {}
        for key, row in {row.arm: row for row in self._rows.values()}.items():
            arm = self._arm_record(row.cell, row.task) or declared.get(key)
            if arm:
                arms[key] = arm
        return arms

    def _on_the_shared_version(self) -> list[Configuration]:
        """What the runs ran, but for those whose cell names its own version of the agent."""
        own = {key: arm.settings.version for key, arm in self._measured_arms().items()}
        return [ran for run, ran in self._ran.items() if not own.get(self._rows[run].arm)]

    def _stop_rule(self, ledger: Ledger) -> StopRule | None:
        """Of the rules on record, the one that most runs were measured under.

        With none, it is the scenario's. That holds only if the runs were measured under the very same.
        """
        measured_under = Counter(row.stop_rule for row in self._results if row.stop_rule)
        recorded = [each.stop_rule for each in self._damaged.ledgers if each.stop_rule]
        if recorded:
            return max(recorded, key=lambda rule: measured_under[rule.digest])
        return self._declare_rule(ledger) if measured_under else None

    def _timeouts(self) -> list[int]:
        """Each timeout that a ledger or a result names, once, the earliest first."""
        named: list[int | None] = []
        for ledger in self._damaged.ledgers:
            named += [*ledger.earlier_timeouts, ledger.timeout]
        named += [row.timeout for row in self._results]
        return [seconds for seconds in dict.fromkeys(named) if seconds]

    def _with_carries(self, ledger: Ledger) -> Ledger:
        """Only the lost ledger said that the matrix was extended. The smaller one still holds the same runs."""
        output = self._path.absolute().parent
        for smaller in reversed(layout.smaller_than(output, self._scenario, ledger.repetitions)):
            with suppress(Refusal):
                source = Matrix.read(smaller)
                runs, carried = dict(ledger.runs), []
                for row in self._results:
                    if row.id in source.rows and is_row_of(row, source.configuration(row.id)):
                        runs[row.id] = runs[row.id].but(carried=True)
                        carried.append(row)
                if carried:
                    carry = source.carry_of(carried)
                    earlier = [] if carry.baseline else source.ledger.carried
                    return ledger.but(runs=runs, carried=[*earlier, carry])
        return ledger

    def _report(self, matrix: Matrix) -> None:
        results, runs = count(len(matrix.results), "result"), count(len(matrix.ledger.runs), "run")
        note(f"{matrix.name}: rebuilt from {results}, of {runs}.")
        for finding, ids in self._notes.items():
            # Ids alone, and in their own order: a form may be waiting for a blind scorer.
            note(f"  {first_few(sorted(ids))}: {finding}")
        shared = self._on_the_shared_version()
        for agent in matrix.ledger.agents:
            versions = {ran.agent_version for ran in shared if ran.agent == agent} - {None}
            if len(versions) > 1:
                caution(f"Its runs were measured with {len(versions)} versions of {agent}. See --overwrite.")
        note(f"What it held before is set aside in {self._aside}")


def _ledger_from_nothing(scenario: ResolvedScenario, path: Path) -> Ledger:
    folders = layout.run_folders(path)
    size = layout.size_of(path) or scenario.protocol.repetitions
    has_blind_runs = any(folder.parent.name == layout.RUNS for folder in folders)
    is_blind = has_blind_runs if folders else bool(scenario.forms)
    return Ledger(
        format=formats.format_of(folders),
        scenario=scenario.name,
        repo=scenario.repo,
        etalon=scenario.etalon,
        provider=scenario.agent.provider,
        model=scenario.agent.model,
        thinking=scenario.agent.thinking,
        repetitions=size,
        concurrency=scenario.concurrency,
        timeout=scenario.timeout,
        layout="blind" if is_blind else "by-cell",
        overrides={} if size == scenario.protocol.repetitions else {"repetitions": size},
        runs={},
    )


def _sandbox_to_keep(ran: list[Configuration], wanted: IsolationTable) -> Configuration | None:
    """If the runs had several, it is the nearest to the config's, so that the others can be measured again."""

    def likeness(run: Configuration) -> tuple[bool, ...]:
        return (
            run.isolation == wanted.backend,
            (run.network or "open") == wanted.network,
            set(run.allow) == set(wanted.allow),
            run.toolchain == wanted.toolchain,
        )

    recorded = [run for run in ran if run.isolation]
    return max(recorded, key=likeness, default=None)


def joined_forms(forms: list[bytes]) -> bytes:
    """Every run's table, with the lines of both sides. Two people may have answered other metrics of one run."""
    tables: dict[bytes, list[bytes]] = {}
    for form in forms:
        for table in re.split(rb"(?m)^(?=\[run\.)", form):
            lines = table.strip().splitlines()
            header = lines[0] if table.startswith(b"[run.") else b""
            kept = tables.setdefault(header, [])
            kept += [line for line in lines if line not in kept]
    return b"".join(b"\n".join(lines) + b"\n\n" for lines in tables.values())
