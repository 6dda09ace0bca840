"""`trysquare init --from-history`: what it proposes, and what it says to do next."""

import json
import subprocess
import tomllib

import pytest

from tests.conftest import REAL_ENVIRONMENT, program
from tests.histories import History
from tests.lab import make_repository, trysquare
from trysquare.scenario.load import load_scenario
from trysquare.scenario.schema import TaskTable

SCENARIO = "experiments/scenarios/history.toml"
SETUP = "experiments/scenarios/history/setup.sh"
PYTHON = {"tests/test_a.py": ""}
BUILT = '[build-system]\nrequires = ["hatchling"]\n'
NO_PACKAGE = "[tool.poetry]\npackage-mode = false\n"


def package(**fields):
    return {"package.json": json.dumps(fields), "src/a.test.ts": "", "src/b.test.ts": ""}


def node_project(runner, version, imports=""):
    test = f"{imports}test('%s', () => expect(require('../add.cjs')(%s)).toBe(%s))\n"
    start = {
        "package.json": json.dumps({"devDependencies": {runner: version}}),
        "add.cjs": "module.exports = (a, b) => a\n",
        "test/old.test.js": test % ("old", "1, 0", 1),
    }
    return start, {
        "add.cjs": "module.exports = (a, b) => a + b\n",
        "test/new.test.js": test % ("new", "1, 1", 2),
    }


GO_TEST = 'package add\nimport "testing"\nfunc Test%s(t *testing.T) { if Add(1, %d) != %d { t.Fail() } }\n'
PROJECTS = {
    "pytest": (
        {
            "pyproject.toml": '[build-system]\nrequires = ["setuptools"]\n[project]\nname = "add"\nversion = "1"\n',
            "src/add.py": "def add(a, b): return a\n",
            "tests/test_old.py": "from add import add\ndef test_old(): assert add(1, 0) == 1\n",
        },
        {
            "src/add.py": "def add(a, b): return a + b\n",
            "tests/test_new.py": "from add import add\ndef test_new(): assert add(1, 1) == 2\n",
        },
    ),
    "vitest": node_project("vitest", "3.2.4", "import { expect, test } from 'vitest'\n"),
    "jest": node_project("jest", "29.7.0"),
    "go": (
        {
            "go.mod": "module add\n\ngo 1.16\n",
            "add.go": "package add\nfunc Add(a, b int) int { return a }\n",
            "old_test.go": GO_TEST % ("Old", 0, 1),
        },
        {
            "add.go": "package add\nfunc Add(a, b int) int { return a + b }\n",
            "new_test.go": GO_TEST % ("New", 1, 2),
        },
    ),
}
"""Each is the files of a first commit, and those of a fix."""


@pytest.fixture(autouse=True)
def in_the_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("files", "in_command", "in_setup"),
    [
        (PYTHON | {"pyproject.toml": BUILT, "src/a.py": ""}, ".venv/bin/python", "uv sync"),
        (PYTHON | {"src/a.py": ""}, "env PYTHONPATH=src", "uv sync"),
        (PYTHON | {"src/a.py": "", "pyproject.toml": BUILT + NO_PACKAGE}, "env PYTHONPATH=src", "poetry"),
        (PYTHON | package(devDependencies={"vitest": "4"}), "node_modules/.bin/vitest run", "npm ci"),
        (package(devDependencies={"vitest": "4"}) | {"yarn.lock": "__metadata:"}, "yarn run", "--immutable"),
        (
            package(devDependencies={"vitest": "4", "jest": "29"}, scripts={"test": "jest"}),
            "env JEST_JUNIT_OUTPUT_FILE",
            "jest-junit",
        ),
        ({"go.mod": "", "a_test.go": "", "package.json": "[]"}, "gotestsum", "go mod vendor"),
    ],
)
def test_it_proposes_what_the_files_call_for(tmp_path, files, in_command, in_setup):
    make_repository(tmp_path, files)

    trysquare("init", "--from-history")

    command = tomllib.loads((tmp_path / SCENARIO).read_text())["task"]["test_command"]
    assert command.startswith(in_command)
    assert "{junit}" in command
    assert in_setup in (tmp_path / SETUP).read_text()
    assert str(tmp_path) not in (tmp_path / SETUP).read_text()
    subprocess.run(["sh", "-n", SETUP], check=True)
    assert load_scenario(
        tmp_path / SCENARIO, tasks={"a": TaskTable(etalon="v1", solution="v1", prompt="Do it.")}
    )


