"""The plan's comparison of the programs that a set-up names, as the operator has them and as runs will."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shutil import which

from trysquare.errors import Refusal
from trysquare.execution.installed import toolchain_for
from trysquare.execution.reach import fix_for_hidden
from trysquare.execution.workload import Workload
from trysquare.experiment.planning.arm_files import ArmFiles
from trysquare.experiment.planning.named_programs import BY_SETUP, named_programs
from trysquare.experiment.planning.plan import Plan
from trysquare.experiment.workload import make_workload
from trysquare.isolation.protocol import Access, CommandLine
from trysquare.isolation.toolchain import is_own_environment
from trysquare.text import first_few, one_line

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
    if plan.scenario.config.scheduler or not plan.to_measure:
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
    arms = [plan.arms[key] for key in dict.fromkeys(plan.ledger.runs[run].arm for run in plan.to_measure)]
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
        self._isolation = workload.isolation.hiding(workdir).showing(self.toolchain)
        self._isolation.check()
        self.hides = self._isolation.hides_the_machine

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
        printed = self._printed([outside, ask], os.environ), self._printed_inside([inside, ask])
        first, second = (re.search(r"\d+\.\d+(\.\d+)?", text) for text in printed)
        return (first[0] if first else None), (second[0] if second else None)

    def _printed_inside(self, argv: Sequence[str]) -> str:
        command = CommandLine(argv, self.toolchain.environment(os.environ))
        with self._isolation.confined(command, Access(self._folder)) as confined:
            return self._printed(confined.argv, confined.env)

    def _printed(self, argv: Sequence[str], env: Mapping[str, str]) -> str:
        """Empty if it fails."""
        offline = {**env, "COREPACK_ENABLE_NETWORK": "0", "RUSTUP_AUTO_INSTALL": "0"}
        with suppress(OSError, subprocess.SubprocessError):
            done = subprocess.run(
                argv,
                cwd=self._folder,
                env=offline,
                input=b"",
                capture_output=True,
                timeout=_PATIENCE,
                check=True,
            )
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
