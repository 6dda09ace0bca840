"""Whether a test command's tests passed. Its exit status alone can be forced by the code under test."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trysquare.assay.metric import Metric

# MERGED What each known test runner prints when it ends, read into counts.


_ESCAPE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|\x1b\(B")
# What pnpm, turbo and concurrently put before each line of a package.
_PACKAGE_LABEL = re.compile(r"^(?:\S+[: ]test[\w:-]*: |\[\d+\] )", re.M)
_TIMING = re.compile(r"(?:; finished)? in [\d.]+ ?m?s(?:econds)?(?: \([\d:]+\))?| \(\d+m?s\)| # time=\S+")


class RunnerSummary(NamedTuple):
    passed: int
    failed: int
    text: str
    finished: bool = True


def plain(stdout: str, stderr: str) -> str:
    """Both streams, without colour or labels. The form feed keeps a line that was cut from looking whole."""
    text = _ESCAPE.sub("", f"{stdout}\f\n{stderr}").replace("\r\n", "\n")
    return _PACKAGE_LABEL.sub("", text)


def timeless(text: str) -> str:
    """Without the timing, scoring a run again gives the same row."""
    return _TIMING.sub("", text)


def of_pytest(output: str) -> Iterator[RunnerSummary]:
    """A session that starts inside another is a test's own output, and is passed over."""
    depth = 0
    output = re.sub(r"^Results \(.*\):\n((?: +\d+ \w+\n)+)", _on_one_line, output, flags=re.M)
    for found in re.finditer(
        r"(?P<start>=+ test session starts =+$)|^(?:=+ )?(?P<counts>"
        r"(?:no tests ran|[\d/]+ tests? collected|\d+ (?:failed|passed|skipped|deselected|x\w+|warning|error))"
        r"[\w ,()]*?) in [\d.]+(?:s| seconds)(?: \([\d:]+\))?(?: =+)?\s*$",
        output,
        re.M,
    ):
        depth = depth + 1 if found["start"] else max(depth - 1, 0)
        if depth == 0:
            counts = found["counts"]
            yield RunnerSummary(
                _count("passed", counts), _count("(?:subtests )?failed|errors?", counts), counts
            )
    if depth or re.search(r"^!+ _pytest\.outcomes\.Exit\b", output, re.M):
        yield _cut_short("pytest")


def of_quiet_pytest(output: str) -> Iterator[RunnerSummary]:
    """With `-qq` there is only a mark for each test, and a line for each failure."""
    rows = re.findall(r"^([.,sxXFERu-]+) *\[ *([\d/ ]+%?)\]$", output, re.M)
    if rows and rows[-1][1].endswith("%") and "[100%]" not in output:
        yield _cut_short("pytest")
    elif marks := "".join(row for row, _ in rows):
        passed, failed = marks.count("."), marks.count("F") + marks.count("E")
        yield RunnerSummary(passed, failed, f"{f'{failed} failed, ' if failed else ''}{passed} passed")


def of_uncaptured_pytest(output: str) -> Iterator[RunnerSummary]:
    """With `-qq -s` or the classic style, the marks have no percentage and lie among what the tests print."""
    if failed := len(re.findall(r"^(?:FAILED|ERROR) \S+\.py\b", output, re.M)):
        yield RunnerSummary(0, failed, f"{failed} failed")
    elif re.search(r"^[sxX]*\.[^\f\n]*\n|\.[sxX]*\n\n*(?:\f|=)", output, re.M):
        yield RunnerSummary(1, 0, "passed")


def of_unittest(output: str) -> Iterator[RunnerSummary]:
    ending = r"^(Ran (\d+) tests?) in [\d.]+s\n\n((OK|FAILED|NO TESTS RAN)(?: \(.*\))?)"
    for found in re.finditer(ending, output, re.M):
        ran, number, verdict, word = found.groups()
        passed = int(number) - sum(map(int, re.findall(r"(?:skipped|expected failures)=(\d+)", verdict)))
        # A class that is skipped whole counts as a skip and not as a test, so the marks are asked too.
        if passed <= 0 and re.search(r"^[sx]*\.[.sx]*\n-{70}$|\.\.\. ok$", output[: found.start()], re.M):
            passed = 1
        yield RunnerSummary(max(passed, 0), int(word == "FAILED"), f"{ran}; {verdict}")


