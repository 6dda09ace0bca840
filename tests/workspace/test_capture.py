"""Whatever the agent did, the patch is the tree's real difference from its starting point."""

import json
import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.lab import git, make_repository, write
from trysquare.masking import Secrets
from trysquare.workspace.start import Recipe, StartingPoints

EDIT = "echo 'a = 2' > app.py; echo new > new.txt"


def touched(lab, script, **cell):
    lab.agent(script)
    lab.one_cell(**cell)
    lab.run()
    return lab.row()["metrics"]["touched"]


@pytest.mark.parametrize(
    "then",
    [
        "git add -A; git commit -qm all",
        "git commit -qam part",
        "git add -A",
        "git switch -qc other; git add -A; git commit -qm all",
        "rm -rf .git; git add -A; git commit -qm escaped",
        "echo new.txt >> .git/info/exclude; git update-index --assume-unchanged app.py",
        "touch -r .git/HEAD app.py",
    ],
)
def test_the_agents_own_git_changes_nothing(lab, then):
    above = make_repository(lab.root, {".gitignore": "repo\n"}, tag=None)
    assert touched(lab, f"{EDIT}; {then}") == ["app.py", "new.txt"]
    assert git(lab.root, "rev-parse", "HEAD") == above and not git(lab.root, "diff", "--cached")


def test_a_rename_lists_both_names_and_names_are_unquoted(lab):
    assert touched(lab, "git mv app.py 'café \"x\".py'") == ["app.py", 'café "x".py']


def test_files_in_a_nested_repository_are_captured(lab):
    script = "git init -q lib; echo x > lib/x.py; git -C lib add -A; git -C lib commit -qm x"
    assert touched(lab, script) == ["lib/x.py"]


@pytest.mark.parametrize("history", [True, False])
@pytest.mark.parametrize("by_url", [False, True])
def test_a_submodule_is_checked_out_and_its_edits_are_captured(lab, by_url, history):
    make_repository(lab.root / "lib", {"lib.py": "old\n"})
    git(lab.repo, "submodule", "add", "../lib", "vendor/lib")
    lab.commit({})
    make_repository(lab.root / "lib", {"lib.py": "later\n"})
    lab.config["repos"]["app"] = f"file://{lab.repo}" if by_url else "repo"
    script = "grep -q old vendor/lib/lib.py && ! git -C vendor/lib log --all -p | grep -q later && echo new > vendor/lib/lib.py"
    assert touched(lab, script, history=history) == ["vendor/lib/lib.py"]


@pytest.mark.smoke
def test_ignored_files_are_noted_and_the_agent_cannot_ignore_its_own_work(lab):
    lab.commit({".gitignore": "build/\n*.log\n", "src/kept.log": "tracked\n"})
    cache = "mkdir .cache; echo '*' > .cache/.gitignore; touch .cache/CACHEDIR.TAG"
    script = f"mkdir -p build/a; touch build/a/b src/x.log hid; echo hid >> .gitignore; echo e >> src/kept.log; {cache}"
    assert touched(lab, script) == [".gitignore", "hid", "src/kept.log"]
    assert lab.configuration()["ignored"] == [".cache/", "build/", "src/x.log"]


@pytest.mark.parametrize(
    ("script", "expected"),
    [("git checkout -q .; git clean -fdq; git stash -q", []), ("echo more >> AGENTS.md", ["AGENTS.md"])],
)
@pytest.mark.parametrize("tracked", [{"AGENTS.md": "own\n"}, {".gitignore": "AGENTS.md\n"}])
def test_an_injection_is_not_the_agents_work_and_an_edit_to_it_is(lab, tracked, script, expected):
    lab.commit(tracked)
    assert (
        touched(lab, f'test -z "$(git status --short)" || touch dirty; {script}', context="rule.md")
        == expected
    )


def test_what_a_validator_or_a_background_job_writes_is_seen_by_nobody(lab):
    writer = '(run.repo / "app.py").write_text("spoiled"); (run.repo / "litter").touch()\n'
    seen = 'seen = sorted(p.name for p in run.repo.iterdir()), (run.repo / "app.py").read_text()\n'
    lab.validator(
        seen + writer + 'return {"ruled": True, "delivered": True, "touched": run.touched, "first": seen}'
    )
    lab.validator(seen + writer + 'return {"second": seen}', "other.py")
    lab.scenario["validation"].append({"mode": "script", "command": "other.py", "metrics": ["second"]})
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 1}
    assert touched(lab, "echo 'a = 2' > app.py; setsid env -i sh -c 'sleep 0.5; touch late' &") == ["app.py"]
    assert {json.dumps(row["metrics"][name]) for row in lab.rows for name in ("first", "second")} == {
        json.dumps([[".git", "app.py"], "a = 2\n"])
    }
    assert (lab.run_folder() / "validation/script-2.json").exists()


def test_the_operators_git_settings_have_no_effect_but_serve_a_fetch(lab, home):
    write(home, {"hooks/post-checkout": "#!/bin/sh\ntouch hooked\n", ".config/git/ignore": "*.txt\n"})
    write(
        home, {"hooks/reference-transaction": "#!/bin/sh\nexit 1\n", ".config/git/attributes": "* eol=crlf\n"}
    )
    settings = (
        f"[diff]\nnoprefix = true\nexternal = false\n[color]\nui = always\n[commit]\ngpgsign = true\n"
        f'[core]\nautocrlf = true\nhooksPath = {home}/hooks\n[url "file://{lab.root}/"]\ninsteadOf = corp:\n'
    )
    write(home, {".gitconfig": settings})
    lab.config["repos"]["app"] = "corp:repo"
    assert touched(lab, f"{EDIT}; git commit -qam x || touch unsigned", history=False) == [
        "app.py",
        "new.txt",
    ]
    assert (
        b"--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-a = 1\n+a = 2\n"
        in (lab.run_folder() / "diff.patch").read_bytes()
    )


