"""Which of a source's files make up an agent's set-up. It reads a `FileTree`, and nothing else."""

import posixpath
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from trysquare import limits
from trysquare.agents.config_files import ConfigFiles, settings_in, texts_at
from trysquare.agents.registry import AGENTS
from trysquare.archive import layout
from trysquare.errors import Refusal
from trysquare.scenario.arm import AgentFiles, Blob
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.test_paths import literally, matches_any
from trysquare.text import first_few

_PROJECT_FOLDER = re.compile(r"\$\{?\w+(?::-[^}]*)?\}?|\$\(git rev-parse --show-toplevel\)")


@dataclass(frozen=True)
class SetUp:
    source: AgentFiles
    """As declared, with what was found there."""
    files: dict[str, Blob]

    def keeping(self, is_kept: Callable[[str], bool], others: set[str]) -> "SetUp":
        """With the etalon's own version of some paths: of its files, or of `others` that it would clear."""
        kept = set(filter(is_kept, {*self.files, *filter(self.source.clears, others)}))
        files = {name: blob for name, blob in self.files.items() if name not in kept}
        return SetUp(self.source.but(kept=tuple(sorted(kept))), files)


def no_set_up(agent: str) -> SetUp:
    return SetUp(AgentFiles(replaces=AGENTS[agent].config_files.patterns), {})


def select(whole: FileTree, source: AgentFiles, agent: str, scenario: Path) -> SetUp:
    config = AGENTS[agent].config_files
    tree = whole.without({*_experiments(whole, scenario), *_personal(whole, source)})
    patterns = (*config.patterns, *source.also)
    _refuse_submodules(tree, patterns)
    matched = {name for name in tree.names if matches_any(name, patterns)} | _links_above(tree, patterns)
    referred = list(config.referred_to(tree))
    folders = [path.rstrip("/") for path in referred if path.endswith("/")]
    files = [path for path in referred if tree.follow(path).end in tree.names]
    names = tree.reached_from([*matched, *folders, *files])
    unread = _of_any_agent(tree) - names | set(config.passed_over(tree)) | _for_others(tree, matched, config)
    if not (names or source.optional):
        raise Refusal(_holds_nothing(source, agent, sorted(unread)))
    if len(names) > limits.AGENT_FILES:
        raise Refusal(
            f"{source.name} has {len(names)} agent files, over the limit of {limits.AGENT_FILES}. "
            "Narrow `also`, or have git ignore what the agent does not need."
        )
    linked = (tree.follow(path).end for path in (*(names & tree.links), *folders))
    ends = (tree.follow(path).end for path in referred if not path.endswith("/"))
    found = source.but(
        replaces=(*patterns, *sorted({literally(end) for end in linked if end and tree.under(end)})),
        absent=tuple(sorted({end for end in ends if end and end not in tree.names})),
        unread={name: tree.load(name).digest for name in sorted(unread - tree.links)},
        cautions=tuple(_cautions(tree, source, matched, names)),
    )
    return SetUp(found, {name: tree.load(name) for name in sorted(names)})


def _experiments(tree: FileTree, scenario: Path) -> list[str]:
    """A team may keep its scenarios and matrices in the repository that it measures. They are no set-up."""
    own = (name for name in tree.names if "/" in name and scenario.as_posix().endswith(f"/{name}"))
    designs = (name for name in tree.names if name.endswith(f"/{layout.DESIGN}"))
    folders = [*map(posixpath.dirname, own), *(name.removesuffix(f"/{layout.DESIGN}") for name in designs)]
    return [name for folder in folders for name in tree.under(folder)]


def _personal(tree: FileTree, source: AgentFiles) -> list[str]:
    """`also` must spell out such a name: a wildcard does not bring it in."""
    found = []
    for personal in (pattern for agent in AGENTS.values() for pattern in agent.config_files.personal):
        asked = [glob for glob in source.also if posixpath.basename(personal) in glob.split("/")]
        found += [
            name for name in tree.names if matches_any(name, [personal]) and not matches_any(name, asked)
        ]
    return found


def _links_above(tree: FileTree, patterns: tuple[str, ...]) -> set[str]:
    """Such as `.agents`, where the pattern is `.agents/skills`."""
    paths = [pattern.removeprefix("**").removeprefix("./").lstrip("/") for pattern in patterns]
    return {link for link in tree.links if any(path.startswith(f"{link}/") for path in paths)}


def _refuse_submodules(tree: FileTree, patterns: tuple[str, ...]) -> None:
    ends = (tree.follow(link).end for link in tree.links if matches_any(link, patterns))
    linked = [f"{end}/" for end in ends if end]
    for name in sorted(tree.submodules):
        if matches_any(name, patterns) or any(end.startswith(f"{name}/") for end in linked):
            raise Refusal(
                f"{name} is a submodule, whose files a ref does not hold. "
                'Check it out, and name that work tree: { folder = "..." }.'
            )


def _of_any_agent(tree: FileTree) -> set[str]:
    patterns = [pattern for agent in AGENTS.values() for pattern in agent.config_files.patterns]
    return {name for name in tree.names if matches_any(name, patterns)}


def _for_others(tree: FileTree, matched: set[str], config: ConfigFiles) -> set[str]:
    """Other agents' settings that only `also` brings in. A script among them may be one that a hook runs."""
    own = [name for name in matched if matches_any(name, config.patterns)]
    referred = (path.rstrip("/") for path in config.referred_to(tree))
    only_by_also = (_of_any_agent(tree) & matched) - tree.reached_from([*own, *referred])
    return {name for name in only_by_also if name.endswith((".md", ".json", ".toml"))}


def _holds_nothing(source: AgentFiles, agent: str, unread: list[str]) -> str:
    expected = ", ".join(each.removeprefix("**").lstrip("/") for each in AGENTS[agent].config_files.patterns)
    others = f" It has {first_few(unread)}, which {agent} does not load." if unread else ""
    return (
        f"{source.name} has no file that configures {agent}, such as {expected}.{others} "
        "Name another source, or write `agent_files = false` for a cell with none."
    )


def _cautions(tree: FileTree, source: AgentFiles, matched: set[str], taken: set[str]) -> Iterator[str]:
    for link in sorted(matched - taken):
        yield f"the link {link} leads to no file inside {source.name}, and is left out"
    for glob in source.also:
        if not any(matches_any(name, [glob]) for name in taken) and not _links_above(tree, (glob,)):
            yield f'"{glob}" in `also` matches nothing in {source.name}'
    for settings in sorted(name for name in taken if name.endswith((".json", ".toml"))):
        if scripts := sorted(_scripts_run_by(tree, settings) - taken):
            yield f"{settings} runs {first_few(scripts)}, which is the starting commit's unless `also` names it"


def _scripts_run_by(tree: FileTree, settings: str) -> set[str]:
    """The source's files that the commands of hooks and MCP servers name."""
    commands = " ".join(texts_at(settings_in(tree, settings), "command", "args"))
    words = re.findall(r"[^\s;&|=]+", re.sub("[\"']", "", _PROJECT_FOLDER.sub(".", commands)))
    return {posixpath.normpath(word) for word in words} & tree.names
