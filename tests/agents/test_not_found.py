"""Commands that were not found are counted for each cell, beside the finding and in the gate."""

import json
import subprocess

import pytest

from tests.agents.bench import BUILT_IN, among
from tests.lab import write
from tests.provider import in_turn
from trysquare.agents.transcript import ToolUse, Transcript
from trysquare.execution.attempt import commands_not_found


def not_found_by(line, folder):
    done = subprocess.run(["bash", "-c", line], cwd=folder, capture_output=True, text=True)
    use = ToolUse("bash", {}, shell=line, result=done.stdout + done.stderr)
    return commands_not_found(Transcript(events=[use]), b"")


@pytest.mark.parametrize(
    "line",
    [
        "absent test",
        "absent test 2>&1 | tail",
        "eval 'absent test'",
        "sh -c absent",
        "env A=1 absent",
        "timeout 5 absent",
        "./by-shebang",
        "./by-script",
        ".venv/bin/absent",
        "cat by-script; ./by-script | tail",
    ],
)
def test_each_way_to_start_a_missing_command_is_seen(line, tmp_path):
    write(tmp_path, {"by-shebang": "#!/usr/bin/env absent\n", "by-script": "#!/bin/sh\nexec absent\n"})

    assert not_found_by(line, tmp_path) == ["absent"]


def test_a_program_that_only_prints_may_be_missing_too(tmp_path):
    assert not_found_by("PATH=/nowhere rg TODO", tmp_path) == ["rg"]
    assert not_found_by("PATH=/nowhere sed -n 1p app.py", tmp_path) == ["sed"]


@pytest.mark.parametrize(
    "line",
    [
        "cat old.log",
        "pwd; find . -name '*.log'; cat old.log | sort",
        "git status; git diff --no-index /dev/null old.log",
        "ls absent",
        "which absent",
        "wc < absent",
        "wc .venv/bin/absent",
    ],
)
def test_other_errors_and_old_logs_are_not(line, tmp_path):
    write(tmp_path, {"old.log": "bash: line 1: pnpm: command not found\n"})

    assert not_found_by(line, tmp_path) == []


def test_the_finding_and_the_gate_count_them_for_each_cell(lab):
    lab.agent("echo 'a = 2' > app.py; absent; grep -qs RULE AGENTS.md && also-absent")
    lab.scenario["protocol"]["repetitions"] = 2
    lab.scenario["verdict"] |= {"better": "higher", "margin": 0.1}
    caution = (
        "Commands were not found: absent in 2 of 2 runs of base; absent, also-absent in 2 of 2 runs of rule."
    )

    lab.run()

    assert lab.row("rule")["missing_commands"] == ["absent", "also-absent"]
    assert caution in lab.synthesis
    assert caution in lab.cli("gate", lab.matrix, status=None)


@among(BUILT_IN)
def test_each_agents_session_tells_them(agent, lab, provider):
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": "absent-hook"}]}]}
    lab.commit({".claude/settings.json": json.dumps({"hooks": hooks})})
    provider.reply = in_turn({"bash": "absent test"})

    lab.run()

    assert lab.row()["missing_commands"] == (
        ["absent", "absent-hook"] if agent == "claude-code" else ["absent"]
    )
