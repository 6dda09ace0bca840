"""The matrices of an archive, each with what the last build knew of it."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import BaseModel

from trysquare.agents.registry import AGENTS
from trysquare.analysis.report import ScenarioCheck
from trysquare.archive import layout
from trysquare.archive.commands import Origin, project_folder
from trysquare.archive.files import read_json, read_record
from trysquare.archive.live import was_killed
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design
from trysquare.archive.sizes import sizes_with_a_form
from trysquare.command_lines import typed_in
from trysquare.errors import Refusal
from trysquare.experiment.staleness import check_scenario
from trysquare.scenario.arm import digest_of
from trysquare.site.matrix_pages import Surroundings, damaged_page, matrix_pages
from trysquare.site.output import stamp_of
from trysquare.site.overview import HISTORIES, MatrixSummary, summarise
from trysquare.site.search import Findable
from trysquare.site.templating import Page
from trysquare.site.view import MatrixView, without_paths
from trysquare.workspace.repository import commits_of
from trysquare.workspace.sources import asking_remotes_once

MATRICES = "matrices"


class BuildRecord(BaseModel):
    """The record of a matrix's pages. `stamp` covers all they were made from, bar the theme's `frame`."""

    stamp: str
    summary: MatrixSummary
    frame: str = ""
    newer: str = ""
    """The matrix that its pages lead to, which no stamp of its own files can tell."""
    problems: list[str] = []
    findable: list[Findable] = []
    blocks: list[str] = []
    """The shared files that its session pages link."""
    awaits: dict[str, str] | None = None
    """The agents' versions, if sessions were left without a page for lack of an exporter."""


@dataclass
class CatalogueEntry:
    """One matrix of the archive. It has `pages` once it has been read, and a `view` too unless it is damaged."""

    path: Path
    scenario: str
    folder: str
    around: Surroundings
    cache: Path
    built: BuildRecord
    check: ScenarioCheck | None
    view: MatrixView | None = None
    pages: list[Page] | None = None

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def summary(self) -> MatrixSummary:
        return self.built.summary

    @property
    def history_page(self) -> str:
        return self.around.history_page

    def findable(self) -> Iterator[Findable]:
        """Its pages as the search lists them: by their paths on the site, and with the matrix's name."""
        for page, title, texts in self.built.findable:
            yield Findable(f"{MATRICES}/{self.folder}/{page}", f"{title} ({self.name})", texts)

    def open(self) -> MatrixView | None:
        """Reads the matrix for a page that quotes it, and makes none of its pages. It is None if damaged."""
        if self.view is None and self.summary.state != "damaged":
            try:
                with self.commands_typed_in_project():
                    self.view = MatrixView.open(self.path, self.check)
            except Exception as error:  # noqa: BLE001 (one matrix's fault costs only its own pages)
                self.mark_damaged(error)
        return self.view

    def load(self) -> None:
        """Reads the matrix and sums it up."""
        try:
            with self.commands_typed_in_project():
                self.view = MatrixView.open(self.path, self.check)
                summary = summarise(self.view, self.around.commits)
            self.built = self.built.model_copy(update={"summary": summary})
        except Exception as error:  # noqa: BLE001 (one matrix's fault costs only its own pages)
            self.mark_damaged(error)

    def read(self) -> list[Page]:
        """Makes the pages about the matrix as a whole."""
        if self.pages is None and self.view is None:
            self.load()
        if self.pages is None and self.view:
            try:
                with self.commands_typed_in_project():
                    self.pages = list(matrix_pages(self.view, self.summary, self.around))
            except Exception as error:  # noqa: BLE001 (one matrix's fault costs only its own pages)
                self.mark_damaged(error)
        return self.pages or []

    def commands_typed_in_project(self) -> AbstractContextManager[None]:
        """A page's commands are typed in the project's folder, wherever the site was built from."""
        return typed_in(project_folder(self.path))

    def mark_damaged(self, error: Exception) -> None:
        why = without_paths(error, self.path)
        self.built = BuildRecord(
            stamp=self.built.stamp, summary=MatrixSummary(title=self.name, state="damaged", no_answer=[why])
        )
        self.view, self.pages = None, [damaged_page(self.name, why)]

    def remember(self) -> None:
        self.cache.mkdir(parents=True, exist_ok=True)
        (self.cache / "built.json").write_text(json.dumps(self.built.model_dump()))

    def forget(self) -> None:
        (self.cache / "built.json").unlink(missing_ok=True)


