"""Reading the user's repository, whatever its kind and whatever the operator's shell holds."""

import subprocess
import sys

import psutil
import pytest

from tests.lab import git, make_repository, snapshot
from trysquare.workspace.git import GitError
from trysquare.workspace.repository import Repository, tree_of_commit

FILES = {"a.txt": b"one\r\n\xff\n", "bin/run me": "#!/bin/sh\n", "bin/*": ""}
STRAY = [
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_COMMON_DIR",
    "GIT_NAMESPACE",
    "GIT_SHALLOW_FILE",
    "GIT_CONFIG",
]


def make(folder, *options):
    folder.mkdir()
    git(folder, "init", "-q", "-b", "main", *options)
    commit = make_repository(folder, FILES)
    git(folder, "remote", "add", "origin", "../elsewhere")
    return commit


def assert_reads(folder, commit):
    repository = Repository.around(folder / "bin")
    tree = repository.tree(commit)
    assert repository.folder == folder
    assert repository.commit("HEAD") == commit
    assert {"main", "v1"} <= set(repository.ref_names())
    assert repository.remotes() == ["origin"]
    assert repository.setting("remote.origin.url") == "../elsewhere"
    assert not repository.is_shallow()
    assert tree.keys() == FILES.keys()
    assert tree["bin/run me"].mode == "100755"
    assert repository.blob(tree["a.txt"].id) == FILES["a.txt"]
    assert list(repository.tree(commit, "bin/*")) == ["bin/*"]


@pytest.mark.parametrize("hashing", ["sha1", "sha256"])
def test_it_reads_either_object_format_and_leaves_no_trace(tmp_path, hashing):
    commit = make(tmp_path / "repo", f"--object-format={hashing}")
    files, children = snapshot(tmp_path), psutil.Process().children()

    assert_reads(tmp_path / "repo", commit)

    assert snapshot(tmp_path) == files
    assert set(psutil.Process().children()) <= set(children)


@pytest.mark.parametrize("variable", STRAY)
def test_the_operators_variables_do_not_redirect_it(tmp_path, monkeypatch, variable):
    commit = make(tmp_path / "repo")
    make_repository(tmp_path / "other", {"other.txt": ""})
    monkeypatch.setenv(variable, str(tmp_path / "other/.git"))
    assert_reads(tmp_path / "repo", commit)


def test_a_linked_work_tree_has_its_own_head(tmp_path):
    first = make(tmp_path / "repo")
    git(tmp_path / "repo", "worktree", "add", "-q", tmp_path / "linked")
    git(tmp_path / "repo", "commit", "-q", "--allow-empty", "-m", "Later")
    assert_reads(tmp_path / "linked", first)


@pytest.mark.parametrize("revision", ["nowhere", "--all", "HEAD:a.txt", ""])
def test_what_names_no_commit_gives_none(tmp_path, revision):
    make(tmp_path / "repo")
    assert Repository(tmp_path / "repo").commit(revision) is None


def test_a_missing_folder_is_not_taken_for_the_current_one(tmp_path, monkeypatch):
    make(tmp_path / "repo")
    monkeypatch.chdir(tmp_path / "repo")
    with pytest.raises(GitError):
        Repository.around(tmp_path / "missing")


@pytest.mark.parametrize("words", [["trysquare", "--help"], ["doit", "run"]])
def test_gitpython_is_not_loaded_when_there_is_nothing_to_do(lab, words):
    if "run" in words:
        lab.doit("run")
    argv = [sys.executable, "-X", "importtime", "-m", *words]
    done = subprocess.run(argv, input="", capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "trysquare.errors" in imported
    assert "git" not in imported


@pytest.mark.parametrize("kind", ["blob:none", "tree:0"])
def test_reading_an_old_commit_leaves_a_partial_clone_as_it_is(tmp_path, kind):
    old = make_repository(tmp_path / "origin", {"deep/a.txt": "OLD\n"})
    make_repository(tmp_path / "origin", {"deep/a.txt": "NEW\n"}, tag="v2")
    git(tmp_path / "origin", "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", f"--filter={kind}", f"file://{tmp_path}/origin", "clone")
    before = snapshot(tmp_path / "clone")
    assert tree_of_commit(tmp_path / "clone", old).load("deep/a.txt").data == b"OLD\n"
    assert snapshot(tmp_path / "clone") == before
