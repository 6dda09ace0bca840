"""A tree that is lent again is as the template is, however soon it was written to."""

from tests.lab import snapshot, write
from trysquare.workspace.trees import TreePool


def test_a_write_of_the_same_size_just_after_a_tree_is_lent_is_undone(tmp_path):
    write(tmp_path / "template", {"app.py": "a = 1\n"})
    pool = TreePool(tmp_path / "template", tmp_path / "shelf")
    for _ in range(50):
        with pool.lend(tmp_path / "tree") as tree:
            assert snapshot(tree.path) == {"app.py": b"a = 1\n"}
            (tree.path / "app.py").write_text("a = 2\n")
