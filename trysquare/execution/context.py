"""What a job finds on the machine that runs it: starting points, agents, and the means to start them."""

import json
import os
import re
import site
import tempfile
import threading
import time
import tomllib
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Self
from urllib.parse import urlsplit

from trysquare.agents import install
from trysquare.agents.protocol import Call, Confinement, Invocation, Program
from trysquare.agents.registry import AGENTS, known_accounts, known_secrets
from trysquare.archive.files import encode
from trysquare.errors import Refusal
from trysquare.events import caution
from trysquare.execution import workload as extensions
from trysquare.execution.clock import AgentClock, LastAnswer, ProviderWatch
from trysquare.execution.network import SandboxNetwork
from trysquare.execution.outcome import FinishedCall
from trysquare.execution.workload import Workload
from trysquare.masking import MASK, Secrets
from trysquare.masking.places import CACHE, PROJECT, WORKDIR, Places, accounts_in, without_accounts
from trysquare.process.scratch import job_scratch, private_temporary, remove
from trysquare.process.supervisor import Finished, Supervisor
from trysquare.sandbox.protocol import Access, CommandLine, Egress, Isolation
from trysquare.sandbox.toolchain import Toolchain, find_toolchain
from trysquare.scenario.arm import GIVEN, SCRIPT, SCRIPTED, SETUP, SKILLS, Arm, Blob
from trysquare.scenario.hosts import Host
from trysquare.text import one_line
from trysquare.workspace.git import GitError, job_environment, without_git_variables
from trysquare.workspace.overlay import through_links, with_agent_files
from trysquare.workspace.repository import Repository
from trysquare.workspace.start import Recipe, StartingPoint, StartingPoints
from trysquare.workspace.trees import SpareSetUps, Tree, TreePool

if TYPE_CHECKING:
    from trysquare.providers.scripted.server import ScriptedServer

# MERGED The programs that this machine gives runs, and the copies of the project that may lie among them.


_TOP_PACKAGE = re.compile(r"(?:src/|lib/)?(\w+)/__init__\.py")
_TOP_MODULE = re.compile(r"(?:src/)?(\w+\.py)")


def toolchain_for(workload: Workload, workdir: Path) -> Toolchain:
    """Each machine surveys its own PATH."""
    if not workload.toolchain:
        return Toolchain()
    commits = sorted({arm.settings.commit for arm in workload.arms.values()} - {""})
    names = {name for project in workload.projects for name in _package_names(project)}
    home = Path.home().resolve()

    @cache
    def is_project(path: Path) -> bool:
        if home.is_relative_to(path):
            return False
        if path in (workdir, *workload.projects) or _is_clone(path, commits):
            return True
        if names & _package_names(path):  # A shallow clone or an unpacked release has none of the commits.
            return True
        return is_project(path.parent)

    return find_toolchain(os.environ, is_project)


def _is_clone(folder: Path, commits: list[str]) -> bool:
    """Whether it is the root of a work tree that has one of these commits."""
    if commits and os.path.exists(folder / ".git"):
        with suppress(GitError):
            return bool(Repository(folder).text("rev-list", "--no-walk", "--ignore-missing", *commits))
    return False


def _package_names(folder: Path) -> set[tuple[str, str]]:
    """What the manifests at its top call it, each after the manifest's name."""
    names = set()
    for manifest, table in (("pyproject.toml", "project"), ("Cargo.toml", "package")):
        with suppress(OSError, ValueError, TypeError, KeyError):
            names.add((manifest, str(tomllib.loads((folder / manifest).read_text("utf-8"))[table]["name"])))
    if name := _npm_name(folder):
        names.add(("package.json", name))
    return names


def installed_releases(start: StartingPoint, toolchain: Toolchain) -> list[Path]:
    """The installed packages that are named like the project's own, as click is in trysquare's environment."""
    modules = [found[1] for found in map(_TOP_PACKAGE.fullmatch, start.files) if found]
    paths = []
    for place in (*site.getsitepackages(), *toolchain.python_packages):
        paths += [Path(place, module) for module in modules]
    files = [found[1] for found in map(_TOP_MODULE.fullmatch, start.files) if found]
    for place in toolchain.python_packages:
        for name in files:
            paths += [Path(place, name), *Path(place, "__pycache__").glob(f"{Path(name).stem}.*.pyc")]
    if name := _npm_name(start.recipe.checkout):
        paths += [Path(place, name) for place in toolchain.node_packages]
    return [path.resolve() for path in paths if os.path.exists(path)]


