"""A launch's folders are removed whole, and nothing that they only link to."""

import pytest

from tests.lab import snapshot, write
from trysquare.process.scratch import remove, remove_in_parallel


@pytest.mark.parametrize("removal", [remove, remove_in_parallel])
def test_a_folder_goes_with_its_locked_folders_and_without_what_its_links_lead_to(tmp_path, removal):
    write(tmp_path / "kept", {"file": "kept"})
    write(tmp_path / "launch", {f"tree{n % 5}/p{n % 7}/m{n}.py": "x" for n in range(100)})
    (tmp_path / "launch/tree0/link").symlink_to(tmp_path / "kept")
    (tmp_path / "launch/tree1/p1").chmod(0)
    removal(tmp_path / "launch")
    assert not (tmp_path / "launch").exists()
    assert snapshot(tmp_path / "kept") == {"file": b"kept"}


@pytest.mark.parametrize("removal", [remove, remove_in_parallel])
def test_a_link_in_the_folders_place_is_not_followed(tmp_path, removal):
    write(tmp_path / "kept", {"file": "kept"})
    (tmp_path / "launch").symlink_to(tmp_path / "kept")
    removal(tmp_path / "launch")
    assert not (tmp_path / "launch").is_symlink()
    assert snapshot(tmp_path / "kept") == {"file": b"kept"}
