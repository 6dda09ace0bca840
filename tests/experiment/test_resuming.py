"""The ledger's life: resume, overwrite, extend, added and stale cells, and the budget."""

import json
import os
import pty
import signal

import pytest

from tests.lab import FOLLOW_THE_RULE, REPORT, snapshot, wait_until
from tests.site.pages import build
from trysquare.archive.layout import run_id
from trysquare.archive.matrix import Matrix

FAIL = """echo '{"usage": {"input": 7, "output": 1, "turns": 1}, "error": "503 busy"}'; exit"""


def flaky(lab, condition):
    lab.agent(f"if {condition}; then {FAIL}; fi; {FOLLOW_THE_RULE}")


def test_the_archive_has_its_layout_and_stands_alone(lab):
    lab.scenario["protocol"]["repetitions"] = 2
    lab.run()
    assert lab.matrix.name == "s_v1_p_m_n2" and (lab.ledger["format"], lab.ledger["complete"]) == (2, True)
    assert [(row["cell"], row["repetition"]) for row in lab.rows] == [
        ("base", 0),
        ("rule", 0),
        ("base", 1),
        ("rule", 1),
    ]
    names = set(snapshot(lab.matrix))
    run = f"runs/rule/{lab.row('rule')['id']}"
    assert {"synthesis.md", "synthesis.html", "verdicts.json", "runs.csv", "inputs/scenario.toml"} <= names
    assert {"inputs/cells/rule/context.md", "inputs/validators/script/score.py"} <= names
    for name in (
        "configuration.json",
        "diff.patch",
        "prompt.txt",
        "response.txt",
        "validation/script/context.json",
    ):
        assert f"{run}/{name}" in names
    assert not list((lab.workdir / "launches").iterdir()), "the workdir does not grow with the matrix"


def test_run_ids_are_the_earlier_tools_and_grow_on_a_collision():
    assert run_id("bar", "base", None, 0) == "aab1bb7b"
    assert len(run_id("bar", "base", None, 0, taken={"aab1bb7b"})) == 16


def test_the_two_layouts_do_not_merge(lab):
    lab.run("--no-group-by-cell", "--only", "base")
    assert "do not merge" in lab.run("--resume", "--group-by-cell", status=1)
    lab.run("--resume")
    assert sorted(path.name for path in (lab.matrix / "runs").iterdir()) == sorted(
        row["id"] for row in lab.rows
    )


@pytest.mark.smoke
def test_a_resume_launches_only_what_produced_nothing(lab):
    flaky(lab, f"[ -e AGENTS.md -a ! -e {lab.root}/mended ]")
    assert "1 produced nothing" in lab.run(status=1)
    kept = snapshot(lab.run_folder("base"))
    (lab.root / "mended").touch()
    lab.run("--resume")
    assert (lab.paid, snapshot(lab.run_folder("base"))) == (3, kept)
    assert [entry["attempts"] for entry in lab.ledger["runs"].values()] == [1, 2]
    lab.cli("parity", lab.matrix, "--smoke")


def test_until_complete_is_a_bounded_resume(lab):
    lab.one_cell()
    flaky(lab, f"[ $(wc -c < {lab.root}/paid) -lt 5 ]")
    lab.run("--until-complete", status=1)
    assert lab.paid == 3
    lab.run("--until-complete", 9)
    assert lab.paid == lab.row()["attempts"] == 5 and lab.row()["discarded_usage"]["input"] == 28


def test_attempts_back_off_and_a_dead_provider_stops_the_launch(lab, monkeypatch):
    pauses = []
    monkeypatch.setattr(
        "trysquare.process.supervisor.Supervisor.pause", lambda _, seconds=0: pauses.append(seconds)
    )
    lab.agent("true", report="""echo '{"error": "Connection refused"}'""")
    lab.scenario["protocol"] |= {"repetitions": 20, "attempts": 3, "concurrency": 1}
    assert "8 runs in a row got no answer: Connection refused" in lab.run(status=1)
    assert lab.paid == 24 and [seconds for seconds in pauses if seconds] == [1, 2] * 8


