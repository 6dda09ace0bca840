"""Laying files over a tree, and telling a cell's skills from the agent's work."""

import pytest

from tests.lab import snapshot, write
from trysquare.scenario.arm import Blob
from trysquare.workspace.overlay import Link, Skills, lay_over, read_entries, without_folders


@pytest.fixture
def tree(tmp_path):
    """It has a link to a folder outside."""
    write(tmp_path, {"tree/old.txt": "old", "outside/secret.txt": "secret"})
    (tmp_path / "tree/link").symlink_to("../outside")
    return tmp_path / "tree"


def test_an_overlay_reads_back_as_it_was_laid(tree):
    overlay = {"old.txt": None, "bin/run": Blob(b"#!", True), "alias": Link("bin/run")}
    lay_over(tree, overlay)
    assert read_entries(tree, overlay) == overlay


def test_nothing_is_read_through_a_link(tree):
    assert read_entries(tree, ["link/secret.txt"]) == {"link/secret.txt": None}


@pytest.mark.parametrize("entry", [None, Blob(b"new")], ids=["removed", "written"])
def test_nothing_is_changed_through_a_link(tree, entry):
    lay_over(tree, {"link/secret.txt": entry})
    assert snapshot(tree.parent / "outside") == {"secret.txt": b"secret"}


def test_what_changes_in_a_skills_folder_is_not_the_agents_work():
    skill = Blob(b"Tidy up.")
    skills = Skills.among({".pi/skills/tidy/SKILL.md": skill}, {"tidy/SKILL.md": skill})
    changed = [".pi/skills/tidy/notes.md", ".pi/skills/tidy2/SKILL.md", "app.py"]
    assert skills.folders == (".pi/skills/tidy/",)
    assert skills.work_among(changed) == changed[1:]


def test_a_patch_loses_the_files_of_a_folder_even_if_git_quotes_their_names():
    kept = b"diff --git a/app.py b/app.py\n+1\n"
    plain = b"diff --git a/skill/a b/skill/a\n+2\n"
    quoted = b'diff --git "a/skill/\\303" "b/skill/\\303"\n+3\n'
    assert without_folders(plain + kept + quoted, ["skill/"]) == kept
