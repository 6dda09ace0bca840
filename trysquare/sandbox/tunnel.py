"""Runs one command in a container, and carries its streams and its connections over the engine's own.

It is at both ends, with the standard library alone. On this machine, `tunnel.py FOLDER... -- COMMAND...` stands for
the command, which may write in those folders. It reads its `Order` from a variable, and starts the engine. In the
container, `tunnel.py` is the first process. It reads the command and its variables from its standard input, so
that neither a command line nor the engine's records hold a key. It exits when that input closes, and so ends the
container, however this machine's end was killed.
"""

import binascii
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from queue import SimpleQueue
from typing import IO, Any, TypedDict

ORDER = "TRYSQUARE_CONTAINER"
_PIPE_SIZE = 1024 * 1024
_CANNOT_RUN = 127
_TICK = 0.02


class Order(TypedDict):
    """What this machine's end needs besides the command."""

    engine: list[str]
    """The words that start the container, up to its mounts."""
    engine_env: dict[str, str]
    start: list[str]
    """The words that follow the mounts."""
    ports: list[tuple[str, int]]
    """The ports to open on the container's loopback. They lead to `proxy`, or else to the same ones here."""
    proxy: str | None
    receipt: str | None
    """A file to write in once the container is gone."""


def bind(source: str, target: str, *options: str) -> list[str]:
    """Returns the flag for a bind mount. Engines read it as a line of CSV."""
    fields = ["type=bind", csv_field(f"source={source}"), csv_field(f"target={target}"), *options]
    return ["--mount", ",".join(fields)]


