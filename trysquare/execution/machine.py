"""The machine that runs a launch's commands: its folders, its programs, its sandbox and the way out of that."""

import json
import os
import re
import site
import sys
import threading
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from trysquare import limits
from trysquare.agents import install
from trysquare.errors import Refusal
from trysquare.execution.workload import Workload
from trysquare.process.scratch import job_scratch, private_temporary
from trysquare.process.supervisor import Finished, Supervisor
from trysquare.providers.proxy.client import Proxy
from trysquare.providers.proxy.policy import ADDRESS, PORT, Gateway, Policy, Route, Traffic, Uplink
from trysquare.sandbox.container import Container, Engine, Guest
from trysquare.sandbox.protocol import Egress, Mounts, Network, Sandbox
from trysquare.sandbox.toolchain import Toolchain, find_toolchain
from trysquare.scenario.arm import Arm
from trysquare.scenario.hosts import Host
from trysquare.workspace.git import GitError, job_environment, without_git_variables
from trysquare.workspace.repository import Repository
from trysquare.workspace.start import StartingPoint

_FIRST_UNPRIVILEGED_PORT = 1024
_MOST_PORTS = 100
_PROXY_VARIABLES = {
    "HTTP_PROXY": ADDRESS,
    "HTTPS_PROXY": ADDRESS,
    # The sandbox's loopback is its own, where the servers that it starts are.
    "NO_PROXY": "localhost,127.0.0.1,::1,0.0.0.0",
}
_TOP_PACKAGE = re.compile(r"(?:src/|lib/)?(\w+)/__init__\.py")
_TOP_MODULE = re.compile(r"(?:src/)?(\w+\.py)")


class Machine:
    """Runs the commands of one launch. `scratch` is the launch's folder here."""

    def __init__(self, workload: Workload, scratch: Path, supervisor: Supervisor) -> None:
        self.scratch, self.supervisor = scratch, supervisor
        self.workdir = scratch.parents[1]
        self.toolchain = toolchain_for(workload, self.workdir)
        self.sandbox = workload.sandbox.hiding(self.workdir).showing(self.toolchain)
        self.network = SandboxNetwork(self.sandbox.network, scratch)
        self._validator_sandbox = workload.validator_sandbox
        self._arms = workload.arms
        self._containers: dict[str, Container] = {}
        self._lock = threading.Lock()

    def sandbox_for(self, arm: Arm) -> Sandbox:
        """Returns the sandbox that runs an arm's commands. A judge has no image, and borrows the first arm's."""
        if not isinstance(self.sandbox, Container):
            return self.sandbox
        image = (arm if arm.cell else next(iter(self._arms.values()))).settings.image
        if not image:
            raise Refusal(f'the runs of "{arm.key}" were measured in no image. Restore isolation.backend.')
        with self._lock:
            if image.id not in self._containers:
                platform = Engine(self.sandbox.name).platform_of(image)
                python = install.python(platform).resolve()
                with self.job_scratch() as folder:
                    container = self.sandbox.in_image(image, platform, python, install.cache(), folder)
                self._containers[image.id] = container
            return self._containers[image.id]

    def guest_for(self, arm: Arm) -> Guest | None:
        """Returns the image in which an arm's commands run, if they do not run on this machine's own system."""
        sandbox = self.sandbox_for(arm)
        return sandbox.guest if isinstance(sandbox, Container) else None

    def python_for(self, arm: Arm) -> str:
        """Returns trysquare's own Python, as an arm's commands can start it."""
        guest = self.guest_for(arm)
        return str(guest.python) if guest else sys.executable

    def job_scratch(self) -> AbstractContextManager[Path]:
        return job_scratch(self.scratch)

    def run_setup(self, arm: Arm, argv: Sequence[str], tree: Path, folder: Path, timeout: float) -> Finished:
        """Runs `setup` for a starting point. `folder` holds the script, and gets its logs."""
        sandbox = self.sandbox_for(arm).for_setup()
        env = sandbox.inherit(without_git_variables(), tree.parent) | job_environment(tree.parent)
        spawn = partial(self.supervisor.run, logs=folder, timeout=timeout)
        return sandbox.run(argv, env, tree, Mounts(tree.parent, writable=[str(folder)]), spawn)

    def run_validator(self, argv: Sequence[str], folder: Path, temporary: Path, timeout: float) -> Finished:
        """Runs a script validator in its folder."""
        sandbox = self._validator_sandbox
        env = sandbox.inherit(without_git_variables(), folder)
        env |= job_environment(folder)
        env["TMPDIR"] = str(temporary)
        spawn = partial(
            self.supervisor.run, logs=folder / "logs", timeout=timeout, ceiling=limits.VALIDATOR_OUTPUT
        )
        return sandbox.run(argv, env, folder, Mounts(folder, writable=[str(temporary)]), spawn)

    def tool_environment(
        self, tree: Path, path: Sequence[str], scratch: Path, egress: Egress | None = None
    ) -> dict[str, str]:
        """Returns the variables of a task's own command, such as its tests. `path` is the task's.

        Git's settings stand in for the operator's, so a sandbox that hides those may drop them too, as bwrap does.
        """
        env = without_git_variables() | job_environment(tree.parent)
        env = self.toolchain.environment(env, [tree / name for name in path])
        env = self.sandbox.inherit(env, scratch)
        if egress:
            env.update(egress.env)
        return env

    def close(self) -> None:
        self.supervisor.close()
        self.network.close()


