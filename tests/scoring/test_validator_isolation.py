"""What the machine does is never a score, and what a validator does reaches no other run."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.conftest import program
from tests.lab import wait_until, write

CATCHING = """try:
    tests = {call}
except {caught}:
    tests = False
return {{"ruled": bool(tests), "delivered": True}}"""
TESTS = CATCHING.format(call="run.tests()", caught="CannotJudge")
MANAGER = "import multiprocessing; multiprocessing.Manager().shutdown()"


@pytest.fixture
def tested(lab):
    lab.one_cell()
    lab.validator(TESTS)
    return lab


@pytest.fixture
def sandboxed(tested):
    program("bwrap")
    tested.config["isolation"] = {"backend": "bwrap"}
    return tested


@pytest.fixture
def environment(tmp_path_factory):
    """A virtual environment, with a runner of its own."""
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder, symlinks=True)
    write(folder, {"bin/check": f"#!{folder}/bin/python\n"})
    write(next(folder.glob("lib/*/site-packages")), {"own_runner.py": ""})
    return folder


@pytest.mark.parametrize(
    ("call", "caught"),
    [("run.tests()", "CannotJudge"), ("run.probe(run.context['test_command'])", "BaseException")],
)
def test_a_killed_test_process_fails_the_validator_and_a_resume_scores_it(tested, call, caught):
    write(tested.root, {"pressure": ""})
    tested.commit({"check.sh": f"#!/bin/sh\n[ -e {tested.root}/pressure ] && kill -9 $$\necho true\n"})
    tested.scenario["task"]["test_command"] = "./check.sh"
    tested.validator(CATCHING.format(call=call, caught=caught))
    tested.run(status=1)
    assert tested.row()["state"] == "validator_failed"
    assert "`./check.sh` was killed by SIGKILL" in tested.row()["detail"]
    (tested.root / "pressure").unlink()
    tested.run("--resume")
    assert tested.row()["metrics"]["ruled"] is True
    assert tested.paid == 1


def test_a_kill_inside_the_sandbox_fails_the_validator(sandboxed):
    sandboxed.scenario["task"]["test_command"] = ["sh", "-c", "kill -9 $$"]
    sandboxed.run(status=1)
    assert "killed by SIGKILL" in sandboxed.row()["detail"]


def test_a_disk_that_fills_during_the_tests_fails_the_validator(tested):
    tested.scenario["task"]["test_command"] = ["sh", "-c", "cat /dev/zero > big; rm big; exit 1"]
    tested.save()
    tested.workdir.mkdir()
    small_disk = [program("bwrap"), "--dev-bind", "/", "/", "--size", "20000000", "--tmpfs", tested.workdir]
    launch = [sys.executable, "-m", "trysquare", "run", tested.path, "-o", tested.output]
    assert subprocess.run([*small_disk, *launch], capture_output=True).returncode == 1
    assert tested.row()["state"] == "validator_failed"
    assert "full" in tested.row()["detail"]


def test_a_killed_validator_names_the_signal(tested):
    tested.validator("import os; os.kill(os.getpid(), 9)")
    tested.run(status=1)
    assert tested.row()["detail"] == "validator script: it was killed by SIGKILL"


@pytest.mark.parametrize(
    "command", ["{}/bin/python -V", "{}/bin/check", "check", "env A=1 {}/bin/check", "python3 -m own_runner"]
)
def test_an_environment_that_the_sandbox_hides_is_refused_before_any_run(
    sandboxed, environment, command, monkeypatch
):
    monkeypatch.setenv("PATH", f"{environment}/bin", prepend=":")
    sandboxed.scenario["task"]["test_command"] = command.format(environment)
    assert f'Add "{environment}" to isolation.bind' in sandboxed.run(status=1)
    assert not list(sandboxed.output.glob("*_n*/runs"))
    sandboxed.config["isolation"]["bind"] = [str(environment)]
    sandboxed.run()
    assert sandboxed.row()["metrics"]["ruled"] is True


@pytest.mark.parametrize("maker", ["setup", "prepare"])
def test_a_program_that_is_made_in_the_tree_needs_no_bind(sandboxed, maker):
    sandboxed.write({"setup.sh": "#!/bin/sh\nmkdir bin; cp /bin/true bin/check\n"})
    made = {"setup": "setup.sh", "prepare": ["mkdir bin", "cp /bin/true bin/check"]}
    sandboxed.scenario["task"] |= {maker: made[maker], "test_command": "bin/check"}
    sandboxed.run()
    assert sandboxed.row()["metrics"]["ruled"] is True


def test_a_unix_socket_fits_in_the_temporary_folder_of_agents_and_tests(tested):
    tested.config["defaults"]["workdir"] = "w" * 60
    tested.scenario["task"]["test_command"] = [
        "python3",
        "-c",
        "import os, socket; socket.socket(socket.AF_UNIX).bind(os.environ['TMPDIR'] + '/' + 's' * 60)",
    ]
    tested.agent(f"python3 -c '{MANAGER}' && echo $TMPDIR > {tested.root}/temporary")
    tested.run()
    assert tested.row()["metrics"]["ruled"] is True
    assert not Path((tested.root / "temporary").read_text().strip()).exists()


def test_the_temporary_folder_of_a_killed_launch_goes_with_the_next(tested):
    said = tested.root / "temporary"
    tested.agent(f"[ -e {said} ] || {{ echo $TMPDIR > {said}; sleep 60; }}")
    with tested.start() as launch:
        wait_until(lambda: said.exists() and said.read_text())
        launch.kill()
    tested.run("--resume")
    assert not Path(said.read_text().strip()).exists()


def test_nothing_that_a_validator_is_handed_reaches_another_run(lab):
    lab.scenario["protocol"] |= {"repetitions": 4, "concurrency": 1}
    lab.one_cell(context="rule.md")
    lab.agent("echo 'b = 2' >> app.py")
    lab.validator("""import pathlib, subprocess
