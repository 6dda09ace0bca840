"""The programs and the MCP servers that a plan's set-ups will start.

Programs are named in `setup`, the tests, checks, hooks, MCP servers and instructions. Each is compared as the user
has it and as runs will.
"""

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from shutil import which

from trysquare.agents.config_files import McpServer
from trysquare.agents.registry import AGENTS
from trysquare.assay.programs import Seen, launchers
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
from trysquare.scenario.load import Scenario
from trysquare.text import first_few, one_line
from trysquare.workspace.repository import tree_of_commit, tree_of_folder
from trysquare.workspace.sources import Sources


class ArmFiles:
    """The files that an arm's agent will find, as far as they are known before `setup` runs.

    It reads each etalon's list of files once, and writes and fetches nothing.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        self.etalon: Callable[[str, str], FileTree | None] = cache(self._etalon)
        """Gives the files of a repository at a commit, or None if it is not at hand."""

    def of(self, arm: Arm) -> FileTree:
        """The etalon's files, under the cell's agent files and bricks."""
        settings, agent = arm.settings, AGENTS[arm.settings.agent]
        etalon = self.etalon(settings.repo, settings.commit) or FileTree.of({})
        added = arm.under(AGENT_FILES) | arm.under(GIVEN)
        gone = set()
        for name, blob in agent.injects(arm).items():
            if blob is None:
                gone.add(name)
            else:
                added[name] = blob
        if settings.agent_files:
            gone.update(filter(settings.agent_files.clears, etalon.names))
        below = etalon.without(gone)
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


def with_servers(workload: Workload, plan: Plan) -> Workload:
    """Adds each measured arm's MCP servers, and the names of those that another cell lacks or has otherwise.

    A cell is compared with every other of the plan, whether or not this launch measures that one.
    """
    files = ArmFiles(plan.scenario.config)
    arms_by_task: dict[str | None, list[Arm]] = {arm.task: [] for arm in plan.arms_to_measure}
    for arm in plan.arms.values():
        if arm.task in arms_by_task:
            arms_by_task[arm.task].append(arm)

    # These arms' servers may never have started. To refuse them now would strand the runs that are paid.
    begun_unchecked: set[str] = set()
    for matrix in plan.past.continued:
        begun_unchecked |= matrix.ledger.cells.keys() - matrix.ledger.servers_checked
    begun_unchecked -= plan.past.reset

    servers = {}
    varied: dict[str, set[str]] = {}
    for arms in arms_by_task.values():
        versions = {}
        for arm in arms:
            its_servers = files.servers(arm)
            versions[arm.key] = [_with_its_files(server, files.of(arm)) for server in its_servers]
            if arm.key in workload.measured:
                servers[arm.key] = its_servers
        for key, own in versions.items():
            if key in begun_unchecked:
                continue
            for server, texts in own:
                if any((server, texts) not in other for other in versions.values()):
                    varied.setdefault(key, set()).add(server.name)
    return replace(workload, servers=servers, varied_servers=varied)


def _with_its_files(server: McpServer, tree: FileTree) -> tuple[McpServer, list[str]]:
    """Pairs a server with the text of the tree's files that its command names."""
    return server, [tree.text(word) for word in server.command]


# Which programs a set-up names.

_BY_SETUP = "setup"
_BY_A_CHECK = "the check "
_BLOCK = re.compile(r"^[ \t]*(```+|~~~+)[ \t]*(\w*).*\n((?:.*\n)*?)[ \t]*\1", re.MULTILINE)
_SHELL_LANGUAGES = ("", "sh", "bash", "zsh", "shell", "console", "text")
_SPAN = re.compile(r"`([^`\n]+)`")
_INDENTED = re.compile(r"^(?: {4}|\t)(\S.*)", re.MULTILINE)
_PROMPT_SIGN = re.compile(r"^[ \t]*[$%>] ", re.MULTILINE)
_PROGRAM = re.compile(r"\w[\w.+-]*|/[\w./+@-]+")
_HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/)")
_TREE = re.compile(r"^\$\{?CLAUDE_PROJECT_DIR\}?/")
_WRAPPERS = launchers(Seen.ON_PATH)
_SHELL_SCRIPT = re.compile(r"#!.*\b(ba|da|z)?sh\b")
_ENV_SHEBANG = re.compile(r"#! *\S*/env +(?:-S +)?(\w[\w.-]*)")
_RUN_BY_NODE = {"npm", "npx", "pnpm", "yarn", "corepack", "vitest", "jest", "mocha", "tsc", "tsx", "eslint"}


