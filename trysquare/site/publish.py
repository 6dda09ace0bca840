"""Committing a built site to the `gh-pages` branch."""

from pathlib import Path

from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.experiment.audit.leaks import leaks
from trysquare.site.output import LISTING
from trysquare.workspace.branch import Branch

BRANCH = "gh-pages"
_NOT_PAGES = {".git", ".doctrees", ".buildinfo", ".buildinfo.bak"}


def publish(built: Path, archive: Path, push: bool) -> None:
    if not (built / "index.html").is_file():
        raise Refusal(f"{built} holds no site. Build it first, with `doit site`.")
    if found := list(leaks(archive, built)):
        raise Refusal("\n".join([*found, "Nothing was published."]))
    branch = Branch.around(archive if archive.is_dir() else built, BRANCH)
    remote = branch.remote
    if push:
        if remote is None:
            raise Refusal("There is no remote to push to. Add one with `git remote add origin URL`.")
        branch.fetch(remote)
    held = [branch.top_level(parent) for parent in branch.parents()]
    if any("index.html" in names and LISTING not in names for names in held):
        raise Refusal(
            f"The branch {BRANCH} holds another website, which this would replace. Rename it first."
        )
    named = ((path.relative_to(built), path) for path in sorted(built.rglob("*")) if path.is_file())
    files = {name.as_posix(): path for name, path in named if name.parts[0] not in _NOT_PAGES}
    # GitHub keeps a site's own domain in this file.
    domain = [names["CNAME"] for names in held if "CNAME" in names]
    commit = branch.commit(files, domain, "Publish the results website")
    note(
        f"Committed the site to {BRANCH} ({commit[:12]})." if commit else f"{BRANCH} already holds this site."
    )
    if push and remote:
        branch.push(remote)
    note(f"Pushed to {remote}." if push else "Nothing was pushed. `doit publish push=yes` pushes it.")
