"""Running the agent's code: its tests, and probes. In a sandboxed matrix it is confined here too."""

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
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from trysquare.assay import runners
from trysquare.assay.junit import NoReport, Reports, TestOutcome, TestResult, with_outcome
from trysquare.assay.metric import CannotJudge, MachineFault, Metric, ProbeTimeout, fault_in, lacks_room
from trysquare.scenario.placeholders import asks_for_a_report
from trysquare.text import first_few

_KEPT_OUTPUT = 4 * 1024 * 1024
_NO_TESTS = re.compile(
    r"^Ran 0 tests|no tests ran|No test files? found|No tests found|^(?:#|\u2139) tests 0$|^\s*0 passing",
    re.I | re.M,
)
_SOME_TESTS = re.compile(
    r"^.*\b[1-9]\d* (?:passed|failed|passing|failing)\b.*|^Ran [1-9].*|^(?:ok|FAIL)\s.*", re.M
)
_MOCHA_PASSED = re.compile(r"^ *[1-9]\d* passing\b", re.M)
_NONE_IN_PART = re.compile(r"\[no test files\]|^running 0 tests", re.M)
_NO_SCRIPT = re.compile(
    r"Missing script|: can't open file|^\S*python[\d.]*: No module named|No rule to make target", re.M
)
_DISK_CHECK_EVERY = 0.1
_ADVICE = "If an agent can cause this, catch CannotJudge and return Metric.unjudged(str(error)) or False."

Command = str | Sequence[str]
Sandbox = Mapping[str, Any] | None


def run_tests(
    tree: Path,
    prepare: Sequence[Command],
    command: Command,
    timeout: float,
    sandbox: Sandbox,
    report: str | None = None,
) -> Metric:
    """`report` is the glob of the reports that the runner writes in the tree."""
    try:
        for step in prepare:
            status, out, err = _run(step, tree, timeout, sandbox)
            if status:
                raise CannotJudge(f"`{_shown(step)}` failed before the tests: {_last_line(out + err)}")
        status, output, results = _run_with_reports(command, tree, timeout, sandbox, report)
        found = runners.read_summaries(_words(command), tree, output)
        if results:
            return _judge_with_report(status, results, found, output)
        if not (_SOME_TESTS.search(output) or any(each.passed or each.failed for each in found)):
            _refuse_if_none_ran(command, tree, status, output)
        if results is not None and status == 0:
            if found and all(each.finished and each.passed for each in found):
                raise CannotJudge(f"`{_shown(command)}` passed, and left no JUnit report that lists a test")
            return Metric(False, "the tests ended with the status 0, and left no report")
    except MachineFault:
        raise
    except CannotJudge as error:
        raise CannotJudge(f"{str(error).rstrip('.')}. {_ADVICE}") from None
    # Beside a known runner that has no test, another may have run them all.
    if found and (any(each.failed for each in found) or not _MOCHA_PASSED.search(output)):
        return runners.judge(status, found, runners.timeless(_last_line(output)))
    said = runners.timeless("; ".join(map(str.strip, _SOME_TESTS.findall(output)[-2:])) or _last_line(output))
    decided = f"no known runner's summary, so the exit status {status} decides"
    return Metric(status == 0, f"{decided}: {said[-300:]}" if said else decided)


def _run_with_reports(
    command: Command, tree: Path, timeout: float, sandbox: Sandbox, report: str | None
) -> tuple[int, str, list[TestResult] | None]:
    """The results are None if no report was asked for, and empty if none could be read."""
    results: list[TestResult] | None = [] if asks_for_a_report(_words(command), report) else None
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        reports = Reports(tree, Path(folder), report)
        status, out, err = _run(command, tree, timeout, sandbox, reports)
        if results is not None:
            with suppress(NoReport):
                results = reports.read()
    return status, runners.plain(out, err), results


def _judge_with_report(
    status: int, results: Sequence[TestResult], printed: Sequence[runners.RunnerSummary], output: str
) -> Metric:
    """The report decides, unless the runner's own summary shows a failure that the report does not."""
    passed, failed = with_outcome(results, TestOutcome.PASSED), with_outcome(results, TestOutcome.FAILED)
    text = f"{len(passed)} passed"
    if failed:
        text = f"{len(failed)} failed ({first_few(sorted(failed))}), {text}"
    objections = [] if failed else [each for each in printed if each.failed or not each.finished]
    reported = runners.RunnerSummary(len(passed), len(failed), text)
    return runners.judge(status, [reported, *objections], runners.timeless(_last_line(output)))


