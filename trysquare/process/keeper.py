"""Runs one command, then ends everything that it started: `python keeper.py FD COMMAND...`.

As a subreaper it inherits every orphan, however it was detached. FD is a socket to the launcher: the
command is killed when that closes, so even `kill -9` on the launcher leaves nothing running. It starts
once per command, so it imports only what costs no time.
"""

import _thread
import os
import sys

PR_SET_CHILD_SUBREAPER = 36
SIGKILL, SIGPIPE, SIGXFSZ = 9, 13, 25


def kill(pid: int) -> None:
    try:  # noqa: SIM105
        os.kill(pid, SIGKILL)
    except OSError:
        pass


def kill_children() -> None:
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    kill(int(name))
        except (OSError, IndexError):
            continue


def keep(lifeline: int, argv: list[str]) -> str:
    """The report to the launcher: `exit N`, or `error WHY` when the command could not start."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        child = os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=(SIGPIPE, SIGXFSZ))
    except OSError as error:
        return f"error {error.strerror}"

    def watch() -> None:
        os.read(lifeline, 1)
        kill(child)

    _thread.start_new_thread(watch, ())
    while (ended := os.wait())[0] != child:
        pass
    kill(-child)
    try:
        while True:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                kill_children()
                os.wait()
    except ChildProcessError:
        return f"exit {os.waitstatus_to_exitcode(ended[1])}"


if __name__ == "__main__":
    socket = int(sys.argv[1])
    os.set_inheritable(socket, False)
    try:
        os.write(socket, keep(socket, sys.argv[2:]).encode())
    finally:
        os._exit(0)
