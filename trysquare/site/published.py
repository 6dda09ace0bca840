"""Telling whether a published site shows results that this clone has never had.

A matrix may change on the site, or leave it, if this clone has or once had all that the site shows of it.
That tells a matrix that was deleted or measured again here from one that a teammate has taken further.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.archive.sizes import has_a_form_at_any_size
from trysquare.errors import Refusal
from trysquare.site.incremental.catalogue import MATRICES, site_folder
from trysquare.site.output import LISTING
from trysquare.site.pages.templating import run_page
from trysquare.workspace.branch import Branch


@dataclass(frozen=True)
class _Version:
    """One state of a matrix. An unfinished or blind one shows its runs on the site, and none of its rows."""

    runs: int
    facts: frozenset[tuple[object, ...]] = frozenset()
    """Each measurement of a run, and each validator's scoring of that."""

    @classmethod
    def of(cls, measures: bytes) -> "_Version":
        with suppress(ValueError, TypeError, LookupError, AttributeError):
            rows = json.loads(measures)
            facts: set[tuple[object, ...]] = set()
            for row in rows:
                measurement = (row["id"], row.get("generation", 0), row.get("launched"))
                facts.add(measurement)
                facts.update((*measurement, *scoring) for scoring in row.get("scored_by", {}).items())
            return cls(len(rows), frozenset(facts))
        return cls(0)  # A merge may have committed its conflict.

    def covers(self, other: "_Version") -> bool:
        return self.runs >= other.runs and self.facts >= other.facts


def matrices_on(branch: Branch, commits: Iterable[str]) -> set[str]:
    """The matrices that the site shows at any of these commits, by their folders there."""
    return {folder for commit in commits for folder in _pages_by_matrix(branch, commit)}


def matrices_ahead(branch: Branch, archive: Path) -> set[str]:
    """The matrices whose published results or blindness would be lost, by their folders on the site."""
    ahead = set()
    for tip in branch.tips():
        is_a_teammates = tip != branch.last_made_here()
        for folder, pages in _pages_by_matrix(branch, tip).items():
            published = _shown(branch, tip, folder, pages)
            if not any(version.covers(published) for version in _versions_here(branch, archive, folder)):
                ahead.add(folder)
            if is_a_teammates and _awaits_an_unknown_form(archive, folder, pages):
                ahead.add(folder)
    return ahead


def _awaits_an_unknown_form(archive: Path, folder: str, pages: list[str]) -> bool:
    """Whether the site hides the runs' cells for a form that this clone lacks, and so would show them again."""
    for path in layout.matrices_in(archive):
        if site_folder(path.name) == folder and not has_a_form_at_any_size(path):
            with suppress(Refusal):
                matrix = Matrix.read(path)
                return any(run_page(matrix.label(run)) in pages for run in matrix.rows)
    return False


def _pages_by_matrix(branch: Branch, commit: str) -> dict[str, list[str]]:
    pages: dict[str, list[str]] = {}
    for name in branch.files(commit):
        parts = name.split("/")
        if len(parts) == 3 and parts[0] == MATRICES and not parts[1].startswith("_"):
            pages.setdefault(parts[1], []).append(parts[2])
    return {folder: names for folder, names in pages.items() if LISTING in names}


def _shown(branch: Branch, commit: str, folder: str, pages: list[str]) -> _Version:
    if layout.MEASURES in pages:
        return _Version.of(branch.read(f"{commit}:{MATRICES}/{folder}/{layout.MEASURES}"))
    return _Version(sum(name.startswith("run-") and name.endswith(".html") for name in pages))


def _versions_here(branch: Branch, archive: Path, folder: str) -> Iterator[_Version]:
    """The matrix as it is on disk, then in each commit that led here, then as this clone last published it."""
    for path in layout.matrices_in(archive):
        if site_folder(path.name) == folder:
            with suppress(Refusal):
                rows = [row.model_dump() for row in Matrix.read(path).rows.values()]
                yield _Version.of(json.dumps(rows).encode())

    def blobs(*revisions: str) -> list[str]:
        versions = branch.versions_under(archive, layout.MEASURES, revisions)
        return [blob for path, blob in versions if site_folder(path.parent.name) == folder]

    own_history = blobs("HEAD")
    for blob in own_history:
        yield _Version.of(branch.read(blob))
    # A matrix that was published from another branch of this clone is one that this branch is behind on.
    is_on_another_branch = set(blobs("--all", "--reflog")) - set(own_history)
    last = branch.last_made_here()
    if last and not is_on_another_branch and (pages := _pages_by_matrix(branch, last).get(folder)):
        yield _shown(branch, last, folder, pages)