def _named_programs(arm: Arm, scenario: Scenario, files: ArmFiles | None) -> Iterator[tuple[str, str]]:
    """Gives each program, after what names it. Without `files`, only what the scenario itself holds is read."""
    tree = files.of(arm) if files else FileTree.of({})
    task = scenario.tasks[arm.task]
    lines = []
    for name, check in scenario.checks_on(arm.task).items():
        for command in check.commands:
            lines.append((f"{_BY_A_CHECK}{name}", command))
    for words in (*task.prepare, task.test_command):
        lines.append(("the tests", shlex.join(words)))
    for name in (CONTEXT, SYSTEM):
        if name in arm.files:
            for line in _quoted(arm.files[name].data.decode(errors="replace")):
                lines.append((f"the {name.removesuffix('.md')} of {arm.cell}", line))
    if files:
        for server in files.servers(arm):
            lines.append((f"the MCP server {server.name}", shlex.join(server.command)))
        lines += _in_agent_files(arm, tree)

    for origin, line in lines:
        for program in _programs(line, tree):
            yield origin, program
    if arm.has_setup:
        for program in _in_script(arm.files[SETUP].data.decode(errors="replace")):
            yield _BY_SETUP, program


def _in_agent_files(arm: Arm, tree: FileTree) -> Iterator[tuple[str, str]]:
    """Gives the command lines in the files that the agent loads, each after its file."""
    agent = AGENTS[arm.settings.agent]
    files = agent.config_files
    for name, line in files.hook_commands(tree):
        yield f"a hook in {name}", line

    passed_over = set(files.passed_over(tree))
    referred_to = set(files.referred_to(tree)) if arm.loads_context else set()
    bricks = agent.injects(arm)
    for name in sorted(tree.names):
        if not name.lower().endswith(".md"):
            continue
        is_found = matches_any(name, files.patterns) and name not in passed_over
        if not is_found and name not in referred_to:
            continue
        if not arm.loads_context and matches_any(name, files.context):
            continue
        if not arm.settings.agent_files and name not in bricks and matches_any(name, files.dormant):
            continue
        for line in _quoted(tree.text(name)):
            yield name, line


def _quoted(markdown: str) -> Iterator[str]:
    """Gives the lines of a Markdown text's code that may be commands."""
    markdown = markdown.replace("\r\n", "\n")
    for _, language, code in _BLOCK.findall(markdown):
        if language.lower() in _SHELL_LANGUAGES:
            yield from _PROMPT_SIGN.sub("", code).splitlines()
    prose = _BLOCK.sub("", markdown)
    for code in (*_SPAN.findall(prose), *_INDENTED.findall(prose)):
        yield _PROMPT_SIGN.sub("", code)


def _programs(line: str, tree: FileTree) -> Iterator[str]:
    """Gives the programs that a line starts, directly or through one of the tree's shell scripts."""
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
        return
    shebang = _ENV_SHEBANG.match(script)
    if shebang:
        yield shebang[1]


# How each differs inside the sandbox.

_TIMEOUT = 30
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
    """Warns of each program that runs lack or have otherwise. Workers and images have programs of their own."""
    if plan.scenario.config.scheduler or plan.scenario.config.isolation.engine or not plan.runs.to_measure:
        return
    workload = make_workload(plan.scenario, plan.path, plan.arms.values(), [])
    named = _named(plan)
    if not named:
        return
    # A launch refuses a broken sandbox itself.
    with tempfile.TemporaryDirectory() as folder, suppress(Refusal):
        machine = _Machine(workload, plan.scenario.config.workdir, Path(folder))
        for (program, use), inside in zip(named.items(), machine.find_inside(list(named)), strict=True):
            difference = _difference(machine, program, inside, use)
            if difference:
                problem, fix = difference
                yield one_line(f"! {problem} (named by {first_few(use.origins, 2)}). {fix}", 600)


