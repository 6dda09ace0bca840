"""Calling an agent: its folder, its variables, its sandbox, and the session that it leaves."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from trysquare import limits
from trysquare.agents.protocol import Call, Confinement, Invocation, Program, RunsInImages
from trysquare.agents.registry import AGENTS
from trysquare.agents.session_files import open_inside
from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import Transcript
from trysquare.errors import Refusal
from trysquare.execution.clock import AgentClock, LastAnswer, ProviderWatch
from trysquare.execution.etalons import Etalons
from trysquare.execution.machine import Machine, installed_releases
from trysquare.execution.outcome import FinishedCall
from trysquare.execution.services import Services, Step
from trysquare.execution.workload import Workload, copy_extension, extension_folder
from trysquare.process.scratch import private_temporary
from trysquare.process.supervisor import Finished
from trysquare.sandbox.protocol import Egress, Mounts, Sandbox
from trysquare.scenario.arm import SCRIPT, SCRIPTED, Arm
from trysquare.scenario.hosts import Host
from trysquare.scenario.schema import COMMAND_AGENT
from trysquare.workspace.git import job_environment, without_git_variables

if TYPE_CHECKING:
    from trysquare.providers.scripted.server import ScriptedServer


class AgentCaller:
    """Starts the agents of one launch, for a run, a judge or a check."""

    def __init__(self, workload: Workload, machine: Machine, etalons: Etalons, services: Services) -> None:
        self.programs: dict[tuple[str, str | None], Program] = {}
        """The agents that were found or installed on this machine, by name and by a cell's own version."""
        self.failed_servers: dict[str, list[str]] = {}
        """The MCP servers that did not start when they were checked, by arm."""
        self._workload, self._machine, self._etalons = workload, machine, etalons
        self._services = services
        self._last_answers: dict[str, LastAnswer] = {}
        self._server: ScriptedServer | None = None
        self._lock = threading.Lock()

    def program_of(self, arm: Arm) -> Program:
        """Returns the agent that an arm starts. For an image, the same version is installed for its platform."""
        name, guest = arm.settings.agent, self._machine.guest_for(arm)
        program, agent = self.programs[name, arm.settings.version], AGENTS[name]
        if not guest or name == COMMAND_AGENT:
            return program
        if not isinstance(agent, RunsInImages):
            raise Refusal(f"{name} cannot be installed for an image. Choose another isolation.backend.")
        return replace(agent.locate_for(guest.platform, program.version), on_this_machine=program)

    def call(self, arm: Arm, folder: Path, run: str) -> Call:
        """Prepares a call in a job's folder. `run` names it to the scripted provider."""
        settings, sandbox = arm.settings, self._machine.sandbox
        extensions = {}
        for extension in settings.extensions:
            copy = copy_extension(extension, self._machine.scratch, folder)
            extensions[extension.name] = copy / extension.load
        endpoint = None
        if settings.provider == SCRIPTED:
            endpoint = self.scripted().endpoint(arm.files.get(SCRIPT), run)
        return Call(
            arm,
            self.program_of(arm),
            folder,
            extensions,
            endpoint,
            self._workload.timeout,
            _confinement(sandbox),
            sandbox.network.providers.get(settings.provider),
            self._machine.python_for(arm),
        )

    def run(
        self,
        call: Call,
        invocation: Invocation,
        timeout: float,
        on_rate_limit: Callable[[], None] = lambda: None,
    ) -> FinishedCall:
        """Runs an agent to its end, confined. Neither `timeout` nor its duration counts waits for its provider."""
        servers = _scripted_servers(call, invocation)
        journal = call.journal if invocation.proxy_waits and not servers else None
        last_answer = self._last_answers.setdefault(call.arm.settings.model, LastAnswer())
        clock = AgentClock(timeout, last_answer, time.monotonic())
        with (
            closing(ProviderWatch(call, invocation, clock, on_rate_limit)) as watch,
            self._machine.network.lease(invocation.routes, servers, journal, invocation.gateway) as lease,
        ):
            finished = self._run_in_sandbox(call, invocation, lease.egress, timeout, watch)
        secrets = self._etalons.secrets(call.arm.key)
        secrets.mask_logs(finished.stdout, finished.stderr)
        finished = replace(finished, duration=max(0, finished.duration - clock.delay.seconds))
        return FinishedCall(**vars(finished), traffic=lease.traffic, delay=clock.delay, secrets=secrets)

    def scripted(self) -> "ScriptedServer":
        """Returns the launch's scripted provider, which is started when first needed."""
        from trysquare.providers.scripted.server import ScriptedServer

        with self._lock:
            self._server = self._server or ScriptedServer()
            return self._server

    def close(self) -> None:
        if self._server:
            self._server.close()

    def _run_in_sandbox(
        self, call: Call, invocation: Invocation, egress: Egress | None, timeout: float, watch: ProviderWatch
    ) -> Finished:
        sandbox = self._sandbox_for(call.arm)
        spawn = partial(
            self._machine.supervisor.run,
            logs=call.logs,
            timeout=timeout,
            stdin=invocation.stdin,
            extension=watch.extension,
        )
        lent = nullcontext(call.temporary) if call.temporary else private_temporary(self._machine.scratch)
        with lent as temporary:
            env = self._environment(call, invocation, temporary, egress)
            mounts = self._mounts(call, invocation, temporary)
            with self._services.around(call.arm, Step(sandbox, env, call.tree, mounts, egress)) as step:
                finished = step.run(invocation.argv, spawn)
                call.scratch.chmod(0o700)  # The agent may have locked it.
        return finished

    def _sandbox_for(self, arm: Arm) -> Sandbox:
        """Hides the installed releases of the project, since a later one would give a task's solution away."""
        sandbox = self._machine.sandbox_for(arm)
        task, start = self._workload.tasks.get(arm.task), self._etalons.starts.get(arm.key)
        if start and (self._workload.toolchain or (task and task.solution)):
            for folder in installed_releases(start, self._machine.toolchain):
                sandbox = sandbox.hiding(folder)
        return sandbox

    def _environment(
        self, call: Call, invocation: Invocation, temporary: Path, egress: Egress | None
    ) -> dict[str, str]:
        """Returns the agent's whole environment. Each step outranks those before it."""
        path = [call.tree / name for name in call.arm.settings.path]
        env = self._machine.toolchain.environment(_operator_variables(call, invocation), path)
        env = self._machine.sandbox.inherit(env, call.scratch, invocation.variables)
        if egress:
            env.update(egress.env)
        env.update(job_environment(call.scratch))
        env["TMPDIR"] = str(temporary)
        if call.endpoint:
            for name in ("NO_PROXY", "no_proxy"):
                env[name] = f"127.0.0.1,{env.get(name, '')}".rstrip(",")
        env.update(invocation.env)
        return env

    def _mounts(self, call: Call, invocation: Invocation, temporary: Path) -> Mounts:
        readable = [*call.program.folders, *invocation.readable]
        for extension in call.arm.settings.extensions:
            folder = extension_folder(extension, self._machine.scratch)
            readable += [str(folder), str((folder / "node_modules").resolve())]
        ports = _scripted_servers(call, invocation)
        if invocation.gateway:
            ports.append(Host("127.0.0.1", invocation.gateway.port))
        return Mounts(call.scratch, readable, [str(temporary), *invocation.writable], ports)


