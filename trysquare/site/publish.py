"""Committing a built site to the `gh-pages` branch, over nothing that is somebody else's."""

from collections.abc import Collection
from pathlib import Path

from trysquare.command_lines import command_line, doit_command
from trysquare.errors import Refusal
from trysquare.events import caution, note
from trysquare.experiment.audit.leaks import leaks
from trysquare.site.build import holding
from trysquare.site.incremental.catalogue import MATRICES
from trysquare.site.output import LISTING, listed, names_in
from trysquare.site.published import matrices_ahead, matrices_on
from trysquare.text import first_few
from trysquare.workspace.branch import Branch

BRANCH = "gh-pages"
_MESSAGE = "Publish the results website"
_SPHINX_RECORDS = {".buildinfo", ".buildinfo.bak"}
_DOMAIN = "CNAME"
_PAGES_SETTINGS = {_DOMAIN, ".nojekyll"}
"""GitHub Pages reads these files, which make no website by themselves."""


def publish(built: Path, archive: Path, push: bool, drop: Collection[str] = ()) -> None:
    """`drop` names the matrices whose published pages may be lost."""
    if not (built / "index.html").is_file():
        raise Refusal(f"{built} holds no site. Build it first.")
    branch = Branch.around(archive if archive.is_dir() else built, BRANCH)
    remote = branch.remote
    if push:
        if remote is None:
            add_one = command_line("git", "remote", "add", "origin", "URL")
            raise Refusal(f"There is no remote to push to. Add one with `{add_one}`.")
        branch.fetch(remote)
    with holding(built):
        files = _built_files(built)
        if found := list(leaks(archive, files.values())):
            raise Refusal("\n".join([*found, "Nothing was published."]))
        kept = _files_of_others(branch, files)
        _refuse_to_lose_results(branch, archive, drop, push)
        before = matrices_on(branch, branch.parents())
        commit = branch.commit(files, kept, _MESSAGE)
    note(
        f"Committed the site to {BRANCH} ({commit[:12]})." if commit else f"{BRANCH} already holds this site."
    )
    if gone := before - matrices_on(branch, branch.parents()):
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
        written |= {folder / name for name in (LISTING, *listed(folder))}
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
        if LISTING not in held and (pages := sorted(held.keys() - _PAGES_SETTINGS)):
            raise Refusal(
                f"The branch {BRANCH} holds another website ({first_few(pages, 3)}), which this would replace. "
                "Rename it first. Nothing was published."
            )
    kept: dict[str, str] = {}
    for parent in branch.parents():
        held = branch.files(parent)
        added = branch.changed_by_others(parent, _MESSAGE) - _listed_at(branch, parent, held)
        kept |= {name: line for name, line in held.items() if name in added or name == _DOMAIN}
    others = sorted(kept.keys() - _PAGES_SETTINGS)
    if replaced := [name for name in others if name in files]:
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
            names = names_in(branch.read(f"{commit}:{listing}"))
            written |= {listing, *(folder + name for name in names)}
    return written


def _refuse_to_lose_results(branch: Branch, archive: Path, drop: Collection[str], push: bool) -> None:
    ahead = sorted(matrices_ahead(branch, archive) - set(drop))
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
