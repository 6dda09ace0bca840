"""A scenario from the command line: its repository, its etalon, a dry run and its schema."""

import json

from tests.lab import Lab, git, trysquare


def test_a_folder_inside_a_repository_is_not_taken_for_that_repository(lab):
    (lab.repo / "src").mkdir()
    lab.config["repos"]["app"] = "repo/src"
    assert "{ folder =" in lab.run(status=1)


def test_a_full_commit_id_and_an_annotated_tag_are_etalons(lab):
    git(lab.repo, "tag", "-am", "A release", "release/1")
    lab.config["repos"]["app"] = f"file://{lab.repo}"
    for etalon in (git(lab.repo, "rev-parse", "HEAD"), "release/1"):
        lab.scenario["task"]["etalon"] = etalon
        lab.run()
    assert (lab.output / "s_release-1_p_m_n1/synthesis.md").exists()


def test_a_project_works_in_a_folder_with_spaces_and_accents_under_the_c_locale(tmp_path, monkeypatch):
    lab = Lab(tmp_path / "mes expériences: 実験")
    lab.scenario["variants"]["règle"] = lab.scenario["variants"].pop("rule")
    monkeypatch.setenv("LC_ALL", "C")
    with lab.start() as launch:
        output = launch.communicate()[0]
    assert launch.returncode == 0, output
    assert lab.row("règle")["metrics"]["ruled"] is True


def test_a_dry_run_writes_nothing_and_fetches_nothing(lab):
    lab.config["repos"]["app"] = f"file://{lab.root}/unreachable"
    lab.scenario["agent"]["image"] = "some/image"
    lab.save()
    before = sorted(lab.root.rglob("*"))
    plan = lab.run("--dry-run", "--repetitions", 10)
    assert sorted(lab.root.rglob("*")) == before
    for line in (
        "20 runs to perform",
        "at most 10 min",
        "OVERRIDE: repetitions is 10",
        "agent.image is ignored",
        "power:",
    ):
        assert line in plan


def test_the_json_schema_is_closed_and_described():
    schema = json.loads(trysquare("schema").output)
    assert schema["additionalProperties"] is False
    assert "agent" in schema["required"]
    assert "high" in schema["$defs"]["AgentTable"]["properties"]["thinking"]["enum"]
