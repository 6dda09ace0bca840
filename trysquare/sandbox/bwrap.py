"""The `bwrap` backend: a command sees the toolchain and its own folders, and nothing else."""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from trysquare.errors import Refusal
from trysquare.sandbox.none import NoSandbox
from trysquare.sandbox.protocol import AUTHORITIES, Egress, Mounts, Network, Result, Spawn, Wrapper
from trysquare.sandbox.toolchain import SYSTEM_FOLDERS, Toolchain
from trysquare.scenario.config import IsolationTable
from trysquare.text import one_line

HOME = "/home/agent"
# /etc holds keys too, so only what programs need to find hosts, certificates and each other is shown.
_ETC = (
    "ca-certificates fonts group hosts ld.so.cache ld.so.conf ld.so.conf.d localtime mime.types "
    "nsswitch.conf os-release passwd pki/ca-trust pki/tls/certs protocols resolv.conf services ssl/cert.pem "
    "ssl/certs ssl/openssl.cnf"
)
_VARIABLES = ("PATH", "LANG", "LANGUAGE", "LC_*", "TERM", "TZ", *AUTHORITIES)
PROXIES = ("*_PROXY", "*_proxy")
_PYTHON = (os.path.realpath(sys.executable), "-I", "-S")
_BRIDGE, _SOCKET = "/run/trysquare/bridge.py", "/run/trysquare/proxy"
# The null device cannot be opened where bwrap binds it, and Yarn 1 stops at an `npmrc` that it cannot read.
_EMPTY_FILE = Path(__file__).with_name("empty")


@dataclass(frozen=True)
class Bubblewrap:
    """Runs commands under bwrap."""

    variables: Sequence[str]
    """Patterns for more of the operator's variables to let in."""
    readable: Sequence[str]
    network: Network
    hidden: Sequence[str] = ()
    """These folders and files stay empty even when they lie inside something that is shown."""
    toolchain: Toolchain = field(default_factory=Toolchain)
    name = "bwrap"
    hides_the_machine = True

    @classmethod
    def configured(cls, settings: IsolationTable) -> Self:
        return cls(settings.env, settings.bind, Network.configured(settings))

    def hiding(self, folder: Path) -> Self:
        return replace(self, hidden=[*self.hidden, str(folder)])

    def showing(self, toolchain: Toolchain) -> Self:
        return replace(
            self,
            toolchain=toolchain,
            variables=[*self.variables, *toolchain.variables],
            hidden=[*self.hidden, *toolchain.hidden],
        )

    def for_setup(self) -> NoSandbox:
        """`setup` is the operator's own script, and needs their network, logins and caches."""
        return NoSandbox()

    def check(self) -> None:
        if not shutil.which("bwrap"):
            raise Refusal(
                'isolation.backend is "bwrap", and bwrap is not installed. Install the bubblewrap package, '
                'or choose backend = "none".'
            )
        refuse_missing_binds(self.readable)
        command = [*_PYTHON, "-c", ""] if self.network.is_closed else ["true"]
        done = subprocess.run([*self._prefix(), *command], capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise Refusal(f"bwrap cannot make a sandbox on this machine: {one_line(done.stderr)}")

    def inherit(self, env: Mapping[str, str], scratch: Path, needed: Sequence[str] = ()) -> dict[str, str]:
        return self._allowed(env, needed)

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        mounts: Mounts,
        spawn: Spawn[Result],
        egress: Egress | None = None,
    ) -> Result:
        """bwrap hands its own variables and folder to the command, so no key is on a command line."""
        prefix = self._prefix(mounts.readable, [str(mounts.scratch), *mounts.writable])
        return spawn([*prefix, *_start(egress), *argv], env=env, cwd=cwd)

    def wrapper(self, egress: Egress | None = None) -> Wrapper:
        return Wrapper(
            prefix=self._prefix(),
            share=["--bind", "{}", "{}"],
            start=_start(egress),
            variables=sorted(self._allowed(os.environ)),
            env={"HOME": HOME, **(egress.env if egress else {})},
        )

    def _allowed(self, env: Mapping[str, str], needed: Sequence[str] = ()) -> dict[str, str]:
        patterns = [*_VARIABLES, *self.variables, *needed]
        if not self.network.is_closed:
            patterns += PROXIES
        allowed = {}
        for name, value in env.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                allowed[name] = value
        return allowed | {"HOME": HOME}

    def _prefix(self, readable: Collection[str] = (), writable: Collection[str] = ()) -> list[str]:
        """Returns bwrap's own words, to put before a command."""
        asked_for = {*_system_paths(), *self.readable, *readable}
        hidden = [*self.hidden, *self._strays_outside(asked_for)]
        shown = self._with_the_toolchain(asked_for)

        mounts = {path: ["--ro-bind-try", path, path] for path in shown}
        mounts |= self._home_links()
        for place, covered in seen_through(hidden, shown).items():
            mounts[place] = ["--tmpfs", place] if covered.is_dir() else ["--ro-bind", str(_EMPTY_FILE), place]
        for path in writable:
            mounts[path] = ["--bind", path, path]

        words = [shutil.which("bwrap") or "bwrap"]
        words += ["--unshare-pid", "--unshare-ipc", "--new-session", "--cap-drop", "ALL"]
        if self.network.is_closed:
            words.append("--unshare-net")
        words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", HOME]
        for path in sorted(mounts):  # A folder is mounted before anything inside it.
            words += mounts[path]
        return words

    def _strays_outside(self, asked_for: Collection[str]) -> list[str]:
        folders = tuple(f"{os.path.realpath(path)}/" for path in asked_for)
        return [path for path in self.toolchain.strays if not f"{path}/".startswith(folders)]

    def _with_the_toolchain(self, paths: Collection[str]) -> set[str]:
        """A path inside the toolchain is taken where it really is, since bwrap cannot mount on a link."""
        folders = tuple(f"{folder}/" for folder in self.toolchain.shown)
        shown = set(self.toolchain.shown)
        for path in paths:
            shown.add(os.path.realpath(path) if path.startswith(folders) else path)
        return shown

    def _home_links(self) -> dict[str, list[str]]:
        """Programs look for their installation under `$HOME`, which is another folder in the sandbox."""
        if not self.toolchain.shown:
            return {}
        home, links = Path.home(), {}
        paths = {Path(path) for path in (*self.toolchain.shown, *self.readable)}
        for path in paths:
            is_linked = home in path.parents and paths.isdisjoint(path.parents)
            if is_linked and not path.is_relative_to(HOME) and os.path.exists(path):
                link = str(HOME / path.relative_to(home))
                links[link] = ["--symlink", str(path), link]
        return links


