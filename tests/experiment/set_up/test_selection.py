"""Which of a source's files make up an agent's set-up, on trees held in memory."""

from pathlib import Path

import pytest

from trysquare.agents.registry import AGENTS
from trysquare.archive import layout
from trysquare.experiment.agent_files import SetUp, select, without_spoilers
from trysquare.scenario.arm import AgentFiles, Blob
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.task import Task


def selected(files, links=None, also=(), agent="command"):
    blobs = {name: Blob(text.encode()) for name, text in files.items()}
    for name, target in (links or {}).items():
        blobs[name] = Blob(target.encode(), is_link=True)
    source = AgentFiles(ref="main", also=also)
    return select(FileTree.of(blobs), source, agent, Path("/repo/evals/s.toml"))


def test_an_agent_takes_its_own_files_and_notes_those_of_others():
    set_up = selected({"AGENTS.md": "", "sub/AGENTS.md": "", "CLAUDE.md": "", "app.py": ""})
    assert list(set_up.files) == ["AGENTS.md", "sub/AGENTS.md"]
    assert list(set_up.source.unread) == ["CLAUDE.md"]


def test_an_import_brings_its_file_and_a_missing_one_is_noted():
    set_up = selected({"CLAUDE.md": "@docs/style.md\n@gone.md\n", "docs/style.md": ""}, agent="claude-code")
    assert list(set_up.files) == ["CLAUDE.md", "docs/style.md"]
    assert set_up.source.absent == ("gone.md",)


def test_the_scenarios_and_the_matrices_inside_a_source_are_left_out():
    names = ["AGENTS.md", "evals/s.toml", "evals/AGENTS.md", f"m_n1/{layout.DESIGN}", "m_n1/AGENTS.md"]
    assert list(selected(dict.fromkeys(names, "")).files) == ["AGENTS.md"]


@pytest.mark.parametrize(("also", "is_taken"), [("*.md", False), ("CLAUDE.local.md", True)])
def test_a_personal_file_is_withheld_unless_it_is_spelt_out(also, is_taken):
    set_up = selected({"AGENTS.md": "", "CLAUDE.local.md": ""}, also=(also,))
    assert ("CLAUDE.local.md" in set_up.files) is is_taken
    assert ("CLAUDE.local.md" in set_up.source.withheld) is not is_taken


@pytest.mark.parametrize("target", ["../../outside.md", "/docs/rules.md", "AGENTS.md", "..", "nothing.md"])
def test_a_link_that_leads_to_no_file_of_the_source_is_left_out(target):
    set_up = selected({"docs/rules.md": ""}, links={"AGENTS.md": "docs/rules.md", "a/AGENTS.md": target})
    assert list(set_up.files) == ["AGENTS.md", "docs/rules.md"]
    assert set_up.source.cautions == ("the link a/AGENTS.md leads to no file inside main, and is left out",)


def test_a_hook_that_the_solution_mends_does_not_come_in_mended():
    files = dict.fromkeys(["CLAUDE.md", ".claude/hooks/lint.py", ".claude/hooks/other.py"], Blob(b"today"))
    changed = {"CLAUDE.md", ".claude/hooks/lint.py"}
    config = AGENTS["claude-code"].config_files
    left = without_spoilers(SetUp(AgentFiles(ref="main"), files), config, Task("lint"), changed)
    assert left.source.kept == (".claude/hooks/lint.py",)
    assert sorted(left.files) == [".claude/hooks/other.py", "CLAUDE.md"]