@asking_remotes_once(unattended=True)
def read_catalogue(archive: Path, cache: Path) -> list[CatalogueEntry]:
    """Lists the matrices of an archive. It reads those that changed since the last build, and only those."""
    paths = sorted(layout.matrices_in(archive), key=_natural_order)
    measures, scenarios, folders = {}, {}, {}
    for path in paths:
        measures[path] = (path / layout.MEASURES).relative_to(archive).as_posix()
        scenarios[path] = _scenario_of(path)
        folders[path] = site_folder(path.name)
    commits = commits_of(archive, list(measures.values()))
    # An agent that is registered later can read sessions that this build cannot.
    code = f"{stamp_of([Path(__file__).parents[1]])} {sorted(AGENTS)}"
    entries = []
    for path, scenario in scenarios.items():
        siblings = {}
        for other in paths:
            if other != path and scenarios[other] == scenario:
                siblings[other.name] = folders[other]
        around = Surroundings(siblings, f"{HISTORIES}/{site_folder(scenario)}.html", commits[measures[path]])
        entries.append(_entry(path, scenario, around, cache, code))
    # Which matrix is the newest is known only once all are summed up, so their pages come after.
    for newest, *earlier in by_scenario(entries).values():
        for entry in earlier:
            entry.around = replace(entry.around, newer=newest.folder)
    for entry in entries:
        if entry.view:
            entry.read()
    return entries


def _entry(path: Path, scenario: str, around: Surroundings, cache: Path, code: str) -> CatalogueEntry:
    """`code` is the stamp of trysquare's own files, which the pages are made from too."""
    # Another size's form decides whether the runs that they share may be shown with their cells.
    watched = [path]
    for other in sizes_with_a_form(path):
        watched += [other / layout.DESIGN, other / layout.MEASURES]
    # Taken before the matrix is read, so that what a launch writes meanwhile is seen next time.
    files = stamp_of(watched)
    check, fault = None, None
    try:
        check = _scenario_check(path)
    except Exception as error:  # noqa: BLE001 (one matrix's fault costs only its own pages)
        fault = error
    stamp = digest_of([code, files, was_killed(path), around.siblings, around.commits, check, repr(fault)])

    folder = site_folder(path.name)
    known = _remembered(cache / folder, stamp)
    unread = BuildRecord(stamp=stamp, summary=MatrixSummary(title="", state=""))
    entry = CatalogueEntry(path, scenario, folder, around, cache / folder, known or unread, check)
    if fault:
        entry.mark_damaged(fault)
    elif not known:
        entry.load()
    return entry


def by_scenario(entries: Sequence[CatalogueEntry]) -> dict[str, list[CatalogueEntry]]:
    """Groups the matrices. Scenarios and their matrices come newest first, and those with no date last."""
    scenarios: dict[str, list[CatalogueEntry]] = {}
    for entry in sorted(entries, key=lambda each: each.summary.measured_at, reverse=True):
        scenarios.setdefault(entry.scenario, []).append(entry)
    for matrices in scenarios.values():
        matrices.sort(key=_age, reverse=True)
    return scenarios


def _age(entry: CatalogueEntry) -> tuple[str, int]:
    """Of two that are as recent, the larger may extend the other, and cannot come before it."""
    return entry.summary.measured_at, layout.size_of(entry.path) or 0


def _scenario_check(path: Path) -> ScenarioCheck | None:
    """A matrix goes stale with no change to its own files, so one that has a gate is checked at every build."""
    try:
        if not read_record(path / layout.DESIGN, Design).has_a_gate:
            return None
        matrix = Matrix.read(path)
    except (Refusal, OSError):
        return None  # Such a matrix shows no decision, and reading it names the cause.
    with typed_in(project_folder(path)):
        return check_scenario(matrix, Origin())


def _remembered(cache: Path, stamp: str) -> BuildRecord | None:
    with suppress(OSError, ValueError):
        built = BuildRecord.model_validate(json.loads((cache / "built.json").read_bytes()))
        return built if built.stamp == stamp else None
    return None


def _scenario_of(path: Path) -> str:
    with suppress(Refusal, LookupError, TypeError):
        return str(read_json(path / layout.LEDGER)["scenario"])
    return path.name.partition("_")[0]


def site_folder(name: str) -> str:
    """A name that needs no quoting in a URL, and that no other matrix has."""
    plain = re.sub(r"[^A-Za-z0-9_.-]|^[._]", "-", name)[:150]
    return plain if plain == name else f"{plain}-{digest_of(name)[:8]}"


def _natural_order(path: Path) -> list[str]:
    """Sorts `n4` before `n10`."""
    key = []
    for part in re.split(r"(\d+)", path.name):
        key.append(part.zfill(12) if part.isdigit() else part)
    return key