def _npm_name(checkout: Path) -> str | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        name = json.loads((checkout / "package.json").read_bytes())["name"]
        if re.fullmatch(r"(@[\w.-]+/)?\w[\w.-]*", name):
            return str(name)
    return None


CheckOut = Callable[[str, Path], None]
"""Puts the etalon that has this key in a new folder."""

_TO_THE_USER = re.compile(rb"^trysquare: (.+)", re.MULTILINE)


class SetupFailed(Refusal):
    pass


@dataclass(frozen=True)
class _Etalon:
    folder: Path
    """It holds the checkout and all that is made from it."""
    copies: TreePool


class JobContext:
    """`scratch` is the launch's folder on this machine, and `worker` this machine's name in a cluster."""

    def __init__(
        self,
        workload: Workload,
        scratch: Path,
        supervisor: Supervisor,
        check_out: CheckOut,
        worker: str | None = None,
        spares: SpareSetUps | None = None,
    ) -> None:
        self.workload, self.scratch, self.supervisor, self.worker = workload, scratch, supervisor, worker
        self.workdir = scratch.parents[1]
        self.toolchain = toolchain_for(workload, self.workdir)
        self.isolation = workload.isolation.hiding(self.workdir).showing(self.toolchain)
        self.network = SandboxNetwork(self.isolation.network, scratch)
        self.programs: dict[str, Program] = {}
        self.starts: dict[str, StartingPoint] = {}
        """Those of the etalons that are prepared, by arm."""
        self.failed_servers: dict[str, list[str]] = {}
        """The MCP servers that did not start when they were checked, by arm."""
        self._check_out, self._spares = check_out, spares
        self._said_by_setup: set[bytes] = set()
        self._etalons: dict[str, _Etalon] = {}
        self._last_answers: dict[str, LastAnswer] = {}
        self._server: ScriptedServer | None = None
        self._lock = threading.Lock()

    def prepare(self, etalon: str) -> None:
        """For every arm at once, so that one cell's bad `setup` shows before another cell's run is paid."""
        folder = Path(tempfile.mkdtemp(prefix="e", dir=self.scratch))
        checkout = folder / "checkout"
        self._check_out(etalon, checkout)
        self._etalons[etalon] = _Etalon(folder, TreePool(checkout, folder / "copies"))
        points = StartingPoints(folder / "starts", self._run_setup, self._spares, self.workload.only_checks)
        secrets = known_secrets()
        for arm in self.workload.etalons[etalon]:
            self.starts[arm.key] = points.get(_recipe(arm, checkout), secrets)

    def release(self, etalon: str) -> None:
        for arm in self.workload.etalons[etalon]:
            self.starts.pop(arm.key, None)
        if prepared := self._etalons.pop(etalon, None):
            remove(prepared.folder)

    def job_scratch(self) -> AbstractContextManager[Path]:
        return job_scratch(self.scratch)

    def lend_etalon(self, arm: Arm, path: Path, keep: bool = False) -> AbstractContextManager[Tree]:
        """A copy for a validator, which may write in it. The checkout itself is the template of every tree."""
        return self._etalons[self.workload.etalon_of[arm.key]].copies.lend(path, keep)

    def environment(self, folder: Path) -> dict[str, str]:
        """The operator's variables, with a git that is neutral and cannot see above `folder`."""
        return without_git_variables() | job_environment(folder)

    def tool_environment(self, tree: Path, path: Sequence[str]) -> dict[str, str]:
        """The variables of a command that works in a tree. `path` is the task's."""
        return self.toolchain.environment(self.environment(tree.parent), [tree / name for name in path])

    def call(self, arm: Arm, folder: Path, run: str) -> Call:
        settings = arm.settings
        entries = {
            each.name: extensions.copy_for_call(each, self.scratch, folder) / each.load
            for each in settings.extensions
        }
        is_scripted = settings.provider == SCRIPTED
        endpoint = self.scripted().endpoint(arm.files.get(SCRIPT), run) if is_scripted else None
        return Call(
            arm,
            self.programs[settings.agent],
            folder,
            entries,
            endpoint,
            self.workload.timeout,
            _confinement(self.isolation),
            self.isolation.network.providers.get(settings.provider),
        )

    def start(
        self,
        call: Call,
        invocation: Invocation,
        timeout: float,
        on_rate_limit: Callable[[], None] = lambda: None,
    ) -> FinishedCall:
        """Runs an agent to its end, confined. Neither `timeout` nor its duration counts waits for its provider."""
        scripted = invocation.endpoint or call.endpoint
        servers = [Host.parse(urlsplit(scripted).netloc)] if scripted else []
        journal = call.journal if invocation.proxy_waits and not scripted else None
        last_answer = self._last_answers.setdefault(call.arm.settings.model, LastAnswer())
        clock = AgentClock(timeout, last_answer, time.monotonic())
        with (
            closing(ProviderWatch(call, invocation, clock, on_rate_limit)) as watch,
            self.network.lease(invocation.routes, servers, journal, invocation.gateway) as lease,
        ):
            finished = self._run_confined(call, invocation, lease.egress, timeout, watch)
        self.mask_logs(finished, call.arm.key)
        finished = replace(finished, duration=max(0, finished.duration - clock.delay.seconds))
        return FinishedCall(**vars(finished), traffic=lease.traffic, delay=clock.delay)

    def secrets(self, arm: str | None = None) -> Secrets:
        """Read again each time, since a login may have been renewed. A judge and `setup` have no starting point."""
        start = self.starts.get(arm or "")
        return known_secrets() - start.public if start else known_secrets()

    def mask_logs(self, finished: Finished, arm: str | None = None) -> None:
        """Before anything reads them, since every message made from a log cuts it."""
        secrets = self.secrets(arm)
        secrets.mask_log(finished.stdout)
        secrets.mask_log(finished.stderr)

    def close(self) -> None:
        self.supervisor.close()
        self.network.close()
        if self._server:
            self._server.close()

    def _run_confined(
        self, call: Call, invocation: Invocation, egress: Egress | None, timeout: float, watch: ProviderWatch
    ) -> Finished:
        first = [call.tree / name for name in call.arm.settings.path]
        command = CommandLine(
            invocation.argv, self.toolchain.environment(_inherited(call, invocation), first)
        )
        isolation = self._isolation_of(call.arm)
        with (
            private_temporary(self.scratch) as temporary,
            isolation.confined(command, self._access(call, invocation, temporary, egress)) as confined,
        ):
            env = {**confined.env, **job_environment(call.scratch), "TMPDIR": str(temporary)}
            if call.endpoint:
                env |= {
                    name: f"127.0.0.1,{env.get(name, '')}".rstrip(",") for name in ("NO_PROXY", "no_proxy")
                }
            finished = self.supervisor.run(
                confined.argv,
                cwd=call.tree,
                env=env | dict(invocation.env),
                logs=call.logs,
                timeout=timeout,
                stdin=invocation.stdin,
                extension=watch.extension,
            )
            call.scratch.chmod(0o700)  # The agent may have locked it.
        return finished

    def _isolation_of(self, arm: Arm) -> Isolation:
        """A later release of the project would give a task's solution away."""
        isolation, task, start = self.isolation, self.workload.tasks.get(arm.task), self.starts.get(arm.key)
        if start and (self.workload.toolchain or (task and task.solution)):
            for folder in installed_releases(start, self.toolchain):
                isolation = isolation.hiding(folder)
        return isolation

    def _access(self, call: Call, invocation: Invocation, temporary: Path, egress: Egress | None) -> Access:
        bricks = [extensions.folder_of(each, self.scratch) for each in call.arm.settings.extensions]
        modules = [(brick / "node_modules").resolve() for brick in bricks]
        return Access(
            call.scratch,
            readable=[*call.program.folders, *map(str, bricks + modules), *invocation.readable],
            writable=[str(temporary), *invocation.writable],
            variables=invocation.variables,
            egress=egress,
        )

    def scripted(self) -> "ScriptedServer":
        from trysquare.providers.scripted.server import ScriptedServer

        with self._lock:
            self._server = self._server or ScriptedServer()
            return self._server

    def _run_setup(self, program: Blob, tree: Path) -> None:
        with self.job_scratch() as folder:
            argv, env = program.install(folder / "setup"), self.environment(tree.parent)
            done = self.supervisor.run(argv, cwd=tree, env=env, logs=folder, timeout=self.workload.timeout)
            if done.status != 0:
                self.mask_logs(done)
                how = (
                    f"exited with {done.status}" if done.status else f"was ended after {done.duration:.0f} s"
                )
                raise SetupFailed(
                    f"the setup {program.origin or 'script'} {how}: {one_line(done.complaint())}"
                )
            self._pass_on_cautions(done.stderr)

    def _pass_on_cautions(self, log: Path) -> None:
        """Shows the lines that a `setup` addresses to the user, each once, though every tree may repeat them."""
        for line in _TO_THE_USER.findall(log.read_bytes()):
            if line not in self._said_by_setup:
                self._said_by_setup.add(line)
                text = self.secrets().mask(line).decode(errors="replace")
                caution(f"setup: {one_line(text)}")


