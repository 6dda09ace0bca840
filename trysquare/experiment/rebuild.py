"""Making a matrix whole again from its runs' folders, after a merge or the loss of a file."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from trysquare.agents.registry import known_secrets
from trysquare.analysis.withheld import withheld
from trysquare.archive import inputs, layout
from trysquare.archive.files import locked, read_folder, write
from trysquare.archive.inputs import stored_names
from trysquare.archive.matrix import Matrix, mixed_sandboxes
from trysquare.archive.records import FORMAT, RESULTS, ArmRecord, Configuration, Entry, Layout, Ledger, Row
from trysquare.archive.runs import is_row_of
from trysquare.archive.snapshot import Snapshot
from trysquare.archive.store import Store, new_folder
from trysquare.errors import Refusal
from trysquare.events import caution, note
from trysquare.experiment.agent_files import as_archived
from trysquare.experiment.checks import as_scored
from trysquare.experiment.conclude import conclude
from trysquare.experiment.planning.past import carry_of
from trysquare.experiment.recovery import Recovery, Remains, records
from trysquare.experiment.rescore import Scripts, rescore
from trysquare.scenario.arm import digest_of
from trysquare.scenario.config import IsolationTable
from trysquare.scenario.load import Scenario
from trysquare.scoring.answer import is_outdated
from trysquare.text import count, first_few
from trysquare.workspace.repository import sides

# MERGED Which runs a damaged matrix has, and the ledger that goes with those that were found.


def first_draft(scenario: Scenario, remains: Remains) -> Ledger:
    """Every ledger that is left, joined, with the runs that only the folders tell of."""
    ledgers = remains.ledgers or [_from_nothing(scenario, remains.path)]
    ours = ledgers[0]
    entries: dict[str, Entry] = {}
    for run, entry in (item for ledger in ledgers for item in ledger.runs.items()):
        if run not in entries or entries[run].state == "missing":
            entries[run] = entry
    places = {(entry.arm, entry.repetition) for entry in entries.values()}
    for cell, task in _arms_on_disk(scenario, remains.path):
        for repetition in range(ours.repetitions):
            entry = Entry(cell=cell, task=task, repetition=repetition)
            if (entry.arm, repetition) not in places:
                entries[layout.run_id(scenario.name, cell, task, repetition, entries)] = entry
    tasks = list(scenario.tasks)
    order = [arm.key for arm in sorted(scenario.arms, key=lambda arm: tasks.index(arm.task))]
    rank = {key: place for place, key in enumerate(order)}
    runs = sorted(entries.items(), key=lambda item: (item[1].repetition, rank.get(item[1].arm, len(rank))))
    theirs_first = ledgers[::-1]
    return ours.but(
        format=max(each.format for each in ledgers),
        agents={name: version for each in theirs_first for name, version in each.agents.items()},
        relaunches=max(each.relaunches for each in ledgers),
        reset=remains.reset,
        carried=max((each.carried for each in ledgers), key=len),
        cells={key: digest for each in theirs_first for key, digest in each.cells.items()},
        runs=dict(runs),
    )


def final_ledger(
    draft: Ledger,
    scenario: Scenario,
    remains: Remains,
    rows: Mapping[str, Row],
    ran: Mapping[str, Configuration],
) -> Ledger:
    """With what the runs themselves say of their conditions, which the synthesis must go on stating."""
    results = [row for row in rows.values() if row.is_result]
    declared = {arm.key for arm in scenario.arms}
    kept = (
        declared
        | {row.arm for row in rows.values()}
        | set(remains.ledgers[0].stale if remains.ledgers else ())
    )
    runs = {
        run: entry.but(state=rows[run].state, attempts=rows[run].attempts)
        if run in rows
        else entry.but(state="missing", attempts=0)
        for run, entry in draft.runs.items()
        if entry.arm in kept
    }
    arms = dict.fromkeys(entry.arm for entry in runs.values())
    timeouts = [seconds for each in remains.ledgers for seconds in (*each.earlier_timeouts, each.timeout)]
    timeouts = [*dict.fromkeys(filter(None, timeouts + [row.timeout for row in results]))]
    timeout = draft.timeout if remains.ledgers or not timeouts else timeouts[-1]
    results_ran = [ran[row.id] for row in results]
    sandbox = _sandbox_to_keep(results_ran or [*ran.values()], scenario.config.isolation) or draft
    versions = {each.agent: each.agent_version for each in ran.values() if each.agent_version is not None}
    ledger = draft.but(
        timeout=timeout,
        earlier_timeouts=timeouts if set(timeouts) - {timeout} else [],
        agents=versions | draft.agents,
        isolation=sandbox.isolation,
        toolchain=sandbox.toolchain,
        network=sandbox.network,
        allow=sandbox.allow,
        relaunches=max([draft.relaunches, *(row.generation for row in rows.values())]),
        stale=[key for key in arms if key not in declared],
        cells={key: draft.cells[key] for key in arms if key in draft.cells},
        runs=runs,
    )
    return ledger if remains.ledgers else _with_carries(ledger, scenario, remains.path, results)


def _sandbox_to_keep(ran: list[Configuration], wanted: IsolationTable) -> Configuration | None:
    """If the runs had several, it is the nearest to the config's, so that the others can be measured again."""

    def likeness(run: Configuration) -> tuple[bool, ...]:
        return (
            run.isolation == wanted.backend,
            (run.network or "open") == wanted.network,
            set(run.allow) == set(wanted.allow),
            run.toolchain == wanted.toolchain,
        )

    return max((run for run in ran if run.isolation), key=likeness, default=None)


