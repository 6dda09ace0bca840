"""Finding one run again after a merge or a loss: its own files, and the row that goes with them.

It reads the matrix and its history in git, and writes nothing.
"""

import json
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import Transcript
from trysquare.archive import formats, layout
from trysquare.archive.files import AnyRecord, read_folder
from trysquare.archive.records import Configuration, Design, Entry, Ledger, Row
from trysquare.archive.runs import foreign_sessions, is_row_of, patch_digest
from trysquare.errors import Refusal
from trysquare.scenario.arm import Arm, Extension
from trysquare.scenario.load import ResolvedScenario
from trysquare.usage import Usage
from trysquare.workspace.repository import OTHER_SIDES, file_at, folder_versions, sides

RunFiles = dict[str, bytes]
"""A run's files by their paths in its folder."""
WithAnswers = Callable[[Row, RunFiles], Row]
"""Gives a row the validators' answers that are among the run's files. Scoring is a layer above the archive."""


def first_readable(data: bytes | None, kind: type[AnyRecord]) -> AnyRecord | None:
    """The record in a file that may be missing, broken or in conflict. Our side of a conflict comes first."""
    found = _readable(data, kind)
    return found[0] if found else None


def _readable(data: bytes | None, kind: type[AnyRecord]) -> list[AnyRecord]:
    return _valid(_json_values(data), kind)


def _json_values(data: bytes | None) -> list[object]:
    """The value of each side of a file, where that is JSON."""
    values = []
    for side in sides(data or b""):
        with suppress(ValueError, RecursionError):
            values.append(json.loads(side))
    return values


def _valid(values: Iterable[object], kind: type[AnyRecord]) -> list[AnyRecord]:
    found = []
    for value in values:
        with suppress(ValueError):
            found.append(kind.model_validate(value))
    return found


def _ledgers_in(data: bytes | None) -> list[Ledger]:
    return _valid(map(formats.converted_ledger, _json_values(data)), Ledger)


def transcript_of(session: bytes) -> Transcript:
    """A session that cannot be read gives an empty transcript."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "session.jsonl")
        path.write_bytes(session)
        try:
            return read_session(path)
        except Refusal:
            return Transcript()


class DamagedMatrix:
    """What can still be read of a matrix's ledger and measures, on disk and in git."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._measures: dict[str | None, dict[str, list[Row]]] = {}

    def read(self, name: str | Path, revision: str | None = None) -> bytes | None:
        """A file of the matrix at a revision, or else as it is on disk."""
        if revision:
            return file_at(self.path, revision, str(name))
        path = self.path / name
        return path.read_bytes() if path.is_file() else None

    @cached_property
    def ledgers(self) -> list[Ledger]:
        """Ours comes first. The committed one may be long outdated, so it serves only where ours is unreadable."""
        own = self.read(layout.LEDGER)
        for value in _json_values(own):
            formats.refuse_later_format(self.path, value)
        ledgers = _ledgers_in(own)
        for revision in OTHER_SIDES if ledgers else ("HEAD", *OTHER_SIDES):
            if self._shares_a_run(revision):
                ledgers += _ledgers_in(self.read(layout.LEDGER, revision))
        return ledgers

    @cached_property
    def reset(self) -> dict[str, int]:
        """For each arm, the latest overwrite that any ledger knows of."""
        overwrites: list[tuple[str, int]] = []
        for ledger in self.ledgers:
            overwrites += ledger.reset.items()
        return dict(sorted(overwrites))

    @cached_property
    def design(self) -> Design | None:
        return first_readable(self.read(layout.DESIGN), Design)

    @cached_property
    def keeps_sessions(self) -> bool:
        """False if the team keeps all its sessions out of git."""
        return any(map(layout.sessions_in, layout.run_folders(self.path)))

    @cached_property
    def scored_patches(self) -> set[str]:
        """The digest of each patch that was scored."""
        digests = set()
        for folder in layout.run_folders(self.path):
            for row in _readable(self.read(folder.relative_to(self.path) / layout.ROW), Row):
                if row.patch_digest:
                    digests.add(row.patch_digest)
        return digests

    def configurations_in(self, folder: Path) -> list[Configuration]:
        return _readable(self.read(folder.relative_to(self.path) / layout.CONFIGURATION), Configuration)

    def awaits_overwrite(self, arm: str) -> bool:
        """True if an arm was reset and has had no run since, so that its folders are the replaced ones."""
        if arm not in self.reset:
            return False
        for ledger in self.ledgers:
            for entry in ledger.runs.values():
                if entry.arm == arm and entry.state != "missing":
                    return False
        return True

    def pending_rows(self, run: str) -> list[Row]:
        """The row that a launch was about to put beside the run's files."""
        return _readable(self.read(f"{layout.PENDING}/{run}/{layout.DONE}"), Row)

    def rows(self, run: str, revision: str | None = None) -> list[Row]:
        """Every row for a run in any version of the measures, the likeliest first: that of `revision`."""
        rows = list(self._measures_at(revision)[run]) if revision else []
        for version in (None, "HEAD", *OTHER_SIDES):
            rows += self._measures_at(version)[run]
        return rows

    def _measures_at(self, revision: str | None) -> dict[str, list[Row]]:
        if revision not in self._measures:
            by_run = defaultdict(list)
            for side in _json_values(self.read(layout.MEASURES, revision)):
                if isinstance(side, list):
                    for row in _valid(side, Row):
                        by_run[row.id].append(row)
            self._measures[revision] = by_run
        return self._measures[revision]

    def _shares_a_run(self, revision: str) -> bool:
        """True if this revision shares a run with the folder.

        If it does not, it holds an earlier matrix of the same name, whose overwrites must void nothing here.
        """
        rows = self._measures_at(revision)
        if not rows:
            return False
        for folder in layout.run_folders(self.path):
            for configuration in self.configurations_in(folder):
                if any(is_row_of(row, configuration) for row in rows[folder.name]):
                    return True
        return False