def _scripted_servers(call: Call, invocation: Invocation) -> list[Host]:
    endpoint = invocation.endpoint or call.endpoint
    return [Host.parse(urlsplit(endpoint).netloc)] if endpoint else []


def read_call(call: Call, finished: Finished) -> tuple[bytes, Transcript]:
    """Returns the session of a call that has ended, as bytes and as read."""
    path: Path | None = AGENTS[call.arm.settings.agent].session(call, finished)
    if path is None:
        return b"", Transcript()
    # A sandboxed agent could otherwise have the harness archive a file that it cannot read itself.
    with open_inside(call.scratch, path) as file:
        if os.fstat(file.fileno()).st_size > limits.SESSION:
            raise Refusal(limits.exceeded("the session", limits.SESSION))
        transcript = read_session(path)
        return file.read(), transcript


def _confinement(sandbox: Sandbox) -> Confinement:
    if sandbox.network.is_closed:
        return Confinement.CLOSED
    return Confinement.SANDBOX if sandbox.hides_the_machine else Confinement.NONE


def _operator_variables(call: Call, invocation: Invocation) -> dict[str, str]:
    """Returns the operator's variables, less those that would let their shell steer the agent."""
    steering = AGENTS[call.arm.settings.agent].steering
    kept = {}
    for name, value in (without_git_variables() | dict(call.program.env)).items():
        if name.startswith(steering) and not invocation.needs(name):
            continue
        kept[name] = value
        # `isolation.env` may name the key's variable, or match it with a pattern.
        for route in invocation.routes:
            kept[name] = route.with_stand_ins(kept[name])
    return kept
