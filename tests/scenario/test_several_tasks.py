"""Several tasks in one matrix."""

from tests.lab import make_repository, trysquare
from tests.provider import bash, in_turn, text_of


def test_a_several_task_matrix_runs_resumes_extends_rescores_and_is_on_the_site(pi, provider):
    make_repository(pi.root / "other", {"lib.py": "b = 1\n"}, tag="v9")
    pi.config["repos"]["other"] = "other"
    pi.scenario["tasks"] = {"first": {"data": {"file": "app.py"}}}
    pi.scenario["variants"]["rule"] = {"prompt": "RULE. {{task}} Thanks."}
    pi.validator(
        'return {"ruled": "ruled.txt" in run.touched, "delivered": (run.repo / run.data["file"]).exists(), "task": run.task}'
    )
    provider.reply = lambda request: in_turn(
        bash("touch ruled.txt" if "RULE" in text_of(request, "user") else "ls")
    )(request)
    pi.run()
    pi.scenario["tasks"]["second"] = {
        "repo": "other",
        "etalon": "v9",
        "prompt": "Mend lib.",
        "data": {"file": "lib.py"},
    }
    assert "ADDED: base @ second, rule @ second" in pi.run("--resume")
    pi.run("--extend", "--repetitions", 2)
    prompts = [text_of(request, "user") for request in provider.conversations]
    assert sorted(prompts) == sorted(
        ["Do it.", "RULE. Do it. Thanks.", "Mend lib.", "RULE. Mend lib. Thanks."] * 2
    )
    assert [(row["task"], row["cell"]) for row in pi.rows[:4]] == [
        (t, c) for t in ("first", "second") for c in ("base", "rule")
    ]
    assert all(row["metrics"]["delivered"] and row["metrics"]["task"] == row["task"] for row in pi.rows)
    assert pi.json("verdicts.json")["gaps"]["rule"]["ruled"]["state"] == "established"
    pi.scenario["tasks"]["second"]["data"]["file"] = "absent.py"
    assert "4 runs scored again" in pi.doit("rescore")
    assert [row["metrics"]["delivered"] for row in pi.rows] == [True, True, False, False] * 2
    trysquare("site", pi.output, "--out", pi.root / "public")
    assert any(
        "second" in page.read_text() and "+100 pts" in page.read_text()
        for page in (pi.root / "public").rglob("*.html")
    )
    assert len(provider.conversations) == 8


def test_a_dropped_task_cannot_keep_old_scores_beside_new_ones(lab):
    lab.scenario["tasks"] = {"a": {}, "b": {"prompt": "Do another."}}
    lab.run()
    del lab.scenario["tasks"]["b"]
    assert "STALE: base @ b, rule @ b" in lab.run("--resume")
    lab.validator('return {"ruled": False, "delivered": True}')
    assert "different versions" in lab.replay("--rescore", status=1) and lab.synthesis is None
    lab.run("--overwrite", "base @ b", "--overwrite", "rule @ b")
    assert lab.paid == 4 and lab.json("verdicts.json")["gaps"]["rule"]["ruled"]["gap"] == 0
