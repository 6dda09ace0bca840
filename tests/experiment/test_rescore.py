"""Validators, and scoring again."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.lab import git, snapshot, write


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('return {"ruled": float("nan"), "delivered": True}', '"ruled" is null or not finite'),
        ('return {"ruled": None, "delivered": True}', '"ruled" is null or not finite'),
        ('return {"delivered": True}', '"ruled" is missing'),
        ('return {"ruled": "false", "delivered": True}', 'criterion "ruled" must be a boolean or a number'),
        ('return {"ruled": "n/a" if "ruled.txt" in run.touched else 3, "delivered": True}', "mixed type"),
        ('return {"ruled": True if "ruled.txt" in run.touched else 0, "delivered": True}', "mixed type"),
        ('return {"ruled": True, "delivered": 1}', 'validity metric "delivered" must be a boolean'),
        ("raise CannotJudge('no compiler')", "no compiler"),
        ("run.touchd", "(score.py, line 5)"),
        ("import os; os._exit(0)", "printed nothing"),
        ("import time; time.sleep(600)", "did not finish in 2 s"),
        ("while True: print('x' * 100000)", "limit of 8 MiB"),
    ],
)
def test_a_bad_answer_is_never_a_verdict_and_the_message_names_the_run(lab, body, message):
    lab.validator(body)
    lab.scenario["verdict"]["validity"] = ["delivered"]
    lab.scenario["validation"][0]["timeout"] = 2 if "sleep" in body else 60
    done = lab.run(status=1)
    assert any(message in line and lab.row()["id"] in line for line in done.output.splitlines()), done.output
    assert lab.synthesis is None and lab.paid == 2


def test_an_unjudged_metric_shrinks_its_own_denominator_and_no_other(lab):
    lab.validator(
        'return {"ruled": True if run.context["repetition"] else Metric.unjudged("n/a"), "delivered": True}'
    )
    lab.run("--repetitions", 2)
    assert re.search(r"\| base +\| 1/1 +\| 2/2 ", lab.synthesis)


def test_an_undeclared_metric_is_stored_overrides_nothing_and_can_be_declared_later(lab):
    lab.validator('return {"other": True, "ruled": "usurped", "later": False}', "second.py")
    lab.scenario["validation"].append({"mode": "script", "command": "second.py", "metrics": ["other"]})
    lab.run()
    assert lab.row()["metrics"]["ruled"] is False
    lab.scenario["validation"][1]["metrics"] += ["later"]
    lab.render()
    assert "later" in lab.synthesis
    published = lab.synthesis
    lab.scenario["validation"][1]["metrics"] += ["never"]
    assert 'no value for the metric "never"' in lab.render(status=1)
    assert lab.synthesis == published


def test_scoring_again_unchanged_changes_no_byte(lab):
    lab.validator(
        'return {"ruled": run.response == "Done.", "delivered": run.prompt == "Do it.\\n", "at": run.repo}'
    )
    lab.run()
    before = snapshot(lab.matrix)
    shutil.rmtree(lab.workdir)
    assert "Nothing changed" in lab.replay("--rescore")
    assert (
        snapshot(lab.matrix) == before
        and lab.row()["metrics"]["ruled"] is lab.row()["metrics"]["delivered"] is True
    )


def test_a_rescore_changes_scores_alone_and_says_what_changed(lab):
    lab.run()
    before = lab.rows
    lab.validator('return {"ruled": True, "delivered": True, "touched": run.touched}')
    assert "ruled: 1 run changed in base (0/1 -> 1/1)" in lab.replay("--rescore")
    for old, new in zip(before, lab.rows, strict=True):
        assert {key for key in old if old[key] != new[key]} <= {"metrics", "scored_by"}
    assert lab.paid == 2


def test_a_rescore_uses_what_was_measured_whatever_the_scenario_has_become(lab):
    lab.run()
    lab.commit({"app.py": "moved\n"})
    lab.write({"rule.md": "reworded"})
    lab.validator(
        'rule = run.repo / "AGENTS.md"\n'
        'return {"ruled": rule.exists() and rule.read_text() == "RULE\\n", "delivered": run.sources_at_etalon("*.py") == "a = 1\\n"}'
    )
    lab.replay("--rescore")
    assert lab.row("rule")["metrics"] == {"ruled": True, "delivered": True}


def test_a_crash_in_a_rescore_leaves_no_stale_synthesis_and_is_mended_for_free(lab):
    lab.run()
    good, published = (lab.folder / "score.py").read_text(), snapshot(lab.matrix)
    lab.validator("raise ValueError('oops')")
    lab.replay("--rescore", status=1)
    assert lab.synthesis is None and "oops" in (lab.run_folder() / "validation/script.stderr").read_text()
    lab.write({"score.py": good})
    lab.run("--resume")
    assert snapshot(lab.matrix) == published and lab.paid == 2


def test_an_unreachable_repository_changes_nothing(lab):
    lab.run()
    before = snapshot(lab.matrix)
    lab.repo.rename(lab.root / "gone")
    lab.validator('return {"ruled": True, "delivered": True}')
    assert "does not exist" in lab.replay("--rescore", status=1)
    assert snapshot(lab.matrix) == before
    lab.render()


def test_no_synthesis_mixes_two_versions_of_a_validator(lab):
    lab.run()
    lab.validator('return {"ruled": True, "delivered": True}')
    assert "different versions" in lab.cli(
        "replay", lab.run_folder(), "--scenario", lab.path, "--rescore", status=1
    )
    assert lab.synthesis is None


def test_replay_leaves_trees_and_contexts_and_prints_where(lab):
    lab.run()
    printed = lab.cli("replay", lab.run_folder("rule"), "--scenario", lab.path).output
    context = json.loads(Path(printed.split()[-1]).read_text())
    assert Path(context["repo"], "ruled.txt").exists() and context["touched"] == ["app.py", "ruled.txt"]
    assert git(context["etalon"]["checkout"], "show", "v1:app.py") == "a = 1"
    assert Path(context["repo"]).parents[1].stat().st_mode & 0o077 == 0


def test_doit_rescore_follows_a_validator_its_modules_and_its_depends_and_no_others(lab):
    lab.write({"lib/helper.py": "VALUE = False\n", "expected.txt": "no"})
    lab.validator(
        'import sys, pathlib\nhere = pathlib.Path(__file__).parent\nsys.path.insert(0, str(here / "lib"))\nimport helper\n'
        'return {"ruled": helper.VALUE, "delivered": (here / "expected.txt").read_text() == "yes"}',
        "own.py",
    )
    lab.save()
    lab.write({"t.toml": lab.path.read_text()})
    lab.scenario["validation"][0] |= {"command": "own.py", "depends": ["*.txt"]}
    lab.doit("measure", "rescore")
    for edit, metric in (
        ({"lib/helper.py": "VALUE = True\n"}, "ruled"),
        ({"expected.txt": "yes"}, "delivered"),
    ):
        lab.write(edit)
        listed = lab.doit("list", "--all", "--status")
        assert "R rescore:s" in listed and "U rescore:t" in listed
        done = lab.doit("rescore")
        assert ".  rescore:s" in done and "-- rescore:t" in done and "measure" not in done
        assert (
            json.loads((lab.output / "s_v1_p_m_n1/measures.json").read_text())[0]["metrics"][metric] is True
        )
    assert lab.paid == 4


def test_doit_run_with_nothing_changed_does_nothing_even_in_a_fresh_clone_with_autocrlf(lab):
    lab.config["repos"]["app"] = str(lab.repo)
    lab.scenario["agent"]["command"] = "agent.sh"
    lab.doit("run")
    assert ".  " not in lab.doit("run")
    write(lab.root, {".gitignore": "/repo\n/work\n/paid\n/clone\n.doit.db*\n__pycache__\n_build\n"})
    for words in (
        ["init", "-q"],
        ["add", "-A"],
        ["commit", "-qm", "Results"],
        ["clone", "-qc", "core.autocrlf=true", ".", "clone"],
    ):
        git(lab.root, *words)
    clone = lab.root / "clone"
    assert b"\r\n" in (clone / "experiments/scenarios/score.py").read_bytes()
    assert "0 runs scored again" in lab.doit("run", cwd=clone)
    lab.doit("verify", cwd=clone)
    lab.doit("clean", cwd=clone)
    assert git(clone, "status", "--short") == "" and lab.paid == 2


def test_doit_refuses_an_edited_prompt_says_what_to_type_and_still_builds_the_site(lab):
    lab.doit("measure")
    lab.write({"prompt.md": "Do more."})
    assert "prompt.md" in lab.doit("info", "measure:s", status=1)
    assert "measure:s failed" in lab.doit("measure", status=1)
    done = lab.doit("run", status=1)
    assert "trysquare run experiments/scenarios/s.toml -o experiments --overwrite" in done
    assert "Traceback" not in done and lab.paid == 2 and (lab.root / "site/_build/html/index.html").exists()


def test_doit_asks_before_paying_again_for_a_smaller_matrix(lab):
    assert "Did you mean repetitions=6?" in lab.doit("run", "repetition=6", status=1)
    assert "2 runs to perform" in lab.doit("plan", "colour=red") and lab.paid == 0
    lab.doit("measure")
    refusal = lab.doit("run", "repetitions=2", status=1)
    assert "extend=yes" in refusal and "extend=no" in refusal
    lab.doit("measure", "repetitions=2", "extend=yes")
    assert lab.paid == 4


def test_a_size_meant_for_a_new_scenario_does_not_pay_again_for_a_measured_one(lab):
    lab.scenario["protocol"]["repetitions"] = 2
    lab.scenario["verdict"]["at_least"] = 0.5
    lab.doit("measure")
    lab.write({"new.toml": lab.path.read_text()})
    assert "`doit measure:new`" in lab.doit("gate:new", status=1)
    assert "measure:NAME" in lab.doit("measure", "repetitions=1", status=1)
    assert lab.paid == 4 + 2
    lab.doit("measure:s", "repetitions=1")
    assert lab.paid == 4 + 2 + 2
