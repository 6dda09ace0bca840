"""The checks that a machine passes before anything is spent on it."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.execution.attempt import read_call
from trysquare.execution.context import JobContext
from trysquare.execution.outcome import mismatch, other_model, outcome_of
from trysquare.execution.workload import Workload
from trysquare.sandbox.protocol import Access, CommandLine, Isolation
from trysquare.scenario.arm import PROMPT, SKILLS, Arm, Blob
from trysquare.scenario.tables import at
from trysquare.scenario.task import Task

_PATIENCE = 120
_TINY_PROMPT = Blob(b"Reply with the word ok, and use no tool.")
# A probe starts in an empty folder, so these settings cannot change its answer.
_ABOUT_THE_TREE = {"repo", "etalon", "commit", "own_context", "history", "agent_files", "without"}


@dataclass(frozen=True)
class PrepareJob:
    """A job that only needs its starting point, to learn whether that can be made."""

    arm: str
    tries: ClassVar[int] = 3

    def run(self, context: JobContext) -> None:
        pass

    def lost(self, worker: str) -> None:
        raise Refusal(f'the worker {worker} was lost while it prepared "{self.arm}".')


def check_isolation(context: JobContext) -> None:
    context.isolation.check()
    if not context.isolation.hides_the_machine:
        for agent in {arm.settings.agent for arm in _measured(context.workload) if arm.loads_context}:
            _refuse_context_above(context, agent)


def check_agents(context: JobContext) -> None:
    """Finds or installs each agent, and refuses a provider, model or level that it would not honour."""
    workload = context.workload
    callers = {f'agent, in the cell "{arm.cell}"': arm for arm in _measured(workload)}
    callers |= {f"validation, the {name}": arm for name, arm in workload.judges.items()}
    for agent in sorted({arm.settings.agent for arm in [*_measured(workload), *callers.values()]}):
        context.programs[agent] = AGENTS[agent].locate(workload.versions.get(agent))
    checked = set()
    for name, arm in callers.items():
        settings = arm.settings.model_dump_json(exclude=_ABOUT_THE_TREE)
        if settings not in checked:
            checked.add(settings)
            with at(name):
                _probe(context, _bare(arm))
                if workload.ping:
                    _ping(context, _bare(arm))


def _measured(workload: Workload) -> list[Arm]:
    return [arm for key, arm in workload.arms.items() if key in workload.measured]


def _refuse_context_above(context: JobContext, agent: str) -> None:
    """Agents read context files from every folder above their tree."""
    above = (folder / name for folder in context.scratch.parents for name in AGENTS[agent].context_files)
    if found := next(filter(os.path.isfile, above), None):
        raise Refusal(
            f"{found} is above the workdir, so the agent would read it in every cell that loads a context. "
            "Set defaults.workdir in the config to a folder with no such file above it."
        )


def _bare(arm: Arm) -> Arm:
    files = {name: blob for name, blob in arm.files.items() if not name.startswith(SKILLS)}
    return replace(arm, files=files | {PROMPT: _TINY_PROMPT})


def _probe(context: JobContext, arm: Arm) -> None:
    settings = arm.settings
    with context.job_scratch() as folder:
        call = context.call(arm, folder, "probe")
        call.tree.mkdir()
        model = AGENTS[settings.agent].probe(call, partial(context.start, call, timeout=_PATIENCE))
    if wrong := other_model(model, settings.model, settings.alias):
        raise Refusal(wrong)


def _ping(context: JobContext, arm: Arm) -> None:
    settings = arm.settings
    with context.job_scratch() as folder:
        call = context.call(arm, folder, "ping")
        call.tree.mkdir()
        invocation = AGENTS[settings.agent].invoke(call)
        finished = context.start(call, invocation, min(_PATIENCE, context.workload.timeout))
        _, transcript = read_call(call, finished)
        wrong = mismatch(transcript, settings.model, settings.alias, settings.thinking)
        if problem := wrong or outcome_of(finished, transcript).detail(context.secrets()):
            raise Refusal(f"the ping failed: {context.secrets().mask_message(problem)}")
    note(f"ping: {settings.provider}/{transcript.model or settings.model} answered.")


# MERGED Whether the sandbox shows the programs that a task's tests need. If not, correct work would fail them.


_HAS_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"


def refuse_hidden_test_programs(context: JobContext, arms: Iterable[Arm]) -> None:
    """A program that this machine does not have is left alone: `prepare` or the agent may make it."""
    workload = context.workload
    if any(validator.runs_tests for validator in workload.validators.values()):
        for name, arm in {arm.task: arm for arm in arms}.items():
            refuse_hidden_programs_of(context, arm, workload.tasks[name])


def refuse_hidden_programs_of(context: JobContext, arm: Arm, task: Task) -> None:
    if not context.isolation.hides_the_machine:
        return
    for step in task.prepare:
        _refuse_if_hidden(context, arm, "prepare", step)
    if task.test_command:
        _refuse_if_hidden(context, arm, "test_command", task.test_command)


def _refuse_if_hidden(context: JobContext, arm: Arm, key: str, command: Sequence[str]) -> None:
    start = context.starts[arm.key]
    with context.job_scratch() as scratch, ExitStack() as stack:
        tree = start.recipe.checkout
        path = arm.settings.path
        if path or ("/" in command[0] and not os.path.isabs(command[0])):  # `setup` may have made it.
            tree = stack.enter_context(start.furnished(scratch / "repo")).path
        access = Access(scratch, readable=[str(tree)])
        env = context.tool_environment(tree, path)
        if hidden := next(_hidden(context.isolation, access, command, tree, env), None):
            raise Refusal(
                f"{key} needs {hidden}, which the sandbox does not show, so no run could pass its tests. "
                f"{fix_for_hidden(hidden, context.workload)}"
            )


def _hidden(
    isolation: Isolation, access: Access, command: Sequence[str], tree: Path, env: dict[str, str]
) -> Iterator[Path]:
    def succeeds(*argv: str | Path) -> bool:
        with isolation.confined(CommandLine([*map(str, argv)], env), access) as confined:
            done = subprocess.run(confined.argv, cwd=tree, env=confined.env, input=b"", capture_output=True)
        return done.returncode == 0

    def is_hidden(path: Path) -> bool:
        return path.is_file() and not succeeds("test", "-e", path)

    program, *arguments = command
    named = [tree / program] if "/" in program else []
    if not named and (found := shutil.which(program, path=env.get("PATH"))):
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


def fix_for_hidden(program: Path, workload: Workload) -> str:
    """How to have the sandbox show a program. It never advises a home folder, which holds logins."""
    prefix = program.parents[1] if program.parent.name == "bin" else program.parent
    is_private = Path.home().is_relative_to(prefix) or prefix.name in (".local", ".cargo")
    bind = f'Add "{program if is_private else prefix}" to isolation.bind'
    if not workload.toolchain and str(program.parent) in os.get_exec_path():
        return (
            f'{bind}, with whatever it starts, or simply set toolchain = "path" in the config\'s [isolation].'
        )
    return f"{bind} in the config."
