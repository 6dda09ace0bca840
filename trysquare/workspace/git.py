"""Calling git so that nothing of the operator's set-up shapes a measurement."""

import os
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

from trysquare.errors import Refusal
from trysquare.text import one_line

SAFETY_OPTIONS = (
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "core.fsmonitor=false"),
    *("-c", "gc.auto=0"),
    *("-c", "maintenance.auto=false"),
)
"""With these, git runs no hook and leaves no process behind."""
_NEUTRAL = {
    "core.excludesFile": os.devnull,
    "core.attributesFile": os.devnull,
    "user.name": "Developer",
    "user.email": "developer@example.invalid",
    "init.defaultBranch": "main",
}
NOT_INSTALLED = "git is not installed, or not on PATH. Install git 2.32 or later."
_DATE = "2000-01-01T00:00:00Z"
_TRANSPORT = ("GIT_SSH", "GIT_SSL", "GIT_ASKPASS", "GIT_PROXY", "GIT_HTTP", "GIT_TERMINAL", "GIT_CONFIG_")
_AS_BYTES = "* -text -eol -filter -ident -working-tree-encoding !diff\n"


class GitError(Refusal):
    """A git command failed."""


def neutral_environment(ceiling: Path) -> dict[str, str]:
    """Variables under which git reads no personal setting, and finds no repository at or above `ceiling`."""
    env = {
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_CEILING_DIRECTORIES": os.pathsep.join(map(str, (ceiling, *ceiling.parents))),
        "GIT_CONFIG_COUNT": str(len(_NEUTRAL)),
    }
    for number, (key, value) in enumerate(_NEUTRAL.items()):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return env


def job_environment(folder: Path) -> dict[str, str]:
    """Git's variables for a user's program, with a global config file of its own.

    Its `git config --global` would fail on the null device, or as root replace it.
    """
    return neutral_environment(folder) | {"GIT_CONFIG_GLOBAL": str(folder / "gitconfig")}


def without_git_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}


def stray_variables() -> list[str]:
    """The operator's git variables, such as a hook's GIT_DIR, less those that say how to reach a remote."""
    return [name for name in os.environ if name.startswith("GIT_") and not name.startswith(_TRANSPORT)]


def git(cwd: Path, *args: str, stdin: bytes = b"", env: Mapping[str, str] = {}, ok: int = 0) -> bytes:
    """Runs git on the harness's own files. It has its own session, so Ctrl-C cannot cut a capture short."""
    fixed = {"GIT_AUTHOR_DATE": _DATE, "GIT_COMMITTER_DATE": _DATE}
    whole = without_git_variables() | neutral_environment(cwd.parent) | fixed | dict(env)
    return _run(cwd, args, stdin, whole, ok, detached=True)


def operator_git(
    cwd: Path, *args: str, stdin: bytes = b"", env: Mapping[str, str] = {}, ok: int = 0
) -> bytes:
    """Runs git with the operator's configuration, for its credential helpers, URL rewrites and safe folders."""
    return _run(cwd, args, stdin, _operator_environment() | dict(env), ok, detached=False)


def unattended_git(*args: str, seconds: float) -> bytes:
    """Runs the operator's git with a time limit, and with no terminal on which to ask for a password."""
    env = _operator_environment() | {"GIT_TERMINAL_PROMPT": "0"}
    return _run(Path("/"), args, b"", env, ok=0, detached=True, seconds=seconds)


def _operator_environment() -> dict[str, str]:
    stray = stray_variables()
    return {name: value for name, value in os.environ.items() if name not in stray}


def _run(
    cwd: Path,
    args: Iterable[str],
    stdin: bytes,
    env: dict[str, str],
    ok: int,
    detached: bool,
    seconds: float | None = None,
) -> bytes:
    try:
        done = subprocess.run(
            ["git", "-C", str(cwd), *SAFETY_OPTIONS, *args],
            input=stdin,
            capture_output=True,
            env=env | {"LC_ALL": "C"},
            start_new_session=detached,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise GitError(f"git: no answer in {seconds} s") from None
    except FileNotFoundError:
        raise Refusal(NOT_INSTALLED) from None
    if done.returncode not in (0, ok):
        raise GitError(f"git: {one_line(done.stderr.decode(errors='replace'))}")
    return done.stdout


def init(path: Path, *options: str, like: str = "") -> None:
    """Makes a repository with no sample hooks, whose object ids have the length of `like`."""
    path.mkdir(parents=True, exist_ok=True)
    algorithm = "sha256" if len(like) == 64 else "sha1"
    git(path, "init", "-q", "--template=", f"--object-format={algorithm}", *options)


def init_byte_store(path: Path, like: str = "") -> None:
    """Makes a git directory that sees any work tree as plain bytes, whatever its `.gitattributes` ask."""
    init(path, "--bare", like=like)
    (path / "info").mkdir()
    (path / "info/attributes").write_text(_AS_BYTES)
    with (path / "config").open("a") as config:
        config.write("[core]\nprotectNTFS = false\nprotectHFS = false\nlooseCompression = 1\n")


def nul_joined(paths: Iterable[str]) -> bytes:
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def nul_split(output: bytes) -> list[str]:
    return [os.fsdecode(name) for name in output.split(b"\0") if name]
