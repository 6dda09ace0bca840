"""The advice that goes with a dropped commit fits the runner, and what it printed."""

import pytest

from tests.histories import make_minable
from tests.mining.test_mine import mine
from trysquare.scoring.tests.check import cause_shown, why_the_fix_is_unseen


@pytest.mark.parametrize(
    ("output", "advice"),
    [
        (
            "SyntaxError: The requested module 'node:util' does not provide an export named 'styleText'",
            "another version of Node",
        ),
        ("warn: This version of pnpm requires at least Node.js v22.13\nCannot find module 'a'", "of Node"),
        ("sh: 1: vitest: not found", "`vitest` was not found"),
        ("bash: line 1: pnpm: command not found\n", "`pnpm` was not found"),
        ("E   ModuleNotFoundError: No module named 'yaml'", "Python cannot import `yaml`"),
        ("Error: Cannot find module '../dist/index.mjs'", "Node cannot find `../dist/index.mjs`"),
        ("Error: connect ECONNREFUSED 127.0.0.1:5432", "cannot reach a host"),
        ("No test files found, exiting with code 1", "found no test"),
    ],
)
def test_a_known_fault_in_the_output_is_named(output, advice):
    assert advice in cause_shown(output)


@pytest.mark.parametrize("output", ["3 passed", "KeyError: not found", "ok 1 - 404: not found"])
def test_other_output_gets_no_diagnosis(output):
    assert cause_shown(output) is None


@pytest.mark.parametrize(
    ("command", "output", "pip", "build"),
    [
        ("node_modules/.bin/vitest run", "", False, True),
        ("make test", " RUN  vitest v3", False, True),
        (".venv/bin/python -m pytest tests/node", "", True, False),
        ("gotestsum ./...", "", False, False),
    ],
)
def test_only_python_is_told_of_pip(command, output, pip, build):
    advice = why_the_fix_is_unseen(command, output)
    assert ("pip install -e" in advice) is pip
    assert ("dist/" in advice) is build


def test_a_drop_in_a_javascript_project_names_node_and_not_pip(lab):
    test = 'import { fromTheFuture } from "node:util";\n'
    make_minable(lab).commit("Add a", {"a.mjs": "export const a = 1;\n", "a.test.mjs": test})
    lab.scenario["task"]["test_command"] = "node --test"

    done = mine(lab, status=1)

    assert "pip install" not in done
    assert "needs another version of Node" in done
