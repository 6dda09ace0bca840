"""The plan's comparison of the programs that a set-up names, as the operator has them and as runs will."""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from shutil import which

from trysquare.agents.config_files import McpServer, settings_in, texts_at
from trysquare.agents.registry import AGENTS
from trysquare.assay.shell import simple_commands
from trysquare.errors import Refusal
from trysquare.execution.machine import toolchain_for
from trysquare.execution.preflight import fix_for_hidden
from trysquare.execution.workload import Workload
from trysquare.experiment.planning.plan import Plan
from trysquare.experiment.workload import make_workload
from trysquare.globs import matches_any
from trysquare.sandbox.none import NoSandbox
from trysquare.sandbox.protocol import Mounts, Sandbox
from trysquare.sandbox.toolchain import is_own_environment
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, GIVEN, SETUP, SYSTEM, Arm, Blob
from trysquare.scenario.config import Config
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.task import Task
from trysquare.text import first_few, one_line
from trysquare.workspace.repository import tree_of_commit, tree_of_folder
from trysquare.workspace.sources import Sources

# MERGED The files that an arm's agent will find, as far as they are known before `setup` runs.


class ArmFiles:
    """Reads each etalon's list of files once. It writes and fetches nothing."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self.etalon: Callable[[str, str], FileTree | None] = cache(self._etalon)
        """By its repository and its commit. None if it is not at hand."""

    def of(self, arm: Arm) -> FileTree:
        """The etalon's files, under the cell's agent files and bricks."""
        settings, agent = arm.settings, AGENTS[arm.settings.agent]
        etalon = self.etalon(settings.repo, settings.commit) or FileTree.of({})
        bricks = agent.injects(arm)
        gone = {name for name, blob in bricks.items() if blob is None}
        if settings.agent_files:
            gone.update(filter(settings.agent_files.clears, etalon.names))
        below = etalon.without(gone)
        added = (
            arm.under(AGENT_FILES) | arm.under(GIVEN) | {name: blob for name, blob in bricks.items() if blob}
        )
        above = FileTree.of(added)

        def load(name: str) -> Blob:
            try:
                return above.load(name) if name in above.names else below.load(name)
            except Refusal:  # A command may name a large binary, which is no reason to refuse the plan.
                return Blob(b"")

        return FileTree(below.names | above.names, (below.links - above.names) | above.links, load)

    def servers(self, arm: Arm) -> list[McpServer]:
        """The MCP servers that its agent will start."""
        files = AGENTS[arm.settings.agent].config_files
        is_dormant = not arm.settings.agent_files and matches_any(files.servers_file, files.dormant)
        if not files.servers_file or is_dormant:
            return []
        return files.servers(self.of(arm))

    def _etalon(self, repo: str, commit: str) -> FileTree | None:
        source = self._config.source("repos", repo)
        with suppress(Refusal):
            if source.kind == "folder":
                return tree_of_folder(Path(source.location))
            return tree_of_commit(Sources(self._config.workdir).place(source), commit)
        return None


# MERGED The programs that an arm's set-up names: in `setup`, the tests, hooks, MCP servers and instructions.


BY_SETUP = "setup"
_BLOCK = re.compile(r"^[ \t]*(```+|~~~+)[ \t]*(\w*).*\n((?:.*\n)*?)[ \t]*\1", re.MULTILINE)
_SHELL_LANGUAGES = ("", "sh", "bash", "zsh", "shell", "console", "text")
_SPAN = re.compile(r"`([^`\n]+)`")
_INDENTED = re.compile(r"^(?: {4}|\t)(\S.*)", re.MULTILINE)
_PROMPT_SIGN = re.compile(r"^[ \t]*[$%>] ", re.MULTILINE)
_PROGRAM = re.compile(r"\w[\w.+-]*|/[\w./+@-]+")
_HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/)")
_TREE = re.compile(r"^\$\{?CLAUDE_PROJECT_DIR\}?/")
_WRAPPERS = ("timeout", "nice", "nohup", "exec", "xargs")
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_ENV_SHEBANG = re.compile(r"#! *\S*/env +(?:-S +)?(\w[\w.-]*)")
_RUN_BY_NODE = {"npm", "npx", "pnpm", "yarn", "corepack", "vitest", "jest", "mocha", "tsc", "tsx", "eslint"}


def named_programs(arm: Arm, task: Task, files: ArmFiles | None) -> Iterator[tuple[str, str]]:
    """Each program, after what names it. Without `files`, only what the scenario itself holds is read."""
    tree = files.of(arm) if files else FileTree.of({})
    lines = [("the tests", shlex.join(words)) for words in (*task.prepare, task.test_command)]
    for name in (CONTEXT, SYSTEM):
        if name in arm.files:
            text = arm.files[name].data.decode(errors="replace")
            lines += [(f"the {name.removesuffix('.md')} of {arm.cell}", line) for line in _quoted(text)]
    if files:
        lines += [(f"the MCP server {each.name}", shlex.join(each.command)) for each in files.servers(arm)]
        lines += _in_agent_files(arm, tree)
    for origin, line in lines:
        yield from ((origin, program) for program in _programs(line, tree))
    if arm.has_setup:
        script = arm.files[SETUP].data.decode(errors="replace")
        yield from ((BY_SETUP, program) for program in _in_script(script))


def _in_agent_files(arm: Arm, tree: FileTree) -> Iterator[tuple[str, str]]:
    """The command lines in those that the agent loads, each after its file."""
    files = AGENTS[arm.settings.agent].config_files
    for name in files.hook_files:
        for line in texts_at(settings_in(tree, name).get("hooks"), "command"):
            yield f"a hook in {name}", line
    documents = {name for name in tree.names if name.lower().endswith(".md")}
    loaded = {name for name in documents if matches_any(name, files.patterns)} - set(files.passed_over(tree))
    if arm.loads_context:
        loaded |= documents.intersection(files.referred_to(tree))
    else:
        loaded = {name for name in loaded if not matches_any(name, files.context)}
    if not arm.settings.agent_files:
        bricks = AGENTS[arm.settings.agent].injects(arm)
        loaded = {name for name in loaded if name in bricks or not matches_any(name, files.dormant)}
    for name in sorted(loaded):
        yield from ((name, line) for line in _quoted(tree.text(name)))


def _quoted(markdown: str) -> Iterator[str]:
    """The lines of its code that may be commands."""
    markdown = markdown.replace("\r\n", "\n")
    for _, language, code in _BLOCK.findall(markdown):
        if language.lower() in _SHELL_LANGUAGES:
            yield from _PROMPT_SIGN.sub("", code).splitlines()
    prose = _BLOCK.sub("", markdown)
    for code in (*_SPAN.findall(prose), *_INDENTED.findall(prose)):
        yield _PROMPT_SIGN.sub("", code)


def _programs(line: str, tree: FileTree) -> Iterator[str]:
    """Those that a line starts, and those of the tree's shell scripts that it starts."""
    for command in simple_commands(line):
        words = [command.name, *command.arguments]
        while words and (words[0] in _WRAPPERS or re.fullmatch(r"-.*|[\d.]+[smh]?", words[0])):
            del words[0]
        if not words:
            continue
        program = _HOME.sub(os.path.expanduser("~"), words[0])
        if _PROGRAM.fullmatch(program):
            yield program
        if os.path.basename(program) in _RUN_BY_NODE or "node_modules/.bin/" in program:
            yield "node"
        if program in ("sh", "bash") and words[1:]:
            yield from _programs(tree.text(_TREE.sub("", words[1])), FileTree.of({}))
        elif "/" in program:
            yield from _in_script(tree.text(_TREE.sub("", program)))


