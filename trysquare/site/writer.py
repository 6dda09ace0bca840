"""Writing the pages of the matrices that need it, and removing those of matrices that are gone."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from trysquare.agents.pages import with_session_edited
from trysquare.archive import layout
from trysquare.archive.files import encode
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.masking.places import CACHE, WORKDIR, Places, accounts_in, without_accounts
from trysquare.site.catalogue import BuildRecord, CatalogueEntry, by_scenario
from trysquare.site.excerpts import is_archived
from trysquare.site.matrix_pages import damaged_page, downloads
from trysquare.site.output import Output, empty, is_whole, rewriting
from trysquare.site.overview import HISTORIES, SummarisedMatrix, history_page
from trysquare.site.run_pages import RunPages, RunView, TaskPages, read_run, read_solutions
from trysquare.site.search import Findable, tasks_and_runs
from trysquare.site.session_pages import SHARED, Exports, Sessions, judges_sessions
from trysquare.site.templating import Frame
from trysquare.site.view import DAMAGE, MatrixView, without_paths


@dataclass(frozen=True)
class Mask:
    """Hides from a matrix's pages the paths of the machines that measured it, and the account that paid.

    Both are read from the archive, so the pages are the same whichever machine builds them.
    """

    places: Places
    accounts: frozenset[str]

    @classmethod
    def over(cls, matrix: Matrix) -> "Mask":
        recorded: dict[str, str] = {}
        guessed: dict[str, str] = {}
        accounts: set[str] = set()
        for row in matrix.rows.values():
            guessed |= _judges_places(matrix, row)
            places = _recorded_places(matrix, row)
            if places:
                recorded |= places
                continue
            # This run was archived with neither its places listed nor its account masked.
            for text in _texts(matrix, row):
                guessed |= Places.guessed_from(text).names
                accounts.update(accounts_in(text))
        return cls(Places(guessed | recorded), frozenset(accounts))

    def __call__(self, content: bytes) -> bytes:
        if not (self.places.names or self.accounts):
            return content
        return self._hide(with_session_edited(content, self._hide))

    def _hide(self, data: bytes) -> bytes:
        return self.places.hide(without_accounts(data, self.accounts))


def _recorded_places(matrix: Matrix, row: Row) -> dict[str, str]:
    with suppress(*DAMAGE):  # The run's own page tells of the damage.
        return matrix.loaded_configuration(row.id).places
    return {}


def _judges_places(matrix: Matrix, row: Row) -> dict[str, str]:
    """A run's record lists no folder of its judges, which may have worked later, on another machine."""
    guessed: dict[str, str] = {}
    for session in judges_sessions(matrix.run_path(row.id)):
        guessed |= Places.guessed_from(session.read_bytes()).names
    return {path: name for path, name in guessed.items() if name in (WORKDIR, CACHE)}


def _texts(matrix: Matrix, row: Row) -> Iterator[bytes]:
    yield encode(row.detail)
    answers = (matrix.run_path(row.id) / layout.VALIDATION).glob("*.*")
    for path in (*matrix.sessions(row.id), *answers):
        if is_archived(path):
            yield path.read_bytes()


def write_matrices(entries: Sequence[CatalogueEntry], out: Path, cache: Path, frame: Frame) -> None:
    wanted = {entry.folder for entry in entries} | {SHARED, HISTORIES}
    for folder in out.glob("*/"):
        if folder.name not in wanted:
            empty(folder)
    for folder in cache.glob("*/"):
        if folder.name not in wanted:
            shutil.rmtree(folder)

    exports = Exports(cache / SHARED)
    blocks: set[str] = set()
    for entry in entries:
        if not _is_current(entry, out / entry.folder, frame, exports):
            entry.forget()
            _write_or_explain(entry, out / entry.folder, replace(frame, folder=entry.folder), exports)
        entry.view = entry.pages = None
        blocks.update(entry.built.blocks)
    with rewriting(out / SHARED) as output:
        for name in blocks:
            output.copy(name, exports.folder / name)
    _write_histories(entries, out / HISTORIES, replace(frame, folder=HISTORIES))


