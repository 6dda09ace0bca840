"""A task's servers: each step has its own, and they end with it."""

import json
import os
import re
import signal
import socket
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.agents.test_atif import atif, call
from tests.agents.trajectories import REPORT as NAMING
from tests.conftest import program
from tests.lab import REPORT, running_under, wait_until
from tests.provider import KEY
from tests.solved_lab import FIX, shell_lab

MANUAL = Path(__file__).parents[2] / "docs/how-to/scenarios.md"
CLOSED = {"backend": "bwrap", "network": "provider"}
SANDBOXES = pytest.mark.parametrize("isolation", [CLOSED, {"backend": "none"}], ids=["closed", "none"])


def serve(lab, script):
    lab.write({"db.sh": script if "#!" in script else f"#!/bin/sh\n{script}\n"})
    lab.scenario["task"]["services"] = "db.sh"


def confine(lab, isolation):
    if isolation["backend"] == "bwrap":
        program("bwrap")
    lab.config["isolation"] = isolation


def servers_on(port):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() == "postgres" and str(port) in process.cmdline():
                found.append(process)
    return found


@pytest.fixture
def port():
    program("pg_ctlcluster")
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def postgres(port):
    """The manual's script, on a port that no other test has."""
    (script,) = re.findall(r"```sh\n(#!/bin/sh\n# \S+/db\.sh\n.*?)```", MANUAL.read_text(), re.DOTALL)
    return script.replace("15432", str(port))


@SANDBOXES
def test_a_cell_that_makes_a_table_never_helps_one_that_does_not(lab, postgres, port, isolation):
    psql = f"psql -h localhost -p {port} -U postgres -v ON_ERROR_STOP=1"
    solved = shell_lab(
        lab.root / "solved",
        before={"schema.sql": ""},
        after={"schema.sql": "create table t ();\n", "tests/new.txt": f"has_table {psql} -c 'table t'\n"},
    )
    confine(solved, isolation)
    serve(solved, postgres)
    solved.task["prepare"] = f"{psql} -f schema.sql"
    solved.scenario["protocol"] |= {"concurrency": 4, "repetitions": 2}
    solved.agents(
        {
            "makes": f"echo 'create table t ();' > schema.sql; {psql} -f schema.sql; sleep 1",
            "idle": f"{psql} -c 'select 1'; sleep 0.5; if {psql} -c 'table t'; then touch helped; fi",
        }
    )
    solved.run()
    seen = sorted((row["cell"], row["metrics"]["solved"], row["metrics"]["files"]) for row in solved.rows)
    assert seen == [("idle", False, 0)] * 2 + [("makes", True, 1)] * 2
    assert servers_on(port) == []


@SANDBOXES
def test_no_server_outlives_a_launcher_that_is_killed(lab, postgres, port, isolation):
    confine(lab, isolation)
    serve(lab, postgres)
    lab.one_cell()
    lab.agent("touch started; sleep 60")
    with lab.start() as launcher:
        try:
            wait_until(lambda: list(lab.workdir.glob("launches/*/*/repo/started")))
            (server,) = servers_on(port)
            processes = [server, *server.children()]
            segments = re.findall(r"/dev/shm/PostgreSQL\S+", Path(f"/proc/{server.pid}/maps").read_text())
        finally:
            launcher.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(process.is_running() for process in processes), seconds=10)
    wait_until(lambda: not running_under(lab.workdir), seconds=10)
    assert segments
    assert list(filter(os.path.exists, segments)) == []


@pytest.mark.smoke
def test_what_the_servers_write_in_the_tree_is_not_the_agents_work(lab):
    server = "trap 'echo saved > dump.rdb; exit' TERM; while :; do echo >> data/$$; sleep 0.05; done"
    serve(lab, f'mkdir data; touch data/ready; echo up > server.log; sh -c "{server}" &')
    lab.one_cell()
    lab.agent("echo later > data/table && echo more >> server.log && echo 'a = 2' > app.py; touch mine")
    done = lab.run()
    assert lab.row()["metrics"]["touched"] == ["app.py", "mine"]
    assert "`services` makes data, server.log in the tree" in done
    assert lab.ledger["format"] == 4
    assert running_under(lab.workdir) == []


def test_work_in_a_folder_that_the_script_left_empty_counts_and_work_among_its_files_is_named(lab):
    serve(lab, "mkdir -p db/migrations data; touch data/ready")
    lab.one_cell()
    work = "echo y > db/migrations/1.sql; echo y > data/seed.sql"
    trajectory = json.dumps(atif(call("bash", "", command=work)))
    lab.agent(f"{work}; echo '{trajectory}' > ../t.json", NAMING % "../t.json")
    lab.run()
    assert lab.row()["metrics"]["touched"] == ["db/migrations/1.sql"]
    assert lab.row()["left_out"] == ["data/seed.sql"]
    assert "Runs with changes that no validator saw" in lab.synthesis


