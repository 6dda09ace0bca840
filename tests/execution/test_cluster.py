"""A real Dask scheduler and workers on loopback, each with its own home and workdir."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import psutil
import pytest
from distributed import Client

from tests.lab import FOLLOW_THE_RULE, running_under, wait_until, write
from tests.provider import KEY
from tests.solved_lab import FIX, shell_lab
from tests.watcher import Watcher, held_launch
from trysquare.execution.cluster import pack, unpack


class Dask:
    def __init__(self, folder):
        self.folder, self.processes = folder, {}
        file = folder / "scheduler.json"
        self.start(
            "scheduler",
            "scheduler",
            "--port",
            "0",
            "--scheduler-file",
            file,
            "--dashboard-address",
            "127.0.0.1:0",
        )
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start(self, name, *words, **env):
        home = self.folder / name
        (home / "tmp").mkdir(parents=True, exist_ok=True)
        env = (
            os.environ
            | {
                "HOME": str(home),
                "TMPDIR": str(home / "tmp"),
                "XDG_CACHE_HOME": os.path.expanduser("~/.cache"),
            }
            | env
        )
        argv = [sys.executable, "-m", "dask", *words, "--host", "127.0.0.1", "--no-dashboard"]
        with (home / "log").open("w") as log:
            self.processes[name] = subprocess.Popen(argv, cwd=home, env=env, stdout=log, stderr=log)

    def worker(self, name, **env):
        words = ("--name", name, "--nthreads", "2", "--no-nanny", "--dashboard-address", "127.0.0.1:0")
        self.start(name, "worker", self.address, *words, WORKER=name, **env)

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()


@pytest.fixture
def dask(lab, tmp_path_factory):
    dask = Dask(tmp_path_factory.mktemp("dask"))
    lab.config["cluster"] = {"scheduler": dask.address}
    yield dask
    dask.close()


def test_workers_check_a_task_and_score_by_its_tests(dask, lab):
    solved = shell_lab(lab.root / "solved")
    solved.config["cluster"] = lab.config["cluster"]
    solved.task["prepare"] = [f"sh -c 'echo $WORKER >> {lab.root}/testers'"]
    solved.agents({"fix": FIX, "nothing": "true"})
    dask.worker("one")
    solved.run()
    assert [row["metrics"]["solved"] for row in solved.rows] == [True, False]
    assert (lab.root / "testers").read_text().split() == ["one"] * (3 + 1 + 3)


def test_a_worker_starts_the_services_of_each_step(dask, lab):
    solved = shell_lab(lab.root / "solved")
    solved.config["cluster"] = lab.config["cluster"]
    solved.write({"db.sh": f"#!/bin/sh\necho $WORKER >> {lab.root}/starts; sleep 60 &\n"})
    solved.task["services"] = "db.sh"
    dask.worker("one")
    solved.run()
    assert solved.row()["metrics"]["solved"] is True
    # Three for the task's check, then the trial, the agent and the scoring.
    assert (lab.root / "starts").read_text().split() == ["one"] * 6


def test_a_worker_judges_checks_and_runs_their_commands(dask, lab):
    checks = {
        "ruled": {"changed": "ruled.txt"},
        "there": {"passes": "sh -c 'test $WORKER = one -a -f ruled.txt'"},
    }
    lab.scenario["validation"] = [{"mode": "checks", "checks": checks}]
    lab.scenario["tasks"] = {"t": {"checks": {"ruled": {"added": "y", "in": "*.txt"}}}}
    dask.worker("one")
    lab.run()
    assert lab.row("base")["metrics"] == {"ruled": False, "there": False}
    assert lab.row("rule")["metrics"] == {"ruled": True, "there": True}
    assert "line 1 of `ruled.txt`" in lab.row("rule")["reasons"]["ruled"]


def test_a_look_stops_a_matrix_whose_workers_drop_etalons_between_looks(dask, lab):
    commits = [lab.commit({"task.txt": f"{number}\n"}, tag=None) for number in range(5)]
    lab.scenario["tasks"] = {f"t{number}": {"etalon": commit} for number, commit in enumerate(commits)}
    lab.scenario["protocol"] |= {"repetitions": 6, "stop_early": True}
    dask.worker("one")
    assert "A look stops rule after 2 repetitions of 6." in lab.run()
    assert 20 <= lab.paid <= 21
    assert {row["worker"] for row in lab.rows} == {"one"}
    assert lab.ledger["complete"]


def test_a_worker_gets_the_agent_files_and_previews_them(dask, lab):
    (lab.repo / "AGENTS.md").symlink_to("rules.md")
    lab.commit({"rules.md": "RULE\n"}, tag=None)
    lab.scenario["variants"]["rule"] = {"agent_files": "main"}
    dask.worker("one")
    lab.run()
    assert lab.row("rule")["worker"] == "one"
    assert lab.row("rule")["metrics"]["ruled"]
    lab.write({"agent.py": (Path(__file__).parents[1] / "agents/small_agent.py").read_text()})
    lab.scenario["agent"] |= {"command": "agent.py", "provider": "scripted"}
    assert "+ RULE" in lab.cli("preview", lab.path)


def test_a_worker_killed_midway_costs_an_attempt_and_the_matrix_completes(lab, dask):
    doomed = f"if [ $WORKER = two ]; then touch {lab.root}/doomed; sleep 600; fi"
    lab.agent(
        f"touch {lab.root}/began; {doomed}; until [ -e {lab.root}/go ]; do sleep 0.05; done; {FOLLOW_THE_RULE}"
    )
    lab.scenario["protocol"] |= {"repetitions": 3, "concurrency": 3, "attempts": 2, "timeout": 300}
    with lab.start() as launch:
        while "Waiting for a worker" not in (line := launch.stdout.readline()):
            assert line
        dask.worker("one")
        wait_until((lab.root / "began").exists)
        dask.worker("two")
        wait_until((lab.root / "doomed").exists)
        assert lab.paid == 3, "the concurrency holds across the cluster"
        dask.processes["two"].kill()
        (lab.root / "go").touch()
        output = launch.stdout.read()
    assert launch.returncode == 0, output
    assert sorted(row["attempts"] for row in lab.rows) == [1] * 5 + [2] and lab.paid == 7
    assert {row["worker"] for row in lab.rows} == {"one"} and lab.row("rule")["metrics"]["ruled"]
    lab.validator(
        f'import os\nreturn {{"ruled": os.environ["WORKER"] == "one", "delivered": str(run.repo).startswith("{dask.folder}")}}'
    )
    lab.replay("--rescore")
    assert lab.row()["metrics"] == {"ruled": True, "delivered": True}
    wait_until(lambda: not list(dask.folder.glob("one/tmp/trysquare/launches/*")))


def test_a_worker_uses_the_launchers_prices_and_watch_says_what_it_cannot_see(lab, dask):
    lab.config["prices"] = {"p": {"m": {"input": 1000, "output": 10_000}}}
    lab.agent(f"until [ -e {lab.root}/go ]; do sleep 0.05; done")
    dask.worker("one")
    with held_launch(lab), Watcher(lab) as watcher:
        watcher.wait_for("base #0: sent to the cluster")
        watcher.wait_for("What an agent does on a Dask worker cannot be seen")
    assert lab.row()["usage"]["estimated"] == 0.2


def test_results_that_are_slow_to_come_back_are_all_kept(lab, dask, monkeypatch):
    gather = Client._gather_remote

    async def slowly(*arguments):
        await asyncio.sleep(0.5)
        return await gather(*arguments)

    monkeypatch.setattr(Client, "_gather_remote", slowly)
    lab.scenario["protocol"]["repetitions"] = 2
    dask.worker("one")
    lab.run()
    assert [row["state"] for row in lab.rows] == ["valid"] * 4 and lab.paid == 4


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_stopping_the_launcher_stops_remote_agents(lab, dask, sent):
    lab.agent("sleep 600")
    lab.scenario["protocol"]["timeout"] = 900
    dask.worker("one")
    with lab.start() as launch:
        wait_until(lambda: lab.paid == 2)
        launch.send_signal(sent)
        launch.communicate()
    wait_until(lambda: not running_under(dask.folder / "one/tmp"))
    assert lab.rows == [] and psutil.pid_exists(dask.processes["one"].pid)


def test_credentials_are_the_workers_own_and_another_version_is_refused(pi, provider, dask, home):
    (home / ".pi/agent/models.json").unlink()
    provider.declare(dask.folder / "good/.pi/agent", key=KEY)
    write(dask.folder, {"old/lib/sitecustomize.py": "import trysquare; trysquare.__version__ = '0.9'"})
    dask.worker("old", PYTHONPATH=str(dask.folder / "old/lib"))
    assert "the worker old is refused: it has trysquare 0.9" in pi.run(status=1)
    dask.worker("good")
    wait_until(lambda: "Registered to" in (dask.folder / "good/log").read_text())
    pi.run()
    assert {row["worker"] for row in pi.rows} == {"good"} and pi.ledger["agents"] == {"pi": "1.10.0"}


def test_an_unreachable_scheduler_is_a_clear_refusal(lab):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        lab.config["cluster"] = {"scheduler": f"tcp://127.0.0.1:{unused.getsockname()[1]}"}
        with lab.start() as launch:
            output = launch.communicate()[0]
    assert launch.returncode == 1 and "no Dask scheduler answers" in output and "Traceback" not in output


def test_supplies_arrive_whole_on_a_python_whose_tarfile_takes_no_filter(tmp_path, monkeypatch):
    extractall = tarfile.TarFile.extractall
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda archive, path: extractall(archive, path))
    write(tmp_path, {"sent/agent.sh": "#!/bin/sh\n"})
    (tmp_path / "sent/shell").symlink_to("/bin/sh")

    unpack(pack(tmp_path / "sent"), tmp_path / "received")

    assert (tmp_path / "received/agent.sh").stat().st_mode & 0o777 == 0o755
    assert str((tmp_path / "received/shell").readlink()) == "/bin/sh"