def of_jest(output: str) -> Iterator[RunnerSummary]:
    found = re.findall(r"^Test Suites: +(.*)\nTests: +(.*total)", output, re.M)
    yield from (_files_and_tests(*each) for each in found)
    if "No tests found, exiting with code 0" in output:
        yield RunnerSummary(0, 0, "no test found")
    if not found and re.search(r"● +process\.exit called with", output):
        yield _cut_short("jest")


def of_vitest(output: str) -> Iterator[RunnerSummary]:
    found = re.findall(r"^ *Test Files  +(.*)\n +Tests  +(.*)", output, re.M)
    yield from (_files_and_tests(*each) for each in found)
    if "No test files found, exiting with code 0" in output:
        yield RunnerSummary(0, 0, "no test found")


def of_node(output: str) -> Iterator[RunnerSummary]:
    """The spec reporter starts each line with an information sign, and TAP with a hash."""
    for block in re.findall(r"^[#\u2139] tests \d+\n(?:[#\u2139] [a-z]+ \d+\n?)+", output, re.M):
        counts = {name: int(number) for name, number in re.findall(r"([a-z]+) (\d+)", block)}
        if {"pass", "fail", "cancelled"} <= counts.keys():
            text = ", ".join(f"{name} {n}" for name, n in counts.items() if n or name in ("pass", "fail"))
            yield RunnerSummary(counts["pass"], counts["fail"] + counts["cancelled"], text)


def of_go(output: str) -> Iterator[RunnerSummary]:
    """One for each package. Only `-v` and `-json` show its tests one by one."""
    output = re.sub(r'^\{"(?:Time|Action|ImportPath)":.*\n', _printed_by_go, output, flags=re.M)
    start = 0
    for found in re.finditer(r"^(ok  |FAIL|\?   )\t(\S+)(.*)", output, re.M):
        printed, start = output[start : found.end()], found.end()
        tests = re.findall(r"^--- (PASS|FAIL|SKIP): ", printed, re.M)
        failed = tests.count("FAIL") or int(found[1] == "FAIL")
        ran_some = not re.search("no tests to run|no test files|=== RUN", printed)
        passed = tests.count("PASS") if tests else int(ran_some and not failed)
        yield RunnerSummary(passed, failed, f"{'FAIL' if failed else 'ok'} {found[2]}")


def of_cargo(output: str) -> Iterator[RunnerSummary]:
    """One for each test program."""
    results = re.findall(r"^test result: (?:ok|FAILED)\. (\d+ passed; \d+ failed; \d+ ignored)", output, re.M)
    for counts in results:
        yield RunnerSummary(_count("passed", counts), _count("failed", counts), counts.replace(";", ","))
    if len(re.findall(r"^\nrunning \d+ tests?$", output, re.M)) > len(results):
        yield _cut_short("cargo")


def _files_and_tests(files: str, tests: str) -> RunnerSummary:
    """A file that cannot be loaded fails with no test of its own."""
    failed, broken = _count("failed", tests), _count("failed", files)
    text = f"{tests}; files: {files}" if broken and not failed else tests
    return RunnerSummary(_count("passed", tests), failed or broken, text.strip())


def _on_one_line(results: re.Match[str]) -> str:
    """The plugins pytest-pretty and pytest-sugar list the counts, in place of pytest's own line."""
    return f"{', '.join(map(str.strip, results[1].splitlines()))} in 0s\n"


def _printed_by_go(event: re.Match[str]) -> str:
    with suppress(ValueError):
        return str(json.loads(event[0]).get("Output", ""))
    return event[0]


def _cut_short(runner: str) -> RunnerSummary:
    return RunnerSummary(0, 0, f"{runner} ended before its tests did", finished=False)


def _count(outcome: str, text: str) -> int:
    return sum(map(int, re.findall(rf"\b(\d+) (?:{outcome})\b", text)))