@pytest.mark.parametrize(
    ("script", "said"),
    [
        (
            "echo 'no such cluster' > /dev/stderr; exit 3",
            "exited with 3. Mend it, or free the ports that it needs. It printed: no such cluster",
        ),
        ("echo listening; sleep 60", "was not ready in 2 s. It must start its servers in the background"),
        ("echo 'a = 3' > app.py", "changes app.py, which would count as the agent's work"),
    ],
)
def test_services_that_do_not_work_are_refused_before_anything_is_spent(lab, script, said):
    serve(lab, script)
    lab.scenario["protocol"]["timeout"] = 2
    done = lab.run(status=1)
    assert f"`services` {said}" in done
    assert lab.paid == 0
    assert running_under(lab.workdir) == []


@pytest.mark.parametrize(("isolation", "minutes"), [(CLOSED, 1), ({"backend": "none"}, 2)])
def test_the_plan_counts_the_time_of_runs_that_go_one_at_a_time(lab, isolation, minutes):
    confine(lab, isolation)
    serve(lab, "true")
    done = lab.run("--dry-run")
    assert f"time: at most {minutes} min" in done
    assert ("go one at a time" in done) is (minutes == 2)


def test_a_key_that_the_script_prints_is_masked(lab, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    serve(lab, "echo refused $OPENAI_API_KEY; exit 1")
    done = lab.run(status=1)
    assert "It printed: refused" in done
    assert KEY not in done


def test_a_later_tasks_own_script_is_tried_before_anything_is_spent(lab):
    lab.one_cell()
    lab.write({"db.sh": "#!/bin/sh\nexit 3\n"})
    lab.scenario["tasks"] = {}
    for number in range(6):
        lab.scenario["tasks"][f"t{number}"] = {"etalon": lab.commit({"n": str(number)}, tag=None)}
    lab.scenario["tasks"]["t5"]["services"] = "db.sh"
    assert 'in "base @ t5", `services` exited with 3' in lab.run(status=1)
    assert lab.paid == 0


def test_a_failure_at_scoring_is_no_score_and_a_resume_pays_for_nothing(lab):
    solved, down = shell_lab(lab.root / "solved"), lab.root / "down"
    serve(solved, f"test ! -e {down}")
    solved.agent(f"{FIX}; touch {down}")
    solved.run(status=None)
    assert "solved" not in solved.row()["metrics"]
    assert "`services` exited with 1" in solved.row()["detail"]
    down.unlink()
    solved.run("--resume")
    assert solved.row()["metrics"]["solved"] is True
    assert solved.paid == 1


def test_the_scripts_content_is_part_of_the_task_and_its_line_ends_are_not(lab):
    solved = shell_lab(lab.root / "solved")
    serve(solved, "#!/bin/sh\ntrue\n")
    solved.run()
    serve(solved, "\ufeff#!/bin/sh\r\ntrue\r\n")
    solved.run("--resume")
    serve(solved, "#!/bin/sh\ntrue again\n")
    assert "db.sh" in solved.run("--resume", status=1)
    solved.validate()
    assert len(list((solved.workdir / "checks").iterdir())) == 2
    assert solved.paid == 1


@SANDBOXES
def test_scripts_and_checks_run_beside_servers_of_their_own_and_again_in_a_replay(lab, isolation):
    confine(lab, isolation)
    serve(lab, 'sleep 60 & echo $! > "$TMPDIR/pid"')
    is_up = 'kill -0 $(cat "$TMPDIR/pid") && test ! -e "$TMPDIR/table"'
    lab.commit({"up.sh": f"#!/bin/sh\n{is_up} && echo true\n"})
    lab.one_cell()
    lab.agent('./up.sh >&2 && touch "$TMPDIR/table" || exit 1')
    lab.validator(
        "try:\n"
        "    run.probe('sleep 60', timeout=0.3)\n"
        "except ProbeTimeout:\n"
        "    return {'ruled': run.probe('./up.sh', timeout=20), 'delivered': True}"
    )
    lab.scenario["validation"].append({"mode": "checks", "checks": {"up": {"passes": "./up.sh"}}})
    lab.run()
    lab.replay("--rescore")
    assert lab.row()["metrics"] == {"ruled": True, "delivered": True, "up": True}


def test_the_agents_time_starts_once_its_servers_are_ready_and_ends_at_the_timeout(lab):
    serve(lab, "sleep 1")
    lab.one_cell()
    lab.scenario["protocol"]["timeout"] = 2
    lab.agent(f"cat > prompt; {REPORT}; sleep 1.3; touch in_time; sleep 3; touch late", report="")
    lab.run()
    assert lab.row()["ended"] == "timeout"
    assert lab.row()["metrics"]["touched"] == ["in_time", "prompt"]


def test_the_servers_stay_up_through_a_follow_up(lab):
    confine(lab, CLOSED)
    serve(lab, 'sleep 60 & echo $! >> "$TMPDIR/pid"')
    lab.one_cell()
    lab.scenario["task"]["follow_up"] = ["Once more."]
    lab.agent('kill -0 $(cat "$TMPDIR/pid") && cat "$TMPDIR/pid" >> pids')
    lab.validator(
        'return {"ruled": True, "delivered": True, "pids": (run.repo / "pids").read_text().split()}'
    )
    lab.run()
    first, second = lab.row()["metrics"]["pids"]
    assert first == second
