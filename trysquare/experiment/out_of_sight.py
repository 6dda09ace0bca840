"""What a sandbox must not show an agent, even where it lies inside a folder that is shown."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from trysquare.scenario.load import Scenario
from trysquare.workspace.git import GitError
from trysquare.workspace.repository import Repository


def out_of_sight(scenario: Scenario, output: Path) -> list[Path]:
    """The scenario, its validators, the other runs, the repositories, and all that holds a solution."""
    repos = [Path(each.location) for each in scenario.config.repos.values() if each.kind != "url"]
    paths = [scenario.path.parent, output, *(each.root for each in scenario.of_mode("script")), *repos]
    if scenario.suite:
        paths.append(scenario.suite)
    if any(task.solution for task in scenario.tasks.values()):
        paths += _holders_of_solutions(scenario, output)
    return list(dict.fromkeys(paths))


def work_trees(scenario: Scenario) -> tuple[Path, ...]:
    """The folders of this machine that hold the repositories that are measured."""
    names = {arm.settings.repo for arm in scenario.arms}
    sources = [source for name, source in scenario.config.repos.items() if name in names]
    return tuple(Path(source.location) for source in sources if source.kind != "url")


def _holders_of_solutions(scenario: Scenario, output: Path) -> Iterator[Path]:
    for task in scenario.tasks.values():
        if task.solution and task.solution.patch and task.solution.patch.origin:
            yield task.solution.patch.origin
    # The site shows each solution, and the project's own history holds the archive and the patches.
    yield output.absolute().parent / "site/_build"
    with suppress(GitError):
        yield _git_folder(scenario.path.parent)
    for repo in (Path(each.location) for each in scenario.config.repos.values() if each.kind == "local"):
        with suppress(GitError):
            yield _git_folder(repo)
            listed = Repository(repo).text("worktree", "list", "--porcelain").splitlines()
            yield from (Path(line.partition(" ")[2]) for line in listed if line.startswith("worktree "))


def _git_folder(inside: Path) -> Path:
    """That of a linked work tree, or of a submodule, is elsewhere."""
    return Path(Repository(inside).text("rev-parse", "--path-format=absolute", "--git-common-dir"))