_SHOWN_SUMMARIES = 4
_WRAPPER = (
    r"env|exec|cross-env|nice|time|timeout|xvfb-run|npx|bunx|uvx|yarn|pnpm|(?:npm|pnpm|yarn) exec"
    r"|(?:uv|poetry|pdm|pipenv|hatch|pixi|conda) run"
)
# An option's value is never the program: `uv run --with pytest check.py` does not start pytest.
_OPTION = (
    r"(?>(?:--(?:with|extra|group|python|project|package|env-file|name)|-[pnuk]) +\S+|-\S*|[\d.]+[smh]?(?= ))"
)
# What may stand before a runner on its command line: variables, and programs that only start another.
_LAUNCHERS = rf"(?:\w+=\S* +|(?:\S*/)?(?:{_WRAPPER})(?: +{_OPTION})* +)*(?:\S*/)?"
# Where a script branches, or moves its output, nothing tells which summaries to expect.
_BRANCHES = re.compile(
    r"(?:^|[;&])[\s@]*(?:[\[({]|(?:if|case|for|while|function|test|command|which)\b|exec +\d?>)"
    r"|\(\) *\{|<<|\|\| *(?!true|:|exit)\S",
    re.M,
)
_NO_PERCENTAGE = re.compile(r"(?<![\w-])-[qxv]*s[qxv]*\b|capture|console_output_style")
_PYTHON_MODULE = r"(?:python[\d.]*|coverage run)(?: +(?>(?:-[WX]|--source|--rcfile) +\S+|-\S+))* +-m +"


class KnownRunner(NamedTuple):
    """`silenced` matches a setting, on its command line or in its `configs`, that takes its summary away."""

    name: str
    program: str
    read: Callable[[str], Iterator[RunnerSummary]]
    silenced: str
    configs: Sequence[str] = ()
    sums_up_once: bool = True


def _of_pytest(output: str) -> Iterator[RunnerSummary]:
    yield from list(of_pytest(output)) or of_quiet_pytest(output)


_PYTEST = KnownRunner(
    "pytest",
    rf"(?:{_PYTHON_MODULE})?py\.?test",
    _of_pytest,
    r"no:terminal|--tap\b|--tap-stream|--teamcity",
    ("*.ini", "*.toml", "setup.cfg"),
)
_RUNNERS = (
    _PYTEST,
    KnownRunner("unittest", rf"{_PYTHON_MODULE}unittest", of_unittest, r"--help"),
    KnownRunner("jest", "jest", of_jest, r"reporters|--json|preset", ("jest.config.*", "package.json")),
    KnownRunner("vitest", "vitest", of_vitest, r"reporter", ("vite*.config.*",)),
    KnownRunner(
        "node",
        r"node(?: +-\S+)* +--test",
        of_node,
        r"--test-reporter(?![= ](?:spec|tap)\b)|-destination",
    ),
    KnownRunner("go", "go +test", of_go, r" -c\b", sums_up_once=False),
    KnownRunner(
        "cargo",
        r"cargo(?: +[+-]\S+)* +test",
        of_cargo,
        r"harness *=|--format|--no-run",
        ("Cargo.toml", "*/Cargo.toml"),
        False,
    ),
)


def read_summaries(command: Sequence[str], tree: Path, output: str) -> list[RunnerSummary]:
    """What the runners said. One that the command starts, and that says nothing, did not finish."""
    lines = _command_lines(shlex.join(command), tree)
    started = [
        (runner, line, folder) for line, folder in lines for runner in _RUNNERS if _starts(line, runner)
    ]
    alone = len(lines) == len(started) == 1
    # A runner that is started alone has the last word: any other summary was printed by one of its tests.
    found = {runner: list(runner.read(output)) for runner in ([started[0][0]] if alone else _RUNNERS)}
    for runner, line, folder in started:
        if runner is _PYTEST and not found[runner] and _NO_PERCENTAGE.search(_settings(runner, line, folder)):
            found[runner] = list(of_uncaptured_pytest(output))
        if not found[runner] and not _is_silenced(runner, line, folder):
            found[runner] = [RunnerSummary(0, 0, f"{runner.name} showed no test that passed", finished=False)]
        if alone and runner.sums_up_once:
            del found[runner][:-1]
    return [summary for each in found.values() for summary in each]


