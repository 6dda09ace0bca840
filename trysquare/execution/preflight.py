"""The checks that a machine passes before anything is spent on it."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from trysquare.agents.config_files import McpServer
from trysquare.agents.protocol import Invocation, Program
from trysquare.agents.registry import AGENTS, known_secrets
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.execution import handshake
from trysquare.execution.calls import AgentCaller, read_call
from trysquare.execution.context import JobContext
from trysquare.execution.machine import Machine
from trysquare.execution.outcome import mismatch, other_model, outcome_of
from trysquare.execution.services import ServicesFailed
from trysquare.execution.workload import Workload
from trysquare.sandbox.protocol import Mounts, Sandbox
from trysquare.scenario.arm import PROMPT, SERVICES, SKILLS, Arm, Blob
from trysquare.scenario.checks import Check
from trysquare.scenario.config import ENGINES
from trysquare.scenario.materials import split_command
from trysquare.scenario.tables import at
from trysquare.scenario.task import Task
from trysquare.text import first_few, one_line
from trysquare.workspace.overlay import lines_changed

_PATIENCE = 120
_TINY_PROMPT = Blob(b"Reply with the word ok, and use no tool.")
# A probe starts in an empty folder, so these settings cannot change its answer.
_ABOUT_THE_TREE = {"repo", "etalon", "commit", "own_context", "history", "agent_files", "without"}
_HAS_MODULE = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
_ABSOLUTE_PATH = re.compile(r"(?<![^\s'\";&(])/[^\s'\";&|)]+")
_SERVER_GRACE = 30
_SERVER_CHANCES = 2
"""A server's first start may be slow only because a cache is cold."""
_quietly = partial(subprocess.run, input=b"", capture_output=True)


@dataclass(frozen=True)
class PrepareJob:
    """A job that only needs its starting point, to learn whether that can be made."""

    arm: str
    tries: ClassVar[int] = 3

    def run(self, context: JobContext) -> None:
        pass

    def lost(self, worker: str) -> None:
        raise Refusal(f'the worker {worker} was lost while it prepared "{self.arm}".')


def check_sandbox(workload: Workload, machine: Machine) -> None:
    """Refuses a sandbox that cannot work, or a context file that an unconfined agent would find."""
    machine.sandbox.check()
    for arm in workload.arms.values():
        if workload.needs_trees(arm):
            machine.sandbox_for(arm)  # An image is tried when it is first asked for.
    if machine.sandbox.hides_the_machine:
        return
    for agent in {arm.settings.agent for arm in workload.measured_arms if arm.loads_context}:
        # Agents read context files from every folder above their tree.
        for folder in machine.scratch.parents:
            for name in AGENTS[agent].context_files:
                if os.path.isfile(folder / name):
                    raise Refusal(
                        f"{folder / name} is above the workdir, so the agent would read it in every cell that "
                        "loads a context. Set defaults.workdir in the config to a folder with no such file "
                        "above it."
                    )


def check_agents(workload: Workload, machine: Machine, agents: AgentCaller) -> None:
    """Finds or installs each agent, and refuses a provider, model or level that it would not honour."""
    callers = {}
    for arm in workload.measured_arms:
        image = f' and the image "{arm.settings.image.name}"' if arm.settings.image else ""
        callers[f'agent, in the cell "{arm.cell}"{image}'] = arm
    for name, arm in workload.judges.items():
        callers[f"validation, the {name}"] = arm

    for arm in sorted(callers.values(), key=lambda arm: arm.settings.agent):
        agent, own = arm.settings.agent, arm.settings.version
        if (agent, own) not in agents.programs:
            with at(f'version, in the cell "{arm.cell}"') if own else nullcontext():
                agents.programs[agent, own] = _locate(agent, own or workload.versions.get(agent))

    checked = set()
    for name, arm in callers.items():
        settings = arm.settings.model_dump_json(exclude=_ABOUT_THE_TREE)
        if settings in checked:
            continue
        checked.add(settings)
        files = {path: blob for path, blob in arm.files.items() if not path.startswith(SKILLS)}
        files.pop(SERVICES, None)
        bare = replace(arm, files=files | {PROMPT: _TINY_PROMPT})
        with at(name):
            _probe(machine, agents, bare)
            if workload.ping:
                _ping(machine, agents, bare, min(_PATIENCE, workload.timeout))


