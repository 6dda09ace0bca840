"""`context = true` where there is nothing to load."""

import pytest

WARNING = "`context = true` finds no context file in rule"


@pytest.fixture
def own(lab):
    lab.scenario["variants"]["rule"] = {"context": True}
    return lab


@pytest.mark.parametrize("files", [{}, {"CLAUDE.md": "Not this agent's.\n"}, {"docs/AGENTS.md": "RULE\n"}])
def test_the_plan_and_the_finding_warn(own, files):
    own.commit(files)
    assert f"! {WARNING}" in own.run("--dry-run")
    own.run()
    assert "finds no context file in rule" in own.synthesis


def test_an_empty_file_is_no_context(own):
    own.commit({"AGENTS.md": ""})
    own.run()
    assert "finds no context file in rule" in own.synthesis


def test_only_the_task_that_lacks_one_is_named(own):
    own.commit({"AGENTS.md": "RULE\n"}, tag="v2")
    own.scenario["tasks"] = {"old": {}, "new": {"etalon": "v2"}}
    launched = own.run()
    assert launched.output.count(f"{WARNING} @ old") == 2
    assert f"{WARNING} @ new" not in launched


def test_a_committed_file_raises_no_warning(own):
    own.commit({"AGENTS.md": "RULE\n"})
    assert "finds no context" not in own.run()


def test_a_file_that_a_brick_gives_raises_no_warning(own):
    own.scenario["harness"] = {"rules": {"files": {"AGENTS.md": "rule.md"}}}
    own.scenario["variants"]["rule"]["harness"] = ["rules"]
    assert "finds no context" not in own.run()


def test_a_file_that_setup_writes_raises_none_beside_the_finding(own):
    own.write({"setup.sh": "#!/bin/sh\necho RULE > AGENTS.md\n"})
    own.scenario["task"]["setup"] = "setup.sh"
    assert "unless `setup` writes one" in own.run()
    assert "finds no context" not in own.synthesis
