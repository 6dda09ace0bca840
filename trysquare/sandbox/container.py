"""The `docker` and `podman` backends: each command runs in a container of its own, as the operator's user.

They use the engine's command, bind mounts and standard streams, and nothing that an engine in a virtual machine
lacks: no shared socket, no network of the host's, and none of its programs.
"""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, Self

from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.sandbox import tunnel
from trysquare.sandbox.bwrap import HOME, PROXIES, refuse_missing_binds, seen_through
from trysquare.sandbox.protocol import AUTHORITIES, Egress, Mounts, Network, Result, Spawn, Wrapper
from trysquare.sandbox.toolchain import Toolchain
from trysquare.scenario.arm import Image, digest_of
from trysquare.scenario.config import IsolationTable
from trysquare.scenario.hosts import Host
from trysquare.text import one_line

_PATIENCE = 120
_PLATFORMS = {"linux/amd64": "linux-64", "linux/arm64": "linux-aarch64"}
_VARIABLES = ("PATH", "TERM", "TZ", *AUTHORITIES)
# What leads an engine's command to its engine. The operator's other variables may be keys, and so may
# DOCKER_CUSTOM_HEADERS. Docker also reads such headers from its own settings.
_OF_THE_ENGINE = re.compile(
    r"PATH|HOME|USER|TMPDIR|XDG_\w+|DBUS_SESSION_BUS_ADDRESS|SSH_AUTH_SOCK|CONTAINERS?_\w+|STORAGE_\w+|PODMAN_\w+"
    r"|DOCKER_(HOST|CONTEXT|CONFIG|CERT_PATH|TLS|TLS_VERIFY|API_VERSION)"
)
_TUNNEL = (sys.executable, "-I", "-S", tunnel.__file__)
_OWN_FILES = "/run/trysquare"


