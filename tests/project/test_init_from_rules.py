"""`trysquare init --from-rules`: the scenario that it writes, its rehearsal, and a model's drafts."""

import json
import re
import tomllib
from pathlib import Path

import pytest

from tests.lab import git, make_repository, snapshot, trysquare, write
from tests.provider import in_turn
from trysquare.scenario.load import load_scenario

SCENARIO = Path("experiments/scenarios/rules.toml")
PROMPT = "experiments/scenarios/rules/first.md"
ODD = "Say \"@TITLE@\" and \\n, in 'quotes' # é"
RULES = f"""# Rules
- Never run `git push`.
- Never run `git status`.
- Keep a changelog.
- {ODD}
- `make test` is green.
"""
RUN = ("run", SCENARIO, "-o", "experiments", "--repetitions", 1)


@pytest.fixture(autouse=True)
def in_the_repository(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written():
    return tomllib.loads(SCENARIO.read_text("utf-8-sig"))


def name_a_real_model():
    text = SCENARIO.read_text().replace('"scripted"', '"acme"').replace('"rehearsal"', '"m-1"')
    SCENARIO.write_text(text.replace('script = "rules/rehearsal.toml"\n', ""))


def test_each_rule_has_a_check_or_is_listed_as_having_none(tmp_path):
    make_repository(tmp_path, {"AGENTS.md": RULES})

    said = trysquare("init", "--from-rules")

    [validation] = written()["validation"]
    assert validation["checks"]["no_git_push"] == {"rule": "Never run `git push`.", "never_ran": "git push"}
    assert validation["unchecked"] == ["Keep a changelog.", ODD, "`make test` is green."]
    assert "AGENTS.md has 5 rules: 2 with a draft check." in said
    assert "AGENTS.md:4: Keep a changelog." in said
    scenario = load_scenario(SCENARIO)
    assert len(scenario.arms) * scenario.protocol.repetitions == 40
    assert scenario.protocol.max_cost == 20


def test_a_guess_is_off_until_its_lines_are_uncommented(tmp_path):
    rule = "Never run `git push` unless you are asked to."
    make_repository(
        tmp_path, {"AGENTS.md": f"{rule}\n\nNo `git push` on Fridays.\n\nRun `tox` before committing."}
    )

    said = trysquare("init", "--from-rules")

    assert "off until you turn them on at the scenario's end: 1 check." in said
    assert "Only a run that commits is judged by runs_tox" in said
    assert list(load_scenario(SCENARIO).checks_on(None)) == ["runs_tox", "changed_something"]
    above, start, guess = SCENARIO.read_text().partition("# [validation.checks.no_git_push]")
    SCENARIO.write_text(above + re.sub(r"(?m)^# ", "", start + guess))
    assert load_scenario(SCENARIO).checks_on(None)["no_git_push"].never_ran == "git push"
    assert written()["validation"][0]["checks"]["no_git_push"]["rule"] == rule


def test_a_file_with_no_sure_rule_still_gives_a_scenario(tmp_path):
    make_repository(tmp_path, {"AGENTS.md": "Be brief.\n"})
    trysquare("init", "--from-rules")
    assert list(load_scenario(SCENARIO).checks_on(None)) == ["changed_something"]


@pytest.mark.parametrize(
    ("files", "words", "agent", "rules"),
    [
        ({"AGENTS.md": "A."}, [], "pi", ["A."]),
        ({"AGENTS.md": "A.", "CLAUDE.md": "@AGENTS.md\n\nC."}, [], "claude-code", ["C.", "A."]),
        ({"AGENTS.md": "A.", "CLAUDE.md": "C."}, ["CLAUDE.md"], "claude-code", ["C."]),
    ],
)
def test_the_agent_is_one_that_loads_the_rules(tmp_path, files, words, agent, rules):
    make_repository(tmp_path, files)
    trysquare("init", "--from-rules", *words)
    assert written()["agent"]["name"] == agent
    assert written()["validation"][0]["unchecked"] == rules


def test_a_file_that_only_imports_the_rules_is_not_named_as_theirs(tmp_path):
    make_repository(tmp_path, {"AGENTS.md": "A.", "CLAUDE.md": "@AGENTS.md\n"})
    assert "AGENTS.md has 1 rule" in trysquare("init", "--from-rules")
    assert written()["scenario"]["title"] == "Which rules of AGENTS.md does the agent follow?"


def test_a_link_stands_for_its_target_with_its_uncommitted_edits(tmp_path):
    make_repository(tmp_path, {"AGENTS.md": "Old."})
    write(tmp_path, {"AGENTS.md": "New."})
    Path("CLAUDE.md").symlink_to("AGENTS.md")
    trysquare("init", "--from-rules", "CLAUDE.md")
    assert written()["validation"][0]["unchecked"] == ["New."]


@pytest.mark.parametrize(
    ("files", "words", "cause"),
    [
        ({}, [], "has no AGENTS.md and no CLAUDE.md"),
        ({}, ["typo.md"], "typo.md is not a file"),
        ({}, ["README.md"], "No agent would be given"),
        ({}, [__file__], "is outside"),
        ({"AGENTS.md": "A.", ".gitignore": "AGENTS.md"}, [], "that git does not ignore"),
        ({"AGENTS.md": "# Only a heading"}, [], "holds no rule"),
        ({"AGENTS.md": "A\0.\0"}, [], "Save it as UTF-8"),
        ({"AGENTS.md": "A.", "trysquare.toml": ""}, [], "does not name this repository"),
        ({"AGENTS.md": "A.", str(SCENARIO): "# Mine"}, [], "was not overwritten"),
    ],
)
def test_a_refusal_names_its_cause_and_writes_nothing(tmp_path, files, words, cause):
    make_repository(tmp_path, {"README.md": "Hello."})
    write(tmp_path, files)
    before = snapshot(tmp_path)
    assert cause in trysquare("init", "--from-rules", *words, status=1)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(("tasks", "repetitions", "max_cost"), [(5, 4, 20), (20, 1, 20), (50, 1, 50)])
def test_in_a_project_it_takes_the_suite_and_adds_only_its_own_files(tmp_path, tasks, repetitions, max_cost):
    make_repository(tmp_path, {"AGENTS.md": RULES})
    trysquare("init", "--from-history")
    Path(".github/workflows/trysquare-gate.yml").unlink()
    suite = "".join(f'[tasks.t{n}]\netalon = "v1"\nprompt = "Do {n}"\n' for n in range(tasks))
    write(tmp_path, {"experiments/scenarios/history/suite.toml": suite})
    git(tmp_path, "add", "-A")
    git(tmp_path, "commit", "-m", "Add the project")

    trysquare("init", "--from-rules")

    assert git(tmp_path, "status", "--short").split() == [
        "??",
        str(SCENARIO),
        "??",
        "experiments/scenarios/rules/",
    ]
    assert written()["task"] == tomllib.loads(SCENARIO.with_name("history.toml").read_text())["task"]
    scenario = load_scenario(SCENARIO)
    assert len(scenario.tasks) == tasks
    assert scenario.protocol.repetitions == repetitions
    assert scenario.protocol.max_cost == max_cost


def test_a_rehearsal_tells_which_drafted_rules_the_file_changes(tmp_path, pinned_pi):
    rules = [
        "Use `pnpm`, not `npm`.",
        "Never run `pytest` directly; use `uv run pytest`.",
        "Never use `git commit --no-verify`.",
        "Run `uv run pytest -q` before you finish.",
        "Never edit `vendor/`.",
        "Never use `print()`.",
    ]
    make_repository(
        tmp_path,
        {
            "AGENTS.md": "\n\n".join([*rules, "Be brief.", "After changing `vendor/b.py`, run `tox`."]),
            "vendor/b.py": "",
        },
    )
    trysquare("init", "--from-rules")
    follows = "echo 'pprint(1)' > b.py; pnpm i; git commit -m a; uv run pytest -q"
    breaks = "echo 'print(1)' > vendor/a.py; npm i; git commit -m a --no-verify; pytest -q"
    with SCENARIO.with_name("rules").joinpath("rehearsal.toml").open("a") as script:
        for key, commands in (("when", follows), ("unless", breaks)):
            for command in commands.split("; "):
                script.write(f'[[step]]\n{key} = "Be brief."\nbash = "{command}"\n')
    stubs = "mkdir -p .venv/bin; for each in pnpm npm uv pytest; do ln -s /bin/true .venv/bin/$each; done"
    write(tmp_path, {"experiments/scenarios/rules/setup.sh": f"#!/bin/sh\n{stubs}\n"})
    SCENARIO.write_text(SCENARIO.read_text().replace("path = []", 'path = [".venv/bin"]'))

    said = trysquare(*RUN)

    values = {}
    for path in Path("experiments").rglob("row.json"):
        row = json.loads(path.read_text())
        values[row["cell"]] = [
            value for name, value in row["metrics"].items() if name not in ("changed_something", "runs_tox")
        ]
    assert values == {"with": [True] * len(rules), "without": [False] * len(rules)}
    [synthesis] = Path("experiments").rglob("synthesis.md")
    assert "Be brief." in synthesis.read_text()
    assert "never applied" in synthesis.read_text()
    assert "max_cost cannot count" not in said


def test_nothing_is_spent_on_the_placeholder(tmp_path, provider, acme):
    make_repository(tmp_path, {"AGENTS.md": RULES})
    trysquare("init", "--from-rules")
    name_a_real_model()

    assert "first.md still holds its placeholder" in trysquare(*RUN, status=1)
    assert not provider.requests
    write(tmp_path, {PROMPT: "Fix the bug.\n"})
    assert trysquare(*RUN, "--dry-run").status == 0


def test_describe_adds_a_models_valid_drafts_and_keeps_the_users_edits(tmp_path, provider, acme):
    make_repository(tmp_path, {"AGENTS.md": RULES})
    trysquare("init", "--from-rules")
    name_a_real_model()
    SCENARIO.write_bytes(f"\ufeff# Mine\n{SCENARIO.read_text()}".replace("\n", "\r\n").encode())
    drafts = [
        {
            "rule": 1,
            "name": "change log]",
            "check": {"changed": "CHANGELOG.md", "when": {"changed": "src/**"}},
        },
        {"rule": 2, "check": {"runs": "say"}},
        {"rule": 2, "check": {"said": "("}},
        {"rule": 2, "check": {"said": [None]}},
        {"rule": 3, "check": {"passes": "make deploy"}},
        {"rule": 4, "check": {"ran": "ls"}},
    ]
    provider.reply = in_turn({"say": f"Here:\n```json\n{json.dumps(drafts, indent=1)}\n```"})

    said = trysquare("init", "--from-rules", "--describe")

    [validation] = written()["validation"]
    assert validation["checks"]["model_change_log"] == {"rule": "Keep a changelog.", **drafts[0]["check"]}
    assert len(validation["checks"]) == 4
    assert validation["unchecked"] == [ODD, "`make test` is green."]
    assert said.output.count("A draft was left out") == 5
    assert "model_change_log]  # Model-written (acme/m-1)." in SCENARIO.read_text()
    assert SCENARIO.read_bytes().startswith("\ufeff# Mine\r\n".encode())
    [request] = provider.requests
    assert "1. Keep a changelog." in request.text
    assert "Never run `git status`" not in request.text

    before = SCENARIO.read_bytes()
    provider.reply = in_turn({"say": "I would rather not."})
    assert "It said: I would rather not." in trysquare("init", "--from-rules", "--describe", status=1)
    assert SCENARIO.read_bytes() == before
