"""Whether the sandbox shows the programs that a task's tests need. If not, correct work would fail them."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from trysquare.errors import Refusal
from trysquare.jobs.machine import Machine
from trysquare.process.sandbox import Sandbox

_HAS_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"


def refuse_hidden_test_programs(machine: Machine) -> None:
    """A program that this machine does not have is left alone: `prepare` or the agent may make it."""
    sources = (blob.data for each in machine.kit.validators.values() for blob in each.files.values())
    if not machine.sandbox or not any(re.search(rb"\.tests\b", source) for source in sources):
        return
    for arm in {arm.task: arm for arm in machine.kit.arms.values()}.values():
        task, start = machine.kit.tasks[arm.task], machine.starts[arm.key]
        commands = [*(("prepare", step) for step in task.prepare), ("test_command", task.test_command)]
        for key, command in (each for each in commands if each[1]):
            with ExitStack() as stack:
                tree = start.recipe.checkout
                if "/" in command[0] and not os.path.isabs(command[0]):  # `setup` may have made it.
                    tree = stack.enter_context(start.tree(stack.enter_context(machine.room()) / "repo")).path
                if hidden := next(_hidden(machine.sandbox, command, tree), None):
                    raise Refusal(
                        f"{key} needs {hidden}, which the sandbox does not show, so no run could pass its tests. "
                        f'Add "{_installation(hidden)}" to isolation.bind in the config.'
                    )


def _hidden(sandbox: Sandbox, command: Sequence[str], tree: Path) -> Iterator[Path]:
    def succeeds(*argv: str | Path) -> bool:
        words = [*sandbox.prefix([str(tree)]), "--", *argv]
        env = sandbox.environment(os.environ)
        return subprocess.run(words, cwd=tree, env=env, input=b"", capture_output=True).returncode == 0

    def is_hidden(path: Path) -> bool:
        return path.is_file() and not succeeds("test", "-e", path)

    program, *arguments = command
    named = [tree / program] if "/" in program else []
    if not named and (found := shutil.which(program)):
        # Another program of that name may be in reach. It will do, unless it is a Python without the runner.
        check = ["sh", "-c", 'command -v "$0"', program]
        if program.startswith("python") and arguments[:1] == ["-m"] and arguments[1:]:
            check = [program, "-c", _HAS_MODULE, arguments[1].partition(".")[0]]
        if not (is_hidden(Path(found)) and succeeds(*check)):
            named = [Path(found)]
    # Behind `env` or `sh -c`, a program is one of the arguments.
    paths = map(Path, re.findall(r"(?<![^\s'\";&(])/[^\s'\";&|)]+", " ".join(arguments)))
    named += [path for path in paths if path.parent.name == "bin"]
    for path in (each for program_path in named for each in _with_interpreter(program_path)):
        if is_hidden(path):
            # Of a link, the part that is out of sight may be the one it points to.
            yield path.resolve() if path.is_relative_to(tree) or succeeds("test", "-L", path) else path


def _with_interpreter(program: Path) -> Iterator[Path]:
    yield program
    if program.is_file() and os.access(program, os.R_OK):
        with program.open("rb") as file:
            if shebang := re.match(rb"#! *(/\S+)", file.read(512)):
                yield Path(os.fsdecode(shebang[1]))


def _installation(program: Path) -> Path:
    return program.parents[1] if program.parent.name == "bin" else program.parent
