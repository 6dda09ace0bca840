"""What an agent and its code can see and reach under bwrap."""

import subprocess

import pytest

from tests.conftest import program
from tests.lab import snapshot, write
from tests.provider import KEY, bash, in_turn, text_of


@pytest.fixture
def sandboxed(lab):
    if subprocess.run([program("bwrap"), "--ro-bind", "/", "/", "--unshare-pid", "true"]).returncode:
        pytest.skip("this machine does not let bwrap make a sandbox")
    lab.config["isolation"] = {"backend": "bwrap", "env": ["LET_IN"], "bind": ["tools"]}
    write(lab.root, {"tools/tool": "shown"})
    return lab


def visible(*paths):
    return "; ".join(f"test -e {path} && echo SEES {path}" for path in paths) + "; true"


def test_a_sandboxed_agent_sees_its_tree_and_the_toolchain_and_nothing_else(
    sandboxed, pi, provider, home, monkeypatch
):
    monkeypatch.setenv("LET_IN", "welcome")
    monkeypatch.setenv("KEPT_OUT", "unwelcome")
    other = (
        '{"other": {"type": "api_key", "key": "$KEPT_OUT"}, "acme": {"type": "api_key", "key": "$ACCESS"}}'
    )
    monkeypatch.setenv("ACCESS", KEY)
    write(home, {"diary": "", ".pi/agent/auth.json": other})
    private = [
        pi.path,
        pi.folder / "score.py",
        pi.repo,
        pi.output,
        home / "diary",
        "../../supplies",
        "../../starts",
    ]
    look = f"{visible(*private)}; cat {pi.root}/tools/tool; echo $LET_IN$KEPT_OUT; ls ~ | wc -l; python3 -c 'print(6*7)'"
    provider.reply = in_turn(bash(f"{look}; git commit -qm x --allow-empty && echo y > ruled.txt"))
    pi.run("--only", "base")
    assert text_of(provider.requests[1], "tool").split() == ["shownwelcome", "0", "42"]
    assert (
        pi.row()["metrics"]["ruled"] and pi.configuration()["isolation"] == pi.ledger["isolation"] == "bwrap"
    )
    assert KEY.encode() not in b"".join(snapshot(pi.matrix).values())
    pi.config["isolation"] = {}
    assert 'backend "bwrap"' in pi.run("--resume", status=1)
    assert 'backend "bwrap"' in pi.run("--extend", "--repetitions", 2, status=1)


@pytest.mark.smoke
def test_a_bound_folder_does_not_uncover_the_experiment_inside_it(sandboxed):
    lab = sandboxed
    lab.config["isolation"]["bind"] = ["."]
    lab.agent(f"({visible(lab.path, lab.repo / 'app.py', '../../supplies', lab.root / 'tools/tool')}) > seen")
    lab.run()
    assert (lab.run_folder() / "diff.patch").read_text().count("SEES") == 1


def test_the_agents_code_is_confined_when_a_validator_runs_it(sandboxed, monkeypatch):
    lab = sandboxed
    monkeypatch.setenv("KEPT_OUT", "unwelcome")
    check = f"import os, sys; seen = [os.path.exists('{lab.path}'), 'KEPT_OUT' in os.environ]; print(str(seen).lower()); sys.exit(any(seen))"
    lab.commit({"check.py": check})
    lab.scenario["task"]["test_command"] = "python3 check.py"
    lab.validator(
        'return {"ruled": run.tests(), "delivered": run.probe(["python3", "check.py"]) == [False, False]}'
    )
    lab.run()
    assert lab.row()["metrics"] == {"ruled": True, "delivered": True} and "No sandbox" not in lab.synthesis


def test_a_backend_that_is_missing_is_refused_never_dropped(lab, monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(program("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    lab.config["isolation"] = {"backend": "bwrap"}
    assert "bwrap is not installed" in lab.run(status=1) and lab.paid == 0
