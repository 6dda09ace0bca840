"""A run's folder is the truth: merges, lost files and stashes, with real git."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.lab import FOLLOW_THE_RULE, REPORT, Lab, git, snapshot, trysquare, wait_until, write
from trysquare import Refusal, load

RELEASED = Path(__file__).parents[1] / "released/format-1"
MARKER = b"<<<<<<<"


def as_advised(refusal, status=0):
    """Runs the command that a message names, as it is written."""
    return trysquare(*shlex.split(re.search(r"trysquare (rebuild .*)", refusal.output)[1]), status=status)


def commit(lab):
    git(lab.root, "add", "-A")
    git(lab.root, "commit", "-qm", "Measure")


def share(lab):
    """The project becomes a repository, and a teammate clones it. Their agents' starts are counted together."""
    lab.config["repos"]["app"] = str(lab.repo)
    lab.save()
    write(lab.root, {".gitignore": "/*\n!/experiments\n!/trysquare.toml\n!/.gitignore\n__pycache__\n"})
    git(lab.root, "init", "-qb", "main")
    commit(lab)
    mate = Lab(lab.root / "mate")
    git(mate.root, "init", "-qb", "main")
    git(mate.root, "fetch", "-q", lab.root, "main")
    git(mate.root, "reset", "-q", "--hard", "FETCH_HEAD")
    mate.config, mate.scenario = lab.config, json.loads(json.dumps(lab.scenario))
    return mate


def merge(lab, mate, *options):
    commit(lab)
    commit(mate)
    git(lab.root, "fetch", "-q", mate.root, "main")
    try:
        git(lab.root, "merge", "-q", "--no-edit", *options, "FETCH_HEAD")
    except AssertionError:
        assert git(lab.root, "ls-files", "--unmerged")


def figures(lab):
    """The synthesis, less its durations, which are the clock's."""
    verdicts = lab.json("verdicts.json")
    for by_measure in (*verdicts["gaps"].values(), *verdicts["costs"].values()):
        del by_measure["duration"]
    return verdicts


def unsettled(folder):
    return [name for name, data in snapshot(folder).items() if MARKER in data]


@pytest.mark.parametrize("options", [[], ["-X", "ours"], ["-X", "theirs"]], ids=["markers", "ours", "theirs"])
def test_two_teammates_each_add_a_cell_and_merge(lab, options):
    lab.run()
    mate = share(lab)
    mine, theirs = {"mine": {"context": "My RULE"}}, {"theirs": {"context": "Nothing"}}
    lab.scenario["variants"] |= mine
    mate.scenario["variants"] |= theirs
    lab.run("--resume")
    mate.run("--resume")
    merge(lab, mate, *options)
    lab.scenario["variants"] |= theirs
    as_advised(lab.run("--resume", status=1))
    merged = figures(lab)
    assert unsettled(lab.matrix) == []
    assert "0 runs to perform" in lab.run("--resume")
    assert lab.paid == 4
    lab.cli("parity", lab.matrix, "--smoke")
    alone = Lab(lab.root / "alone")
    alone.scenario = lab.scenario
    alone.run()
    assert merged["warnings"].pop()["kind"] == "interleaving"
    assert merged == figures(alone)


@pytest.mark.parametrize("options", [[], ["-X", "ours"], ["-X", "theirs"]], ids=["markers", "ours", "theirs"])
@pytest.mark.parametrize("attributes", [True, False], ids=["by-file", "by-line"])
def test_both_extend_and_each_run_keeps_one_measurement(lab, options, attributes):
    """Our agent leaves an empty patch, which git takes for an unchanged file."""
    lab.agent(f"if [ -e {lab.root}/theirs ]; then echo y > ruled.txt; fi")
    lab.run()
    mate = share(lab)
    lab.run("--extend", "--repetitions", 2)
    (lab.root / "theirs").touch()
    mate.run("--extend", "--repetitions", 2)
    for each in (lab, mate) if not attributes else ():
        write(each.matrix, {".gitattributes": "* -text\n"})
    merge(lab, mate, *options)
    with pytest.raises(Refusal, match="trysquare rebuild"):
        load(lab.matrix)
    as_advised(lab.render("--repetitions", 2, status=1))
    assert [row["metrics"]["ruled"] for row in lab.rows[2:]] == ["theirs" in options] * 2
    assert unsettled(lab.matrix) == []
    assert lab.paid == 6
    lab.cli("parity", lab.matrix, "--smoke", "--scenario", lab.path)