def _from_nothing(scenario: Scenario, path: Path) -> Ledger:
    folders = layout.run_folders(path)
    size = layout.size_of(path) or scenario.protocol.repetitions
    laid_out: Layout = "blind" if any(each.parent.name == layout.RUNS for each in folders) else "by-cell"
    return Ledger(
        format=FORMAT if any((each / layout.ROW).exists() for each in folders) or not folders else 1,
        scenario=scenario.name,
        repo=scenario.repo,
        etalon=scenario.etalon,
        provider=scenario.agent.provider,
        model=scenario.agent.model,
        thinking=scenario.agent.thinking,
        repetitions=size,
        concurrency=scenario.concurrency,
        timeout=scenario.timeout,
        layout="blind" if scenario.forms and not folders else laid_out,
        overrides={} if size == scenario.protocol.repetitions else {"repetitions": size},
        runs={},
    )


def _arms_on_disk(scenario: Scenario, path: Path) -> Iterator[tuple[str, str | None]]:
    """Those with a run, and the declared ones that a launch has planned."""
    found = [
        (arm.cell, arm.task)
        for arm in scenario.arms
        if (path / layout.arm_folder(arm.cell, arm.task)).exists()
    ]
    files = (folder / layout.CONFIGURATION for folder in layout.run_folders(path))
    ran = records((file.read_bytes() for file in files if file.exists()), Configuration)
    yield from dict.fromkeys(found + [(each.cell, each.task) for each in ran if each.cell])


def _with_carries(ledger: Ledger, scenario: Scenario, path: Path, results: list[Row]) -> Ledger:
    """Only the ledger said that the matrix was extended. The smaller one still holds the same runs."""
    for smaller in reversed(layout.smaller_than(path.absolute().parent, scenario, ledger.repetitions)):
        with suppress(Refusal):
            source = Matrix.read(smaller)
            shared = (row for row in results if row.id in source.rows)
            if carried := [row for row in shared if is_row_of(row, source.configuration(row.id))]:
                runs = ledger.runs | {row.id: ledger.runs[row.id].but(carried=True) for row in carried}
                return ledger.but(
                    runs=runs, carried=[*source.ledger.carried, carry_of(Snapshot.of(source), carried)]
                )
    return ledger


