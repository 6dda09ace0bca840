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
from trysquare.site.catalogue import Built, Listing, by_scenario
from trysquare.site.output import Output, empty, is_whole, rewriting
from trysquare.site.pages.history import HISTORIES, Measured, history_page
from trysquare.site.pages.matrix import damaged_page, downloads
from trysquare.site.pages.run import RunPages, TaskPages, read_run, read_solutions
from trysquare.site.pages.session import SHARED, Exports, Sessions
from trysquare.site.pages.templating import Frame
from trysquare.site.views.matrix import DAMAGE, View, without_paths
from trysquare.site.views.run import is_archived

# MERGED What a matrix's pages leave out: the paths of the machines that measured it, and the account that paid.
# MERGED
# MERGED Both are read from the archive, so the pages are the same whichever machine builds them.


@dataclass(frozen=True)
class Veil:
    places: Places
    accounts: frozenset[str]

    @classmethod
    def over(cls, matrix: Matrix) -> "Veil":
        recorded: dict[str, str] = {}
        guessed: dict[str, str] = {}
        accounts: set[str] = set()
        for row in matrix.rows.values():
            guessed |= _judges_places(matrix, row)
            if places := _recorded(matrix, row):
                recorded |= places
                continue
            for text in _texts(
                matrix, row
            ):  # Archived with neither its places listed nor its account masked.
                guessed |= Places.guessed_from(text).names
                accounts.update(accounts_in(text))
        return cls(Places(guessed | recorded), frozenset(accounts))

    def __call__(self, content: bytes) -> bytes:
        if not (self.places.names or self.accounts):
            return content
        return self._hide(with_session_edited(content, self._hide))

    def _hide(self, data: bytes) -> bytes:
        return self.places.hide(without_accounts(data, self.accounts))


def _recorded(matrix: Matrix, row: Row) -> dict[str, str]:
    with suppress(*DAMAGE):  # The run's own page tells of the damage.
        return matrix.configuration(row.id).places
    return {}


def _judges_places(matrix: Matrix, row: Row) -> dict[str, str]:
    """A run's record lists no folder of its judges, which may have worked later, on another machine."""
    guessed: dict[str, str] = {}
    for session in (matrix.run_path(row.id) / layout.VALIDATION).glob("*/session.jsonl"):
        if is_archived(session):
            guessed |= Places.guessed_from(session.read_bytes()).names
    return {path: name for path, name in guessed.items() if name in (WORKDIR, CACHE)}


def _texts(matrix: Matrix, row: Row) -> Iterator[bytes]:
    yield encode(row.detail)
    paths: list[Path] = [*matrix.sessions(row.id), *(matrix.run_path(row.id) / layout.VALIDATION).glob("*.*")]
    yield from (path.read_bytes() for path in paths if is_archived(path))


def write_matrices(listings: Sequence[Listing], out: Path, cache: Path, frame: Frame) -> None:
    exports, folders = Exports(cache / SHARED), {SHARED, HISTORIES, *(listing.folder for listing in listings)}
    for folder in (path for path in out.glob("*/") if path.name not in folders):
        empty(folder)
    for folder in (path for path in cache.glob("*/") if path.name not in folders):
        shutil.rmtree(folder)
    for listing in listings:
        if not _is_current(listing, out / listing.folder, frame, exports):
            listing.forget()
            _write_or_explain(listing, out / listing.folder, replace(frame, folder=listing.folder), exports)
        listing.view = listing.pages = None
    with rewriting(out / SHARED) as output:
        for name in {name for listing in listings for name in listing.built.blocks}:
            output.copy(name, exports.folder / name)
    _write_histories(listings, out / HISTORIES, replace(frame, folder=HISTORIES))


def _write_histories(listings: Sequence[Listing], folder: Path, frame: Frame) -> None:
    """They need only the summaries, so they are all made at every build."""
    with rewriting(folder) as output:
        for scenario, newest_first in by_scenario(listings).items():
            if len(newest_first) > 1:
                matrices = [Measured(each.name, each.folder, each.summary) for each in reversed(newest_first)]
                latest = newest_first[0]
                name = Path(latest.history_page).name
                try:
                    page = history_page(scenario, name, matrices)
                except Exception as error:  # noqa: BLE001 (one scenario's fault costs only its own page)
                    problem = f"The history of {scenario} is missing. {without_paths(error, latest.path)}"
                    latest.built.problems.append(problem)
                    page = replace(damaged_page(scenario, problem), name=name)
                output.write(page.name, frame.around(page))


def _is_current(listing: Listing, folder: Path, frame: Frame, exports: Exports) -> bool:
    built = listing.built
    if built.frame != frame.digest or not is_whole(folder) or not exports.holds(built.blocks):
        return False
    return not any(
        exports.installed.find(agent, version or None) for agent, version in (built.awaits or {}).items()
    )


def _write_or_explain(listing: Listing, folder: Path, frame: Frame, exports: Exports) -> None:
    """A relaunch may have set runs aside since the matrix was read, so only a second failure is damage."""
    if _damage_in_writing(listing, folder, frame, exports) is None:
        return
    listing.view = listing.pages = None
    if damage := _damage_in_writing(listing, folder, frame, exports):
        listing.mark_damaged(damage)
        _write(listing, folder, frame, exports)


def _damage_in_writing(listing: Listing, folder: Path, frame: Frame, exports: Exports) -> Exception | None:
    try:
        _write(listing, folder, frame, exports)
    except Exception as error:
        if listing.view is None or _is_the_sites(error, listing):
            raise
        return error
    return None


def _is_the_sites(error: Exception, listing: Listing) -> bool:
    """A full disk, say, which is no fault of the matrix."""
    is_gone_or_locked = isinstance(error, FileNotFoundError | PermissionError)
    return isinstance(error, OSError) and not (is_gone_or_locked and str(listing.path) in str(error))


def _write(listing: Listing, folder: Path, frame: Frame, exports: Exports) -> None:
    with rewriting(folder) as output, listing.for_its_readers():
        _write_pages(listing, output, frame, exports)
    listing.remember()


def _write_pages(listing: Listing, output: Output, frame: Frame, exports: Exports) -> None:
    pages = listing.read()
    if listing.view:
        output.veil = Veil.over(listing.view.matrix)
    for page in pages:
        output.write(page.name, frame.around(page))
    built = listing.built = Built(stamp=listing.built.stamp, summary=listing.summary, frame=frame.digest)
    if listing.view is None:
        built.problems.append(listing.summary.finding)
    else:
        sessions = Sessions(listing.view, exports, listing.cache / "sessions", output, frame)
        built.problems = _write_runs(listing.view, sessions, output, frame)
        built.blocks = sorted(sessions.blocks)
        built.awaits = sessions.awaited or None


def _write_runs(view: View, sessions: Sessions, output: Output, frame: Frame) -> list[str]:
    """Gives what is damaged in the runs' own folders."""
    for name, content in downloads(view):
        output.write(name, content)
    runs = [read_run(view, row) for row in view.rows]
    sessions.write([attempt for run in runs for attempt in (*run.attempts, *run.judges)])
    solutions = read_solutions(view, output)
    of_runs = RunPages(view, runs, sessions.unrendered, solutions, output)
    for page in chain(of_runs, TaskPages(view, {run.row.id: run for run in runs}, solutions, output)):
        output.write(page.name, frame.around(page))
    return [run.damage for run in runs if run.damage]
