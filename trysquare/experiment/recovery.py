"""Finding one run again after a merge or a loss: its own files, and the row that goes with them."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import Transcript
from trysquare.archive import formats, layout
from trysquare.archive.files import AnyRecord, read_folder
from trysquare.archive.formats import refuse_later_format
from trysquare.archive.records import Configuration, Design, Entry, Judging, Ledger, Row
from trysquare.archive.runs import foreign_sessions, is_row_of, patch_digest
from trysquare.errors import Refusal
from trysquare.execution.pricing import priced
from trysquare.scenario.arm import Arm, Extension
from trysquare.scenario.load import Scenario
from trysquare.scenario.validators import Cost, Validator
from trysquare.scoring.answer import Answer, parse_answer, scored
from trysquare.usage import Usage
from trysquare.workspace.repository import OTHER_SIDES, file_at, folder_versions, sides

# MERGED What can still be read of a damaged matrix's ledger and measures: in the files, and in git.


class Remains:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._rows_at: dict[str, dict[str, list[Row]]] = {}

    @cached_property
    def ledgers(self) -> list[Ledger]:
        """Ours first. The committed one may be long outdated, so it serves only where ours is unreadable."""
        own = self._on_disk(layout.LEDGER)
        for value in _values(own):
            refuse_later_format(self.path, value)
        ours = _ledgers(own) or _ledgers(self._ledgers_in_git(["HEAD"]))
        return ours + _ledgers(self._ledgers_in_git(OTHER_SIDES))

    @cached_property
    def reset(self) -> dict[str, int]:
        """For each arm, the latest overwrite that any ledger knows of."""
        overwrites = sorted(pair for ledger in self.ledgers for pair in ledger.reset.items())
        return dict(overwrites)

    @cached_property
    def design(self) -> Design | None:
        return next(iter(records(self._on_disk(layout.DESIGN), Design)), None)

    @cached_property
    def keeps_sessions(self) -> bool:
        """A team may keep them all out of git."""
        return any(map(layout.sessions_in, layout.run_folders(self.path)))

    def awaits_overwrite(self, arm: str) -> bool:
        """Whether an arm was reset and has had no run since, so that its folders are the replaced ones."""
        entries = (entry for ledger in self.ledgers for entry in ledger.runs.values() if entry.arm == arm)
        return arm in self.reset and all(entry.state == "missing" for entry in entries)

    def journalled(self, run: str) -> list[Row]:
        """The row that a launch was about to put beside the run's files."""
        return records(self._on_disk(f"{layout.PENDING}/{run}/{layout.DONE}"), Row)

    def rows(self, run: str, revision: str | None = None) -> list[Row]:
        """Every row on record for a run, the likeliest first."""
        if revision and revision not in self._rows_at:
            self._rows_at[revision] = _by_run(self._in_git([revision], layout.MEASURES))
        return [*(self._rows_at[revision][run] if revision else ()), *self._rows[run]]

    @cached_property
    def _rows(self) -> dict[str, list[Row]]:
        return _by_run(self._on_disk(layout.MEASURES) + self._in_git(["HEAD", *OTHER_SIDES], layout.MEASURES))

    @cached_property
    def patches(self) -> set[str]:
        """The digest of each patch that was scored."""
        own = (folder / layout.ROW for folder in layout.run_folders(self.path))
        rows = records((path.read_bytes() for path in own if path.exists()), Row)
        return {row.patch_digest for row in rows if row.patch_digest}

    def _ledgers_in_git(self, revisions: Iterable[str]) -> list[bytes]:
        return self._in_git(filter(self._shares_a_run, revisions), layout.LEDGER)

    def _shares_a_run(self, revision: str) -> bool:
        """If not, it is of an earlier matrix of the same name, whose overwrites must void nothing here."""
        rows = _by_run(self._in_git([revision], layout.MEASURES))
        for folder in layout.run_folders(self.path) if rows else ():
            name = (folder / layout.CONFIGURATION).relative_to(self.path).as_posix()
            for configuration in records(self._on_disk(name), Configuration):
                if any(is_row_of(row, configuration) for row in rows[folder.name]):
                    return True
        return False

    def _on_disk(self, name: str) -> list[bytes]:
        return [(self.path / name).read_bytes()] if (self.path / name).is_file() else []

    def _in_git(self, revisions: Iterable[str], name: str) -> list[bytes]:
        return [data for revision in revisions if (data := file_at(self.path, revision, name))]


