"""The `bwrap` backend: a command sees the toolchain and its own folders, and nothing else."""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from trysquare.errors import Refusal
from trysquare.sandbox.protocol import AUTHORITIES, Access, CommandLine, Egress, Network, Wrapper
from trysquare.sandbox.toolchain import SYSTEM_FOLDERS, Toolchain
from trysquare.text import one_line

# MERGED The mounts that keep a path out of a sandbox, when it lies inside a folder that the sandbox shows.


# The null device cannot be opened where bwrap binds it, and Yarn 1 stops at an `npmrc` that it cannot read.
_EMPTY_FILE = Path(__file__).with_name("empty")


def masks(hidden: Iterable[str], shown: Iterable[str]) -> dict[str, list[str]]:
    """bwrap's words for each place where a hidden path would be seen, which may be through a link."""
    real_place = {name: Path(name).resolve() for name in shown}
    found = {}
    for path in (Path(name) for name in hidden if os.path.exists(name)):
        cover = ["--tmpfs"] if path.is_dir() else ["--ro-bind", str(_EMPTY_FILE)]
        for name, real in real_place.items():
            if path.is_relative_to(real):
                seen_at = str(name / path.relative_to(real))
                found[seen_at] = [*cover, seen_at]
    return found


HOME = "/home/agent"
# /etc holds keys too, so only what programs need to find hosts, certificates and each other is shown.
_ETC = (
    "ca-certificates fonts group hosts ld.so.cache ld.so.conf ld.so.conf.d localtime mime.types "
    "nsswitch.conf os-release passwd pki/ca-trust pki/tls/certs protocols resolv.conf services ssl/cert.pem "
    "ssl/certs ssl/openssl.cnf"
)
_VARIABLES = ("PATH", "LANG", "LANGUAGE", "LC_*", "TERM", "TZ", *AUTHORITIES)
_PROXIES = ("*_PROXY", "*_proxy")
_PYTHON = (os.path.realpath(sys.executable), "-I", "-S")
_BRIDGE, _SOCKET = "/run/trysquare/bridge.py", "/run/trysquare/proxy"


@dataclass(frozen=True)
class Bubblewrap:
    """`hidden` folders and files stay empty even when they lie inside something that is shown."""

    variables: Sequence[str]
    readable: Sequence[str]
    hidden: Sequence[str]
    network: Network
    toolchain: Toolchain = field(default_factory=Toolchain)
    name = "bwrap"
    hides_the_machine = True

    def hiding(self, folder: Path) -> Self:
        return replace(self, hidden=[*self.hidden, str(folder)])

    def showing(self, toolchain: Toolchain) -> Self:
        return replace(
            self,
            toolchain=toolchain,
            variables=[*self.variables, *toolchain.variables],
            hidden=[*self.hidden, *toolchain.hidden],
        )

    def check(self) -> None:
        if not shutil.which("bwrap"):
            raise Refusal(
                'isolation.backend is "bwrap", and bwrap is not installed. Install the bubblewrap package, '
                'or choose backend = "none".'
            )
        for path in self.readable:
            if not os.path.exists(path):
                raise Refusal(f"isolation.bind: {path} does not exist. Correct it or remove it.")
        trial = [*_PYTHON, "-c", ""] if self.network.is_closed else ["true"]
        tried = subprocess.run([*self._prefix(), *trial], capture_output=True, text=True, errors="replace")
        if tried.returncode:
            raise Refusal(f"bwrap cannot make a sandbox on this machine: {one_line(tried.stderr)}")

    @contextmanager
    def confined(self, command: CommandLine, access: Access) -> Iterator[CommandLine]:
        egress = access.egress
        prefix = self._prefix(access.readable, [str(access.scratch), *access.writable])
        env = self._environment(command.env, access.variables) | dict(egress.env if egress else {})
        yield CommandLine([*prefix, *_start(egress), *command.argv], env)

    def wrapper(self, egress: Egress | None = None) -> Wrapper:
        return Wrapper(
            prefix=self._prefix(),
            share=["--bind", "{}", "{}"],
            start=_start(egress),
            variables=sorted(self._environment(os.environ)),
            env={"HOME": HOME, **(egress.env if egress else {})},
        )

    def _environment(self, env: Mapping[str, str], needed: Collection[str] = ()) -> dict[str, str]:
        allowed = (*_VARIABLES, *(() if self.network.is_closed else _PROXIES), *self.variables, *needed)
        kept = {
            name: value for name, value in env.items() if any(fnmatchcase(name, each) for each in allowed)
        }
        return {**kept, "HOME": HOME}

    def _prefix(self, readable: Collection[str] = (), writable: Collection[str] = ()) -> list[str]:
        """The words to put before a command. It keeps the folder it is started in."""
        certificates = filter(None, map(os.environ.get, AUTHORITIES))
        shown = {*SYSTEM_FOLDERS, *(f"/etc/{name}" for name in _ETC.split()), sys.prefix, sys.base_prefix}
        shown.add(os.path.realpath(sys.base_prefix))  # Where the bridge's Python really is.
        shown |= {*map(str, Path("/etc").glob("java-*")), *certificates, *self.readable, *readable}
        hidden = [*self.hidden, *self._strays_outside(shown)]
        shown = self._with_the_toolchain(shown)
        mounts = {path: ["--ro-bind-try", path, path] for path in shown}
        mounts |= self._home_links()
        mounts |= masks(hidden, shown)
        mounts |= {path: ["--bind", path, path] for path in writable}
        return [
            shutil.which("bwrap") or "bwrap",
            *("--unshare-pid", "--unshare-ipc", "--new-session", "--cap-drop", "ALL"),
            *(["--unshare-net"] if self.network.is_closed else []),
            *("--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", HOME),
            # Sorted, a folder is mounted before anything inside it.
            *(word for path in sorted(mounts) for word in mounts[path]),
        ]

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
        home, links = Path.home(), {}
        paths = {*map(Path, (*self.toolchain.shown, *self.readable))} if self.toolchain.shown else set()
        for path in paths:
            is_linked = home in path.parents and paths.isdisjoint(path.parents)
            if is_linked and not path.is_relative_to(HOME) and os.path.exists(path):
                link = str(HOME / path.relative_to(home))
                links[link] = ["--symlink", str(path), link]
        return links


def _start(egress: Egress | None) -> list[str]:
    """The words that end bwrap's own. With a way out, the command is started by the bridge to it."""
    if not egress:
        return ["--"]
    return [
        *("--ro-bind", str(Path(__file__).with_name("bridge.py")), _BRIDGE),
        *("--ro-bind", str(egress.socket), _SOCKET),
        *("--", *_PYTHON, _BRIDGE, _SOCKET),
        ",".join(f"{host.name}:{host.port}" for host in egress.ports),
    ]