@dataclass(frozen=True)
class Engine:
    """The command `docker` or `podman`, for all but running a container."""

    name: str

    def info(self) -> dict[str, Any]:
        """Refuses if the engine is missing or does not answer."""
        if not shutil.which(self.name):
            raise Refusal(
                f'isolation.backend is "{self.name}", and {self.name} is not on PATH. '
                "Install it, or choose another backend."
            )
        done = self._run("info", "--format", "{{json .}}")
        with suppress(ValueError):
            info: dict[str, Any] = json.loads(done.stdout)
            if done.returncode == 0 and not info.get("ServerErrors"):
                return info
        raise Refusal(
            f"{self.name}'s engine does not answer. Start it (on a Mac, Docker Desktop or the podman machine), "
            f"and check that your user may use it. {self.name} said: {_complaint(done)}"
        )

    def inspect(self, image: str) -> tuple[str, str] | None:
        """Returns the id and the platform of an image, if the engine has it."""
        done = self._run("image", "inspect", "--format", "{{.Id}} {{.Os}}/{{.Architecture}}", "--", image)
        if done.returncode:
            return None
        image_id, platform = done.stdout.split()
        return image_id.removeprefix("sha256:"), platform

    def id_of(self, image: str) -> str:
        """Returns an image's id, or an empty text where there is no such image, or no engine to ask."""
        found = self.inspect(image) if shutil.which(self.name) else None
        return found[0] if found else ""

    def pull(self, name: str) -> str:
        """Returns the id of the image that has this name. One that is here already is never pulled again."""
        if not self.id_of(name):
            self.info()
            note(f"Pulling the image {name} with {self.name}.")
            done = self._run("pull", "--quiet", "--", name, timeout=None)
            if done.returncode:
                raise Refusal(
                    f'the image "{name}" is not on this machine, and cannot be pulled. Correct its name, or log in '
                    f"to its registry. {self.name} said: {_complaint(done)}"
                )
        return self.id_of(name)

    def build(self, dockerfile: Path, context: Path) -> str:
        """Builds an image, with the engine's cache, and returns its id.

        No build argument is passed, but the engine adds proxy variables: podman from the operator's environment,
        and Docker from its own settings.
        """
        self.info()
        note(f"Building the image of {dockerfile} with {self.name}.")
        tag = f"localhost/trysquare:{digest_of([dockerfile, dockerfile.read_bytes(), context])}"
        done = self._run("build", "--file", str(dockerfile), "--tag", tag, str(context), timeout=None)
        image_id = "" if done.returncode else self.id_of(tag)
        if not image_id:
            raise Refusal(f"{self.name} built no image from {dockerfile}: {_complaint(done)}")
        return image_id

    def platform_of(self, image: Image) -> str:
        """Returns conda's name for a pinned image's platform. A worker or a teammate may have to pull it first."""
        if not (self.id_of(image.id) or image.dockerfile):
            self.pull(image.name)
        found = self.inspect(image.id)
        if not found:
            raise Refusal(
                f'{self.name} does not have the image "{image.name}" with the id {image.short_id}, in which these '
                "runs belong. Load or pull that very image, or measure again with --overwrite."
            )
        if found[1] not in _PLATFORMS:
            raise Refusal(
                f'the image "{image.name}" is for {found[1]}. Choose one for {" or ".join(_PLATFORMS)}.'
            )
        return _PLATFORMS[found[1]]

    def remove_leftovers(self) -> None:
        """Removes this machine's containers whose tunnel is dead. A container's name holds its tunnel's process id."""
        import psutil

        for _ in range(10):  # One that the engine is already removing is listed for a while.
            listed = self._run("ps", "--all", "--filter", f"label={_label()}", "--format", "{{.Names}}")
            left = []
            for found in re.finditer(r"^trysquare-(\d+)-\w+$", listed.stdout, re.MULTILINE):
                if not psutil.pid_exists(int(found[1])):
                    left.append(found[0])
            if not left or self._run("rm", "--force", "--volumes", *left).returncode == 0:
                return
            time.sleep(0.2)

    def _run(self, *words: str, timeout: float | None = _PATIENCE) -> "subprocess.CompletedProcess[str]":
        argv = [self.name, *words]
        # An attestation holds the time of the build, which would give an unchanged image a new id.
        env = os.environ | {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        try:
            return subprocess.run(
                argv, env=env, input="", capture_output=True, errors="replace", timeout=timeout
            )
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(argv, 1, "", f"nothing, for {timeout} s")


def _complaint(done: "subprocess.CompletedProcess[str]") -> str:
    return one_line((done.stderr.strip() or done.stdout)[-600:], 600)


def _label() -> str:
    """Marks the containers whose tunnels are among the processes that this one can see."""
    namespace = ""
    with suppress(OSError):
        namespace = os.readlink("/proc/self/ns/pid")
    return f"trysquare={digest_of([socket.gethostname(), namespace])}"


@dataclass(frozen=True)
class Guest:
    """An image that is ready for commands."""

    image: Image
    platform: str
    python: Path
    """It stands in for trysquare's own, and runs the tunnel."""
    files: Path
    """A folder of the cache, with the tunnel. Where trysquare is installed may be out of the engine's reach."""
    info: Mapping[str, Any]
    """What the engine says of itself."""

    @property
    def is_podman(self) -> bool:
        """The command `docker` may be podman under that name."""
        return "host" in self.info

    @property
    def user(self) -> tuple[int, int]:
        """The user whose files belong to the operator. Under rootless Docker, that is the container's root."""
        if "name=rootless" in (self.info.get("SecurityOptions") or ()):
            return 0, 0
        return os.getuid(), os.getgid()


@dataclass(frozen=True)
class Container:
    """Runs commands in an image, once `in_image` has given it one."""

    name: str
    variables: Sequence[str]
    """Patterns for more of the operator's variables to let in."""
    readable: Sequence[str]
    network: Network
    hidden: Sequence[str] = ()
    guest: Guest | None = None
    hides_the_machine = True

    @classmethod
    def configured(cls, settings: IsolationTable) -> Self:
        return cls(settings.backend, settings.env, settings.bind, Network.configured(settings))

    def hiding(self, folder: Path) -> Self:
        return replace(self, hidden=[*self.hidden, str(folder)])

    def showing(self, toolchain: Toolchain) -> Self:
        """The image is the toolchain."""
        return self

    def for_setup(self) -> Self:
        """`setup` is the operator's own script, and has the whole network."""
        return replace(self, network=Network())

    def check(self) -> None:
        """It also removes the containers that killed launches have left."""
        refuse_missing_binds(self.readable)
        Engine(self.name).info()
        Engine(self.name).remove_leftovers()

    def in_image(self, image: Image, platform: str, python: Path, cache: Path, scratch: Path) -> Self:
        """Returns the same sandbox in an image, or refuses if a first command, in `scratch`, does not work there."""
        source = Path(tunnel.__file__).read_bytes()
        files = cache / "containers" / digest_of([image.id, source, os.getuid(), os.getgid(), self.name])
        _write_once(files / "tunnel.py", source)
        _write_once(files / "empty", b"")
        guest = Guest(image, platform, python, files, Engine(self.name).info())
        sandbox = replace(self, guest=guest)
        # The Python is writable this once, so that it can keep its bytecode.
        mounts = Mounts(scratch, writable=[str(python.parents[1])])
        argv = ["sh", "-c", "true > passwd && { cat /etc/passwd >> passwd || true; }"]
        done = sandbox.run(argv, {}, scratch, mounts, partial(subprocess.run, input=b"", capture_output=True))
        written = scratch / "passwd"
        if done.returncode or not written.exists() or written.stat().st_uid != os.getuid():
            raise Refusal(
                f'nothing can run in the image "{image.name}": '
                f"{one_line(os.fsdecode(done.stderr), 600) or 'what it writes does not become yours'}\n"
                "It needs sh and glibc 2.28 or later, which Alpine lacks, on a processor that the engine can run. "
                f"The engine must be able to mount {scratch.parents[2]} and {cache}."
            )
        _write_once(files / "passwd", _with_the_user(written.read_bytes(), *guest.user))
        return sandbox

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
        """When it returns the container is gone, so nothing writes in the tree after a timeout."""
        writable = list(dict.fromkeys([str(mounts.scratch), *mounts.writable]))
        with tempfile.NamedTemporaryFile() as receipt:
            order = self._order(egress, mounts.readable, writable, mounts.ports, receipt.name)
            try:
                return spawn([*_TUNNEL, *writable, "--", *argv], env={**env, tunnel.ORDER: order}, cwd=cwd)
            finally:
                if not receipt.read():
                    Engine(self.name).remove_leftovers()

    def wrapper(self, egress: Egress | None = None) -> Wrapper:
        return Wrapper(
            prefix=list(_TUNNEL),
            share=["{}"],
            start=["--"],
            variables=sorted(self._allowed(os.environ)),
            env={"HOME": HOME, tunnel.ORDER: self._order(egress), **(egress.env if egress else {})},
        )

    def _allowed(self, env: Mapping[str, str], needed: Sequence[str] = ()) -> dict[str, str]:
        patterns = [*_VARIABLES, *self.variables, *needed, *(() if self.network.is_closed else PROXIES)]
        allowed = {}
        for name, value in env.items():
            if any(fnmatchcase(name, pattern) for pattern in patterns):
                allowed[name] = value
        return allowed | {"HOME": HOME}

    def _order(
        self,
        egress: Egress | None,
        readable: Sequence[str] = (),
        writable: Sequence[str] = (),
        ports: Sequence[Host] = (),
        receipt: str | None = None,
    ) -> str:
        guest = self.guest
        assert guest
        order = tunnel.Order(
            engine=[*self._run_words(guest), *self._mount_words(guest, readable, writable)],
            engine_env={name: value for name, value in os.environ.items() if _OF_THE_ENGINE.fullmatch(name)},
            start=["--entrypoint", str(guest.python), guest.image.id, "-I", "-S", f"{_OWN_FILES}/tunnel.py"],
            ports=[(host.name, host.port or 0) for host in (egress.ports if egress else ports)],
            proxy=str(egress.socket) if egress else None,
            receipt=receipt,
        )
        return json.dumps(order)

    def _run_words(self, guest: Guest) -> list[str]:
        words = [shutil.which(self.name) or self.name, "run", "--rm", "--interactive", "--pull", "never"]
        words += ["--label", _label(), "--stop-signal", "SIGKILL", "--no-healthcheck"]
        words += ["--log-driver", "none"]  # The engine would keep all that the tunnel carries.
        words += ["--cap-drop", "ALL", "--security-opt", "no-new-privileges"]
        words += ["--security-opt", "label=disable"]  # SELinux would refuse the mounts.
        words += ["--user", "{}:{}".format(*guest.user), "--workdir", "/"]
        if guest.is_podman and guest.info["host"]["security"]["rootless"]:
            words += ["--userns", "keep-id"]
        if self.network.is_closed:
            words += ["--network", "none"]
            if guest.is_podman:  # On a Mac, it would pass on its server's proxy, with any password.
                words.append("--http-proxy=false")
        # Docker would fill these from its own settings, with any password that they hold.
        for name in ("HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY") if self.network.is_closed else ():
            words += ["--env", name, "--env", name.lower()]
        return [*words, "--tmpfs", f"{HOME}:exec,mode=1777"]

    def _mount_words(self, guest: Guest, readable: Sequence[str], writable: Sequence[str]) -> list[str]:
        authorities = [os.environ.get(name, "") for name in AUTHORITIES]
        shown = {str(guest.python.parents[1]), *self.readable, *readable, *authorities}
        shown = {path for path in shown if os.path.isabs(path) and os.path.exists(path)}
        mounts = {path: tunnel.bind(os.path.realpath(path), path, "readonly") for path in shown}
        for place, path in seen_through(self.hidden, shown).items():
            if not path.is_dir():
                mounts[place] = tunnel.bind(str(guest.files.resolve() / "empty"), place, "readonly")
                continue
            # podman would fill a tmpfs with what it covers.
            empty = ",notmpcopyup" if guest.is_podman else ""
            mounts[place] = ["--mount", f"type=tmpfs,{tunnel.csv_field(f'target={place}')}{empty}"]
        mounts[_OWN_FILES] = tunnel.bind(str(guest.files.resolve()), _OWN_FILES, "readonly")
        if (guest.files / "passwd").exists():
            mounts["/etc/passwd"] = tunnel.bind(
                str(guest.files.resolve() / "passwd"), "/etc/passwd", "readonly"
            )
        words = []
        for place in sorted(mounts.keys() - set(writable)):
            words += mounts[place]
        return words


def _with_the_user(passwd: bytes, uid: int, gid: int) -> bytes:
    """Gives the user a name and the sandbox's home. Without a name ssh, PostgreSQL and Node's `os.userInfo` fail."""
    name, others = b"agent", []
    for line in passwd.splitlines():
        if line.split(b":")[2:3] == [b"%d" % uid]:
            name = line.split(b":")[0]
        else:
            others.append(line)
    own = b"%s:x:%d:%d::%s:/bin/sh" % (name, uid, gid, HOME.encode())
    return b"\n".join([own, *others, b""])


def _write_once(path: Path, data: bytes) -> None:
    """Another launch may be about to mount the file, so it appears whole."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(os.urandom(8).hex())
        draft.write_bytes(data)
        draft.replace(path)