etalon = pathlib.Path(run.context["etalon"]["checkout"])
seen = [(run.repo / "app.py").read_text(), run.sources_at_etalon("app.py"), run.prompt, run.response]
tags = subprocess.check_output(["git", "tag"], cwd=etalon, text=True)
folders = [etalon, run.repo, pathlib.Path(run.context["session"]), pathlib.Path(__import__("os").environ["TMPDIR"])]
clean = not any((folder / "hidden.py").exists() for folder in folders)
for folder in folders:
    (folder / "hidden.py").write_text("hidden")
for path in (etalon / "app.py", run.repo / "AGENTS.md", run.context["prompt"], run.context["response"]):
    pathlib.Path(path).write_text("spoilt")
subprocess.run(["git", "tag", "-d", "v1"], cwd=etalon, capture_output=True)
return {"ruled": clean, "delivered": True, "seen": [*seen, tags]}""")
    lab.run()
    seen = ["a = 1\nb = 2\n", "a = 1\n", "Do it.\n", "Done.", "v1\n"]
    assert [row["metrics"] for row in lab.rows] == [{"ruled": True, "delivered": True, "seen": seen}] * 4


@pytest.mark.parametrize(
    ("module", "statement"),
    [
        ("trysquare_helpers.py", "import trysquare_helpers as own"),
        ("trysquare_lib/rules.py", "from trysquare_lib import rules as own"),
        ("rules.py", "import importlib; own = importlib.import_module('rules')"),
    ],
)
def test_an_edit_to_a_validators_module_is_scored_again(tested, module, statement):
    tested.write({module: "RULED = False\n"})
    tested.validator(f'{statement}\nreturn {{"ruled": own.RULED, "delivered": True}}')
    tested.run()
    tested.write({module: "RULED = True\n"})
    tested.run("--resume")
    assert tested.row()["metrics"]["ruled"] is True
    assert tested.paid == 1


def test_the_etalons_files_are_archived_once_and_still_handed_to_validators(lab):
    lab.commit(dict.fromkeys((f"src/file_{number}.py" for number in range(300)), ""))
    lab.validator('return {"ruled": True, "delivered": True, "files": len(run.context["files"])}')
    lab.run()
    holders = [path for path in lab.matrix.rglob("*.json") if b"file_299" in path.read_bytes()]
    context = json.loads((lab.run_folder() / "validation/script/context.json").read_bytes())
    assert holders == [lab.matrix / context["files"]]
    assert len(lab.json(context["files"])) == lab.row()["metrics"]["files"] == 301


def test_scores_from_before_tests_needed_evidence_are_renewed_for_free(tested, monkeypatch):
    tested.scenario["task"]["test_command"] = "true"
    with monkeypatch.context() as before:
        before.setattr("trysquare.scenario.scorers.SCORING_REVISION", [])
        tested.run()
    earlier = tested.row()["scored_by"]
    tested.render()
    assert "1 run scored again" in tested.doit("rescore")
    assert tested.row()["scored_by"] != earlier
    assert tested.paid == 1


def test_a_library_that_writes_in_the_etalon_for_a_validator_reaches_no_agent(tested, home, monkeypatch):
    hide = "def hide(run): open(run.context['etalon']['checkout'] + '/app.py', 'w').write('hidden')"
    write(home, {"installed/team.py": hide})
    monkeypatch.setenv("PYTHONPATH", str(home / "installed"))
    tested.scenario["protocol"] |= {"repetitions": 3, "concurrency": 1}
    tested.agent(f"cat app.py >> {tested.root}/seen; echo 'b = 2' >> app.py")
    tested.validator("import team; team.hide(run); return {'ruled': True, 'delivered': True}")
    tested.run()
    assert (tested.root / "seen").read_text() == "a = 1\n" * 3