def test_the_scenario_and_the_gate_give_the_agent_the_same_tool_chain(tmp_path):
    make_repository(tmp_path, PYTHON)

    trysquare("init", "--from-history")

    for config in ("trysquare.toml", "experiments/gate/trysquare.toml"):
        assert tomllib.loads((tmp_path / config).read_text())["isolation"]["toolchain"] == "path"
    for scenario in (SCENARIO, "experiments/gate/pull-request.toml"):
        task = tomllib.loads((tmp_path / scenario).read_text())["task"]
        assert ".venv/bin" in task["path"]
        assert task["setup_once"]


@pytest.mark.parametrize(
    ("set_up", "agent"),
    [
        (["AGENTS.md"], "pi"),
        (["CLAUDE.md", ".claude/settings.json"], "claude-code"),
        (["AGENTS.md", ".codex/config.toml"], "codex"),
    ],
)
def test_its_cells_are_the_repositorys_set_up_and_none(tmp_path, set_up, agent):
    make_repository(tmp_path, PYTHON | dict.fromkeys(set_up, ""))

    trysquare("init", "--from-history")

    written = tomllib.loads((tmp_path / SCENARIO).read_text())
    assert written["variants"] == {"none": {"agent_files": False}, "current": {"agent_files": "HEAD"}}
    assert written["verdict"]["reference"] == "none"
    assert written["agent"]["name"] == agent


def test_a_repository_with_no_set_up_gets_a_first_rule(tmp_path):
    make_repository(tmp_path, PYTHON)

    assert "No agent files are committed" in trysquare("init", "--from-history")

    assert (
        tomllib.loads((tmp_path / SCENARIO).read_text())["variants"]["rule"]["context"] == "history/rule.md"
    )


def test_the_sandbox_is_closed_where_bwrap_works(tmp_path):
    make_repository(tmp_path, PYTHON)
    trysquare("init", "--from-history")
    isolation = tomllib.loads((tmp_path / "trysquare.toml").read_text())["isolation"]
    assert (isolation["backend"], isolation["network"]) == ("bwrap", "provider")


def test_where_bwrap_fails_it_warns_that_a_solution_can_be_looked_up(tmp_path, home, monkeypatch):
    make_repository(tmp_path, PYTHON)
    (home / "bwrap").symlink_to(program("false"))
    (home / "git").symlink_to(program("git"))
    monkeypatch.setenv("PATH", str(home))
    assert "can look a solution up" in trysquare("init", "--from-history")
    isolation = tomllib.loads((tmp_path / "trysquare.toml").read_text())["isolation"]
    assert isolation == {"home": "private", "toolchain": "path"}


def test_it_says_when_it_does_not_know_the_runner(tmp_path):
    make_repository(tmp_path, {"Cargo.toml": ""})
    assert "write `setup` and `test_command` yourself" in trysquare("init", "--from-history")


def test_every_way_in_points_to_mining_while_the_suite_is_missing(tmp_path):
    make_repository(tmp_path, PYTHON)
    next_command = f"trysquare mine {SCENARIO}"

    assert trysquare("init", "--from-history").output.endswith(f"{next_command}\n")
    assert next_command in trysquare("validate", SCENARIO, status=1)
    assert next_command in trysquare("run", SCENARIO, "-o", "experiments", status=1)


def test_outside_a_repository_it_writes_nothing(tmp_path):
    assert "Run this in your repository" in trysquare("init", "--from-history", status=1)
    assert not list(tmp_path.iterdir())


def test_it_is_not_the_demo():
    assert "Give one of" in trysquare("init", "--from-history", "--demo", status=2)


@pytest.mark.slow
@pytest.mark.parametrize("runner", PROJECTS)
def test_the_commands_that_it_prints_lead_to_a_rehearsal_with_nothing_edited(tmp_path, monkeypatch, runner):
    if runner == "go":
        program("gotestsum")
    start, change = PROJECTS[runner]
    commit = History(tmp_path, start).commit("Add up properly", change)
    for name, value in REAL_ENVIRONMENT.items():  # What the installers need to reach their registries.
        if name.upper().startswith(("PIP_", "NPM_CONFIG_")) or "CERT" in name or name == "PATH":
            monkeypatch.setenv(name, value)

    words = ["init", "--from-history"]
    for _ in ("init", "mine", "run"):
        words = trysquare(*words).output.splitlines()[-1].split()[1:]

    assert commit in (tmp_path / "experiments/scenarios/history/suite.toml").read_text()
    (measures,) = tmp_path.glob("experiments/*/measures.json")
    scores = [row["metrics"] for row in json.loads(measures.read_text())]
    assert {(each["solved"], each["no_regression"]) for each in scores} == {(False, True)}
