"""For any scenario, the site builds and shows the decision that the gate exits with."""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass

import pytest
import tomli_w

from tests.experiment.gate.views import decision_on_the_page, gate
from tests.lab import make_repository, trysquare, write
from tests.site.archives import make_matrix, put, rows_of
from trysquare.archive import inputs, layout
from trysquare.archive.matrix import Matrix
from trysquare.archive.store import Store
from trysquare.masking import Secrets
from trysquare.scenario.load import load_scenario
from trysquare.scenario.schema import COSTS

SCENARIOS = 36
STATUS = {"no worse": 0, "refused": 1, "worse": 3, "undecided": 4}
CELLS = ("base", "one", "two")
CRITERIA = ["ok", "ok", "ok", "ok", "size", "size", *COSTS]
EDITS = ["edit a cell", "edit the reference", "drop a cell", "add a cell", "change the margin"]


@dataclass(frozen=True)
class Drawn:
    name: str
    criterion: str
    better: str
    over: str
    validity: list
    tasks: int
    repetitions: int
    edit: str | None

    @property
    def must_be_refused(self):
        is_stale = self.edit not in (None, "drop a cell")
        rewards_spending = self.criterion in COSTS and self.better == "higher"
        return is_stale or rewards_spending or self.criterion in self.validity


def draw_scenario(number, dice):
    criterion = CRITERIA[number % len(CRITERIA)]
    over = dice.choice(["runs", "runs", "runs", "tasks"])
    tasks, repetitions = dice.choice([(1, 1), (1, 2), (1, 5), (1, 8), (1, 8), (2, 1), (2, 4)])
    return Drawn(
        name=f"s{number}",
        criterion=criterion,
        better=dice.choice(
            ["lower", "lower", "lower", "higher"] if criterion in COSTS else ["lower", "higher"]
        ),
        over=over,
        validity=dice.choice([[], [], [], ["built"], ["built"], ["ok"]]),
        tasks=10 if over == "tasks" else tasks,
        repetitions=1 if over == "tasks" else repetitions,
        edit=dice.choice([*EDITS, "drop a cell", *[None] * 7]),
    )


def scenario_table(drawn):
    table = {
        "task": {"repo": "app", "etalon": "v1", "prompt": "Do it now."},
        "agent": {"provider": "acme", "model": "m-1", "thinking": "off"},
        "protocol": {"repetitions": drawn.repetitions},
        "variants": {cell: {"context": f"Follow {cell} now."} for cell in CELLS},
        "validation": [{"mode": "script", "command": "score.sh", "metrics": ["ok", "built", "size"]}],
        "verdict": {
            "criterion": drawn.criterion,
            "reference": "base",
            "validity": drawn.validity,
            "over": drawn.over,
            "better": drawn.better,
            "margin": 0.5 if drawn.criterion == "ok" else 3,
        },
    }
    if drawn.tasks > 1:
        table["tasks"] = {f"t{number}": {} for number in range(drawn.tasks)}
    return table


def apply_edit(edit, table):
    variants = table["variants"]
    match edit:
        case "edit a cell":
            variants["one"]["context"] = "Follow another rule."
        case "edit the reference":
            variants["base"]["context"] = "Follow another rule."
        case "drop a cell":
            del variants["two"]
        case "add a cell":
            variants["three"] = {"context": "Follow a new rule."}
        case "change the margin":
            table["verdict"]["margin"] /= 2