def _in_script(script: str) -> Iterator[str]:
    if _SHELL_SCRIPT.match(script):
        yield from _programs(script, FileTree.of({}))
    elif shebang := _ENV_SHEBANG.match(script):
        yield shebang[1]


_PATIENCE = 30
# Only these are asked their version. A name may come from a stranger's branch, and `deploy --version` may deploy.
_VERSIONED = re.compile(
    r"node|npm|npx|pnpm|yarn|bun|deno|python[\d.]*|pip3?|uvx?|poetry|pdm|go|cargo|rustc|ruby|bundle|java|mvn"
    r"|php|dotnet|git|make|cmake|gcc|clang|just"
)
# The usual homes of the programs that a project installs for itself.
_OF_A_PROJECT = {
    **dict.fromkeys(("pytest", "ruff", "mypy", "black", "flake8", "tox"), ".venv/bin"),
    **dict.fromkeys(("vitest", "jest", "mocha", "tsc", "eslint", "prettier"), "node_modules/.bin"),
}
_FIND_EACH = """
for name; do
    found=
    case $name in
    /*) [ -x "$name" ] && found=$name ;;
    *) IFS=:; for folder in $PATH; do
           if [ -f "$folder/$name" ] && [ -x "$folder/$name" ]; then found=$folder/$name; break; fi
       done ;;
    esac
    echo "$found"
done
"""