def _refuse_if_none_ran(command: Command, tree: Path, status: int, output: str) -> None:
    lost = [word for word in _words(command)[1:] if _is_missing_script(tree, word, output)]
    if status and (status in (126, 127) or lost or _NO_SCRIPT.search(output)):
        raise CannotJudge(f"`{_shown(command)}` could not start: {_last_line(output)}")
    if _NO_TESTS.search(output) or (status == 0 and _NONE_IN_PART.search(output)):
        raise CannotJudge(f"`{_shown(command)}` collected no test")


def run_probe(
    tree: Path,
    command: Command,
    write: Mapping[str, str],
    append: Mapping[str, str],
    drop: str | None,
    timeout: float,
    sandbox: Sandbox,
) -> Any:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        copy = shutil.copytree(tree, Path(folder).resolve() / "repo", symlinks=True)
        for path in _to_drop(copy, drop) if drop else ():
            _inside(copy, path.parent)
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        for name, text in write.items():
            _inside(copy, copy / name).parent.mkdir(parents=True, exist_ok=True)
            (copy / name).write_bytes(text.encode())
        for name, text in append.items():
            if not _inside(copy, copy / name).is_file():
                raise CannotJudge(f"the probe appends to {name}, which the tree does not have")
            with (copy / name).open("ab") as file:
                file.write(text.encode())
        _, out, err = _run(command, copy, timeout, sandbox)
    # The agent's code may print too, so the last line is tried when the whole is not JSON.
    for candidate in (out, out.strip().rpartition("\n")[2]):
        with suppress(ValueError):
            return json.loads(candidate)
    raise CannotJudge(f"the probe printed no JSON: {_last_line(err or out)}")


def _to_drop(tree: Path, pattern: str) -> list[Path]:
    """Children first. As in `.gitignore`, a pattern with no folder in it matches at any depth."""
    found = tree.glob(pattern) if "/" in pattern.rstrip("/") else tree.rglob(pattern)
    return sorted(found, reverse=True)


def _inside(tree: Path, path: Path) -> Path:
    if not path.resolve().is_relative_to(tree):
        raise CannotJudge(f"the probe's path {path.name} leads out of the tree")
    return path


def _run(
    command: Command, tree: Path, timeout: float, sandbox: Sandbox, reports: Reports | None = None
) -> tuple[int, str, str]:
    argv, env = reports.command(_words(command)) if reports else _words(command), dict(os.environ)
    if sandbox and "prefix" in sandbox:
        writable = [tree, reports.folder] if reports else [tree]
        shared = [str(folder) if word == "{}" else word for folder in writable for word in sandbox["share"]]
        argv = [*sandbox["prefix"], *shared, *sandbox.get("start", ["--"]), "env", *argv]
        env = {name: os.environ[name] for name in sandbox["variables"] if name in os.environ} | sandbox["env"]
    if sandbox and "tools" in sandbox:
        env |= sandbox["tools"]
        env["PATH"] = os.pathsep.join([*(str(tree / name) for name in sandbox["path"]), env["PATH"]])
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
            status = _wait(process, command, tree, timeout)
        finally:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        for file in (out, err):
            file.seek(max(0, file.seek(0, os.SEEK_END) - _KEPT_OUTPUT))
        stdout, stderr = (file.read().decode(errors="replace") for file in (out, err))
    if fault := fault_in(status, runners.plain(stdout, stderr), tree):
        raise MachineFault(f"`{_shown(command)}` {fault}")
    return status, stdout, stderr


def _wait(process: "subprocess.Popen[bytes]", command: Command, tree: Path, timeout: float) -> int:
    """It watches the disk meanwhile, which may have room again by the time that the command ends."""
    deadline = time.monotonic() + timeout
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_DISK_CHECK_EVERY)
        if lacks_room(tree):
            raise MachineFault(f"the disk was full while `{_shown(command)}` ran")
        if process.returncode is not None:
            return process.returncode
        if time.monotonic() > deadline:
            raise ProbeTimeout(f"`{_shown(command)}` did not finish in {timeout:g} s")


def _is_missing_script(tree: Path, word: str, output: str) -> bool:
    return (
        bool(re.fullmatch(r"[\w./-]+\.\w+", word))
        and not (tree / word).exists()
        and any(
            word in line and re.search(r"No such file|not found|Cannot find|cannot open|Could not find", line)
            for line in output.splitlines()
        )
    )


def _words(command: Command) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else list(map(str, command))


def _shown(command: Command) -> str:
    return " ".join(shlex.join(_words(command)).split())[:200]


def _last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2][-300:]