def test_an_added_cell_is_measured_alone_and_a_dropped_one_is_kept(lab):
    lab.run()
    lab.scenario["variants"] = {"base": {}, "new": {"context": "Another RULE"}}
    done = lab.run("--resume")
    assert "ADDED: new" in done and "STALE: rule" in done and lab.paid == 3
    assert list(lab.json("verdicts.json")["gaps"]) == ["new", "rule"]
    lab.run("--overwrite", "rule")
    assert list(lab.json("verdicts.json")["gaps"]) == ["new"] and lab.paid == 3


def test_a_matrix_that_stops_being_complete_loses_its_synthesis(lab):
    lab.run()
    lab.scenario["variants"]["new"] = {"context": "Another RULE"}
    lab.run("--resume", "--only", "base")
    assert lab.synthesis is None and not lab.ledger["complete"]
    assert "1 not run yet" in lab.render(status=1)


def test_results_that_an_interruption_left_unscored_are_not_counted_as_runs_to_pay_for(lab):
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 3}
    lab.validator(
        "import pathlib, time\n"
        "if run.context['repetition']:\n"
        f"    with open('{lab.root}/waiting', 'a') as waiting: waiting.write('.')\n"
        "    time.sleep(60)\n"
        "return {'ruled': True, 'delivered': True}"
    )
    waiting = lab.root / "waiting"
    with lab.start() as launch:
        wait_until(lambda: waiting.exists() and waiting.read_text() == "...")
        launch.send_signal(signal.SIGINT)
        launch.communicate()
    assert len(Matrix.open(lab.matrix).with_held_results().awaiting_resume) == 3
    said = " ".join(lab.cli("gate", lab.matrix, status=1).output.split())
    assert "incomplete: 1 not run yet, 3 not scored yet." in said
    assert "The 5 runs so far took" in said
    assert "A resume scores 3 results with no new run of the agent." in said
    assert "Finishing takes about another 1 run," in said
    assert "--resume` completes it." in said
    page = build(lab.output, lab.root / "www").text("s")
    assert "interrupted by Ctrl-C. This matrix is incomplete: 1 not run yet, 3 not scored yet." in page
    plan = lab.run("--resume", "--dry-run")
    assert "1 run to perform, of 6" in plan
    assert "3 results to score" in plan


def test_a_launch_in_a_pipe_says_what_takes_the_time_before_the_wait(lab):
    lab.scenario["task"]["setup"] = "setup.sh"
    lab.write({"setup.sh": "#!/bin/sh\nexit 1\n"})
    assert "can take minutes" in lab.run(status=1)
    lab.write({"setup.sh": "#!/bin/sh\n"})
    assert lab.run("--resume").output.count("can take minutes") == 1
    assert "can take minutes" not in lab.run("--resume")


@pytest.mark.parametrize("flags", [["--resume"], ["--extend", "--repetitions", 2]])
@pytest.mark.parametrize(
    ("edit", "named"),
    [
        (lambda lab: lab.write({"rule.md": "RULE, reworded"}), "rule.md changed"),
        (lambda lab: lab.write({"prompt.md": "Do more."}), "prompt.md changed"),
        (lambda lab: lab.commit({"app.py": "moved"}), "etalon commit was"),
        (lambda lab: lab.scenario["agent"].update(thinking="high"), "thinking was off and is high"),
        (lambda lab: lab.scenario["variants"]["rule"].update(context="Inline now"), "context.md changed"),
    ],
    ids=["rule", "prompt", "tag", "thinking", "inline"],
)
def test_a_cell_with_results_is_frozen(lab, flags, edit, named):
    lab.run()
    lab.save()
    before = snapshot(lab.matrix)
    edit(lab)
    refusal = lab.run(*flags, status=1)
    assert (
        named in refusal
        and "trysquare run experiments/scenarios/s.toml -o experiments --overwrite" in refusal
    )
    assert (lab.paid, snapshot(lab.matrix)) == (2, before)


def test_overwriting_a_cell_sets_its_results_aside_and_is_counted(lab):
    lab.run()
    old, kept = snapshot(lab.run_folder("rule")), snapshot(lab.run_folder("base"))
    lab.write({"rule.md": "no longer"})
    assert "OVERWRITE: 1 result of rule" in lab.run("--overwrite", "rule")
    assert (lab.paid, lab.row("rule")["metrics"]["ruled"], snapshot(lab.run_folder("base"))) == (
        3,
        False,
        kept,
    )
    (aside,) = (lab.workdir / "replaced").iterdir()
    assert snapshot(next(aside.glob("runs/rule/*"))) == old and (aside / "measures.json").exists()
    assert lab.ledger["relaunches"] == 1 and "overwritten 1 time" in lab.synthesis