def test_a_teammates_result_takes_the_place_of_our_failed_attempt(lab):
    lab.agent(f"if [ -e {lab.root}/down -a -e AGENTS.md ]; then exit 3; fi; {FOLLOW_THE_RULE}")
    lab.run("--only", "base")
    mate = share(lab)
    mate.run("--resume")
    (lab.root / "down").touch()
    lab.run("--resume", status=1)
    merge(lab, mate, "-X", "ours")
    as_advised(lab.run("--resume", status=1))
    assert lab.row("rule")["metrics"]["ruled"] is True
    assert lab.paid == 3


def test_of_two_set_ups_under_one_name_the_scenarios_stays(lab):
    lab.run()
    mate = share(lab)
    lab.scenario["variants"]["new"] = {"context": "Nothing"}
    mate.scenario["variants"]["new"] = {"context": "Their RULE"}
    lab.run("--resume")
    mate.run("--resume")
    merge(lab, mate)
    lab.scenario = mate.scenario
    as_advised(lab.run("--resume", status=1))
    assert lab.row("new")["metrics"]["ruled"] is True
    assert (lab.matrix / "inputs/cells/new/context.md").read_text().strip() == "Their RULE"
    assert "0 runs to perform" in lab.run("--resume")


def test_a_merged_form_keeps_what_each_side_typed(lab):
    lab.scenario["validation"].append({"mode": "form", "metrics": ["neat"]})
    lab.run()
    mate = share(lab)
    for each, name in ((lab, "mine"), (mate, "theirs")):
        each.scenario["variants"][name] = {"context": name}
        each.run("--resume")
        form = each.matrix / "form.toml"
        form.write_text(re.sub(r"# neat =.*", "neat = true", form.read_text()))
    merge(lab, mate)
    lab.scenario["variants"] |= mate.scenario["variants"]
    as_advised(lab.run("--resume", status=1))
    assert (lab.matrix / "form.toml").read_text().count("\nneat = true") == 4


@pytest.mark.parametrize(("theirs", "status"), [("size = 7", 0), ("neat = false", 1)])
def test_two_people_who_answer_about_the_same_runs_both_keep_their_answers(lab, theirs, status):
    lab.scenario["validation"].append({"mode": "form", "metrics": ["neat", "size"]})
    lab.run()
    mate = share(lab)
    for each, answer in ((lab, "neat = true"), (mate, theirs)):
        form = each.matrix / "form.toml"
        form.write_text(re.sub(rf"# {answer.split()[0]} =.*", answer, form.read_text()))
    merge(lab, mate)
    lab.cli("rebuild", lab.matrix)
    form = lab.matrix / "form.toml"
    assert [form.read_text().count(f"\n{answer}") for answer in ("neat = true", theirs)] == [2, 2]
    lab.cli("form", lab.path, "-o", lab.output, "--ingest", form, status=status)


def test_a_stash_during_a_launch_publishes_nothing_and_loses_nothing(lab):
    lab.agent(f"if [ -e AGENTS.md ]; then until [ -e {lab.root}/go ]; do sleep 0.05; done; fi")
    lab.scenario["protocol"]["concurrency"] = 1
    share(lab)
    with lab.start() as launch:
        try:
            wait_until(lambda: lab.paid == 2)
            git(lab.root, "stash", "-qu")
        finally:
            (lab.root / "go").touch()
            output = launch.communicate()[0]
    assert launch.returncode == 1
    assert "its folder is missing" in output
    assert lab.synthesis is None
    assert "its folder is missing" in lab.cli("site", lab.output, "--out", lab.root / "www", status=1)
    as_advised(lab.run("--resume", status=1))
    assert lab.synthesis
    assert lab.paid == 2
    lab.cli("parity", lab.matrix, "--smoke")


@pytest.mark.parametrize("lost", [["state.json"], ["state.json", "measures.json", "inputs"]])
def test_lost_files_come_back_as_they_were(lab, lost):
    lab.run()
    lab.run("--overwrite", "rule")
    lab.run("--extend", "--repetitions", 2)
    before = snapshot(lab.matrix)
    for name in lost:
        (shutil.rmtree if name == "inputs" else Path.unlink)(lab.matrix / name)
    assert "trysquare rebuild" in lab.run("--extend", "--repetitions", 3, status=1)
    as_advised(lab.run("--repetitions", 2, status=1))
    assert lab.paid == 5
    if "inputs" in lost:  # The etalon's list of files comes from the repository, which only scoring opens.
        lab.replay("--rescore")
    assert snapshot(lab.matrix) | {"state.json": b""} == before | {"state.json": b""}


