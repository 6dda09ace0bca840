"""Running the agent's code, as tests or as a probe, and telling what the machine did to it, which is never a score.

`run_tests` is the one test runner. A validator's script gives it `_run`, and the harness its own supervisor.
"""

import errno
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

from trysquare.assay import runners
from trysquare.assay.junit import REPORT_NAME, NoReport, Reports, TestResult
from trysquare.assay.metric import CannotJudge, MachineFault, Metric, ProbeTimeout
from trysquare.scenario.test_paths import JUNIT, asks_for_a_report

KEPT_OUTPUT = 4 * 1024 * 1024
DISK_CHECK_EVERY = 0.1
NOTE_SIZE = 1024
_FULL_BELOW = 1024 * 1024
# A shell, and the sandbox, report a signal as 128 and its number.
_KILLS = {-9: "SIGKILL", 128 + 9: "SIGKILL", -15: "SIGTERM", 128 + 15: "SIGTERM"}
# How a shell, make, npm, go, cargo, jest, vitest and node's runner say that a child of theirs was killed.
_KILLED_CHILD = re.compile(
    r"(?:^Killed|: line \d+: +\d+ Killed\b).*\s*\Z|^make\S*: \*\*\* .* (?:Killed(?:: 9)?|Error 137)$"
    r"|^npm (?:error|ERR!) signal SIGKILL|^signal: killed$|process didn't exit successfully: .*\(signal: 9\b"
    r"|A jest worker process .* signal=SIGKILL|^ +signal: 'SIGKILL'$"
    r"|Worker exited unexpectedly with signal SIGKILL",
    re.M,
)
_NO_ROOM = re.compile(r"no space left on device|disk quota exceeded|database or disk is full", re.I)
_ADVICE = "If an agent can cause this, catch CannotJudge and return Metric.unjudged(str(error)) or False."

Command = str | Sequence[str]
Sandbox = Mapping[str, Any] | None


class Printed(NamedTuple):
    """How a command ended. `output` is both streams as plain text."""

    status: int
    stdout: str
    stderr: str
    output: str


class PrepareFailed(Exception):
    """A step of `prepare` failed, so the tests were not started."""

    def __init__(self, step: Sequence[str], printed: Printed) -> None:
        self.step = step
        self.printed = printed


def run_tests(
    execute: Callable[[Sequence[str]], Printed],
    tree: Path,
    prepare: Sequence[Command],
    command: Command,
    report: str | None,
    folder: Path,
) -> runners.TestOutput:
    """Runs `prepare` and the tests, and reads what they said.

    `report` is the glob of the reports that the runner writes in the tree. Otherwise it writes in `folder`.
    """
    for step in prepare:
        printed = execute(_words(step))
        if printed.status:
            raise PrepareFailed(_words(step), printed)
    words = _words(command)
    reports = Reports(tree, folder, report)
    printed = execute(reports.command(words))
    results: list[TestResult] | None = None
    unlisted: list[TestResult] = []
    report_problem = ""
    if asks_for_a_report(words, report):
        try:
            results, unlisted = reports.read(), reports.unlisted()
        except NoReport as error:
            results, report_problem = [], str(error)
    summaries = runners.read_summaries(words, tree, printed.output)
    return runners.TestOutput(printed.status, printed.output, summaries, results, unlisted, report_problem)


def judge_tests(
    tree: Path,
    prepare: Sequence[Command],
    command: Command,
    timeout: float,
    sandbox: Sandbox,
    report: str | None = None,
) -> Metric:
    """The answer of `Assay.tests`."""
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as name:
            folder = Path(name)

            def execute(words: Sequence[str]) -> Printed:
                # A message shows the command as it was written, without the folder's random name.
                shown = _shown([word.replace(str(folder / REPORT_NAME), JUNIT) for word in words])
                return _run(words, shown, [tree, folder], timeout, sandbox)

            try:
                tests = run_tests(execute, tree, prepare, command, report, folder)
            except PrepareFailed as failure:
                last_line = runners.last_line(failure.printed.stdout + failure.printed.stderr)
                raise CannotJudge(f"`{_shown(failure.step)}` failed before the tests: {last_line}") from None
        if why := runners.why_no_verdict(tests, _words(command), tree):
            raise CannotJudge(f"`{_shown(command)}` {why}")
    except MachineFault:
        raise
    except CannotJudge as error:
        raise CannotJudge(f"{str(error).rstrip('.')}. {_ADVICE}") from None
    return runners.verdict(tests)