def csv_field(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


class _Link:
    """Sends messages to the other end, and passes on those that belong to a connection.

    A message is a line of text, since podman takes some control characters for an order to detach.
    """

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._lock = threading.Lock()
        self._inboxes: dict[int, SimpleQueue[bytes]] = {}

    def send(self, kind: str, number: int, data: bytes = b"") -> None:
        with self._lock, suppress(OSError, ValueError):  # That the other end is gone shows in `receive`.
            self._outgoing.write(f"{kind} {number} ".encode() + binascii.b2a_base64(data))
            self._outgoing.flush()

    def receive(self) -> Iterator[tuple[str, int, bytes]]:
        for line in self._incoming:
            try:
                kind, number, text = line.decode().split(" ")
                message = kind, int(number), binascii.a2b_base64(text)
            except ValueError:  # It is the engine's own, or was cut short.
                continue
            inbox = self._inboxes.get(message[1])
            if kind != "data":
                yield message
            elif inbox:
                inbox.put(message[2])

    def expect(self, number: int) -> None:
        """Keeps what comes for a connection until it is joined."""
        self._inboxes[number] = SimpleQueue()

    def join(self, number: int, connection: socket.socket) -> None:
        """Passes a connection's bytes both ways, until both have ended. Empty data marks an end."""
        reader = _in_a_thread(self._read, number, connection)
        with connection:
            with suppress(OSError):
                while data := self._inboxes[number].get():
                    connection.sendall(data)
                connection.shutdown(socket.SHUT_WR)
            del self._inboxes[number]
            reader.join()

    def _read(self, number: int, connection: socket.socket) -> None:
        with suppress(OSError):
            while data := connection.recv(65536):
                self.send("data", number, data)
        self.send("data", number)


def _in_a_thread(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


# This machine's end.


def _outside(folders: list[str], command: list[str]) -> None:
    order: Order = json.loads(os.environ.pop(ORDER))
    os.environ.pop("LC_CTYPE", None)  # Python sets it as it starts, to a locale of this machine.
    words = [*order["engine"], "--name", f"trysquare-{os.getpid()}-{os.urandom(4).hex()}"]
    for folder in folders:
        words += bind(os.path.realpath(folder), folder)
    with tempfile.TemporaryFile() as complaints:
        pipe = subprocess.PIPE
        engine = subprocess.Popen(
            [*words, *order["start"]], env=order["engine_env"], stdin=pipe, stdout=pipe, stderr=complaints
        )
        assert engine.stdin and engine.stdout
        status = _serve(_Link(engine.stdout, engine.stdin), order, command)
        engine.wait()
        if status is None:
            complaints.seek(0)
            os.write(2, b"the container failed: " + (complaints.read() or b"it was killed\n"))
            # Whoever reads this status takes it for a fault of the machine, and never for the command's result.
            os.kill(os.getpid(), signal.SIGKILL)
    if order["receipt"]:
        with open(order["receipt"], "w") as receipt:
            receipt.write("gone")
    os._exit(status or 0)


def _serve(link: _Link, order: Order, command: list[str]) -> int | None:
    """Returns the command's exit status, if the container lived to tell it."""
    job = {"argv": command, "env": dict(os.environ), "cwd": os.getcwd(), "ports": order["ports"]}
    status = None
    for kind, number, data in link.receive():
        if kind == "ready":
            link.send("input", 0, sys.stdin.buffer.read())
            link.send("job", 0, json.dumps(job).encode())
        elif kind == "output":
            stream = sys.stdout.buffer if number == 1 else sys.stderr.buffer
            stream.write(data)
            stream.flush()
        elif kind == "open":
            link.expect(number)
            _in_a_thread(_connect, link, number, order["ports"][int(data)], order["proxy"])
        elif kind == "exit":
            status = number
    return status


def _connect(link: _Link, number: int, port: tuple[str, int], proxy: str | None) -> None:
    try:
        if proxy:
            connection, theirs = socket.socketpair()
            with theirs, socket.socket(socket.AF_UNIX) as entrance:
                entrance.connect(proxy)
                socket.send_fds(entrance, ["{} {}".format(*port).encode()], [theirs.fileno()])
                entrance.recv(1)  # macOS may drop a socket that is closed while it is on its way.
        else:
            connection = socket.create_connection((port[0], port[1]))
    except OSError:
        link.send("data", number)
        return
    link.join(number, connection)


# The container's end.


def _inside() -> None:
    signal.signal(
        signal.SIGINT, signal.SIG_DFL
    )  # With no handler, no signal from within reaches a first process.
    link = _Link(sys.stdin.buffer, sys.stdout.buffer)
    link.send("ready", 0)
    messages = link.receive()
    stdin, job = next(messages)[2], json.loads(next(messages)[2])
    _in_a_thread(_exit_after, messages)
    numbers = count()
    for index, (address, port) in enumerate(job["ports"]):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        try:
            listener = socket.create_server((address, port), family=family, backlog=1024)
        except OSError:
            if address == "::1":  # Not every container has IPv6.
                continue
            raise
        _in_a_thread(_accept, link, listener, index, numbers)
    link.send("exit", _run(link, job, stdin))
    os._exit(0)


def _exit_after(messages: Iterator[object]) -> None:
    for _ in messages:
        pass
    os._exit(1)


def _accept(link: _Link, listener: socket.socket, index: int, numbers: Iterator[int]) -> None:
    while True:
        connection, _ = listener.accept()
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        number = next(numbers)
        link.expect(number)
        link.send("open", number, str(index).encode())
        _in_a_thread(link.join, number, connection)


def _environment(handed: dict[str, str], tree: str) -> dict[str, str]:
    """Adds the command's variables to the image's. Of this machine's PATH, only the tree's folders mean anything."""
    path = [entry for entry in handed.get("PATH", "").split(":") if f"{entry}/".startswith(f"{tree}/")]
    return {**os.environ, **handed, "PATH": ":".join([*path, os.environ.get("PATH", os.defpath)])}


def _run(link: _Link, job: dict[str, Any], stdin: bytes) -> int:
    """Runs the command to its end, and returns its status as a shell would. It does not wait for its children."""
    env = _environment(job["env"], job["cwd"])
    (out, its_out), (err, its_err) = os.pipe(), os.pipe()
    with tempfile.TemporaryFile(dir="/dev/shm") as source:
        source.write(stdin)
        source.seek(0)
        try:
            child = subprocess.Popen(
                job["argv"],
                env=env,
                cwd=job["cwd"],
                stdin=source,
                stdout=its_out,
                stderr=its_err,
                process_group=0,
            )
        except OSError as error:
            link.send("output", 2, os.fsencode(f"cannot run {job['argv'][0]}: {error.strerror}\n"))
            return _CANNOT_RUN
    statuses: list[int] = []
    _in_a_thread(_reap_until, child.pid, statuses)
    while True:
        has_ended = bool(statuses)
        for pipe in select.select([out, err], [], [], 0 if has_ended else _TICK)[0]:
            link.send("output", 1 if pipe == out else 2, os.read(pipe, _PIPE_SIZE))
        if has_ended:
            return statuses[0] if statuses[0] >= 0 else 128 - statuses[0]


def _reap_until(child: int, statuses: list[int]) -> None:
    """The first process inherits every orphan."""
    while (ended := os.wait())[0] != child:
        pass
    statuses.append(os.waitstatus_to_exitcode(ended[1]))


if __name__ == "__main__":
    if "--" in sys.argv:
        end = sys.argv.index("--")
        _outside(sys.argv[1:end], sys.argv[end + 1 :])
    else:
        _inside()
