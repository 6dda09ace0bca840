"""`trysquare init`, and what a new user meets first: the demo, the help and completion."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib

import click
import pytest
import yaml

from tests.lab import git, make_repository, snapshot, trysquare, write
from trysquare import __version__, load
from trysquare.agents.pi.agent import Pi
from trysquare.agents.pi.program import PACKAGE as PI
from trysquare.cli import main

SCENARIO = "experiments/scenarios/rule.toml"
PAGES = ".github/workflows/trysquare-pages.yml"
PACKAGE = {
    "src/adding.py": "def add(a, b):\n    return a + b\n",
    "tests/test_adding.py": "from adding import add\n\ndef test_add():\n    assert add(1, 1) == 2\n",
}


def doit(folder, *words):
    argv = [sys.executable, "-m", "trysquare", "doit", *words]
    done = subprocess.run(argv, cwd=folder, input="", capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def read(path):
    return tomllib.loads(path.read_text("utf-8"))


def measured(folder):
    """The rows of a small rehearsal, which must reach a verdict."""
    trysquare("run", folder / SCENARIO, "-o", folder / "experiments", "--repetitions", 1)
    (matrix,) = (folder / "experiments").glob("rule_*_n1")
    assert ("rule", "in_scope") in {(each.cell, each.measure) for each in load(matrix).verdicts}
    return json.loads((matrix / "measures.json").read_bytes())


@pytest.mark.slow
def test_in_a_repository_it_measures_the_current_commit(tmp_path, registries):
    commit = make_repository(tmp_path, PACKAGE, tag=None)
    write(tmp_path, {"src/adding.py": "raise SystemExit('not committed')\n"})
    folder = tmp_path / "evaluation/agents"

    assert commit[:12] in trysquare("init", folder)

    assert read(folder / "trysquare.toml")["repos"] == {"project": "../.."}
    assert read(folder / SCENARIO)["task"]["etalon"] == commit
    rows = measured(folder)
    assert {row["reasons"]["tests"] for row in rows} == {"1 passed"}
    assert all(row["metrics"]["delivered"] for row in rows)
    assert all(row["metrics"]["in_scope"] == ("STRAY.md" not in row["metrics"]["changed"]) for row in rows)


@pytest.mark.slow
def test_outside_a_repository_it_measures_an_example(tmp_path):
    assert "No git repository" in trysquare("init", tmp_path)
    assert all(row["metrics"]["tests"] for row in measured(tmp_path))


def test_a_repository_with_no_commit_is_refused(tmp_path):
    git(tmp_path, "init", "-q")
    assert "Commit your code" in trysquare("init", tmp_path, status=1)
    assert os.listdir(tmp_path) == [".git"]


@pytest.mark.parametrize(("marker", "command"), [("package.json", "npm test"), ("go.mod", "go test ./...")])
def test_the_test_command_follows_the_repository(tmp_path, marker, command):
    make_repository(tmp_path, {marker: ""})
    trysquare("init", tmp_path)
    assert read(tmp_path / SCENARIO)["task"]["test_command"] == command


def test_it_names_its_files_that_git_ignores(tmp_path):
    make_repository(tmp_path, {".gitignore": "/site\n"})
    said = trysquare("init", tmp_path)
    assert "git ignores site/.gitignore, site/conf.py, site/index.md." in said
    assert "`git check-ignore -v site/.gitignore`" in said


@pytest.mark.parametrize("flags", [[], ["--demo"]])
def test_it_overwrites_nothing(tmp_path, flags):
    own = {"dodo.py": b"# Mine.\n", "trysquare.toml": b"", ".gitignore": b"build/\n"}
    write(tmp_path, own)

    done = trysquare("init", tmp_path, *flags)

    written = snapshot(tmp_path)
    assert own.items() < written.items()
    assert all(f"kept as it is: {name}" in done for name in own)
    assert "Its [repos] table needs" in done
    assert not [name for name, content in written.items() if re.search(rb"@[A-Z_]+@", content)]
    assert "none was overwritten" in trysquare("init", tmp_path, *flags, status=1)
    assert snapshot(tmp_path) == written


@pytest.mark.slow
def test_the_pages_workflow_uploads_the_site_and_measures_nothing(tmp_path):
    trysquare("init", tmp_path)
    workflow = (tmp_path / PAGES).read_text("utf-8")
    assert re.findall(r"run: doit (.*)", workflow) == ["site"]
    assert f"{PI}@{Pi.default_version} " in workflow

    doit(tmp_path, "site")

    assert (tmp_path / re.search(r" path: (.*)", workflow)[1] / "index.html").is_file()


@pytest.mark.parametrize("flags", [[], ["--demo"], ["--from-history"]])
def test_it_names_every_file_that_it_writes_and_no_push_publishes(tmp_path, flags):
    make_repository(tmp_path, PACKAGE)
    before = snapshot(tmp_path)

    said = trysquare("init", tmp_path, *flags)

    written = snapshot(tmp_path).keys() - before.keys()
    assert written == {line.strip() for line in said.output.splitlines() if re.fullmatch(r"  \S+", line)}
    assert "Pages are public, even for a private repository" in said
    # BaseLoader keeps the key `on` a word, where YAML 1.1 makes it true.
    workflow = yaml.load((tmp_path / PAGES).read_bytes(), yaml.BaseLoader)
    assert list(workflow["on"]) == ["workflow_dispatch"]
    assert workflow["on"]["workflow_dispatch"]["inputs"]["publish"]["default"] == "false"
    assert workflow["jobs"]["deploy"]["if"] == "inputs.publish"


def test_the_version_is_printed():
    assert trysquare("--version").output == f"trysquare, version {__version__}\n"


@pytest.mark.slow
def test_the_demo_reports_on_rules_and_stops_early_with_the_section_that_matters(tmp_path):
    trysquare("init", "--demo", tmp_path)

    printed = doit(tmp_path, "run")

    for finding in ("the file changes this", "followed without the file", "not followed", "no check"):
        assert finding in printed
    assert "A look stops without Testing after 3 repetitions of 10." in printed
    assert "A look stops without Style after 7 repetitions of 10." in printed
    (matrix,) = (tmp_path / "experiments").glob("trim_*_n10")
    trysquare("gate", matrix, "--cell", "without Style", "--allow", "simulated")
    trysquare("gate", matrix, "--cell", "without Testing", "--allow", "simulated", status=3)
    assert "unittest" in trysquare("explain", matrix)
    assert "without Testing lowers solved" in (matrix / "synthesis.md").read_text("utf-8")
    assert "without Testing</b> is worse than" in (tmp_path / "site/_build/html/index.html").read_text(
        "utf-8"
    )
    before = snapshot(tmp_path / "experiments"), snapshot(tmp_path / "site")
    assert doit(tmp_path, "run").splitlines() == [
        "-- measure:rules",
        "-- measure:trim",
        "-- rescore:rules",
        "-- rescore:trim",
        "-- site",
    ]
    assert (snapshot(tmp_path / "experiments"), snapshot(tmp_path / "site")) == before


@pytest.mark.parametrize("name", main.commands)
def test_a_commands_help_has_an_example_that_parses(name):
    example = trysquare(name, "--help").output.partition("Example:\n")[2].splitlines()[0]
    words = shlex.split(example.partition(" > ")[0])
    assert words[:2] == ["trysquare", name]
    main.commands[name].make_parser(click.Context(main.commands[name])).parse_args(words[2:])


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("trysquare re", ["rebuild", "render", "replay"]), ("trysquare init --d", ["--demo", "--describe"])],
)
def test_bash_completes(typed, offered):
    script = f"""
        eval "$(_TRYSQUARE_COMPLETE=bash_source trysquare)"
        COMP_WORDS=({typed}) COMP_CWORD={typed.count(" ")}
        _trysquare_completion trysquare
        echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(["bash", "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == offered, done.stderr
