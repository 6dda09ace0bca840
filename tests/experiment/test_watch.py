"""`trysquare watch`, as a process of its own beside a real launch."""

import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from tests.lab import git, make_repository, snapshot, wait_until
from tests.watcher import Watcher, held_launch
from trysquare.archive.live import Launcher, Live
from trysquare.experiment import watch

KEY = "sk-made-up-0123456789abcdef"


@pytest.fixture(autouse=True)
def no_wait_for_a_launch(monkeypatch):
    monkeypatch.setattr(watch, "_TIME_TO_START", 0)


def holding(lab, printed="thinking hard"):
    """The first run fails, the second ends, and the others print a line and wait for the file `go`."""
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1}
    lab.config["prices"] = {"p": {"m": {"input": 1000, "output": 10_000}}}
    lab.agent(
        f"case $(wc -l < {lab.root}/paid) in 1) echo broken >&2; exit 7;; 2) ;;\n"
        f"*) echo -e {printed}; until [ -e {lab.root}/go ]; do sleep 0.05; done;; esac"
    )


def test_it_follows_a_launch_in_plain_lines_with_no_score_and_no_key(lab):
    holding(lab, r'"\e[2J[bold]$ACME_API_KEY"')
    make_repository(lab.root, {".gitignore": "repo\nwork\n"})
    with held_launch(lab, ACME_API_KEY=KEY), Watcher(lab) as watcher:
        watcher.wait_for(r"base #1: printed: \x1b[2J[bold]MASKED-SECRET")
        assert KEY not in (lab.matrix / ".pending/live.json").read_text()
        assert "live" not in git(lab.root, "status", "--porcelain", "-uall")
        assert "base: 0 done, 2 to do" in watcher.text
        assert "rule: 1 done, 1 to do" in watcher.text
        assert "110 tokens, $0.20 (estimated)" in watcher.text
        assert "base #0 failed: the agent exited with 7: broken" in watcher.text
        assert "time left: about 1 min" in watcher.text
        (lab.root / "go").touch()
        assert watcher.process.wait(60) == 0
    assert "Nothing is measuring it." in watcher.text
    assert "--resume` completes it" in watcher.text
    assert "killed" not in watcher.text
    assert "\x1b" not in watcher.text
    assert "ruled" not in watcher.text
    assert watcher.text.count("failures: 1") == 1
    assert not (lab.matrix / ".pending").exists()


def test_it_notices_a_launcher_that_was_killed(lab):
    holding(lab)
    with held_launch(lab) as launch, Watcher(lab) as watcher:
        watcher.wait_for("thinking hard")
        launch.send_signal(signal.SIGKILL)  # Not waited for, so it stays a zombie.
        assert watcher.process.wait(60) == 0
    assert "The command that measured it was killed" in watcher.text

    before = snapshot(lab.matrix)
    assert "2 not run yet, 1 produced nothing" in lab.cli("watch", lab.matrix)
    assert snapshot(lab.matrix) == before
    lab.run("--resume")
    assert lab.cli("watch", lab.matrix).output.endswith("The matrix is finished.\n")


def test_a_blind_run_is_tied_to_no_cell(lab):
    holding(lab)
    lab.scenario["validation"].append({"mode": "form", "metrics": ["neat"]})
    with held_launch(lab), Watcher(lab) as watcher:
        wait_until(lambda: lab.paid == 3)
        live = lab.matrix / ".pending/live.json"
        seen = live.read_text()
        wait_until(lambda: live.read_text() != seen)
        watcher.wait_for("under way: 1 with the agent")
        watcher.wait_for("a run failed: the agent exited with 7")
        told = watcher.text + live.read_text()
    assert "thinking hard" not in told
    assert "#" not in told
    assert [run for run in lab.ledger["runs"] if run in told] == []


def test_on_a_terminal_it_redraws_and_ctrl_c_leaves_the_launch_alone(lab):
    holding(lab, '"[bold]as typed"')
    ours, theirs = pty.openpty()
    with held_launch(lab) as launch:
        argv = [sys.executable, "-m", "trysquare", "watch", lab.output / "s_v1_p_m_n2"]
        watcher = subprocess.Popen(argv, stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"})
        os.close(theirs)
        screen = b""
        while b" s: printed: [bold]as typed" not in screen:
            screen += os.read(ours, 4096)
        watcher.send_signal(signal.SIGINT)
        with suppress(OSError):
            while more := os.read(ours, 4096):
                screen += more
        os.close(ours)
        assert watcher.wait(60) == 130
        assert launch.poll() is None
    assert b"Measuring is not affected" in screen


def test_a_folder_that_holds_no_matrix_is_refused_and_not_made(lab):
    assert "holds no matrix" in lab.cli("watch", lab.output / "typo_n3", status=1)
    assert not (lab.output / "typo_n3").exists()


def test_a_launcher_is_known_by_its_process_here_and_by_its_beat_elsewhere():
    here, now = Launcher.this_process(), time.time()
    assert Live(launcher=here, written=0).is_alive
    assert not Live(launcher=here.but(born=1), written=0).is_alive
    assert Live(launcher=here.but(machine="other", pid=2**30), written=now).is_alive
    assert not Live(launcher=here.but(machine="other"), written=now - 3600).is_alive
