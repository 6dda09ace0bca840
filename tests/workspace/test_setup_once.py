"""With `setup_once`, a set-up is paid once, and each copy of its result refers to itself."""

import os
import subprocess
import sys

import pytest

from tests.lab import git, write
from tests.solved_lab import FIX, shell_lab
from trysquare import limits
from trysquare.execution.workload import ETALONS_AT_ONCE
from trysquare.masking import Secrets
from trysquare.scenario.arm import Blob
from trysquare.workspace.start import Recipe, StartingPoints

EDITABLE_INSTALL = f"""\
#!/bin/sh
echo /.venv/ >> .git/info/exclude
{sys.executable} -m venv --without-pip .venv
echo "$PWD" > "$(echo .venv/lib/*/site-packages)/calc.pth"
printf '#!%s/.venv/bin/python -I\\nimport calc\\nassert calc.add(1, 1) == 2\\n' "$PWD" > .venv/bin/adds
chmod +x .venv/bin/adds
"""


@pytest.fixture
def set_up_by(lab):
    """Makes a starting point whose set-up is a function of the tree."""

    def make(set_up):
        commit = lab.commit({".gitignore": "env/\n"})
        recipe = Recipe(lab.repo, commit, setup=Blob(b""), setup_once=True)
        return StartingPoints(lab.root / "a b é", lambda _, tree: set_up(tree)).get(recipe, Secrets())

    (lab.root / "a b é/run").mkdir(parents=True)
    return make


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["none", "bwrap"])
def test_an_editable_install_and_its_scripts_use_the_runs_own_code(tmp_path, backend):
    lab = shell_lab(tmp_path, after={"tests/new.txt": "adds .venv/bin/adds\n"})
    lab.write({"setup.sh": EDITABLE_INSTALL})
    lab.task |= {"setup": "setup.sh", "setup_once": True}
    lab.config["isolation"] = {"backend": backend}
    lab.scenario["protocol"]["repetitions"] = 2
    lab.agents({"idle": "true", "fixes": f"{FIX} && .venv/bin/adds"})

    lab.run()

    scores = {(row["cell"], row["metrics"]["solved"], row["metrics"]["files"]) for row in lab.rows}
    assert scores == {("idle", False, 0), ("fixes", True, 1)}


def test_links_urls_and_read_only_files_follow_the_tree_each_time_it_is_lent(lab, set_up_by):
    def set_up(tree):
        write(tree, {"env/origin.json": tree.as_uri(), "env/archive": b"\0" + bytes(tree)})
        (tree / "env/origin.json").chmod(0o444)
        (tree / "env/app").symlink_to(tree / "app.py")

    start = set_up_by(set_up)

    for name in ("first", "second"):
        with start.tree(lab.root / "a b é/run" / name) as tree:
            assert (tree.path / "env/origin.json").read_text() == tree.path.as_uri()
            assert (tree.path / "env/app").readlink() == tree.path / "app.py"
            assert bytes(tree.path) not in (tree.path / "env/archive").read_bytes()
            captured, ignored = start.capture(tree, Secrets())
            assert (captured.patch, ignored) == (b"", [])


def test_bytecode_does_not_lead_back_to_where_the_set_up_ran(lab, set_up_by):
    def set_up(tree):
        write(tree, {"env/finder.py": f"PLACE = {str(tree)!r}\n"})
        compiling = ["-m", "compileall", "-q", "--invalidation-mode=unchecked-hash", "env"]
        subprocess.run([sys.executable, *compiling], cwd=tree, check=True)

    with set_up_by(set_up).tree(lab.root / "a b é/run/repo") as tree:
        ask = [sys.executable, "-c", "import finder; print(finder.PLACE, end='')"]
        assert os.fsdecode(subprocess.check_output(ask, cwd=tree.path / "env")) == str(tree.path)


def test_a_link_that_a_run_puts_in_place_of_a_folder_is_not_written_through(lab, set_up_by):
    start = set_up_by(lambda tree: write(tree, {"env/place": str(tree)}))
    write(lab.root, {"elsewhere/place": "mine"})
    with start.tree(lab.root / "a b é/run/first") as tree:
        (tree.path / "env").rename(tree.path / "old")
        (tree.path / "env").symlink_to(lab.root / "elsewhere")

    with start.tree(lab.root / "a b é/run/second") as tree:
        assert (tree.path / "env/place").read_text() == str(tree.path)
    assert (lab.root / "elsewhere/place").read_text() == "mine"


def counting_set_ups(tmp_path, tasks):
    """A lab whose tasks each start from a commit of their own, and whose set-up adds a line to `set-ups`."""
    lab = shell_lab(tmp_path, after={"tests/new.txt": "adds .venv/bin/adds\n"})
    lab.write({"setup.sh": f"{EDITABLE_INSTALL}echo >> {tmp_path}/set-ups\n"})
    lab.task |= {"setup": "setup.sh", "setup_once": True}
    for number in range(tasks):
        git(lab.repo, "tag", f"start{number}", "v1")
    lab.scenario["tasks"] = {f"task{number}": {"etalon": f"start{number}"} for number in range(tasks)}
    lab.scenario["protocol"]["repetitions"] = 1
    lab.agents({"idle": "true", "fixes": f"{FIX} && .venv/bin/adds"})
    return lab


@pytest.mark.slow
def test_a_launch_that_checks_its_tasks_first_sets_each_up_once(tmp_path):
    tasks = ETALONS_AT_ONCE + 1
    lab = counting_set_ups(tmp_path, tasks)

    lab.run()

    assert (tmp_path / "set-ups").read_text() == "\n" * tasks
    assert {(row["cell"], row["metrics"]["solved"]) for row in lab.rows} == {("idle", False), ("fixes", True)}
    assert list((lab.workdir / "launches").iterdir()) == []


def test_validate_sets_a_task_up_once(tmp_path):
    counting_set_ups(tmp_path, tasks=1).validate()

    assert (tmp_path / "set-ups").read_text() == "\n"


def test_a_set_up_that_is_too_large_to_keep_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SPARE_SET_UPS", 1)

    counting_set_ups(tmp_path, tasks=1).validate()

    assert (tmp_path / "set-ups").read_text() == "\n" * 2


def test_a_path_that_cannot_be_rewritten_leads_to_no_other_trees_code(lab, set_up_by):
    start = set_up_by(lambda tree: write(tree, {"env/binary": b"\0" + bytes(tree / "app.py")}))

    with start.tree(lab.root / "a b é/run/repo") as tree:
        recorded = (tree.path / "env/binary").read_bytes().removeprefix(b"\0")
        assert not os.path.exists(recorded)


def test_a_line_that_a_set_up_addresses_to_the_user_is_shown_once(lab):
    lab.write({"setup.sh": "#!/bin/sh\necho chatter >&2\necho 'trysquare: the mirror is stale' >&2\n"})
    lab.scenario["task"]["setup"] = "setup.sh"

    said = lab.cli("validate", lab.path).output

    assert said.count("! setup: the mirror is stale") == 1
    assert "chatter" not in said