def _confinement(isolation: Isolation) -> Confinement:
    if isolation.network.is_closed:
        return Confinement.CLOSED
    return Confinement.SANDBOX if isolation.hides_the_machine else Confinement.NONE


def _recipe(arm: Arm, checkout: Path) -> Recipe:
    settings = arm.settings
    return Recipe(
        checkout=checkout,
        commit=settings.commit,
        setup=arm.files.get(SETUP),
        setup_once=settings.setup_once,
        history=settings.history,
        injected=_injected(arm, checkout),
        given=arm.under(GIVEN),
        skills=arm.under(SKILLS),
        tag=settings.etalon,
    )


def _injected(arm: Arm, checkout: Path) -> dict[str, Blob | None]:
    bricks = AGENTS[arm.settings.agent].injects(arm)
    if source := arm.settings.agent_files:
        return with_agent_files(checkout, arm, source, bricks)
    return through_links(checkout, bricks)


def _inherited(call: Call, invocation: Invocation) -> dict[str, str]:
    """The operator's variables, less those that would let their shell steer the agent."""
    steering = AGENTS[call.arm.settings.agent].steering
    env = without_git_variables() | dict(call.program.env)
    kept = {
        name: value for name, value in env.items() if not name.startswith(steering) or invocation.needs(name)
    }
    # `isolation.env` may name the key's variable, or match it with a pattern.
    for route in invocation.routes:
        kept = {name: route.with_stand_ins(value) for name, value in kept.items()}
    return kept