def program_warnings(plan: Plan) -> Iterator[str]:
    """Nothing for a cluster, whose workers have programs of their own."""
    if plan.scenario.config.scheduler or not plan.runs.to_measure:
        return
    workload = make_workload(plan.scenario, plan.path, plan.arms.values(), [])
    named = _named(plan)
    if not named:
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        suppress(Refusal),
    ):  # A launch refuses a broken sandbox itself.
        machine = _Machine(workload, plan.scenario.config.workdir, Path(folder))
        for (program, use), inside in zip(named.items(), machine.find_inside(list(named)), strict=True):
            if difference := _difference(machine, program, inside, use):
                problem, fix = difference
                yield one_line(f"! {problem} (named by {first_few(use.origins, 2)}). {fix}", 600)


@dataclass
class _Use:
    origins: list[str]
    has_path: bool = True
    """Whether every task that names it has a `path`, where `setup` may put it."""


def _named(plan: Plan) -> dict[str, _Use]:
    """The repository's files are read on one task, since a suite's tasks have much the same."""
    files, found = ArmFiles(plan.scenario.config), dict[str, _Use]()
    arms = [
        plan.arms[key] for key in dict.fromkeys(plan.ledger.runs[run].arm for run in plan.runs.to_measure)
    ]
    read = set()
    for arm in arms:
        task, place = plan.scenario.tasks[arm.task], (arm.cell, arm.settings.repo)
        tree = files.of(arm) if task.path and place not in read else None
        for origin, program in named_programs(arm, task, None if place in read else files):
            if tree and any(f"{folder}/{program}" in tree.names for folder in task.path):
                continue
            use = found.setdefault(program, _Use([]))
            use.has_path &= bool(task.path)
            if origin not in use.origins:
                use.origins.append(origin)
        read.add(place)
    return found