def _write_histories(entries: Sequence[CatalogueEntry], folder: Path, frame: Frame) -> None:
    """Histories need only the summaries, so they are all made at every build."""
    with rewriting(folder) as output:
        for scenario, newest_first in by_scenario(entries).items():
            if len(newest_first) < 2:
                continue
            latest = newest_first[0]
            name = Path(latest.history_page).name
            matrices = []
            for each in reversed(newest_first):
                matrices.append(SummarisedMatrix(each.name, each.folder, each.summary))
            try:
                page = history_page(scenario, name, matrices)
            except Exception as error:  # noqa: BLE001 (one scenario's fault costs only its own page)
                problem = f"The history of {scenario} is missing. {without_paths(error, latest.path)}"
                latest.built.problems.append(problem)
                page = replace(damaged_page(scenario, problem), name=name)
            output.write(page.name, frame.around(page))


def _is_current(entry: CatalogueEntry, folder: Path, frame: Frame, exports: Exports) -> bool:
    built = entry.built
    if built.frame != frame.digest or built.newer != entry.around.newer:
        return False
    if not is_whole(folder) or not exports.holds(built.blocks):
        return False
    awaited = built.awaits or {}
    return not any(exports.installed.find(agent, version or None) for agent, version in awaited.items())


def _write_or_explain(entry: CatalogueEntry, folder: Path, frame: Frame, exports: Exports) -> None:
    """A relaunch may have set runs aside since the matrix was read, so only a second failure is damage."""
    if _damage_in_writing(entry, folder, frame, exports) is None:
        return
    entry.view = entry.pages = None
    damage = _damage_in_writing(entry, folder, frame, exports)
    if damage:
        entry.mark_damaged(damage)
        _write(entry, folder, frame, exports)


def _damage_in_writing(
    entry: CatalogueEntry, folder: Path, frame: Frame, exports: Exports
) -> Exception | None:
    try:
        _write(entry, folder, frame, exports)
    except Exception as error:
        if entry.view is None or not _is_fault_of_the_matrix(error, entry.path):
            raise
        return error
    return None


def _is_fault_of_the_matrix(error: Exception, matrix: Path) -> bool:
    """An error of the system, such as a full disk, is not, unless a file of the matrix is gone or locked."""
    if not isinstance(error, OSError):
        return True
    if not isinstance(error, FileNotFoundError | PermissionError):
        return False
    return Path(str(error.filename)).is_relative_to(matrix)


def _write(entry: CatalogueEntry, folder: Path, frame: Frame, exports: Exports) -> None:
    with rewriting(folder) as output, entry.commands_typed_in_project():
        _write_pages(entry, output, frame, exports)
    entry.remember()


def _write_pages(entry: CatalogueEntry, output: Output, frame: Frame, exports: Exports) -> None:
    pages = entry.read()
    if entry.view:
        output.mask = Mask.over(entry.view.matrix)
    for page in pages:
        output.write(page.name, frame.around(page))
    built = entry.built = BuildRecord(
        stamp=entry.built.stamp, summary=entry.summary, frame=frame.digest, newer=entry.around.newer
    )
    title = entry.summary.title
    built.findable = [Findable("index.html", title, [f"{title} {entry.name} {entry.summary.words}"])]
    if entry.view is None:
        built.problems.append(entry.summary.finding)
    else:
        sessions = Sessions(entry.view, exports, entry.cache / "sessions", output, frame)
        runs = {row.id: read_run(entry.view, row) for row in entry.view.rows}
        _write_runs(entry.view, runs, sessions, output, frame)
        for run in runs.values():
            if run.damage:
                built.problems.append(run.damage)
        built.findable += tasks_and_runs(entry.view, runs)
        built.blocks = sorted(sessions.blocks)
        built.awaits = sessions.awaited or None
    if output.mask:
        built.findable = [found.masked(output.mask) for found in built.findable]


def _write_runs(
    view: MatrixView, runs: dict[str, RunView], sessions: Sessions, output: Output, frame: Frame
) -> None:
    """Writes the downloads and the pages of sessions, runs and tasks."""
    for name, content in downloads(view):
        output.write(name, content)
    attempts = []
    for run in runs.values():
        attempts += run.attempts + run.judges
    sessions.write(attempts)
    solutions = read_solutions(view, output)
    run_pages = RunPages(view, list(runs.values()), sessions.unrendered, solutions, output)
    for page in chain(run_pages, TaskPages(view, runs, solutions, output)):
        output.write(page.name, frame.around(page))