def test_with_no_flag_and_no_terminal_an_overwrite_is_announced(lab):
    lab.run()
    assert "OVERWRITE: 2 results" in lab.run() and lab.paid == 4


def on_a_terminal(lab, typed, *flags):
    ours, theirs = pty.openpty()
    with lab.start(*flags, stdin=theirs, stdout=theirs, stderr=theirs) as launch:
        os.close(theirs)
        os.write(ours, typed)
        shown = b""
        with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:
            while chunk := terminal.read(4096):
                shown += chunk
            raise OSError
    return launch.returncode, shown.decode()


def test_a_terminal_is_asked_and_has_no_default_answer(lab, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    lab.run("--only", "base")
    status, shown = on_a_terminal(lab, b"\nquit\n")
    assert (status, lab.paid) == (1, 1) and shown.count("holds 1 result") == 2
    status, shown = on_a_terminal(lab, b"resume\n")
    assert (status, lab.paid) == (0, 2) and "1 done, 0 left, 220 tokens" in shown


@pytest.mark.smoke
def test_extending_carries_the_runs_and_says_so(lab):
    lab.run()
    small, before = lab.matrix, snapshot(lab.matrix)
    plan = lab.run("--extend", "--repetitions", 2)
    assert "CARRIED: 2 runs" in plan and "about 220 tokens" in plan
    lab.run("--extend", "--repetitions", 3)
    assert lab.paid == 6 and snapshot(small) == before
    assert [(each["from"], each["runs"]) for each in lab.ledger["carried"]] == [
        ("s_v1_p_m_n1", 2),
        ("s_v1_p_m_n2", 4),
    ]
    assert sum(entry.get("carried", False) for entry in lab.ledger["runs"].values()) == 4
    assert ":warning: Extended" in lab.synthesis and "- carried:" in lab.synthesis
    lab.cli("parity", lab.output, "--smoke")


def test_another_timeout_is_refused_unless_it_is_asked_for(lab):
    lab.run("--only", "base")
    lab.scenario["protocol"]["timeout"] = 90
    assert "--timeout 60" in lab.run("--resume", status=1)
    lab.run("--resume", "--timeout", 90)
    assert "measured at 60 s, then at 90 s" in lab.synthesis


def test_a_whole_row_that_the_ledger_lacks_is_adopted(lab):
    lab.run()
    ledger = lab.ledger
    ledger["runs"][lab.row()["id"]] |= {"state": "missing", "attempts": 0}
    (lab.matrix / "state.json").write_text(json.dumps(ledger | {"complete": False}))
    lab.run("--resume")
    assert (
        lab.paid == 2 and lab.ledger["complete"] and lab.ledger["runs"][lab.row()["id"]]["state"] == "valid"
    )


def test_a_matrix_that_lost_its_ledger_is_not_paid_for_again(lab):
    lab.run()
    (lab.matrix / "state.json").unlink()
    assert "damaged" in lab.run("--resume", status=1)
    assert lab.paid == 2


def test_a_second_launch_is_refused_and_names_the_first(lab):
    lab.agent(f"until [ -e {lab.root}/go ]; do sleep 0.05; done")
    with lab.start() as first:
        try:
            wait_until(lambda: lab.paid)
            assert f"in use by process {first.pid}" in lab.run("--resume", status=1)
            assert "in use" in lab.replay("--rescore", status=1)
        finally:
            (lab.root / "go").touch()
            first.communicate()
    assert (first.returncode, lab.paid) == (0, 2)


def test_the_budget_counts_every_attempt_across_resumes(lab):
    flaky(lab, f"[ $(wc -c < {lab.root}/paid) = 1 ]")
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 1, "max_tokens": 225}
    assert "budget is spent (228 tokens" in lab.run("--until-complete", status=1)
    lab.run("--resume", status=1)
    assert lab.paid == 3 and lab.synthesis is None
    lab.scenario["protocol"] |= {"max_tokens": 10_000, "max_cost": 1}
    assert "reports no price" in lab.run("--resume") and lab.paid == 7


