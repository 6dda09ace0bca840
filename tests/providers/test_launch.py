"""A launch with `network = "provider"`, whose agent is a shell script, and whose servers are on loopback."""

import shlex
import signal
import threading

import psutil
import pytest

from tests.execution.test_cluster import Dask
from tests.lab import running_under, wait_until
from tests.providers.servers import KEY, process_of_the_proxy
from tests.site.pages import build, text_of
from trysquare.scenario.hosts import Host

FETCH = """\
import os, sys, urllib.request as web
if sys.argv[1] == "by-proxy":
    del os.environ["no_proxy"], os.environ["NO_PROXY"]
try:
    print(web.urlopen(web.Request(sys.argv[2], headers={"Authorization": os.environ.get("P_KEY", "none")})).status)
except OSError as error:
    print(getattr(error, "code", "unreachable"))
"""
ASK_THE_PROVIDER = "python fetch.py directly $P_URL/ask"


@pytest.fixture
def closed(lab, server, monkeypatch):
    monkeypatch.setenv("P_KEY", KEY)
    provider = {"url": f"{server.url}/v1", "key_variable": "P_KEY", "url_variable": "P_URL"}
    lab.config["isolation"] = {"backend": "bwrap", "network": "provider", "providers": {"p": provider}}
    lab.commit({"fetch.py": FETCH})
    lab.one_cell()
    lab.validator(
        'return {"ruled": True, "delivered": True, "seen": (run.repo / "seen").read_text().split()}'
    )
    lab.agent(f"{ASK_THE_PROVIDER} > seen")
    return lab


def seen(lab):
    return lab.row()["metrics"]["seen"]


def test_a_second_server_is_unreachable_until_it_is_allowed(closed, other):
    page = f"{other.url}/<b>answer</b>"
    closed.agent(f"for way in directly by-proxy; do python fetch.py $way '{page}'; done > seen")
    closed.run()
    assert seen(closed) == ["unreachable", "403"]
    assert other.asked == []
    build(closed.output, closed.root / "www")
    run_page = next((closed.root / "www").rglob(f"run-{closed.row()['id']}.html"))
    assert f"The sandbox refused: GET {page}" in text_of(run_page)

    for allowed in (f"LocalHost:{other.server_port}", "127.0.0.1"):
        closed.config["isolation"]["allow"] = [allowed]
        closed.run("--overwrite")
        assert seen(closed) == ["200", "200"]
    assert all("stand-in" in asked.headers["Authorization"] for asked in other.asked)


def test_the_agents_own_server_works_and_setup_keeps_the_network(closed, other):
    closed.write({"setup.sh": f"#!/bin/sh\npython fetch.py directly {other.url}/package\n"})
    closed.scenario["task"]["setup"] = "setup.sh"
    closed.agent(
        f"python -m http.server -b 127.0.0.1 {other.server_port} &\n"
        f"until python fetch.py directly {other.url}/app.py > seen; grep -q 200 seen; do sleep 0.1; done"
    )
    closed.run()
    assert seen(closed) == ["200"]
    assert {asked.path for asked in other.asked} == {"/package"}


def test_a_command_starts_as_it_does_under_plain_bwrap(closed, monkeypatch):
    monkeypatch.setenv("LANG", "C")
    closed.agent("{ grep SigIgn /proc/self/status; ls /proc/self/fd; echo locale=$LC_CTYPE; } > seen")
    closed.run()
    inside = seen(closed)
    closed.config["isolation"]["network"] = "open"
    closed.run("--overwrite")
    assert inside == seen(closed)


def test_a_validators_commands_get_the_allowed_hosts_and_not_the_provider(closed, server, other):
    closed.config["isolation"]["allow"] = [str(other.host)]
    asked = [("directly", other.url), ("directly", server.url), ("by-proxy", server.url)]
    commands = [["sh", "-c", f'echo \\"$(python fetch.py {way} {url}/v1)\\"'] for way, url in asked]
    closed.validator(
        f'return {{"ruled": True, "delivered": True, "seen": [run.probe(c) for c in {commands}]}}'
    )
    closed.run()
    assert seen(closed) == ["200", "unreachable", "403"]
    assert (
        f"refused GET {server.url}/v1" in next(closed.run_folder().rglob("validation/*.stderr")).read_text()
    )


