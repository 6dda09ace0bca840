"""A tree that is lent again is as the template is, however soon it was written to."""

import pytest

from tests.lab import make_repository, snapshot, write
from trysquare.masking import Secrets
from trysquare.workspace.start import Recipe, StartingPoints
from trysquare.workspace.trees import TreePool

TEMPLATE = {"app.py": "a = 1\n", "lib/gone.py": "b = 1\n"}


def test_a_write_of_the_same_size_just_after_a_tree_is_lent_is_undone(tmp_path):
    write(tmp_path / "template", {"app.py": "a = 1\n"})
    pool = TreePool(tmp_path / "template", tmp_path / "shelf")
    for _ in range(50):
        with pool.lend(tmp_path / "tree") as tree:
            assert snapshot(tree.path) == {"app.py": b"a = 1\n"}
            (tree.path / "app.py").write_text("a = 2\n")


@pytest.fixture
def start(tmp_path):
    commit = make_repository(tmp_path / "checkout", TEMPLATE)
    points = StartingPoints(tmp_path / "starts", run_setup=None)
    return points.get(Recipe(tmp_path / "checkout", commit), Secrets())


def outside_git(tree):
    return {name: data.decode() for name, data in snapshot(tree).items() if not name.startswith(".git/")}


def test_a_captured_tree_is_restored_without_another_scan(start, tmp_path, monkeypatch):
    with start.tree(tmp_path / "tree") as tree:
        write(tree.path, {"app.py": "a = 2\n", "new/file": "new\n"})
        (tree.path / "lib/gone.py").unlink()
        start.capture(tree, Secrets())
    monkeypatch.setattr("trysquare.workspace.trees.scan", None)
    with start.tree(tmp_path / "tree") as tree:
        assert outside_git(tree.path) == TEMPLATE


def test_a_captures_listing_serves_only_the_next_restoration(start, tmp_path):
    with start.tree(tmp_path / "tree") as tree:
        start.capture(tree, Secrets())
    with start.tree(tmp_path / "tree") as tree:
        write(tree.path, {"app.py": "a = 3\n", "left/by/a/validator": "x"})
    with start.tree(tmp_path / "tree") as tree:
        assert outside_git(tree.path) == TEMPLATE