def records(files: Iterable[bytes], kind: type[AnyRecord]) -> list[AnyRecord]:
    """Those that can be read, on either side of a conflict."""
    return _valid(_values(files), kind)


def _ledgers(files: Iterable[bytes]) -> list[Ledger]:
    return _valid(map(formats.converted_ledger, _values(files)), Ledger)


def _values(files: Iterable[bytes]) -> Iterator[object]:
    for side in (side for data in files for side in sides(data)):
        with suppress(ValueError, RecursionError):
            yield json.loads(side)


def _valid(values: Iterable[object], kind: type[AnyRecord]) -> list[AnyRecord]:
    found = []
    for value in values:
        with suppress(ValueError):
            found.append(kind.model_validate(value))
    return found


def _by_run(measures: Iterable[bytes]) -> dict[str, list[Row]]:
    found = defaultdict(list)
    for row in _valid((row for rows in _values(measures) if isinstance(rows, list) for row in rows), Row):
        found[row.id].append(row)
    return found


_UNKNOWN = "unknown"
"""In the place of the digest of a validator that is no longer at hand."""


@dataclass(frozen=True)
class Version:
    """One measurement of a run. `note` tells the user what was done to get it, if anything."""

    row: Row
    configuration: Configuration
    files: dict[str, bytes]
    note: str = ""