def _locate(agent: str, version: str | None) -> Program:
    """Finds or installs an agent. Another version than the one asked for would be measured under its name."""
    program = AGENTS[agent].locate(version)
    if version and program.version != version:
        raise Refusal(
            f"{agent} {version} is wanted, and this machine has {program.version}. Install that one."
        )
    return program


def _probe(machine: Machine, agents: AgentCaller, arm: Arm) -> None:
    """Asks the agent which model it would use, which is free."""
    settings = arm.settings
    with machine.job_scratch() as folder:
        call = agents.call(arm, folder, "probe")
        call.tree.mkdir()
        model = AGENTS[settings.agent].probe(call, partial(agents.run, call, timeout=_PATIENCE))
    wrong = other_model(model, settings.model, settings.alias)
    if wrong:
        raise Refusal(wrong)


def _ping(machine: Machine, agents: AgentCaller, arm: Arm, timeout: float) -> None:
    """Has the model answer one tiny prompt."""
    settings = arm.settings
    with machine.job_scratch() as folder:
        call = agents.call(arm, folder, "ping")
        call.tree.mkdir()
        finished = agents.run(call, AGENTS[settings.agent].invoke(call), timeout)
        _, transcript = read_call(call, finished)
        secrets = known_secrets()
        wrong = mismatch(transcript, settings.model, settings.alias, settings.thinking)
        problem = wrong or outcome_of(finished, transcript).detail(secrets)
        if problem:
            raise Refusal(f"the ping failed: {secrets.mask_message(problem)}")
    note(f"ping: {settings.provider}/{transcript.model or settings.model} answered.")


def refuse_hidden_test_programs(context: JobContext, arms: Iterable[Arm]) -> None:
    """Refuses if the sandbox hides a program that a task's tests or checks need, since correct work would fail them.

    A program that this machine does not have is left alone: `prepare` or the agent may make it.
    """
    workload = context.workload
    validators = workload.validators.values()
    arm_of_task = {arm.task: arm for arm in arms}
    for name, arm in arm_of_task.items():
        if any(validator.runs_tests for validator in validators):
            refuse_hidden_programs_of(context, arm, workload.tasks[name])
        for validator in validators:
            _refuse_hidden_programs_of_checks(context, arm, validator.checks_on(workload.tasks[name]))


def _refuse_hidden_programs_of_checks(context: JobContext, arm: Arm, checks: Mapping[str, Check]) -> None:
    if not context.machine.sandbox.hides_the_machine:
        return
    for name, check in checks.items():
        for command in check.commands:
            _refuse_if_hidden(context, arm, f'the check "{name}"', split_command(command), to_pass="it")


def refuse_hidden_programs_of(context: JobContext, arm: Arm, task: Task) -> None:
    if not context.machine.sandbox.hides_the_machine:
        return
    for step in task.prepare:
        _refuse_if_hidden(context, arm, "prepare", step)
    if task.test_command:
        _refuse_if_hidden(context, arm, "test_command", task.test_command)


def _refuse_if_hidden(
    context: JobContext, arm: Arm, key: str, command: Sequence[str], to_pass: str = "its tests"
) -> None:
    machine, start, path = context.machine, context.etalons.starts[arm.key], arm.settings.path
    with machine.job_scratch() as scratch, ExitStack() as stack:
        tree = start.recipe.checkout
        if path or ("/" in command[0] and not os.path.isabs(command[0])):  # `setup` may have made it.
            tree = stack.enter_context(start.furnished(scratch / "repo")).path
        env = machine.tool_environment(tree, path, scratch)
        mounts, guest = Mounts(scratch, readable=[str(tree)]), machine.guest_for(arm)
        if guest:
            # A program of the tree is left alone, since `prepare` or the agent may make it.
            if "/" in command[0] or (path and context.workload.tasks[arm.task].prepare):
                return
            lookup = ["sh", "-c", 'command -v "$0" || exit 1', command[0]]
            if machine.sandbox_for(arm).run(lookup, env, tree, mounts, _quietly).returncode == 1:
                raise Refusal(
                    f'{key} needs {command[0]}, which the image "{guest.image.name}" lacks, so no run could pass '
                    f"{to_pass}. Add it to the image, or have `setup` install it in a folder of `path`."
                )
            return
        hidden = _first_hidden(command, machine.sandbox, env, tree, mounts)
    if hidden:
        raise Refusal(
            f"{key} needs {hidden}, which the sandbox does not show, so no run could pass {to_pass}. "
            f"{fix_for_hidden(hidden, context.workload)}"
        )