def test_runs_in_flight_finish_when_the_money_is_spent(lab):
    lab.agent(
        f"until [ $(wc -c < {lab.root}/paid) = 2 ]; do sleep 0.02; done",
        REPORT.replace('"turns"', '"cost": 0.6, "turns"'),
    )
    lab.scenario["protocol"] |= {"repetitions": 3, "max_cost": 0.5}
    assert "max_cost = 0.5" in lab.run(status=1)
    assert [row["state"] for row in lab.rows] == ["valid", "valid"]


def test_concurrency_60_loses_no_row_within_a_small_number_of_open_files(lab):
    import resource

    lab.agent(f"until [ $(wc -c < {lab.root}/paid) -ge 60 ]; do sleep 0.5; done")
    lab.write({"quick.sh": """#!/bin/sh\necho '{"metrics": {"ruled": true, "delivered": true}}'\n"""})
    lab.scenario["validation"][0]["command"] = "quick.sh"
    lab.scenario["protocol"] |= {"repetitions": 35, "concurrency": 60, "timeout": 300}
    with lab.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))) as launch:
        output = launch.communicate()[0]
    assert launch.returncode == 0, output
    assert lab.paid == len({row["id"] for row in lab.rows if row["state"] == "valid"}) == 70


def test_extending_again_does_not_bring_back_what_an_overwrite_replaced(lab):
    lab.run()
    lab.run("--extend", "--repetitions", 2)
    flaky(lab, f"[ -e {lab.root}/down ]")
    (lab.root / "down").touch()
    lab.run("--repetitions", 2, "--overwrite", status=1)
    assert "was overwritten, and has no result" in lab.run("--extend", "--repetitions", 3, status=1)
    (lab.root / "down").unlink()
    assert "4 runs to perform" in (done := lab.run("--extend", "--repetitions", 2)) and "CARRIED" not in done


def test_an_extension_keeps_the_count_of_overwrites(lab):
    lab.run()
    lab.run("--overwrite")
    lab.run("--extend", "--repetitions", 2)
    lab.run("--extend", "--repetitions", 3)
    assert "overwritten 1 time" in lab.synthesis


def test_a_run_that_was_measured_again_is_not_said_to_come_from_a_smaller_size(lab):
    lab.run()
    lab.run("--extend", "--repetitions", 2)
    lab.run("--repetitions", 2, "--overwrite", "rule")
    lab.run("--extend", "--repetitions", 3)
    assert "- carried: 1 run from s_v1_p_m_n1, 4 runs from s_v1_p_m_n2\n" in lab.synthesis
    lab.run("--repetitions", 3, "--overwrite", "rule")
    assert "- carried: 1 run from s_v1_p_m_n1, 2 runs from s_v1_p_m_n2\n" in lab.synthesis


def test_a_result_is_carried_in_the_place_of_a_failed_run_and_keeps_none_of_its_files(lab):
    flaky(lab, f"[ -e {lab.root}/down ]")
    lab.run()
    (lab.root / "down").touch()
    assert "holds 2 results of the runs to perform; --extend" in lab.run("--repetitions", 2, status=1)
    (lab.root / "down").unlink()
    assert "2 runs to perform" in lab.run("--extend", "--repetitions", 2)
    assert len(list(lab.run_folder().glob("session/*"))) == lab.row()["attempts"] == 1
    lab.cli("parity", lab.output, "--smoke")


def test_a_second_carry_from_one_source_is_counted(lab):
    lab.run("--only", "base")
    lab.run("--extend", "--repetitions", 2, "--only", "base")
    lab.run("--resume")
    assert "from the 3 results" in lab.run("--extend", "--repetitions", 2)
    assert [each["runs"] for each in lab.ledger["carried"]] == [2] and lab.paid == 4


def test_the_plan_says_when_a_larger_matrix_holds_its_runs(lab):
    lab.run("--repetitions", 2)
    assert "_n2 already holds 2 results of the runs to perform\n" in lab.run("--dry-run")


def test_nothing_is_overwritten_when_the_budget_could_not_measure_it_again(lab):
    lab.run()
    before = snapshot(lab.matrix)
    lab.scenario["protocol"]["max_tokens"] = 100
    assert "Nothing was overwritten: the budget is spent" in lab.run("--overwrite", "rule", status=1)
    assert snapshot(lab.matrix) == before