class Recovery:
    def __init__(self, scenario: Scenario, remains: Remains) -> None:
        self._scenario, self._remains = scenario, remains
        self._arms = {arm.key: arm for arm in scenario.arms}

    def best(self, run: str, entry: Entry, folder: Path) -> Version | None:
        """The folder as it is if that is whole, else a whole version from git, else what it can be mended into."""
        files = read_folder(folder)
        own = self._version(run, entry, files)
        if own and self._is_whole(own):
            return own
        if not files and entry.state == "missing":
            return None
        mended = self._mended(run, entry, files)
        if mended and self._was_edited(files):  # Git's version may hold the very key that was removed.
            return mended
        kept = _kept_session(files)
        known = [row for row in self._remains.rows(run) if row.is_result]

        def merit(version: Version) -> tuple[bool, ...]:
            arm = self.as_declared(entry.arm, version.configuration)
            declared = version.row.arm_digest in (None, arm and arm.digest)
            return version.row.is_result, declared, _kept_session(version.files) == kept

        # History also holds measurements that were replaced long ago, which nothing on disk tells of.
        wanted = [
            self._under(files, version)
            for version in self._in_git(run, entry, folder)
            if _sessions(version.files) & _sessions(files)
            or any(is_row_of(row, version.configuration) for row in known[:1])
        ]
        return max([*wanted, *filter(None, [mended])], key=merit, default=None)

    def as_declared(self, key: str, ran: Configuration) -> Arm | None:
        """The scenario's arm, on the commits that a run was measured on."""
        if (arm := self._arms.get(key)) is None:
            return None
        extensions = tuple(Extension.model_validate(each) for each in ran.extensions)
        return arm.pinned_like(
            arm.with_settings(commit=ran.etalon_commit or "", extensions=extensions).settings
        )

    def _was_edited(self, files: dict[str, bytes]) -> bool:
        """Whether a folder is of one measurement, with a patch that is no other run's."""
        configuration, patch = _configuration(files), files.get(layout.PATCH)
        if configuration is None or patch is None or foreign_sessions(_sessions(files), configuration):
            return False
        own = {row.patch_digest for row in records([files.get(layout.ROW, b"")], Row)}
        return patch_digest(patch) not in self._remains.patches - own

    def _under(self, files: dict[str, bytes], version: Version) -> Version:
        """Where a folder only lacks files, git gives those, and the others keep their edits."""
        joined = replace(version, files=version.files | files)
        return joined if self._is_whole(joined) and _configuration(joined.files) else version

    def _in_git(self, run: str, entry: Entry, folder: Path) -> Iterator[Version]:
        top = self._remains.path
        for revision, files in folder_versions(top, folder.relative_to(top).as_posix()):
            if (version := self._version(run, entry, files, revision)) and self._is_whole(version):
                yield replace(version, note="taken whole from git")

    def _mended(self, run: str, entry: Entry, files: dict[str, bytes]) -> Version | None:
        """Our side of each conflict, less the other's sessions. Its patch is scored again unless it is vouched for."""
        configuration = _configuration(files)
        foreign = foreign_sessions(_sessions(files), configuration) if configuration else set()
        ours = {
            name: sides(data)[0] if foreign or name.endswith(".json") else data
            for name, data in files.items()
            if name.removeprefix(f"{layout.SESSIONS}/") not in foreign
        }
        version = self._version(run, entry, ours)
        if version is None or not version.row.is_result:
            return version and replace(version, note="cleared of another measurement's files")
        row, patch = version.row, ours[layout.PATCH]
        if row.patch_digest == patch_digest(patch):
            return replace(version, note="cleared of what a merge left")
        if foreign and row.patch_digest == patch_digest(b""):  # Git takes an empty file for an unchanged one.
            return replace(version, files=ours | {layout.PATCH: b""}, note="cleared of what a merge left")
        if row.patch_digest and not self._was_edited(files):
            return None
        scripts = {each.name for each in self._scenario.free_validators}
        row = row.but(
            patch_digest=patch_digest(patch),
            scored_by={name: digest for name, digest in row.scored_by.items() if name not in scripts},
        )
        return replace(version, row=row, note=f"scored again, on its {layout.PATCH} as it stands")

    def _is_whole(self, version: Version) -> bool:
        row, files = version.row, version.files
        if foreign_sessions(_sessions(files), version.configuration):
            return False
        if any(len(sides(data)) > 1 for name, data in files.items() if name.endswith(".json")):
            return False
        return not row.patch_digest or row.patch_digest == patch_digest(files[layout.PATCH])

    def _version(
        self, run: str, entry: Entry, files: dict[str, bytes], revision: str | None = None
    ) -> Version | None:
        """None if files are missing, or if an overwrite has replaced them."""
        if (configuration := _configuration(files)) is None:
            return None
        own = records([files.get(layout.ROW, b"")], Row)
        on_record = [*self._remains.journalled(run), *own, *self._remains.rows(run, revision)]
        fitting = (
            row
            for row in on_record
            if (row.id, row.arm, row.repetition) == (run, entry.arm, entry.repetition)
            and row.state != "missing"
            and is_row_of(row, configuration)
        )
        if (row := next(fitting, None)) is None:
            if any(each.id != run for each in own) or configuration.cell not in ("", entry.cell):
                return None
            if self._remains.awaits_overwrite(entry.arm):
                return None
            row = self._row_from(run, entry, configuration, files)
        if row.generation < self._remains.reset.get(row.arm, 0):
            return None
        if row.is_result and row.has_run_record:
            needed = [*layout.OF_A_RESULT]
            if self._remains.keeps_sessions:
                needed.append(f"{layout.SESSIONS}/{_kept_session(files)}")
            if not files.keys() >= set(needed):
                return None
        if not row.is_result and row.has_run_record:
            files = {name: data for name, data in files.items() if name != layout.PATCH}
        return Version(self._with_answers(row, files), configuration, files)

    def _row_from(self, run: str, entry: Entry, ran: Configuration, files: dict[str, bytes]) -> Row:
        """For a folder that does not hold its own row."""
        row = Row(
            id=run,
            cell=entry.cell,
            task=entry.task,
            repetition=entry.repetition,
            state="empty",
            model_id=ran.model_id,
            masked=ran.masked,
            missing_commands=ran.missing_commands,
            failed_servers=ran.failed_servers,
            generation=self._remains.reset.get(entry.arm, 0),
        )
        if ran.tries:
            *discarded, kept = ran.tries
            return row.but(
                **kept.model_dump(include={"ended", "detail", "duration", "waited", "worker"}),
                usage=kept.usage,
                state="empty" if kept.detail else "unscored",
                attempts=len(ran.tries),
                discarded_usage=sum((each.usage for each in discarded), Usage()),
            )
        session = files.get(f"{layout.SESSIONS}/{_kept_session(files)}", b"")
        return formats.row_from(
            row, session, _transcript(session), len(_sessions(files)), layout.PATCH in files
        )

    def _with_answers(self, row: Row, files: dict[str, bytes]) -> Row:
        """The row with the archived answers that it lacks or contradicts, so that no judge is paid again."""
        if not row.is_result or row.task not in self._scenario.tasks:
            return row
        answers, digests = {}, {}
        for each in (each for each in self._scenario.validators if each.name not in row.failures):
            answer = parse_answer(files.get(f"{layout.VALIDATION}/{each.name}.json", b""), ())
            if not answer.failure and not _reflects(row, answer, each):
                session = files.get(f"{layout.VALIDATION}/{each.name}/session.jsonl")
                answers[each.name] = answer
                if session and each.name not in row.scored_by:
                    kept = records([files.get(f"{layout.VALIDATION}/{each.name}/context.json", b"")], Judging)
                    usage = priced(_transcript(session), kept[0].rates if kept else {})
                    answers[each.name] = replace(answer, usage=usage)
                digests[each.name] = self._digest(each, row)
        if not answers:
            return row
        scored_by = {
            name: digest
            for name, digest in (row.scored_by | digests).items()
            if digest and row.has_run_record
        }
        return scored(row, self._scenario, answers).but(scored_by=scored_by)

    def _digest(self, validator: Validator, row: Row) -> str:
        """A script gets none, and scores again. A judge or a form is known by what the archive kept of it."""
        if validator.cost is Cost.FREE:
            return ""
        rubric = self._remains.path / layout.VALIDATORS / validator.name / "rubric.md"
        same = (rubric.read_text("utf-8") if rubric.exists() else "") == validator.rubric
        design = self._remains.design
        for each in design.validators if design else ():
            if each.name == validator.name:
                same &= (each.provider, each.model) == (validator.provider, validator.model)
        return validator.digest(self._scenario.tasks[row.task]) if same else _UNKNOWN


def _reflects(row: Row, answer: Answer, validator: Validator) -> bool:
    given = [name for name in validator.metrics if name in answer.metrics]
    if row.state != "valid" and validator.name not in row.scored_by:
        return False
    return all(row.metrics.get(name) == answer.metrics[name] for name in given)


def _configuration(files: dict[str, bytes]) -> Configuration | None:
    return next(iter(records([files.get(layout.CONFIGURATION, b"")], Configuration)), None)


def _sessions(files: dict[str, bytes]) -> set[str]:
    return {path.name for path in map(Path, files) if path.match(f"{layout.SESSIONS}/{layout.A_SESSION}")}


def _kept_session(files: dict[str, bytes]) -> str:
    configuration = _configuration(files)
    if configuration and configuration.tries:
        return configuration.tries[-1].session
    return max(_sessions(files), default="")


def _transcript(session: bytes) -> Transcript:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "session.jsonl")).write_bytes(session)
        try:
            return read_session(path)
        except Refusal:
            return Transcript()