def test_a_tasks_tests_and_their_check_are_confined_alike(closed, server, other):
    closed.config["isolation"]["allow"] = [str(other.host)]
    test = f"python fetch.py directly {other.url} | grep 200 && python fetch.py by-proxy {server.url}/t | grep 403"
    closed.write(
        {
            "fix.patch": "diff --git a/app.py b/app.py\n--- a/app.py\n+++ b/app.py\n@@ -1 +1 @@\n-a = 1\n+a = 2\n"
        }
    )
    closed.scenario["task"] |= {
        "test_command": f"sh -c {shlex.quote(f'{test} && grep 2 app.py')}",
        "solution": "fix.patch",
    }
    closed.scenario["validation"] = [{"mode": "tests", "metrics": ["solved"]}]
    closed.scenario["verdict"]["criterion"] = "solved"
    closed.agent("echo 'a = 2' > app.py")
    assert "can be looked up" not in closed.run()
    assert closed.row()["metrics"]["solved"] is True
    assert server.asked == []
    assert f"refused GET {server.url}/t" in next(closed.run_folder().rglob("validation/*.stderr")).read_text()

    closed.config["isolation"] = {"backend": "bwrap"}
    plan = closed.run("--overwrite", "--dry-run")
    assert "can be looked up" in plan
    assert "1 task to check" in plan


def test_a_matrix_never_mixes_two_networks(closed):
    closed.run()
    assert closed.ledger["network"] == closed.configuration()["network"] == "provider"
    (closed.matrix / "state.json").unlink()
    closed.cli("rebuild", closed.matrix)
    for change, named in (({"allow": ["a.invalid"]}, "allow"), ({"allow": [], "network": "open"}, "network")):
        closed.config["isolation"] |= change
        assert f"Restore isolation.{named}" in closed.run("--extend", "--repetitions", 2, status=1)


def test_a_proxy_that_dies_makes_a_harness_error_and_no_score(closed, server):
    server.answer = lambda _: process_of_the_proxy().kill()
    closed.run(status=1)
    assert (closed.row()["state"], closed.row()["ended"]) == ("empty", "harness_error")
    assert "the sandbox's proxy failed" in closed.row()["detail"]
    assert closed.row()["usage"]["input"] == 100


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_no_proxy_outlives_the_launcher(closed, server, stop):
    server.answer = lambda asked: asked.rfile.read()
    with closed.start() as launch:
        wait_until(lambda: server.asked)
        proxy = process_of_the_proxy(launch.pid)
        launch.send_signal(stop)
        launch.communicate()
    wait_until(lambda: not proxy.is_running() or proxy.status() == psutil.STATUS_ZOMBIE)
    wait_until(lambda: not running_under(closed.root))


def test_agents_are_served_while_the_launcher_is_suspended(closed, server):
    suspended = threading.Event()
    server.answer = lambda asked: (suspended.wait(60), asked.reply(200))
    closed.agent(f"{ASK_THE_PROVIDER}; {ASK_THE_PROVIDER} > seen")
    with closed.start() as launch:
        wait_until(lambda: server.asked)
        launch.send_signal(signal.SIGSTOP)
        suspended.set()
        try:
            wait_until(lambda: len(server.asked) == 2)
        finally:
            launch.send_signal(signal.SIGCONT)
        launch.communicate()
    assert seen(closed) == ["200"]


def test_a_worker_runs_a_proxy_of_its_own_with_its_own_key(closed, server, tmp_path_factory, request):
    dask = Dask(tmp_path_factory.mktemp("dask"))
    request.addfinalizer(dask.close)
    closed.config["cluster"] = {"scheduler": dask.address}
    dask.worker("one", P_KEY=f"{KEY}-of-the-worker")
    closed.run()
    assert seen(closed) == ["200"]
    assert [asked.headers["Authorization"] for asked in server.asked] == [f"{KEY}-of-the-worker"]
    worker = psutil.Process(dask.processes["one"].pid)
    wait_until(lambda: not any("proxy.server" in " ".join(each.cmdline()) for each in worker.children()))


@pytest.mark.smoke
def test_a_missing_key_is_refused_before_any_run(closed, server, monkeypatch):
    monkeypatch.delenv("P_KEY")
    assert "Set P_KEY" in closed.run(status=1)
    assert server.asked == []


@pytest.mark.parametrize(
    ("isolation", "said"),
    [
        ({"backend": "none"}, 'Add backend = "bwrap"'),
        ({"network": "closed"}, "open, provider"),
        ({"network": "open", "allow": ["a.invalid"]}, 'Add network = "provider"'),
        *(({"allow": [host]}, "host or host:port") for host in ("https://a.invalid", "*.invalid", "a:0", "")),
        ({"providers": {"p": {"url": "a.invalid/v1"}}}, "write a base URL"),
    ],
)
def test_a_mistake_in_the_config_says_its_fix(closed, isolation, said):
    closed.config["isolation"] |= isolation
    assert said in closed.run(status=1)


@pytest.mark.parametrize(
    ("allowed", "asked", "covered"),
    [
        (" PyPI.example. ", "pypi.example:443", True),
        ("bücher.example", "xn--bcher-kva.example:80", True),
        ("[::1]:5432", "localhost:5432", True),
        ("pypi.example:443", "pypi.example:80", False),
        ("pypi.example", "files.pypi.example:443", False),
        ("localhost", "127.0.0.2:80", False),
    ],
)
def test_an_allowed_host_covers_itself_however_it_is_spelled(allowed, asked, covered):
    assert Host.parse(allowed).covers(Host.parse(asked)) is covered