class _Machine:
    """Looks at programs from an empty folder, outside the sandbox and inside it."""

    def __init__(self, workload: Workload, workdir: Path, folder: Path) -> None:
        self.workload, self._folder = workload, folder
        self.toolchain = toolchain_for(workload, workdir)
        self._sandbox = workload.sandbox.hiding(workdir).showing(self.toolchain)
        self._sandbox.check()
        self.hides = self._sandbox.hides_the_machine

    def find_outside(self, program: str) -> str | None:
        """The user's own comes before trysquare's. A relative entry of PATH leads into each run's tree."""
        folders = [Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry)]
        folders.sort(key=is_own_environment)
        return which(program, path=os.pathsep.join(map(str, folders)))

    def find_inside(self, programs: Sequence[str]) -> list[str]:
        """Each one's path, or an empty text."""
        found = self._printed_inside(["/bin/sh", "-c", _FIND_EACH, "sh", *programs]).splitlines()
        if len(found) != len(programs):
            raise Refusal("the sandbox does not start a shell")
        return found

    def versions(self, outside: str, inside: str) -> tuple[str | None, str | None]:
        ask = "version" if os.path.basename(outside) == "go" else "--version"
        printed = self._printed(NoSandbox(), [outside, ask], os.environ), self._printed_inside([inside, ask])
        first, second = (re.search(r"\d+\.\d+(\.\d+)?", text) for text in printed)
        return (first[0] if first else None), (second[0] if second else None)

    def _printed_inside(self, argv: Sequence[str]) -> str:
        env = self._sandbox.inherit(self.toolchain.environment(os.environ), self._folder)
        return self._printed(self._sandbox, argv, env)

    def _printed(self, sandbox: Sandbox, argv: Sequence[str], env: Mapping[str, str]) -> str:
        """Empty if it fails."""
        offline = {**env, "COREPACK_ENABLE_NETWORK": "0", "RUSTUP_AUTO_INSTALL": "0"}
        spawn = partial(subprocess.run, input=b"", capture_output=True, timeout=_PATIENCE, check=True)
        with suppress(OSError, subprocess.SubprocessError):
            done = sandbox.run(argv, offline, self._folder, Mounts(self._folder), spawn)
            return os.fsdecode(done.stdout or done.stderr)
        return ""


def _difference(machine: _Machine, program: str, inside: str, use: _Use) -> tuple[str, str] | None:
    """What is wrong with a program, and the fix."""
    outside = machine.find_outside(program)
    if problem := _not_the_projects(machine, program, outside, inside):
        if use.has_path or use.origins == [BY_SETUP]:
            return None
        folder = _OF_A_PROJECT.get(program, ".venv/bin")
        return problem, f'Have `setup` install it in the tree, and set path = ["{folder}"] in [task].'
    if not outside:
        return None
    fix = fix_for_hidden(Path(outside), machine.workload)
    if not inside:
        unless = ", unless the task's `path` has it" if use.has_path else ""
        return f"{program} is missing inside the sandbox{unless}", fix
    if machine.workload.toolchain and inside == outside:
        fix = "It needs a file or a variable of yours. Name that in isolation.bind or isolation.env."
    is_same_file = os.path.realpath(outside) == os.path.realpath(inside)
    if is_same_file and not machine.hides:
        return None
    if _VERSIONED.fullmatch(os.path.basename(program)):
        wanted, got = machine.versions(outside, inside)
        if wanted and not got:
            return f"{program} {wanted} outside does not start inside the sandbox", fix
        if wanted and got and wanted != got:
            return f"{program} {_apart(wanted, got)} outside, {_apart(got, wanted)} inside", fix
    elif not is_same_file:
        return f"{program} is {outside} outside, and {inside} inside", fix
    return None


def _not_the_projects(machine: _Machine, program: str, outside: str | None, inside: str) -> str | None:
    """The problem with a program that only the run's own tree could give it."""
    if inside and is_own_environment(Path(inside).parent):
        return f"{program} is trysquare's own, which may not import the run's code or its dependencies"
    if outside and os.path.dirname(outside) in map(os.path.normpath, machine.toolchain.left_out):
        owner = "trysquare's own" if is_own_environment(Path(outside).parent) else "your checkout's"
        if not inside:
            return f"{program} is missing inside: yours is {owner}, which runs do not get"
        return f"{program} is {owner} outside, which runs do not get, and {inside} inside"
    if not (outside or inside) and program in _OF_A_PROJECT:
        return f"{program} is missing inside, and is not on your PATH"
    return None


def _apart(version: str, other: str) -> str:
    """Its first two numbers, or all of them if the other's are the same."""
    short = version.split(".")[:2]
    return version if short == other.split(".")[:2] else ".".join(short)
