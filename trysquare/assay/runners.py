"""Whether a test command's tests passed. Its exit status alone can be forced by the code under test."""

import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trysquare.assay import summaries
from trysquare.assay.metric import Metric
from trysquare.assay.summaries import RunnerSummary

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
    yield from list(summaries.of_pytest(output)) or summaries.of_quiet_pytest(output)


_PYTEST = KnownRunner(
    "pytest",
    rf"(?:{_PYTHON_MODULE})?py\.?test",
    _of_pytest,
    r"no:terminal|--tap\b|--tap-stream|--teamcity",
    ("*.ini", "*.toml", "setup.cfg"),
)
_RUNNERS = (
    _PYTEST,
    KnownRunner("unittest", rf"{_PYTHON_MODULE}unittest", summaries.of_unittest, r"--help"),
    KnownRunner(
        "jest", "jest", summaries.of_jest, r"reporters|--json|preset", ("jest.config.*", "package.json")
    ),
    KnownRunner("vitest", "vitest", summaries.of_vitest, r"reporter", ("vite*.config.*",)),
    KnownRunner(
        "node",
        r"node(?: +-\S+)* +--test",
        summaries.of_node,
        r"--test-reporter(?![= ](?:spec|tap)\b)|-destination",
    ),
    KnownRunner("go", "go +test", summaries.of_go, r" -c\b", sums_up_once=False),
    KnownRunner(
        "cargo",
        r"cargo(?: +[+-]\S+)* +test",
        summaries.of_cargo,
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
            found[runner] = list(summaries.of_uncaptured_pytest(output))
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