@pytest.mark.parametrize("rows_lost", [0, 1], ids=["every row is there", "one row is lost too"])
def test_lost_measures_come_back_as_they_were(lab, rows_lost):
    lab.run()
    lab.run("--overwrite", "rule")
    lab.run("--extend", "--repetitions", 2)
    before, rows = snapshot(lab.matrix), lab.rows
    (lab.matrix / "measures.json").unlink()
    if rows_lost:
        (lab.matrix / "runs/base" / rows[0]["id"] / "row.json").unlink()
        assert "trysquare rebuild" in lab.run("--extend", "--repetitions", 3, status=1)
        as_advised(lab.run("--resume", "--repetitions", 2, status=1))
        assert [row["metrics"] for row in lab.rows] == [row["metrics"] for row in rows]
    else:
        lab.cli("rebuild", lab.matrix)
        assert snapshot(lab.matrix) == before
    assert lab.paid == 5


def test_rebuilding_a_sound_matrix_changes_nothing(lab):
    lab.run("--only", "base")
    before = snapshot(lab.matrix)
    assert "1 not run yet" in lab.cli("rebuild", lab.matrix)
    assert snapshot(lab.matrix) == before


@pytest.mark.parametrize("name", ["", "diff.patch", "configuration.json", "session"])
def test_a_run_that_lost_its_files_is_not_published_and_alone_is_measured_again(lab, name):
    lab.run()
    path = lab.run_folder() / name
    (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    assert "for lack of files" in as_advised(lab.render(status=1))
    assert lab.synthesis is None
    lab.run("--resume")
    assert lab.paid == 3


def test_an_archive_whose_sessions_are_all_kept_out_of_git_still_opens(lab):
    lab.run()
    for cell in ("base", "rule"):
        shutil.rmtree(lab.run_folder(cell) / "session")
    assert load(lab.matrix).withheld is None
    assert "rebuilt from 2 results" in lab.cli("rebuild", lab.matrix)


def test_the_files_that_macos_adds_to_a_copy_are_no_damage(lab):
    lab.run()
    for path in [*lab.matrix.rglob("*")]:
        write(path.parent, {f"._{path.name}": b"\0\5\26\7", ".DS_Store": b"\0"})
    assert "0 runs to perform" in lab.run("--resume")
    assert "Nothing changed" in lab.replay("--rescore")
    lab.cli("parity", lab.matrix, "--smoke")
    lab.cli("site", lab.output, "--out", lab.root / "www")


def test_an_edited_patch_is_scored_again_before_it_is_published(lab):
    lab.run()
    (lab.run_folder("rule") / "diff.patch").write_bytes(b"")
    as_advised(lab.render(status=1))
    assert lab.row("rule")["metrics"]["ruled"] is False
    assert lab.paid == 2


def test_a_key_removed_from_a_committed_run_does_not_come_back(lab):
    lab.agent("echo 'key = 12345' > app.py", REPORT.replace("Done.", "key = 12345"))
    lab.run()
    share(lab)
    for path in (lab.run_folder() / "diff.patch", lab.run_folder("rule") / "response.txt"):
        path.write_bytes(path.read_bytes().replace(b"12345", b"gone"))
    (lab.run_folder("rule") / "diff.patch").unlink()
    as_advised(lab.render(status=1))
    assert b"12345" not in (lab.run_folder() / "diff.patch").read_bytes()
    assert b"12345" not in (lab.run_folder("rule") / "response.txt").read_bytes()
    assert lab.synthesis


def test_another_runs_patch_is_never_scored_in_the_place_of_a_runs_own(lab):
    lab.run()
    shutil.copy(lab.run_folder("rule") / "diff.patch", lab.run_folder() / "diff.patch")
    assert "for lack of files" in as_advised(lab.render(status=1))
    assert [row["cell"] for row in lab.rows] == ["rule"]


def test_the_overwrites_of_a_committed_matrix_void_nothing_in_one_measured_afresh(lab):
    lab.run()
    lab.run("--overwrite")
    share(lab)
    shutil.rmtree(lab.matrix)
    lab.agent(FOLLOW_THE_RULE, REPORT.replace("100", "200"))
    lab.run()
    (lab.matrix / "state.json").unlink()
    assert "rebuilt from 2 results" in lab.cli("rebuild", lab.matrix)


@pytest.mark.smoke
def test_a_score_edited_in_the_measures_is_not_published(lab):
    lab.run()
    rows = lab.rows
    rows[0]["metrics"]["ruled"] = True
    write(lab.matrix, {"measures.json": json.dumps(rows)})
    as_advised(lab.render(status=1))
    assert lab.row()["metrics"]["ruled"] is False


def test_a_scenario_that_is_not_beside_the_matrix_is_asked_for(lab):
    lab.run()
    moved = Path(shutil.move(lab.folder, lab.root / "elsewhere")) / "s.toml"
    assert "--scenario FILE" in trysquare("rebuild", lab.matrix, status=1)
    assert "rebuilt from 2 results" in trysquare("rebuild", lab.matrix, "--scenario", moved)


def test_format_1_runs_give_back_their_rows(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED, tmp_path / "project"))
    matrix = Path("s_v1_p_m_n2")
    rows, results = json.loads((matrix / "measures.json").read_bytes()), load(matrix)
    for name in ("state.json", "measures.json"):
        (matrix / name).unlink()
    as_advised(trysquare("run", "s.toml", "-o", ".", "--resume", status=1))
    assert load(matrix) == results
    assert json.loads((matrix / "measures.json").read_bytes()) == rows
    assert "0 runs to perform" in trysquare("run", "s.toml", "-o", ".", "--resume")


