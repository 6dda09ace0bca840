"""A repository gives the same starting point however it was cloned."""

import shutil

import pytest

from tests.lab import git, make_repository, snapshot, write

PLAIN = {
    "shop/app.py": "a = 1\nb = 2\n",
    "shop/dos.txt": "stored\r\nso\r\n",
    "shop/run.bat": "echo\n",
    "shop/image.bin": b"\0\r\n\n",
    "shop/.gitattributes": "*.bat text eol=crlf\n",
}


def partial_clone(lab, *options):
    lab.commit({"app.py": "a = 1\n", "deep/old.txt": "OLD\n"})
    lab.commit({"deep/old.txt": "ETALON\n"})
    lab.commit({"deep/old.txt": "THE-FIX\n"}, tag="v2")
    git(lab.repo, "config", "uploadpack.allowFilter", "true")
    git(lab.root, "clone", "-q", *options, f"file://{lab.repo}", "clone")
    lab.config["repos"]["app"] = "clone"
    lab.one_cell()
    return lab.root / "clone"


@pytest.mark.parametrize(
    "options",
    [
        "--filter=blob:none",
        "--filter=tree:0",
        "--filter=blob:none --bare",
        "--filter=blob:none --depth=3 --origin=up.stream",
    ],
)
def test_a_partial_clone_gives_the_whole_history_and_is_left_as_it_was(lab, options):
    clone = partial_clone(lab, *options.split())
    before = snapshot(clone)
    lab.agent(
        "grep -q ETALON deep/old.txt && git show HEAD~:deep/old.txt | grep -q OLD && touch whole\n"
        "git cat-file --batch-all-objects --batch | grep -q THE-FIX && touch leaked"
    )
    lab.run()
    assert lab.row()["metrics"]["touched"] == ["whole"]
    assert snapshot(clone) == before


@pytest.mark.smoke
def test_a_partial_clone_serves_a_commit_that_was_never_pushed(lab):
    clone = partial_clone(lab, "--filter=blob:none")
    commit = make_repository(clone, {"local.txt": "x\n"})
    lab.run()
    assert lab.configuration()["etalon_commit"] == commit


def test_a_partial_clone_whose_remote_is_gone_is_refused_as_such(lab):
    partial_clone(lab, "--filter=blob:none")
    shutil.rmtree(lab.repo)
    assert "is a partial clone" in lab.run(status=1)
    assert lab.paid == 0


def folder_in_a_clone(lab, name, autocrlf):
    if not (lab.root / "team").exists():
        make_repository(lab.root / "team", PLAIN)
    git(lab.root, "clone", "-q", "-c", f"core.autocrlf={autocrlf}", "team", name)
    lab.config["repos"]["app"] = {"folder": f"{name}/shop"}
    lab.one_cell()
    return lab.root / name


def test_a_folder_in_an_autocrlf_clone_extends_what_a_plain_clone_measured(lab):
    lab.agent("grep -l $'\\r' *.* > with-crlf")
    folder_in_a_clone(lab, "plain", "false")
    lab.run()
    clone = folder_in_a_clone(lab, "windows", "true")
    assert (clone / "shop/app.py").read_bytes() == b"a = 1\r\nb = 2\r\n"
    shutil.rmtree(lab.workdir)
    lab.run("--extend", "--repetitions", 2)
    patches = {path.read_text() for path in lab.matrix.rglob("diff.patch")}
    assert lab.paid == 2
    assert len(patches) == 1
    assert patches.pop().endswith("@@\n+dos.txt\n+image.bin\n+run.bat\n")


def test_committing_a_new_file_in_an_autocrlf_clone_changes_nothing(lab):
    clone = folder_in_a_clone(lab, "windows", "true")
    write(clone, {"shop/new.py": "c = 3\r\n"})
    lab.run()
    make_repository(clone, {})
    lab.run("--extend", "--repetitions", 2)
    assert lab.paid == 2


def test_a_matrix_measured_on_the_converted_bytes_goes_on_with_them(lab, monkeypatch):
    folder_in_a_clone(lab, "windows", "true")
    with monkeypatch.context() as released:
        released.setattr("trysquare.workspace.sources._converted", lambda _: set())
        lab.run()
    commit = lab.configuration()["etalon_commit"]
    shutil.rmtree(lab.workdir)
    lab.scenario["variants"]["rule"] = {"context": "rule.md"}
    lab.run("--resume")
    assert lab.paid == 2
    assert lab.configuration("rule")["etalon_commit"] == commit
