"""The matrices of an archive, each with what the last build knew of it."""

import json
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from trysquare.analysis.report import ScenarioCheck
from trysquare.archive import layout
from trysquare.archive.commands import project_folder
from trysquare.archive.files import read_json, read_record
from trysquare.archive.locate import Origin
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design
from trysquare.archive.sizes import sizes_with_a_form
from trysquare.command_lines import typed_in
from trysquare.errors import Refusal
from trysquare.experiment.staleness import check_scenario
from trysquare.scenario.arm import digest_of
from trysquare.site.output import stamp_of
from trysquare.site.pages.history import HISTORIES
from trysquare.site.pages.matrix import Surroundings, damaged_page, matrix_pages
from trysquare.site.pages.templating import Page
from trysquare.site.views.matrix import View, without_paths
from trysquare.site.views.summary import MatrixSummary, summarise
from trysquare.workspace.repository import commits_of
from trysquare.workspace.sources import asking_remotes_once

MATRICES = "matrices"


class Built(BaseModel):
    """The record of a matrix's pages. `stamp` covers all they were made from, bar the theme's `frame`."""

    stamp: str
    summary: MatrixSummary
    frame: str = ""
    problems: list[str] = []
    blocks: list[str] = []
    """The shared files that its session pages link."""
    awaits: dict[str, str] | None = None
    """The agents' versions, if sessions were left without a page for lack of an exporter."""


@dataclass
class Listing:
    """`view` and `pages` are there once the matrix has been read, and `view` only if it is not damaged."""

    path: Path
    scenario: str
    folder: str
    around: Surroundings
    cache: Path
    built: Built
    check: ScenarioCheck | None
    view: View | None = None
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

    def open(self) -> View | None:
        """For a page that quotes it, which needs none of its own pages. None if it is damaged."""
        if self.view is None and self.summary.state != "damaged":
            try:
                with self.for_its_readers():
                    self.view = View.open(self.path, self.check)
            except Exception as error:  # noqa: BLE001 (one matrix's fault costs only its own pages)
                self.mark_damaged(error)
        return self.view

    def read(self) -> list[Page]:
        if self.pages is None:
            try:
                with self.for_its_readers():
                    view = View.open(self.path, self.check)
                    summary = summarise(view, self.around.history)
                    self.pages, self.view = list(matrix_pages(view, summary, self.around)), view
                self.built = self.built.model_copy(update={"summary": summary})
            except Exception as error:  # noqa: BLE001 (one matrix's fault costs only its own pages)
                return self.mark_damaged(error)
        return self.pages

    def for_its_readers(self) -> AbstractContextManager[None]:
        """A page's commands are typed in the project's folder, wherever the site was built from."""
        return typed_in(project_folder(self.path))

    def mark_damaged(self, error: Exception) -> list[Page]:
        why = without_paths(error, self.path)
        self.built = Built(
            stamp=self.built.stamp, summary=MatrixSummary(title=self.name, state="damaged", finding=why)
        )
        self.view, self.pages = None, [damaged_page(self.name, why)]
        return self.pages

    def remember(self) -> None:
        self.cache.mkdir(parents=True, exist_ok=True)
        (self.cache / "built.json").write_text(json.dumps(self.built.model_dump()))

    def forget(self) -> None:
        (self.cache / "built.json").unlink(missing_ok=True)


@asking_remotes_once(unattended=True)
def survey(archive: Path, cache: Path) -> list[Listing]:
    """Reads the matrices that changed since the last build, and only those."""
    paths = sorted(layout.matrices_in(archive), key=_natural)
    measures = {path: (path / layout.MEASURES).relative_to(archive).as_posix() for path in paths}
    history = commits_of(archive, list(measures.values()))
    scenarios, folders = (
        {path: _scenario(path) for path in paths},
        {path: site_folder(path.name) for path in paths},
    )
    code, found = stamp_of([Path(__file__).parents[1]]), []
    for path in paths:
        siblings = {p.name: folders[p] for p in paths if p != path and scenarios[p] == scenarios[path]}
        around = Surroundings(
            siblings, f"{HISTORIES}/{site_folder(scenarios[path])}.html", history[measures[path]]
        )
        # Taken before the matrix is read, so that what a launch writes meanwhile is seen next time.
        # Another size's form decides whether the runs that they share may be shown with their cells.
        forms = [
            other / name for other in sizes_with_a_form(path) for name in (layout.DESIGN, layout.MEASURES)
        ]
        files = stamp_of([path, *forms])
        check, fault = None, None
        try:
            check = _scenario_check(path)
        except Exception as error:  # noqa: BLE001 (one matrix's fault costs only its own pages)
            fault = error
        stamp = digest_of([code, files, siblings, around.history, check, repr(fault)])
        known = _remembered(cache / folders[path], stamp)
        unread = Built(stamp=stamp, summary=MatrixSummary(title="", state="", finding=""))
        found.append(
            Listing(
                path, scenarios[path], folders[path], around, cache / folders[path], known or unread, check
            )
        )
        if fault:
            found[-1].mark_damaged(fault)
        elif not known:
            found[-1].read()
    return found


def by_scenario(listings: Sequence[Listing]) -> dict[str, list[Listing]]:
    """Newest first, both the scenarios and the matrices of each. Those with no date come last."""
    scenarios: dict[str, list[Listing]] = {}
    for listing in sorted(listings, key=lambda each: each.summary.measured_at, reverse=True):
        scenarios.setdefault(listing.scenario, []).append(listing)
    return {name: sorted(matrices, key=_age, reverse=True) for name, matrices in scenarios.items()}


def _age(listing: Listing) -> tuple[str, int]:
    """Of two that are as recent, the larger may extend the other, and cannot come before it."""
    return listing.summary.measured_at, layout.size_of(listing.path) or 0


def _scenario_check(path: Path) -> ScenarioCheck | None:
    """A matrix goes stale with no change to its own files, so one that has a gate is checked at every build."""
    try:
        if read_record(path / layout.DESIGN, Design).margin is None:
            return None
        matrix = Matrix.read(path)
    except (Refusal, OSError):
        return None  # Such a matrix shows no decision, and reading it names the cause.
    with typed_in(project_folder(path)):
        return check_scenario(matrix, Origin())


def _remembered(cache: Path, stamp: str) -> Built | None:
    with suppress(OSError, ValueError):
        built = Built.model_validate(json.loads((cache / "built.json").read_bytes()))
        return built if built.stamp == stamp else None
    return None


def _scenario(path: Path) -> str:
    with suppress(Refusal, LookupError, TypeError):
        return str(read_json(path / layout.LEDGER)["scenario"])
    return path.name.partition("_")[0]


def site_folder(name: str) -> str:
    """A name that needs no quoting in a URL, and that no other matrix has."""
    plain = re.sub(r"[^A-Za-z0-9_.-]|^[._]", "-", name)[:150]
    return plain if plain == name else f"{plain}-{digest_of(name)[:8]}"


def _natural(path: Path) -> list[str]:
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", path.name)]
