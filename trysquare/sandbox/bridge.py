"""The first program in a closed sandbox: `python -I -S bridge.py SOCKET PORTS COMMAND...`.

It opens ports on the sandbox's own loopback, hands them to the proxy over a Unix socket, and becomes the
command. So nothing stays in the sandbox that could be killed, or that would copy each byte once more.
It starts before every command, so it uses `_socket` and `_signal`, which load several times faster.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys

_BACKLOG = 1024
_CANNOT_RUN = 127


def _listeners(ports: list[str]) -> list[_socket.socket]:
    """Each of `ports` is `address:port`."""
    listeners = []
    for each in ports:
        address, _, port = each.rpartition(":")
        try:
            listener = _socket.socket(_socket.AF_INET6 if ":" in address else _socket.AF_INET)
            listener.bind((address, int(port)))
        except OSError:
            if address == "::1":  # Not every kernel has IPv6.
                continue
            raise
        listener.listen(_BACKLOG)
        listeners.append(listener)
    return listeners


def _hand_over(listeners: list[_socket.socket], path: str) -> None:
    descriptors = b"".join(each.fileno().to_bytes(4, sys.byteorder) for each in listeners)
    proxy = _socket.socket(_socket.AF_UNIX)
    proxy.connect(path)
    proxy.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])


def _become(command: list[str]) -> None:
    """Undoes what Python changes as it starts: two signals, and the locale's variables."""
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
        _signal.signal(number, _signal.SIG_DFL)
    env = {}
    with open("/proc/self/environ", "rb") as file:
        for entry in file.read().split(b"\0"):
            if entry:
                name, _, value = entry.partition(b"=")
                env[name] = value
    try:
        os.execvpe(command[0], command, env)
    except OSError as error:
        print(f"cannot run {command[0]}: {error.strerror}", file=sys.stderr)
        sys.exit(_CANNOT_RUN)


if __name__ == "__main__":
    _hand_over(_listeners(sys.argv[2].split(",")), sys.argv[1])
    _become(sys.argv[3:])