def make_up_runs(scenario, archive, commit, dice):
    """Writes the matrix that a launch of the scenario might have left, with no agent and no validator."""
    size, tasks = scenario.protocol.repetitions, list(scenario.tasks)
    path = make_matrix(archive, scenario.name, CELLS, size, tasks, metrics=("ok", "built", "size"))
    rates = {cell: dice.choice([0, 0.5, 1, 1]) for cell in CELLS}
    costs = {cell: dice.choice([10, 10, 30]) for cell in CELLS}
    rows = rows_of(path)
    for number, row in enumerate(rows):
        cost = costs[row["cell"]] + dice.randrange(2)
        is_first = number == 0  # One run that counts, or there would be no report at all.
        row["metrics"] = {
            "ok": is_first or dice.random() < rates[row["cell"]],
            "built": is_first or dice.random() < 0.8,
            "size": cost,
        }
        row["usage"] = {"input": cost, "cacheRead": cost, "output": cost, "turns": cost, "cost": cost}
        row["duration"] = cost
        del row["ended"]
    put(path / layout.MEASURES, rows)
    store, arms = Store(Matrix.read(path)), [arm.with_settings(commit=commit) for arm in scenario.arms]
    for arm in arms:
        inputs.keep_arm(store, arm, Secrets())
    put(path / layout.DESIGN, inputs.design_of(scenario).model_dump())
    ledger = json.loads((path / layout.LEDGER).read_bytes())
    put(path / layout.LEDGER, ledger | {"cells": {arm.key: arm.digest for arm in arms}})
    return path


@pytest.mark.slow
def test_the_site_agrees_with_the_gates_status_and_its_markdown(tmp_path):
    dice, archive = random.Random(24), tmp_path / "experiments"
    commit = make_repository(tmp_path / "repo", {"app.py": "a = 1\n"})
    config = {"repos": {"app": "repo"}, "defaults": {"workdir": "work", "draws": 1000}}
    write(
        tmp_path, {"trysquare.toml": tomli_w.dumps(config), "experiments/scenarios/score.sh": "#!/bin/sh\n"}
    )
    matrices = {}
    for number in range(SCENARIOS):
        drawn = draw_scenario(number, dice)
        file, table = archive / "scenarios" / f"{drawn.name}.toml", scenario_table(drawn)
        file.write_text(tomli_w.dumps(table))
        matrices[make_up_runs(load_scenario(file), archive, commit, dice)] = drawn
        apply_edit(drawn.edit, table)
        file.write_text(tomli_w.dumps(table))

    trysquare("site", archive, "--out", tmp_path / "public")

    decisions = Counter()
    for matrix, drawn in matrices.items():
        markdown = gate(matrix, "markdown")
        decision, explained = decision_on_the_page(tmp_path / "public", matrix)
        assert markdown.status == STATUS[decision], drawn
        assert f" {decision.capitalize()}" in markdown.stdout.splitlines()[0], drawn
        if drawn.must_be_refused:
            assert decision == "refused", drawn
        elif drawn.criterion != "ok":  # Only a rate can lack room to worsen.
            assert decision != "refused", drawn
        assert explained.startswith("OK to merge") == (markdown.status == 0), drawn
        for line in markdown.stdout.replace("\\", "").splitlines():
            if line.startswith(("#### ", "- Result: ", "- Range: ", "- Also: ", "- Cost: ", "- Note: ")):
                assert re.sub(r"^#### |^- \w+: ", "", line) in explained, drawn
        decisions[decision] += 1
    assert min(decisions[each] for each in STATUS) >= 2
    assert {drawn.edit for drawn in matrices.values()} == {*EDITS, None}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cost", "shown"), [("price", "$7"), ("turns", "7"), ("in", "7"), ("duration", "7 s")]
)
def test_two_runs_side_by_side_are_headed_by_a_cost_that_is_the_criterion(tmp_path, cost, shown):
    path = make_matrix(tmp_path / "experiments", cells=("base", "rule"), repetitions=1)
    rows = rows_of(path)
    for row, amount in zip(rows, (3, 7), strict=True):
        row |= {"usage": {"input": amount, "output": 1, "turns": amount, "cost": amount}, "duration": amount}
        del row["ended"]
    put(path / layout.MEASURES, rows)
    put(path / layout.DESIGN, json.loads((path / layout.DESIGN).read_bytes()) | {"criterion": cost})
    trysquare("site", path.parent, "--out", tmp_path / "public")
    assert (
        f"<h2>{cost}: {shown}</h2>" in (tmp_path / "public/matrices" / path.name / "task-1.html").read_text()
    )