# MERGED What a job takes out of its files and messages, for an archive that others will read.


@dataclass(frozen=True)
class Redaction:
    secrets: Secrets
    accounts: list[str]
    places: Places

    @classmethod
    def here(cls, context: JobContext, arm: str, seen_in: Iterable[bytes] = ()) -> Self:
        """`seen_in` are files that may name an account that no login here does."""
        accounts = [*known_accounts(), *(account for data in seen_in for account in accounts_in(data))]
        return cls(context.secrets(arm), accounts, _places(context))

    def file(self, data: bytes) -> bytes:
        return without_accounts(self.secrets.mask(data), self.accounts)

    def message(self, text: str) -> str:
        """Whoever wrote it may have cut what it quotes, so even a piece of a secret is masked."""
        return without_accounts(encode(self.secrets.mask_message(text)), self.accounts).decode()


def shows_a_mask(*contents: bytes) -> bool:
    """Logs are masked before they are read, so the mask is all that tells."""
    return any(MASK.encode() in data for data in contents)


def _places(context: JobContext) -> Places:
    roots = (each.root for each in context.workload.validators.values() if each.files)
    outside = {root: "$VALIDATOR" for root in roots if not root.is_relative_to(Path.cwd())}
    return Places.here({**outside, Path.cwd(): PROJECT, install.cache(): CACHE, context.workdir: WORKDIR})