def run_probe(
    tree: Path,
    command: Command,
    write: Mapping[str, str],
    append: Mapping[str, str],
    drop: str | None,
    timeout: float,
    sandbox: Sandbox,
) -> Any:
    """The answer of `Assay.probe`."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = shutil.copytree(tree, Path(folder).resolve() / "repo", symlinks=True)
        for path in _to_drop(copy, drop) if drop else ():
            _inside(copy, path.parent)
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        for name, text in write.items():
            _inside(copy, copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(text.encode())
        for name, text in append.items():
            if not _inside(copy, copy / name).is_file():
                raise CannotJudge(f"the probe appends to {name}, which the tree does not have")
            with (copy / name).open("ab") as file:
                file.write(text.encode())
        _, out, err, _ = _run(_words(command), _shown(command), [copy], timeout, sandbox)
    # The agent's code may print too, so the last line is tried when the whole is not JSON.
    for candidate in (out, out.strip().rpartition("\n")[2]):
        with suppress(ValueError):
            return json.loads(candidate)
    raise CannotJudge(f"the probe printed no JSON: {runners.last_line(err or out)}")


def _to_drop(tree: Path, pattern: str) -> list[Path]:
    """Children first. As in `.gitignore`, a pattern with no folder in it matches at any depth."""
    found = tree.glob(pattern) if "/" in pattern.rstrip("/") else tree.rglob(pattern)
    return sorted(found, reverse=True)


def _inside(tree: Path, path: Path) -> Path:
    if not path.resolve().is_relative_to(tree):
        raise CannotJudge(f"the probe's path {path.name} leads out of the tree")
    return path


def _run(
    words: Sequence[str], shown: str, writable: Sequence[Path], timeout: float, sandbox: Sandbox
) -> Printed:
    """Runs a command in the first of the `writable` folders, and ends all that it started."""
    tree = writable[0]
    argv, env = _confined(words, writable, sandbox or {})
    # Files, not pipes: a child that outlives the command would hold a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        try:
            process = subprocess.Popen(
                argv,
                cwd=tree,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        except OSError as error:
            if error.errno in (errno.ENOMEM, errno.EAGAIN):
                raise MachineFault(f"`{argv[0]}` could not start: {error.strerror}") from None
            raise CannotJudge(f"`{argv[0]}` could not start: {error.strerror}") from None
        try:
            status = _wait(process, shown, tree, timeout)
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        stdout, stderr = _tail(out), _tail(err)
    output = runners.plain(stdout, stderr)
    if fault := fault_in(status, output, tree):
        raise MachineFault(f"`{shown}` {fault}")
    return Printed(status, stdout, stderr, output)


def _confined(
    words: Sequence[str], writable: Sequence[Path], sandbox: Mapping[str, Any]
) -> tuple[list[str], dict[str, str]]:
    """The command line and the environment that the context's `sandbox` key calls for."""
    argv, env = list(words), dict(os.environ)
    if "prefix" in sandbox:
        shared = []
        for folder in writable:
            shared += [str(folder) if word == "{}" else word for word in sandbox["share"]]
        argv = [*sandbox["prefix"], *shared, *sandbox.get("start", ["--"]), "env", *argv]
        env = {name: env[name] for name in sandbox["variables"] if name in env}
        env |= sandbox["env"]
    if "tools" in sandbox:
        env |= sandbox["tools"]
        in_tree = [str(writable[0] / name) for name in sandbox["path"]]
        env["PATH"] = os.pathsep.join([*in_tree, env["PATH"]])
    return argv, env


def _wait(process: "subprocess.Popen[bytes]", shown: str, tree: Path, timeout: float) -> int:
    """It watches the disk meanwhile, which may have room again by the time that the command ends."""
    deadline = time.monotonic() + timeout
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(DISK_CHECK_EVERY)
        if is_full(tree, Path(tempfile.gettempdir())):
            raise MachineFault(f"the disk was full while `{shown}` ran")
        if process.returncode is not None:
            return process.returncode
        if time.monotonic() > deadline:
            raise ProbeTimeout(f"`{shown}` did not finish in {timeout:g} s")


def _tail(file: IO[bytes]) -> str:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - KEPT_OUTPUT))
    return file.read().decode(errors="replace")


def _words(command: Command) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else list(map(str, command))


def _shown(command: Command) -> str:
    return " ".join(shlex.join(_words(command)).split())[:200]


@contextmanager
def reported(note: str | None) -> Iterator[None]:
    """Tells the harness of a fault, in a file that it has filled with spaces: writing over them needs no room."""
    try:
        try:
            yield
        except OSError as error:
            if not _NO_ROOM.search(str(error)):
                raise
            raise MachineFault("the disk is full") from None
    except MachineFault as fault:
        if note:
            with open(note, "r+b") as file:
                file.write(str(fault).encode(errors="replace")[:NOTE_SIZE].ljust(NOTE_SIZE))
        raise


def is_full(*folders: Path) -> bool:
    """Whether the disk of one of these folders has no room left."""
    for folder in folders:
        if folder.is_dir():
            usage = shutil.disk_usage(folder)
            if usage.total and usage.free < _FULL_BELOW:
                return True
    return False


def fault_in(status: int, output: str, tree: Path) -> str | None:
    """What the machine did to a command that ended so, if anything."""
    if status in _KILLS:
        return f"was killed by {_KILLS[status]}"
    if status and _KILLED_CHILD.search(output):
        return "lost a process to SIGKILL"
    if status and _NO_ROOM.search(output) and not _stages_a_full_disk(tree):
        return "found the disk full"
    return None


def _stages_a_full_disk(tree: Path) -> bool:
    """A project that tests how it handles a full disk prints the same words on a sound machine."""
    skipped = (f"--exclude-dir={name}" for name in (".?*", "node_modules", "site-packages", "target"))
    search = ["grep", "-rIqE", *skipped, "--exclude=*.log", "--exclude=*.xml", "ENOSPC|No space left", "."]
    return subprocess.run(search, cwd=tree, capture_output=True).returncode == 0