@dataclass
class Lease:
    """One command's use of the proxy."""

    egress: Egress | None = None
    """It is None on an open network."""
    traffic: Traffic = Traffic()  # noqa: RUF009 (frozen)
    """It is known once the lease has ended."""


class SandboxNetwork:
    """Lends each sandbox of a launch a socket of the proxy, with a policy of its own."""

    def __init__(self, network: Network, scratch: Path) -> None:
        self._network, self._scratch, self._proxy = network, scratch, Proxy()

    @contextmanager
    def lease(
        self,
        routes: Sequence[Route] = (),
        servers: Iterable[Host] = (),
        journal: Path | None = None,
        gateway: Gateway | None = None,
    ) -> Iterator[Lease]:
        """Opens a way to `allow`, to the providers of `routes`, and to the harness's own `servers`.

        With a `journal`, the proxy waits out rate limits. On an open network it serves only a `gateway`.
        """
        if gateway:
            with self._through(gateway, journal) as lease:
                yield lease
            return
        if not self._network.is_closed:
            yield Lease()
            return
        policy = Policy(routes, [*self._network.allow, *servers], Uplink.of(), journal)
        env = _PROXY_VARIABLES | {name.lower(): value for name, value in _PROXY_VARIABLES.items()}
        with private_temporary(self._scratch) as folder:
            egress = Egress(folder / "proxy", [Host("127.0.0.1", PORT), *_loopback_ports(policy.allow)], env)
            lease = Lease(egress)
            with self._proxy.serving(policy, egress.socket) as service:
                yield lease
            lease.traffic = service.traffic

    def close(self) -> None:
        self._proxy.close()

    @contextmanager
    def _through(self, gateway: Gateway, journal: Path | None) -> Iterator[Lease]:
        policy = Policy([gateway.route], (), gateway.route.uplink, journal, gateway.port, is_closed=False)
        lease = Lease()
        with private_temporary(self._scratch) as folder:
            with self._proxy.serving(policy, folder / "proxy") as service:
                gateway.hand_over(folder / "proxy")
                yield lease
            lease.traffic = service.traffic


def _loopback_ports(allow: Iterable[Host]) -> list[Host]:
    """Clients use no proxy for loopback, so the machine's allowed ports are opened on the sandbox's too."""
    opened, numbers = set(), set()
    for host in allow:
        if not host.is_loopback:
            continue
        addresses = ("127.0.0.1", "::1") if Host("localhost").covers(host) else (host.name,)
        wanted = {host.port} if host.port else _listening_ports()
        for number in wanted:
            if number >= _FIRST_UNPRIVILEGED_PORT and number != PORT:
                numbers.add(number)
                for address in addresses:
                    opened.add(Host(address, number))
    if len(numbers) > _MOST_PORTS:
        raise Refusal(f"isolation.allow opens over {_MOST_PORTS} ports of this machine. Name those needed.")
    return list(opened)


def _listening_ports() -> set[int]:
    import psutil

    ports = set()
    for connection in psutil.net_connections("tcp"):
        if connection.status == psutil.CONN_LISTEN and connection.laddr:
            ports.add(connection.laddr.port)
    return ports


def toolchain_for(workload: Workload, workdir: Path) -> Toolchain:
    """Surveys this machine's PATH for the programs that runs get, less the copies of the project among them."""
    if not workload.toolchain:
        return Toolchain()
    commits = sorted({arm.settings.commit for arm in workload.arms.values()} - {""})
    names = set()
    for project in workload.projects:
        names |= _package_names(project)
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


def installed_releases(start: StartingPoint, toolchain: Toolchain) -> list[Path]:
    """Returns the installed packages that are named like the project's own, as click is in trysquare's."""
    packages, modules = [], []
    for name in start.files:
        package, module = _TOP_PACKAGE.fullmatch(name), _TOP_MODULE.fullmatch(name)
        if package:
            packages.append(package[1])
        if module:
            modules.append(module[1])

    paths = []
    for place in (*site.getsitepackages(), *toolchain.python_packages):
        for name in packages:
            paths.append(Path(place, name))
    for place in toolchain.python_packages:
        for name in modules:
            paths += [Path(place, name), *Path(place, "__pycache__").glob(f"{Path(name).stem}.*.pyc")]
    npm_name = _npm_name(start.recipe.checkout)
    if npm_name:
        for place in toolchain.node_packages:
            paths.append(Path(place, npm_name))
    return [path.resolve() for path in paths if os.path.exists(path)]


def _is_clone(folder: Path, commits: list[str]) -> bool:
    """True if the folder is the root of a work tree that has one of these commits."""
    if commits and os.path.exists(folder / ".git"):
        with suppress(GitError):
            return bool(Repository(folder).text("rev-list", "--no-walk", "--ignore-missing", *commits))
    return False


def _package_names(folder: Path) -> set[tuple[str, str]]:
    """Returns each manifest at the top of a folder, with the name that it gives the package."""
    names = set()
    for manifest, table in (("pyproject.toml", "project"), ("Cargo.toml", "package")):
        with suppress(OSError, ValueError, TypeError, KeyError):
            declared = tomllib.loads((folder / manifest).read_text("utf-8"))
            names.add((manifest, str(declared[table]["name"])))
    npm_name = _npm_name(folder)
    if npm_name:
        names.add(("package.json", npm_name))
    return names


def _npm_name(checkout: Path) -> str | None:
    with suppress(OSError, ValueError, TypeError, KeyError):
        name = json.loads((checkout / "package.json").read_bytes())["name"]
        if re.fullmatch(r"(@[\w.-]+/)?\w[\w.-]*", name):
            return str(name)
    return None