def test_nothing_of_a_later_commit_is_in_the_agents_repository(lab):
    lab.commit({"app.py": "THE-FIX\n"}, tag="v2")
    objects = "git cat-file --batch-all-objects --batch | grep -q THE-FIX && touch leaked"
    assert (
        touched(
            lab, f"{objects}; git remote | grep . && touch remote; grep -rq '{lab.repo}' .git && touch path"
        )
        == []
    )


def test_without_history_the_agent_has_one_commit_made_after_setup(lab):
    lab.commit({"app.py": "SOLUTION\n"})
    lab.write({"break.sh": "#!/bin/sh\necho broken > app.py\n"})
    script = (
        'git cat-file --batch-all-objects --batch | grep -q SOLUTION && touch leaked; test -z "$(git status -s)" || '
        "touch dirty; test $(git rev-list --all --count) = 1 || touch many; echo mended > app.py"
    )
    assert touched(lab, script, setup="break.sh", history=False) == ["app.py"]
    assert b"-broken\n+mended" in (lab.run_folder() / "diff.patch").read_bytes()


@pytest.mark.parametrize(("once", "runs"), [(False, 5), (True, 1)])
def test_setup_runs_in_every_tree_unless_it_may_be_copied(lab, once, runs):
    lab.commit({".gitignore": "env\n"})
    lab.write(
        {
            "setup.py": f"import os\nopen('{lab.root}/setups', 'a').write('x')\nopen('env', 'w').write(os.getcwd())\n"
        }
    )
    lab.scenario["task"] |= {"setup": "setup.py", "setup_once": once}
    lab.scenario["protocol"]["repetitions"] = 2
    lab.validator(
        'return {"ruled": (run.repo / "env").read_text() == str(run.repo), "delivered": True, "touched": run.touched}'
    )
    assert touched(lab, "true") == []
    assert len((lab.root / "setups").read_text()) == runs
    assert lab.row()["metrics"]["ruled"]
    assert lab.configuration()["ignored"] == []


@pytest.mark.parametrize(
    ("script", "message"),
    [("date +%N > stamp", "a different stamp"), ("echo nope >&2; exit 3", "exited with 3: nope")],
)
def test_a_setup_that_fails_or_varies_costs_nothing(lab, script, message):
    lab.write({"setup.sh": f"#!/bin/sh\n{script}\n"})
    lab.scenario["task"]["setup"] = "setup.sh"
    assert message in lab.run(status=1)
    assert lab.paid == 0


def test_a_plain_folder_is_the_same_commit_everywhere(lab):
    commits = set()
    for name in ("here", "there"):
        write(lab.root / name, {"app.py": "a = 1\n", "__pycache__/x.pyc": name})
        lab.config["repos"]["app"] = {"folder": name}
        touched(lab, "git describe --tags | grep -qx v1 || exit 1")
        commits.add(lab.configuration()["etalon_commit"])
    assert len(commits) == 1 and not (lab.root / "here/.git").exists()


NAMES = st.sampled_from(
    ["a", "b.txt", "café.py", "é\u0301", " x ", "-r", ":c", "q\"'\\", "n\nl", "t\tb", "*", "\udce9", "A"]
)
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
TEXTS = st.lists(
    st.sampled_from([b"a\n", b"b\r\n", b"\r", b"caf\xe9", b" \t\n", b"\0", b"$Id$\n", b"--- x\n"]), max_size=5
)
ENTRIES = st.one_of(
    st.tuples(st.sampled_from([0o644, 0o755]), TEXTS.map(b"".join) | st.binary(max_size=40)),
    st.tuples(st.just("link"), st.sampled_from([b"a", b"../nowhere", b"/etc"])),
)
TREES = st.dictionaries(PATHS, ENTRIES, max_size=6).map(
    lambda tree: {
        name: entry for name, entry in tree.items() if not any(o.startswith(f"{name}/") for o in tree)
    }
)


def plant(root, tree):
    for path in root.iterdir():
        if path.name not in (".git", ".gitattributes"):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    for name, (mode, data) in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if mode == "link":
            os.symlink(data, os.fsencode(root / name))
        else:
            (root / name).write_bytes(data)
            (root / name).chmod(mode)


def survey(root):
    paths = (Path(folder, name) for folder, folders, files in os.walk(root) for name in files + folders)
    return {
        str(path.relative_to(root)): ("link", os.fsencode(os.readlink(path)))
        if path.is_symlink()
        else (0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644, path.read_bytes())
        for path in paths
        if not path.relative_to(root).parts[0].startswith(".git") and (path.is_symlink() or path.is_file())
    }


@pytest.mark.slow
@settings(max_examples=60)
@given(before=TREES, after=TREES)
def test_any_tree_survives_capture_and_rebuild_byte_for_byte(before, after):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write(folder / "source", {".gitattributes": "* text=auto eol=crlf ident\n"})
        plant(folder / "source", before)
        commit = make_repository(folder / "source", {})
        start = StartingPoints(folder / "starts", None).get(Recipe(folder / "source", commit), Secrets())
        with start.tree(folder / "agent") as tree:
            plant(tree.path, after)
            captured, _ = start.capture(tree, Secrets())
        with start.tree(folder / "validator") as tree:
            assert survey(tree.path) == before, "a used tree is put back as it was"
            changed = start.apply(tree, captured.patch)
            assert survey(tree.path) == after
        assert changed == sorted(name for name in before | after if before.get(name) != after.get(name))