@dataclass(frozen=True)
class Measurement:
    """One measurement of a run. `note` tells the user what was done to get it, if anything."""

    row: Row
    configuration: Configuration
    files: RunFiles
    note: str = ""

    @property
    def is_whole(self) -> bool:
        """True if it has no other measurement's session, no conflict, and the patch that was scored."""
        if foreign_sessions(_sessions(self.files), self.configuration):
            return False
        for name, data in self.files.items():
            if name.endswith(".json") and len(sides(data)) > 1:
                return False
        return not self.row.patch_digest or self.row.patch_digest == patch_digest(self.files[layout.PATCH])


class Recovery:
    """Chooses, for each run of a damaged matrix, the measurement to keep."""

    def __init__(self, scenario: ResolvedScenario, matrix: DamagedMatrix, with_answers: WithAnswers) -> None:
        self._scenario, self._matrix, self._with_answers = scenario, matrix, with_answers
        self._arms = {arm.key: arm for arm in scenario.arms}

    def best(self, run: str, entry: Entry, folder: Path) -> Measurement | None:
        """The folder as it is if that is whole, else a whole version from git, else what it can be mended into."""
        files = read_folder(folder)
        own = self._measurement(run, entry, files)
        if own and own.is_whole:
            return own
        if not files and entry.state == "missing":
            return None
        mended = self._mended(run, entry, files)
        if mended and self._was_edited(files):  # Git's version may hold the very key that was removed.
            return mended
        candidates = list(self._from_git(run, entry, folder, files))
        if mended:
            candidates.append(mended)
        kept_session = _kept_session(files)

        def merit(candidate: Measurement) -> tuple[bool, ...]:
            arm = self.as_declared(entry.arm, candidate.configuration)
            is_declared = candidate.row.arm_digest in (None, arm and arm.digest)
            return candidate.row.is_result, is_declared, _kept_session(candidate.files) == kept_session

        return max(candidates, key=merit, default=None)

    def as_declared(self, key: str, ran: Configuration) -> Arm | None:
        """The scenario's arm, on the commits and the latest version that a run was measured on."""
        arm = self._arms.get(key)
        if arm is None:
            return None
        extensions = tuple(Extension.model_validate(each) for each in ran.extensions)
        as_run = arm.with_settings(commit=ran.etalon_commit or "", extensions=extensions)
        return arm.pinned_like(as_run.settings).with_latest(ran.agent_version)

    def _was_edited(self, files: RunFiles) -> bool:
        """True if a folder is of one measurement, with a patch that is no other run's."""
        configuration, patch = _configuration(files), files.get(layout.PATCH)
        if configuration is None or patch is None or foreign_sessions(_sessions(files), configuration):
            return False
        own = {row.patch_digest for row in _readable(files.get(layout.ROW), Row)}
        return patch_digest(patch) not in self._matrix.scored_patches - own

    def _from_git(self, run: str, entry: Entry, folder: Path, on_disk: RunFiles) -> Iterator[Measurement]:
        """The whole measurements in git that the folder or the measures tell of.

        History also holds measurements that were replaced long ago, and those are left out.
        """
        top = self._matrix.path
        results = [row for row in self._matrix.rows(run) if row.is_result]
        for revision, files in folder_versions(top, folder.relative_to(top).as_posix()):
            found = self._measurement(run, entry, files, revision)
            if not (found and found.is_whole):
                continue
            shares_a_session = _sessions(found.files) & _sessions(on_disk)
            if shares_a_session or (results and is_row_of(results[0], found.configuration)):
                found = replace(found, note="taken whole from git")
                # Where a folder only lacks files, git gives those, and the others keep their edits.
                joined = replace(found, files=found.files | on_disk)
                yield joined if joined.is_whole and _configuration(joined.files) else found

    def _mended(self, run: str, entry: Entry, files: RunFiles) -> Measurement | None:
        """Our side of each conflict, less the other's sessions. A patch that has changed is scored again."""
        configuration = _configuration(files)
        foreign = foreign_sessions(_sessions(files), configuration) if configuration else set()
        ours = {}
        for name, data in files.items():
            if name.removeprefix(f"{layout.SESSIONS}/") not in foreign:
                ours[name] = sides(data)[0] if foreign or name.endswith(".json") else data
        found = self._measurement(run, entry, ours)
        if found is None:
            return None
        if not found.row.is_result:
            return replace(found, note="cleared of another measurement's files")
        row, digest = found.row, patch_digest(ours[layout.PATCH])
        if row.patch_digest == digest:
            return replace(found, note="cleared of what a merge left")
        if foreign and row.patch_digest == patch_digest(b""):  # Git takes an empty file for an unchanged one.
            return replace(found, files=ours | {layout.PATCH: b""}, note="cleared of what a merge left")
        if row.patch_digest and not self._was_edited(files):
            return None
        scored_by = dict(row.scored_by)
        for validator in self._scenario.free_validators:
            scored_by.pop(validator.name, None)
        row = row.but(patch_digest=digest, scored_by=scored_by)
        return replace(found, row=row, note=f"scored again, on its {layout.PATCH} as it stands")

    def _measurement(
        self, run: str, entry: Entry, files: RunFiles, revision: str | None = None
    ) -> Measurement | None:
        """The files with their row. It is None if some are missing, or if an overwrite has replaced them."""
        configuration = _configuration(files)
        if configuration is None:
            return None
        row = self._row_of(run, entry, configuration, files, revision)
        if row is None or row.generation < self._matrix.reset.get(row.arm, 0):
            return None
        if row.has_run_record and row.is_result:
            needed = set(layout.OF_A_RESULT)
            if self._matrix.keeps_sessions:
                needed.add(f"{layout.SESSIONS}/{_kept_session(files)}")
            if not needed <= files.keys():
                return None
        elif row.has_run_record:
            files = dict(files)
            files.pop(layout.PATCH, None)
        return Measurement(self._with_answers(row, files), configuration, files)

    def _row_of(
        self, run: str, entry: Entry, ran: Configuration, files: RunFiles, revision: str | None
    ) -> Row | None:
        """The first row on record that fits the files, or else one made from them, if they are this run's."""
        own = _readable(files.get(layout.ROW), Row)
        for row in self._matrix.pending_rows(run) + own + self._matrix.rows(run, revision):
            is_this_run = (row.id, row.arm, row.repetition) == (run, entry.arm, entry.repetition)
            if is_this_run and row.state != "missing" and is_row_of(row, ran):
                return row
        is_another_run = any(row.id != run for row in own) or ran.cell not in ("", entry.cell)
        if is_another_run or self._matrix.awaits_overwrite(entry.arm):
            return None
        blank = Row(
            id=run,
            cell=entry.cell,
            task=entry.task,
            repetition=entry.repetition,
            state="empty",
            model_id=ran.model_id,
            masked=ran.masked,
            missing_commands=ran.missing_commands,
            failed_servers=ran.failed_servers,
            generation=self._matrix.reset.get(entry.arm, 0),
        )
        if not ran.tries:
            session = files.get(f"{layout.SESSIONS}/{_kept_session(files)}", b"")
            attempts, has_patch = len(_sessions(files)), layout.PATCH in files
            return formats.row_from(blank, session, transcript_of(session), attempts, has_patch)
        *discarded, kept = ran.tries
        return blank.but(
            **kept.model_dump(include={"ended", "detail", "duration", "waited", "worker"}),
            usage=kept.usage,
            state="empty" if kept.detail else "unscored",
            attempts=len(ran.tries),
            discarded_usage=sum((attempt.usage for attempt in discarded), Usage()),
        )


def _configuration(files: RunFiles) -> Configuration | None:
    return first_readable(files.get(layout.CONFIGURATION), Configuration)


def _sessions(files: RunFiles) -> set[str]:
    names = set()
    for name in files:
        path = Path(name)
        if path.match(f"{layout.SESSIONS}/{layout.A_SESSION}"):
            names.add(path.name)
    return names


def _kept_session(files: RunFiles) -> str:
    configuration = _configuration(files)
    if configuration and configuration.tries:
        return configuration.tries[-1].session
    return max(_sessions(files), default="")
