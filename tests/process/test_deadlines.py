"""A run's deadline, its duration and the ceiling on its output do not depend on the launcher."""

import signal
import time
from contextlib import contextmanager

from tests.lab import REPORT, running_under, wait_until
from trysquare import limits
from trysquare.process.supervisor import Supervisor


@contextmanager
def suspended(lab, script, timeout):
    """The agent starts `script` once the launcher is stopped, as by Ctrl-Z."""
    wait = f"touch {lab.root}/started; until test -e {lab.root}/go; do sleep 0.02; done"
    lab.agent(f"{REPORT}\n{wait}\n{script}", report="")
    lab.one_cell()
    lab.scenario["protocol"]["timeout"] = timeout
    launcher = lab.start()
    try:
        wait_until((lab.root / "started").exists)
        launcher.send_signal(signal.SIGSTOP)
        (lab.root / "go").touch()
        yield
    finally:
        launcher.send_signal(signal.SIGCONT)
        launcher.communicate()


def test_the_time_that_the_launcher_is_suspended_is_not_the_runs(lab):
    with suspended(lab, "true", timeout=60):
        wait_until(lambda: not running_under(lab.workdir))
        worked = time.time() - (lab.root / "started").stat().st_mtime
        time.sleep(3)
    assert lab.row()["ended"] == "finished"
    assert lab.row()["duration"] < worked + 2.5


def test_the_deadline_holds_while_the_launcher_is_suspended(lab):
    with suspended(lab, "setsid sleep 15 & sleep 15; touch late", timeout=4):
        wait_until(lambda: not running_under(lab.workdir))
    assert lab.row()["ended"] == "timeout"
    assert 4 <= lab.row()["duration"] < 15
    assert not lab.row()["metrics"].get("touched")


def test_the_ceiling_on_output_holds_while_the_launcher_is_suspended(lab):
    flood = f"truncate -s {limits.STREAM + 1} /dev/stderr; sleep 15; touch {lab.root}/survived"
    with suspended(lab, flood, timeout=60):
        wait_until(lambda: not running_under(lab.workdir))
    assert not (lab.root / "survived").exists()
    assert "over the limit" in lab.row()["detail"]


def test_a_command_that_suspends_its_keeper_still_meets_its_deadline(tmp_path):
    supervisor = Supervisor(tmp_path.name)
    argv = ["sh", "-c", "kill -STOP $PPID; sleep 60"]
    finished = supervisor.run(argv, cwd=tmp_path, env={}, logs=tmp_path, timeout=0.5)
    supervisor.close()
    assert finished.timed_out
    assert running_under(tmp_path) == []