def judge(status: int, found: Sequence[RunnerSummary], last_line: str) -> Metric:
    failures = [each for each in found if each.failed or not each.finished]
    telling = failures or [each for each in found if each.passed] or found
    text = "; ".join(each.text for each in telling[:_SHOWN_SUMMARIES])
    if len(telling) > _SHOWN_SUMMARIES:
        text += f"; and {len(telling) - _SHOWN_SUMMARIES} more"
    if status and not any(each.passed or each.failed for each in found):
        return Metric(False, f"{text}, with the exit status {status}: {last_line}".rstrip(": "))
    if failures:
        return Metric(False, text if status else f"{text}, though the exit status was 0")
    if not any(each.passed for each in found):
        return Metric(False, f"no test passed: {text}")
    return Metric(False, f"{text}, but the exit status was {status}") if status else Metric(True, text)


def _starts(line: str, runner: KnownRunner) -> bool:
    """Output that is piped or redirected may never be seen, so nothing is expected of such a line."""
    return bool(re.fullmatch(rf"{_LAUNCHERS}{runner.program}(?: [^|>]*)?", line.replace(" 2>&1", "")))


def _is_silenced(runner: KnownRunner, line: str, folder: Path) -> bool:
    has_settings_elsewhere = re.search(r" (?:--config|-c)[ =]", line)
    return bool(has_settings_elsewhere or re.search(runner.silenced, _settings(runner, line, folder)))


def _settings(runner: KnownRunner, line: str, folder: Path) -> str:
    configs = (_text(path) for pattern in runner.configs for path in folder.glob(pattern))
    variables = (os.environ.get(name, "") for name in ("PYTEST_ADDOPTS", "NODE_OPTIONS"))
    return "\n".join([line, *configs, *variables])


def _command_lines(line: str, folder: Path, depth: int = 3) -> list[tuple[str, Path]]:
    """The commands behind `sh -c`, a shell script, `npm test` or `make`, each with the folder that it runs in."""
    script = _script_behind(line, folder) if depth else ""
    if not script or _BRANCHES.search(script):
        return [(line, folder)]
    lines = []
    for part in re.split(r"&&|\|\||[;\n]", script.replace("\\\n", " ")):
        command = part.strip().lstrip("@-")
        if moved := re.fullmatch(r"(?:cd|pushd) +(.+)", command):
            folder = folder / moved[1].strip("'\"")
        elif command and not command.startswith("#"):
            lines += _command_lines(command, folder, depth - 1)
    return lines


def _script_behind(line: str, tree: Path) -> str:
    with suppress(ValueError, LookupError, TypeError):
        program, *words = shlex.split(line)
        name, operands = Path(program).name, [word for word in words if word not in ("-s", "--silent")]
        if name in ("sh", "bash"):
            return words[1] if re.fullmatch(r"-\w*c", words[0]) else _text(tree / words[0])
        if name.endswith(".sh"):
            return _text(tree / program)
        if name in ("npm", "pnpm", "yarn") and not any(word.startswith("-") for word in operands):
            scripts = json.loads(_text(tree / "package.json"))["scripts"]
            script, *arguments = operands[operands[0] == "run" :]
            # npm runs `pretest` and `posttest` around `test`.
            steps = [scripts.get(f"pre{script}", ""), f"{scripts[script]} {shlex.join(arguments)}"]
            return "\n".join([*steps, scripts.get(f"post{script}", "")])
        if name == "make" and len(operands) == 1:
            return _recipe(_text(tree / "Makefile"), operands[0])
    return ""


def _recipe(makefile: str, target: str) -> str:
    """A target that needs others runs more than its recipe says: `make` then stands for the rest."""
    rule = re.search(rf"^{re.escape(target)} *:(.*)\n((?:\t.*\n?)+)", makefile, re.M)
    if not rule or re.search(r"^if", makefile, re.M):
        return ""
    return rule[2].replace("$(PYTHON)", "python") + ("\nmake" if rule[1].strip() else "")


def _text(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            return path.read_text("utf-8-sig", errors="replace")
    return ""
