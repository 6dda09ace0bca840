"""Committing a built site to the `gh-pages` branch, over nothing that is somebody else's."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.archive.sizes import has_a_form_at_any_size
from trysquare.command_lines import command_line, doit_command
from trysquare.errors import Refusal
from trysquare.events import caution, note
from trysquare.experiment.parity import leaks
from trysquare.site.build import locked
from trysquare.site.catalogue import MATRICES, site_folder
from trysquare.site.output import LISTING, listed, names_in
from trysquare.site.templating import run_page
from trysquare.text import first_few
from trysquare.workspace.branch import Branch

BRANCH = "gh-pages"
_MESSAGE = "Publish the results website"
_SPHINX_RECORDS = {".buildinfo", ".buildinfo.bak"}
_DOMAIN = "CNAME"
_PAGES_SETTINGS = {_DOMAIN, ".nojekyll"}
"""GitHub Pages reads these files, which make no website by themselves."""


def publish(built: Path, archive: Path, push: bool, drop: Collection[str] = ()) -> None:
    """Commits a built site, and pushes it if asked. `drop` names the matrices whose published pages may be lost."""
    if not (built / "index.html").is_file():
        raise Refusal(f"{built} holds no site. Build it first.")
    branch = Branch.around(archive if archive.is_dir() else built, BRANCH)
    remote = branch.remote
    if push:
        if remote is None:
            add_one = command_line("git", "remote", "add", "origin", "URL")
            raise Refusal(f"There is no remote to push to. Add one with `{add_one}`.")
        branch.fetch(remote)
    with locked(built):
        files = _built_files(built)
        leaked = list(leaks(archive, files.values()))
        if leaked:
            raise Refusal("\n".join([*leaked, "Nothing was published."]))
        kept = _files_of_others(branch, files)
        _refuse_to_lose_results(branch, archive, drop, push)
        before = _matrices_on(branch, branch.parents())
        commit = branch.commit(files, kept, _MESSAGE)
    if commit:
        note(f"Committed the site to {BRANCH} ({commit[:12]}).")
    else:
        note(f"{BRANCH} already holds this site.")
    gone = before - _matrices_on(branch, branch.parents())
    if gone:
        note(f"No longer on the site: {', '.join(sorted(gone))}.")
    if push and remote:
        branch.push(remote)
        note(f"Pushed to {remote}.")
    else:
        note(f"Nothing was pushed. `{_publish_command(drop, push=True)}` pushes it.")


def _built_files(built: Path) -> dict[str, Path]:
    """The files that a build wrote, by their names on the site. Whatever else lies among them stays behind."""
    written = set()
    for folder in (built, *built.glob(f"{MATRICES}/*/")):
        for name in (LISTING, *listed(folder)):
            written.add(folder / name)
    files, strays = {}, []
    for path in sorted(filter(Path.is_file, built.rglob("*"))):
        name = path.relative_to(built).as_posix()
        if name in _SPHINX_RECORDS:
            continue
        if (path in written or name == _DOMAIN) and not path.is_symlink():
            files[name] = path
        else:
            strays.append(name)
    if strays:
        caution(f"Not published, since no build wrote them: {first_few(strays)}.")
    return files


def _files_of_others(branch: Branch, files: Collection[str]) -> list[str]:
    """What people added to the branch by other means, as lines for git's index. It refuses to replace any."""
    for tip in branch.tips():
        held = branch.files(tip)
        pages = sorted(held.keys() - _PAGES_SETTINGS)
        if pages and LISTING not in held:
            raise Refusal(
                f"The branch {BRANCH} holds another website ({first_few(pages, 3)}), which this would replace. "
                "Rename it first. Nothing was published."
            )
    kept: dict[str, str] = {}
    for parent in branch.parents():
        held = branch.files(parent)
        added = branch.changed_by_others(parent, _MESSAGE) - _listed_at(branch, parent, held)
        for name, line in held.items():
            if name in added or name == _DOMAIN:
                kept[name] = line
    others = sorted(kept.keys() - _PAGES_SETTINGS)
    replaced = [name for name in others if name in files]
    if replaced:
        raise Refusal(
            f"Somebody added {first_few(replaced)} to {BRANCH}, and the site has a file of the same name. "
            "Rename one of the two. Nothing was published."
        )
    if others:
        note(f"Kept on {BRANCH}, since trysquare did not put them there: {first_few(others)}.")
    return list(kept.values())


def _listed_at(branch: Branch, commit: str, held: Collection[str]) -> set[str]:
    """The files of a commit that a build wrote, whoever committed them."""
    written = set()
    for listing in held:
        if Path(listing).name == LISTING:
            folder = listing.removesuffix(LISTING)
            written.add(listing)
            for name in names_in(branch.read(f"{commit}:{listing}")):
                written.add(folder + name)
    return written


def _refuse_to_lose_results(branch: Branch, archive: Path, drop: Collection[str], push: bool) -> None:
    ahead = sorted(_matrices_ahead(branch, archive) - set(drop))
    if ahead:
        raise Refusal(
            f"The site on {BRANCH} has results or a form that this clone has never had, in: {', '.join(ahead)}.\n"
            "Pull them first, or ask whoever published them to push them. Nothing was published.\n"
            f"To take them off the site instead, run `{_publish_command([*drop, *ahead], push)}`."
        )


def _publish_command(drop: Collection[str], push: bool) -> str:
    variables = ["push=yes"] if push else []
    if drop:
        variables.append(f"drop={','.join(drop)}")
    return doit_command("publish", *variables)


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
                for validator, digest in row.get("scored_by", {}).items():
                    facts.add((*measurement, validator, digest))
            return cls(len(rows), frozenset(facts))
        return cls(0)  # A merge may have committed its conflict.

    def covers(self, other: "_Version") -> bool:
        return self.runs >= other.runs and self.facts >= other.facts


def _matrices_on(branch: Branch, commits: Iterable[str]) -> set[str]:
    """The matrices that the site shows at any of these commits, by their folders there."""
    folders: set[str] = set()
    for commit in commits:
        folders.update(_pages_by_matrix(branch, commit))
    return folders


def _matrices_ahead(branch: Branch, archive: Path) -> set[str]:
    """The matrices whose published results or blindness would be lost, by their folders on the site.

    A matrix may change on the site, or leave it, if this clone has or once had all that the site shows of it.
    That tells a matrix that was deleted or measured again here from one that a teammate has taken further.
    """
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
    run_pages = [name for name in pages if name.startswith("run-") and name.endswith(".html")]
    return _Version(len(run_pages))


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
    if last and not is_on_another_branch:
        pages = _pages_by_matrix(branch, last).get(folder)
        if pages:
            yield _shown(branch, last, folder, pages)