def test_a_judges_archived_answer_is_not_paid_for_again(pi):
    pi.one_cell()
    pi.scenario["validation"].append(
        {"mode": "judge", "rubric": "Be fair.", "metrics": ["fair"], "provider": "acme", "model": "m-1"}
    )
    pi.run(status=None)
    write(pi.run_folder(), {"validation/judge.json": '{"metrics": {"fair": true}}'})
    for path in (pi.run_folder() / "row.json", pi.matrix / "measures.json"):
        path.unlink()
    assert "has changed" not in pi.cli("rebuild", pi.matrix)
    assert (pi.row()["state"], pi.row()["metrics"]["fair"]) == ("valid", True)


@pytest.fixture
def earlier(shared, tmp_path, monkeypatch):
    folder = shutil.copytree(shared / "format-0", tmp_path / "earlier", copy_function=shutil.copyfile)
    for path in [folder, *folder.rglob("*")]:
        path.chmod(0o755)
    write(folder, {"trysquare.toml": '[repos]\ndemo = "repo.bundle"\n'})
    monkeypatch.chdir(folder)
    return folder / "experiments/bar_v1_bar_bar-1_n2"


def test_format_0_runs_give_back_their_scores_and_usage(earlier):
    before = {row["id"]: row for row in json.loads((earlier / "measures.json").read_bytes())}
    for name in ("state.json", "measures.json"):
        (earlier / name).unlink()
    as_advised(trysquare("run", "s.toml", "-o", "experiments", "--resume", status=1))
    for row in json.loads((earlier / "measures.json").read_bytes()):
        assert row["metrics"] == before[row["id"]]["metrics"]
        assert row["usage"].items() >= before[row["id"]]["usage"].items()
    assert "0 runs to perform" in trysquare("run", "s.toml", "-o", "experiments", "--resume")


def test_a_format_0_metric_that_is_unjudged_in_every_run_renders(earlier):
    rows = json.loads((earlier / "measures.json").read_bytes())
    for row in rows:
        del row["metrics"]["delivered"]
        answer = {"metrics": row["metrics"], "unjudged": {"delivered": "no way to tell"}}
        write(earlier / "runs" / row["cell"] / row["id"], {"validation/script.json": json.dumps(answer)})
    write(earlier, {"measures.json": json.dumps(rows)})
    scenario = Path("s.toml")
    scenario.write_text(re.sub(r"validity = .*", "", scenario.read_text()))
    trysquare("render", scenario, "-o", "experiments")
    assert "+100 pts" in (earlier / "synthesis.md").read_text()


@pytest.mark.parametrize("metrics", [["ruled", "delivered", "unasked"], ["touched", "delivered"]])
def test_a_render_that_fails_destroys_nothing(lab, metrics):
    lab.run()
    before = snapshot(lab.matrix)
    lab.scenario["validation"][0]["metrics"] = metrics
    lab.scenario["verdict"]["criterion"] = metrics[0]
    lab.render(status=1)
    assert snapshot(lab.matrix) == before