def _system_paths() -> set[str]:
    """Returns what every sandbox shows: the system's programs, certificates, and trysquare's own Python."""
    paths = {*SYSTEM_FOLDERS, sys.prefix, sys.base_prefix}
    paths.add(os.path.realpath(sys.base_prefix))  # Where the bridge's Python really is.
    for name in _ETC.split():
        paths.add(f"/etc/{name}")
    for folder in Path("/etc").glob("java-*"):
        paths.add(str(folder))
    for variable in AUTHORITIES:
        if os.environ.get(variable):
            paths.add(os.environ[variable])
    return paths


def refuse_missing_binds(paths: Iterable[str]) -> None:
    for path in paths:
        if not os.path.exists(path):
            raise Refusal(f"isolation.bind: {path} does not exist. Correct it or remove it.")


def seen_through(hidden: Iterable[str], shown: Iterable[str]) -> dict[str, Path]:
    """Returns each place in a sandbox where a hidden path would be seen, even through a link, with that path."""
    real_place = {name: Path(name).resolve() for name in shown}
    places = {}
    for hidden_name in hidden:
        if not os.path.exists(hidden_name):
            continue
        path = Path(hidden_name)
        for name, real in real_place.items():
            if path.is_relative_to(real):
                places[str(name / path.relative_to(real))] = path
    return places


def _start(egress: Egress | None) -> list[str]:
    """Returns the words that end bwrap's own. With a way out, the bridge to it starts the command."""
    if not egress:
        return ["--"]
    ports = [f"{host.name}:{host.port}" for host in egress.ports]
    return [
        *("--ro-bind", str(Path(__file__).with_name("bridge.py")), _BRIDGE),
        *("--ro-bind", str(egress.socket), _SOCKET),
        *("--", *_PYTHON, _BRIDGE, _SOCKET, ",".join(ports)),
    ]
