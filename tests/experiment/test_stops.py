"""Signals, `kill -9` and a full disk: what finished is kept, and nothing is left running."""

import errno
import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.lab import FOLLOW_THE_RULE, running_under, wait_until
from trysquare.archive import store
from trysquare.archive.matrix import Matrix
from trysquare.errors import Stopped

DAEMONS = "setsid sleep 600 & (env -i setsid sleep 600 &); nohup sleep 600 >/dev/null 2>&1 &"


def hang_after(lab, runs):
    hang = f"[ -e {lab.root}/go ] || {{ {DAEMONS} echo >> {lab.root}/hung; sleep 600; }}"
    lab.agent(f"if [ $(wc -c < {lab.root}/paid) -gt {runs} ]; then {hang}; fi; {FOLLOW_THE_RULE}")
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1, "timeout": 900}


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_stop_keeps_what_finished_and_leaves_no_row_and_no_process(lab, sent):
    hang_after(lab, 2)
    with lab.start() as launch:
        wait_until((lab.root / "hung").exists)
        os.killpg(launch.pid, sent)
        output = launch.communicate()[0]
    assert launch.returncode == (-9 if sent == signal.SIGKILL else 128 + sent) and "Traceback" not in output
    wait_until(lambda: not running_under(lab.workdir))
    assert [entry["state"] for entry in lab.ledger["runs"].values()] == [
        "valid",
        "valid",
        "missing",
        "missing",
    ]
    cause = {signal.SIGINT: "it was interrupted by Ctrl-C", signal.SIGKILL: ""}
    assert Matrix.open(lab.matrix).why_stopped == cause.get(sent, f"it was interrupted by {sent.name}")
    finished = lab.rows
    (lab.root / "go").touch()
    assert "Not interleaved" not in lab.run("--resume")
    assert lab.rows[:2] == finished and lab.paid == 5 and not list((lab.workdir / "launches").iterdir())


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_a_run_stopped_while_it_is_scored_is_not_paid_for_again(lab, sent):
    lab.one_cell()
    lab.validator(
        f'import os, time\nif not os.path.exists("{lab.root}/scoring"):\n'
        f'    open("{lab.root}/scoring", "w"); time.sleep(600)\nreturn {{"ruled": True, "delivered": True}}'
    )
    with lab.start() as launch:
        wait_until((lab.root / "scoring").exists)
        launch.send_signal(sent)
        launch.communicate()
    assert lab.rows == []
    assert "0 runs to perform" in lab.run("--resume")
    assert (lab.paid, lab.row()["state"]) == (1, "valid")


def test_a_launch_ends_the_leftovers_of_a_killed_one_and_only_those(lab, tmp_path_factory):
    from tests.lab import Lab

    lab.agent(f"[ -e {lab.root}/go ] || {{ touch {lab.root}/hung; exec sleep 600; }}")
    other = Lab(tmp_path_factory.mktemp("other"))
    other.config["defaults"]["workdir"] = str(lab.workdir)
    other.agent(f"until [ -e {other.root}/go ]; do sleep 0.1; done")
    lab.one_cell()
    with other.start() as alive, lab.start() as killed:
        wait_until(lambda: (lab.root / "hung").exists() and other.paid)
        (keeper,) = psutil.Process(killed.pid).children()
        (leftover,) = keeper.children()
        killed.send_signal(signal.SIGSTOP)
        keeper.kill()
        killed.kill()
        killed.communicate()
        assert leftover.status() != psutil.STATUS_ZOMBIE
        (lab.root / "go").touch()
        lab.run("--resume")
        assert ["sleep", "600"] not in running_under(lab.workdir)
        (other.root / "go").touch()
        alive.communicate()
    assert alive.returncode == 0 and other.paid == 2


def test_nothing_outlives_an_agent_a_setup_or_a_validator(lab):
    lab.agent(DAEMONS)
    lab.write({"setup.sh": f"#!/bin/sh\n{DAEMONS}\n"})
    lab.validator(f'import os; os.system("{DAEMONS}")\nreturn {{"ruled": True, "delivered": True}}')
    lab.one_cell(setup="setup.sh")
    lab.run()
    assert running_under(lab.workdir) == []


def fail_at_write(monkeypatch, number, error, onward=False):
    """Makes the archive's nth write fail. Gives the list of the files that it was asked to write."""
    real, asked = store.write, []

    def write(path, data):
        asked.append(Path(path))
        if len(asked) == number or (onward and len(asked) > number):
            raise error
        real(path, data)

    monkeypatch.setattr(store, "write", write)
    return asked


@pytest.mark.parametrize("number", [1, 2, 3, 4, 5, 9])
def test_old_and_new_runs_never_mix_wherever_an_overwrite_is_cut(lab, monkeypatch, number):
    lab.agent(f"cp {lab.root}/era era.txt")
    lab.validator('return {"ruled": True, "delivered": True, "era": (run.repo / "era.txt").read_text()}')
    (lab.root / "era").write_text("old")
    lab.run()
    (lab.root / "era").write_text("new")
    with monkeypatch.context() as patch:
        fail_at_write(patch, number, Stopped(), onward=True)
        lab.run("--overwrite", status=130)
    lab.run("--resume")
    assert {row["metrics"]["era"] for row in lab.rows} == {"old" if number == 1 else "new"}
    lab.cli("parity", lab.matrix, "--smoke")


@pytest.mark.parametrize("arrived", [0, 1])
def test_a_carry_that_is_cut_is_finished_not_paid_for(lab, monkeypatch, arrived):
    lab.run()
    journal = store.Store.journal

    def cut_short(archive, row, files):
        if len(archive.rows) == arrived:
            raise Stopped
        journal(archive, row, files)

    with monkeypatch.context() as patch:
        patch.setattr(store.Store, "journal", cut_short)
        lab.run("--extend", "--repetitions", 2, status=130)
    assert len(Matrix.open(lab.matrix).rows) == arrived
    assert lab.paid == 2

    lab.run("--resume", "--repetitions", 2)
    assert lab.paid == 4
    assert [carry["runs"] for carry in lab.ledger["carried"]] == [2]


def test_a_full_disk_gets_one_message_and_nothing_more_is_launched(lab, monkeypatch):
    lab.scenario["protocol"] |= {"repetitions": 5, "concurrency": 1}
    real = os.fsync

    def fsync(descriptor):
        if lab.paid > 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        real(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert lab.run(status=1).output.count("No space left") == 1
    assert (lab.paid, len(lab.rows)) == (3, 2) and not list(lab.matrix.rglob("*.partial"))
    lab.run("--resume")


def test_an_exception_after_the_agent_exits_is_never_valid(lab, monkeypatch):
    monkeypatch.setattr("trysquare.workspace.start.StartingPoint.capture", lambda *_: 1 / 0)
    lab.run(status=1)
    assert (lab.row()["state"], lab.row()["ended"], lab.row()["usage"]["input"]) == (
        "empty",
        "harness_error",
        100,
    )