@dataclass
class _Use:
    """What names a program."""

    origins: list[str]
    has_path: bool = True
    """Whether every task that names it has a `path`, where `setup` may put it."""


def _named(plan: Plan) -> dict[str, _Use]:
    """Finds the programs of the arms to measure. Files are read on one task, since tasks have much the same."""
    files = ArmFiles(plan.scenario.config)
    found: dict[str, _Use] = {}
    read = set()
    for arm in plan.arms_to_measure:
        task = plan.scenario.tasks[arm.task]
        place = (arm.cell, arm.settings.repo)
        unread_files = None if place in read else files
        tree = unread_files.of(arm) if unread_files and task.path else None
        for origin, program in _named_programs(arm, plan.scenario, unread_files):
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
        """Gives each program's path, or an empty text where it is missing."""
        found = self._printed_inside(["/bin/sh", "-c", _FIND_EACH, "sh", *programs]).splitlines()
        if len(found) != len(programs):
            raise Refusal("the sandbox does not start a shell")
        return found

    def versions(self, outside: str, inside: str) -> tuple[str | None, str | None]:
        ask = "version" if os.path.basename(outside) == "go" else "--version"
        printed_outside = self._printed(NoSandbox(), [outside, ask], os.environ)
        printed_inside = self._printed_inside([inside, ask])
        return _version_in(printed_outside), _version_in(printed_inside)

    def _printed_inside(self, argv: Sequence[str]) -> str:
        env = self._sandbox.inherit(self.toolchain.environment(os.environ), self._folder)
        return self._printed(self._sandbox, argv, env)

    def _printed(self, sandbox: Sandbox, argv: Sequence[str], env: Mapping[str, str]) -> str:
        """Gives what a command prints, or an empty text if it fails."""
        offline = {**env, "COREPACK_ENABLE_NETWORK": "0", "RUSTUP_AUTO_INSTALL": "0"}
        spawn = partial(subprocess.run, input=b"", capture_output=True, timeout=_TIMEOUT, check=True)
        with suppress(OSError, subprocess.SubprocessError):
            done = sandbox.run(argv, offline, self._folder, Mounts(self._folder), spawn)
            return os.fsdecode(done.stdout or done.stderr)
        return ""


def _version_in(text: str) -> str | None:
    found = re.search(r"\d+\.\d+(\.\d+)?", text)
    return found[0] if found else None


def _difference(machine: _Machine, program: str, inside: str, use: _Use) -> tuple[str, str] | None:
    """Says what is wrong with a program, and how to fix it."""
    outside = machine.find_outside(program)
    problem = _not_the_projects(machine, program, outside, inside)
    if problem:
        if use.has_path or use.origins == [_BY_SETUP]:
            return None
        folder = _OF_A_PROJECT.get(program, ".venv/bin")
        return problem, f'Have `setup` install it in the tree, and set path = ["{folder}"] in [task].'
    if not outside:
        is_checked = any(origin.startswith(_BY_A_CHECK) for origin in use.origins)
        if is_checked and not (inside or use.has_path):
            return (
                f"{program} is not installed, so runs would be unjudged",
                "Install it, or correct the check.",
            )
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
            return f"{program} {_shortened(wanted, got)} outside, {_shortened(got, wanted)} inside", fix
    elif not is_same_file:
        return f"{program} is {outside} outside, and {inside} inside", fix
    return None


def _not_the_projects(machine: _Machine, program: str, outside: str | None, inside: str) -> str | None:
    """Says what is wrong with a program that only the run's own tree could provide."""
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


def _shortened(version: str, other: str) -> str:
    """Shortens a version to two numbers, unless that would make it look like the other."""
    short = version.split(".")[:2]
    return version if short == other.split(".")[:2] else ".".join(short)