def _first_hidden(
    command: Sequence[str], sandbox: Sandbox, env: dict[str, str], tree: Path, mounts: Mounts
) -> Path | None:
    """Returns the first program of a command that is on this machine and not in the sandbox."""

    def succeeds(*argv: str) -> bool:
        return sandbox.run(argv, env, tree, mounts, _quietly).returncode == 0

    def is_hidden(path: Path) -> bool:
        return path.is_file() and not succeeds("test", "-e", str(path))

    program, *arguments = command
    needed = []
    found = shutil.which(program, path=env.get("PATH"))
    if "/" in program:
        needed.append(tree / program)
    elif found:
        # Another program of that name may be in reach. It will do, unless it is a Python without the runner.
        check = ["sh", "-c", 'command -v "$0"', program]
        if program.startswith("python") and arguments[:1] == ["-m"] and arguments[1:]:
            check = [program, "-c", _HAS_MODULE, arguments[1].partition(".")[0]]
        if not (is_hidden(Path(found)) and succeeds(*check)):
            needed.append(Path(found))
    # Behind `env` or `sh -c`, a program is one of the arguments.
    for word in _ABSOLUTE_PATH.findall(" ".join(arguments)):
        if Path(word).parent.name == "bin":
            needed.append(Path(word))

    for each in needed:
        for path in _with_interpreter(each):
            if is_hidden(path):
                # Of a link, the part that is out of sight may be the one it points to.
                link_is_shown = path.is_relative_to(tree) or succeeds("test", "-L", str(path))
                return path.resolve() if link_is_shown else path
    return None


def _with_interpreter(program: Path) -> list[Path]:
    if program.is_file() and os.access(program, os.R_OK):
        with program.open("rb") as file:
            shebang = re.match(rb"#! *(/\S+)", file.read(512))
        if shebang:
            return [program, Path(os.fsdecode(shebang[1]))]
    return [program]


def fix_for_hidden(program: Path, workload: Workload) -> str:
    """Says how to have the sandbox show a program. It never advises a home folder, which holds logins."""
    prefix = program.parents[1] if program.parent.name == "bin" else program.parent
    is_private = Path.home().is_relative_to(prefix) or prefix.name in (".local", ".cargo")
    bind = f'Add "{program if is_private else prefix}" to isolation.bind'
    if not workload.toolchain and str(program.parent) in os.get_exec_path():
        return (
            f'{bind}, with whatever it starts, or simply set toolchain = "path" in the config\'s [isolation].'
        )
    return f"{bind} in the config."


