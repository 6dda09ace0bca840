"""What is recorded is what ran: inputs are read once, and all that can change a result is frozen."""

import pytest

from tests.agents.bench import skill

TOOLS = {
    "files": ({"files": {"tool.sh": "kit/tool.sh"}}, "tool.sh"),
    "skills": ({"kind": "skills", "paths": ["kit"]}, ".agents/skills/kit/tool.sh"),
}


def with_a_tool(lab, kind, mode):
    brick, path = TOOLS[kind]
    lab.write({"kit/tool.sh": "true\n", "kit/SKILL.md": skill("kit")})
    (lab.folder / "kit/tool.sh").chmod(mode)
    lab.scenario["harness"] = {"kit": brick}
    lab.one_cell(harness=["kit"])
    lab.agent(f"test -x {path} && touch ruled.txt")


@pytest.mark.parametrize("kind", TOOLS)
@pytest.mark.parametrize(("before", "after"), [(0o644, 0o755), (0o755, 0o644)])
def test_a_changed_run_bit_is_refused_by_name_until_it_is_put_back(lab, kind, before, after):
    with_a_tool(lab, kind, before)
    lab.run()
    (lab.folder / "kit/tool.sh").chmod(after)
    assert "kit/tool.sh is" in lab.run("--extend", "--repetitions", 2, status=1)
    (lab.folder / "kit/tool.sh").chmod(before | 0o020)
    lab.run("--extend", "--repetitions", 2)
    assert lab.paid == 2


def test_a_changed_run_bit_does_not_reach_a_rescoring(lab):
    with_a_tool(lab, "files", 0o644)
    lab.validator('return {"ruled": bool((run.repo / "tool.sh").stat().st_mode & 0o100), "delivered": True}')
    lab.run()
    (lab.folder / "kit/tool.sh").chmod(0o755)
    lab.replay("--rescore")
    assert lab.row()["metrics"]["ruled"] is False


def test_doit_notices_a_changed_run_bit(lab):
    with_a_tool(lab, "files", 0o644)
    lab.doit("measure")
    (lab.folder / "kit/tool.sh").chmod(0o755)
    assert "kit/tool.sh is executable" in lab.doit("measure", status=1)


@pytest.mark.parametrize("other", ["#!/bin/sh\n", "#!/bin/sh\r\n"])
def test_cells_that_differ_by_a_run_bit_or_line_ends_get_each_their_own(lab, other):
    lab.write({"a.sh": "#!/bin/sh\n", "b.sh": other})
    (lab.folder / "a.sh").chmod(0o644)
    (lab.folder / "b.sh").chmod(0o644 if "\r" in other else 0o755)
    lab.scenario["harness"] = {name: {"files": {"tool.sh": f"{name}.sh"}} for name in "ab"}
    described = {"description": "CRLF"} if "\r" in other else {}
    lab.scenario["variants"] = {"base": {"harness": ["a"]}, "other": {"harness": ["b"], **described}}
    lab.agent("if test -x tool.sh || grep -q $'\\r' tool.sh; then touch ruled.txt; fi")
    lab.run()
    assert [row["metrics"]["ruled"] for row in lab.rows] == [False, True]


def test_a_change_of_setup_once_is_refused(lab):
    lab.write({"setup.sh": "#!/bin/sh\n"})
    lab.scenario["task"]["setup"] = "setup.sh"
    lab.run()
    lab.scenario["task"]["setup_once"] = True
    assert "setup_once" in lab.run("--extend", "--repetitions", 2, status=1)


def test_setup_once_changes_nothing_without_a_setup(lab):
    lab.run()
    lab.scenario["task"]["setup_once"] = True
    lab.run("--extend", "--repetitions", 2)
    assert lab.paid == 4


@pytest.mark.parametrize("edit", ["echo '# EDITED' | tee -a", "rm"])
def test_the_archive_holds_the_inputs_as_they_were_read_at_the_start(lab, edit):
    lab.write({"why.md": "Rules help.\n"})
    lab.scenario["scenario"] = {"hypothesis": "why.md"}
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1}
    lab.agent(f"cat - AGENTS.md > seen.txt; cd {lab.folder}; {edit} s.toml prompt.md rule.md why.md agent.sh")
    lab.save()
    declared = lab.path.read_text()
    lab.run()
    others = [*lab.matrix.rglob("*.md"), *lab.matrix.rglob("diff.patch")]
    assert (lab.matrix / "inputs/scenario.toml").read_text() == declared
    assert [path for path in others if "EDITED" in path.read_text()] == []


def test_doit_measures_a_cell_that_was_added_during_its_last_launch(lab):
    lab.one_cell()
    added = '[variants.rule]\ncontext = "rule.md"\n'
    lab.agent(f"grep -q variants.rule {lab.path} || printf '{added}' >> {lab.path}")
    lab.doit("measure")
    lab.save = lambda: None
    lab.doit("measure")
    assert [row["cell"] for row in lab.rows] == ["base", "rule"]


def test_a_render_shows_the_hypothesis_that_it_archives(lab):
    lab.write({"why.md": "Rules help.\n"})
    lab.scenario["scenario"] = {"hypothesis": "why.md"}
    lab.run()
    lab.write({"why.md": "Rules harm.\n"})
    lab.render()
    assert "Rules harm." in lab.synthesis


def test_a_validator_that_is_edited_while_it_scores_gives_no_score_under_its_old_digest(lab):
    lab.one_cell()
    lab.agent(f"echo '# edited' >> {lab.folder}/score.py")
    assert "score.py was edited while it scored" in lab.run(status=1)
    lab.run("--resume")
    assert lab.row()["state"] == "valid"
    assert lab.paid == 1
