"""What a pull request's gate needs of agent files."""

from tests.experiment.set_up.conftest import move_today, seen
from tests.lab import git, write


def test_the_gate_decides_on_agent_files_until_their_branch_changes_them(team):
    team.scenario["verdict"] |= {"criterion": "delivered", "better": "higher", "margin": 0.1}
    team.run()
    team.cli("gate", team.matrix, status=4)
    move_today(team, {"AGENTS.md": "another rule\n"})
    assert "is stale" in team.cli("gate", team.matrix, status=1)


def test_an_optional_source_with_no_agent_file_clears_those_of_the_etalon(team):
    write(team.folder, {"empty/notes.txt": ""})
    team.scenario["variants"] = {
        "base": {"agent_files": "today"},
        "rule": {"agent_files": {"folder": "empty", "optional": True}},
    }
    team.run()
    assert "AGENTS.md" in seen(team, "base")
    assert "AGENTS.md" not in seen(team, "rule")


def test_a_reference_can_be_measured_alone_while_the_other_cell_is_its_twin(team):
    git(team.repo, "branch", "same", "today")
    team.scenario["variants"] = {"base": {"agent_files": "today"}, "rule": {"agent_files": "same"}}
    team.run("--only", "base")
    assert "have the same agent files" in team.run("--resume", status=1)
    assert team.paid == 1