class ServicesCheck:
    """Starts each task's services once, as they start before an agent."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._tried: dict[str, set[str]] = {}
        """The set-up trees that each script has worked in, by its digest."""

    def is_untried(self, arm: Arm) -> bool:
        """True if the agent will run beside a script that has not been tried on any starting point."""
        script = arm.files.get(SERVICES)
        return bool(
            script and arm.key in self._context.workload.measured and script.digest not in self._tried
        )

    def check(self, arm: Arm) -> None:
        """Refuses if they fail, or change a file of the repository: every patch would hold that change."""
        context = self._context
        if SERVICES not in arm.files or arm.key not in context.workload.measured:
            return
        start, digest = context.etalons.starts[arm.key], arm.files[SERVICES].digest
        if start.recipe.base in self._tried.get(digest, ()):
            return
        with context.machine.job_scratch() as folder, start.tree(folder / "repo") as tree:
            try:
                context.agents.run(
                    context.agents.call(arm, folder, SERVICES), Invocation(["true"], b""), _PATIENCE
                )
            except ServicesFailed as failure:
                raise Refusal(f'in "{arm.key}", {failure}') from None
            patch = start.capture(tree, context.etalons.secrets(arm.key))[0].patch
            if patch:
                raise Refusal(
                    f'in "{arm.key}", `services` changes {first_few(list(lines_changed(patch, tree.path)))}, '
                    "which would count as the agent's work. Do that in `setup`, or keep the data in $TMPDIR."
                )
        left = sorted(name for name in context.services.left[arm.key] if "__pycache__" not in name)
        if left and digest not in self._tried:
            note(f"`services` makes {first_few(left)} in the tree. No patch holds what is written there.")
        self._tried.setdefault(digest, set()).add(start.recipe.base)


class ServerCheck:
    """Starts each arm's MCP servers once, in its tree and its sandbox, and notes which ones failed.

    Agents go on without a server that fails, and most do not say so.
    """

    def __init__(self, context: JobContext) -> None:
        self._workload, self._machine = context.workload, context.machine
        self._etalons, self._agents = context.etalons, context.agents
        self._silent: list[McpServer] = []
        """Those that ran out of time, once for each time. Waiting for them on every task would take minutes."""
        self._warned: set[tuple[str, str]] = set()

    def check(self, arm: Arm) -> None:
        """Refuses if one in which the cells differ fails: the matrix would not measure that difference."""
        problems = self._problems(arm, self._workload.servers.get(arm.key, ()))
        self._agents.failed_servers[arm.key] = sorted(problems)
        for name, problem in problems.items():
            failure = f'the MCP server "{name}" does not start: {problem}'
            if name in self._workload.varied_servers.get(arm.key, ()):
                raise Refusal(
                    f'in the cell "{arm.key}", {failure}. The cells differ in that server, '
                    f"so its effect would not be measured. {self._advice()}"
                )
            if (arm.cell, name) not in self._warned:
                self._warned.add((arm.cell, name))
                note(f'! in the cell "{arm.cell}", {failure}. {self._advice()}')

    def _problems(self, arm: Arm, servers: Sequence[McpServer]) -> dict[str, str]:
        problems = {}
        for server in servers:
            if self._silent.count(server) >= _SERVER_CHANCES:
                problems[server.name] = handshake.NO_ANSWER
        untried = [server for server in servers if server.name not in problems]
        if untried:
            problems |= self._greet(arm, untried)
        for server in untried:
            if problems.get(server.name) == handshake.NO_ANSWER:
                self._silent.append(server)
        return problems

    def _greet(self, arm: Arm, servers: Sequence[McpServer]) -> dict[str, str]:
        source = Path(handshake.__file__).read_text("utf-8")
        described = [asdict(server) for server in servers]
        python = os.path.realpath(self._machine.python_for(arm))
        invocation = Invocation([python, "-I", "-S", "-c", source], json.dumps(described).encode())
        timeout = max(server.timeout for server in servers) + _SERVER_GRACE
        with self._machine.job_scratch() as folder, self._etalons.starts[arm.key].tree(folder / "repo"):
            finished = self._agents.run(self._agents.call(arm, folder, "servers"), invocation, timeout)
            if finished.status != 0:
                raise Refusal(f"the MCP servers could not be checked: {one_line(finished.complaint())}")
            problems: dict[str, str] = json.loads(finished.stdout.read_bytes())
        refused = finished.traffic.refused
        closed = f" (the sandbox refused {one_line(refused[0], 200)})" if refused else ""
        for name, problem in problems.items():
            problems[name] = finished.secrets.mask_message(one_line(problem).rstrip(".") + closed)
        return problems

    def _advice(self) -> str:
        sandbox = self._machine.sandbox
        fixes = ["install it with `setup`"]
        if sandbox.hides_the_machine:
            if sandbox.name in ENGINES:
                fixes.append("add it to the image")
            elif not self._workload.toolchain:
                fixes.append('set isolation.toolchain = "path" if it is on your PATH')
            fixes.append("name its folder in isolation.bind and its variables in isolation.env")
        if sandbox.network.is_closed:
            fixes.append("add the hosts that it calls or is fetched from to isolation.allow")
        return f"Mend its entry, or {', or '.join(fixes)}."