def rebuild(path: Path, scenario: Scenario) -> None:
    with locked(path):
        scenario = as_archived(scenario, path)
        store = _Repair(path, scenario).carry_out()
        matrix = store.matrix
        if mixed := mixed_sandboxes(matrix):
            inputs.keep_design(store, scenario, known_secrets())
            store.unpublish()
            raise Refusal(mixed)
        scenario = as_scored(scenario, matrix)
        unscored = any(
            is_outdated(row, script, scenario) and (row.has_run_record or row.state != "valid")
            for row in matrix.rows.values()
            for script in scenario.free_validators
        )
        if not unscored:
            if matrix.complete:
                conclude(store, scenario)
            else:
                inputs.keep_design(store, scenario, known_secrets())
                note(withheld(matrix) or "")
            return
    rescore(scenario, path, None, scripts=Scripts.OUTDATED)


class _Repair:
    """Whatever it replaces or removes is first copied to the workdir."""

    def __init__(self, path: Path, scenario: Scenario) -> None:
        self._path, self._scenario = path, scenario
        self._remains = Remains(path)
        self._recovery = Recovery(scenario, self._remains)
        self._rows: dict[str, Row] = {}
        self._ran: dict[str, Configuration] = {}
        self._notes: dict[str, list[str]] = defaultdict(list)

    def carry_out(self) -> Store:
        draft = first_draft(self._scenario, self._remains)
        before = self._as_recorded()
        for name in (layout.LEDGER, layout.MEASURES, layout.FORM, "inputs", *layout.PUBLISHED):
            for path in self._path.glob(name):
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, self._aside / path.name)
        self._recover_runs(draft)
        self._settle_conflicts()
        draft = draft.but(cells=self._settle_set_ups(draft))
        ledger = final_ledger(draft, self._scenario, self._remains, self._rows, self._ran)
        store = Store(Matrix(self._path, ledger, self._rows))
        if self._notes or before != self._rows:
            store.unpublish()
        store.rewrite()
        self._restore_inputs(store)
        self._report(store.matrix)
        return store

    @cached_property
    def _aside(self) -> Path:
        return new_folder(self._scenario.config.workdir / "replaced", self._path.resolve().name)

    def _as_recorded(self) -> dict[str, Row] | None:
        try:
            return Matrix.read(self._path).rows
        except Refusal:
            return None

    def _recover_runs(self, draft: Ledger) -> None:
        on_disk = layout.run_folders(self._path)
        folders, places = {folder.name: folder for folder in on_disk}, Matrix(self._path, draft, {})
        lost = []
        for run, entry in draft.runs.items():
            folder = folders.get(run) or places.run_path(run)
            if (found := self._recovery.best(run, entry, folder)) is None:
                lost += [run] if entry.state in RESULTS else []
                continue
            self._rows[run], self._ran[run] = found.row, found.configuration
            # A run with no record of its own may be in a folder that is spelled otherwise, and stays there.
            target = places.run_path(run) if found.row.has_run_record else folder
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
            if folder.exists() and (folder.name not in self._rows or folder != folders[folder.name]):
                self._set_aside(folder)
                self._notes["set aside: incomplete, overwritten, or no run of this matrix"].append(
                    folder.name
                )
        if lost:
            self._notes["no longer in the measures, for lack of files; a resume measures again"] = lost

    def _settle_conflicts(self) -> None:
        """Our side of `inputs/`, which the scenario then brings up to date, and both sides of the form."""
        for name, data in read_folder(self._path / "inputs").items():
            if len(both := sides(data)) > 1 and not self._is_as_given(f"inputs/{name}", data):
                write(self._path / "inputs" / name, both[0])
        if self._remains.design is None:
            (self._path / layout.DESIGN).unlink(missing_ok=True)
        if (form := self._path / layout.FORM).exists() and len(both := sides(form.read_bytes())) > 1:
            write(form, _joined_forms(both))

    def _is_as_given(self, name: str, data: bytes) -> bool:
        """A task may well hand the agent a file with conflict markers."""
        return name.startswith(f"{layout.AGENT_FILES}/") or any(
            name == f"{layout.arm_folder(arm.cell, arm.task)}/{own}" and blob.data == data
            for arm in self._scenario.arms
            for own, blob in arm.files.items()
        )

    def _settle_set_ups(self, draft: Ledger) -> dict[str, str]:
        """Each arm's digest. Where two set-ups were measured under one name, the scenario's stays."""
        cells = dict(draft.cells)
        by_arm = defaultdict(list)
        for row in self._rows.values():
            if row.is_result and row.arm_digest:
                by_arm[row.arm].append(row)
        for key, rows in by_arm.items():
            arm = self._recovery.as_declared(key, self._ran[rows[0].id])
            digests = [row.arm_digest or "" for row in rows]
            cells[key] = (
                next(each for each in (arm and arm.digest, cells.get(key), digests[0]) if each in digests)
                or ""
            )
            for row in (row for row in rows if row.arm_digest != cells[key]):
                self._set_aside(Matrix(self._path, draft, {}).run_path(row.id))
                self._notes[f'set aside: measured with another set-up of "{key}"'].append(row.id)
                del self._rows[row.id], self._ran[row.id]
        for key, (cell, task) in {each.arm: (each.cell, each.task) for each in draft.runs.values()}.items():
            if key not in cells and (record := self._arm_record(cell, task)):
                cells[key] = digest_of({name: value for name, value in record.parts.items() if value})
        return cells

    def _arm_record(self, cell: str, task: str | None) -> ArmRecord | None:
        path = self._path / layout.arm_folder(cell, task) / "arm.json"
        return next(iter(records([path.read_bytes()] if path.exists() else [], ArmRecord)), None)

    def _restore_inputs(self, store: Store) -> None:
        """An arm that is lost, or is the other side's, is written from the scenario while that has its digest."""
        for key, run in {row.arm: row.id for row in self._rows.values() if row.is_result}.items():
            arm = self._recovery.as_declared(key, self._ran[run])
            if arm and arm.digest == store.ledger.cells.get(key):
                record, folder = self._arm_record(arm.cell, arm.task), layout.arm_folder(arm.cell, arm.task)
                paths = {name: f"{folder}/{name}" for name in arm.files}
                paths |= {
                    name: f"{layout.AGENT_FILES}/{stored}" for name, stored in stored_names(arm).items()
                }
                whole = all((self._path / path).exists() for path in paths.values())
                if not (record and whole and record.parts == arm.parts):
                    inputs.keep_arm(store, arm, known_secrets())
        if not (self._path / layout.VALIDATORS).exists() and store.ledger.format:
            inputs.keep_validators(store, self._scenario, known_secrets(), ["script", "judge", "form"])

    def _set_aside(self, folder: Path) -> None:
        if folder.exists():
            (target := self._aside / folder.relative_to(self._path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(folder, target)

    def _report(self, matrix: Matrix) -> None:
        results = sum(row.is_result for row in matrix.rows.values())
        note(
            f"{matrix.name}: rebuilt from {count(results, 'result')}, of {count(len(matrix.ledger.runs), 'run')}."
        )
        for finding, runs in self._notes.items():
            # Ids alone, and in their own order: a form may be waiting for a blind scorer.
            note(f"  {first_few(sorted(runs))}: {finding}")
        for agent in matrix.ledger.agents:
            versions = {each.agent_version for each in self._ran.values() if each.agent == agent} - {None}
            if len(versions) > 1:
                caution(f"Its runs were measured with {len(versions)} versions of {agent}. See --overwrite.")
        note(f"What it held before is set aside in {self._aside}")


def _joined_forms(both: list[bytes]) -> bytes:
    """Every run's table, with the lines of both sides. Two people may have answered other metrics of one run."""
    tables: dict[bytes, list[bytes]] = {}
    for table in (table for side in both for table in re.split(rb"(?m)^(?=\[run\.)", side)):
        lines = table.strip().splitlines()
        kept = tables.setdefault(lines[0] if table.startswith(b"[run.") else b"", [])
        kept += [line for line in lines if line not in kept]
    return b"".join(b"\n".join(lines) + b"\n\n" for lines in tables.values())
