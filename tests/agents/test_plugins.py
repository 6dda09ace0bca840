"""An agent from another package. Commands run in processes of their own, which find it on PYTHONPATH."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from distributed import Client

from tests.conftest import installing, program
from tests.execution.test_cluster import dask  # noqa: F401 (a fixture)
from tests.lab import Done, git, make_repository, snapshot, trysquare, wait_until, write
from trysquare.agents.registry import AGENTS
from trysquare.site.publish import publish

PROJECT = Path(__file__).parents[2]
ACME = {"name": "acme", "provider": "scripted", "model": "m", "thinking": "off"}
AN_AGENT = "from trysquare.agents.plugin import *\nclass Agent(PluginAgent):\n    "


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder that pip has installed the package into."""
    source, target = tmp_path_factory.mktemp("source") / "acme", tmp_path_factory.mktemp("installed")
    shutil.copytree(Path(__file__).with_name("plugin"), source)
    with installing():
        argv = [sys.executable, "-m", "pip", "install", "--quiet", "--target", target, source]
        subprocess.run(argv, check=True, capture_output=True)
    return target


def offer(lab, entry, code="", package="theirs"):
    """Lays out a package as pip would."""
    files = {
        f"{package}.py": code,
        f"{package}-1.dist-info/METADATA": f"Name: {package}\nVersion: 1\n",
        f"{package}-1.dist-info/entry_points.txt": f"[trysquare.agents]\n{entry}\n",
    }
    write(lab.root / "packages", files)
    return lab.root / "packages"


def with_packages(lab, packages, *words, status=0):
    lab.save()
    argv = [sys.executable, "-m", "trysquare", *(words or ("run", lab.path, "-o", lab.output))]
    env = os.environ | {"PYTHONPATH": f"{packages}:{PROJECT}"}
    done = subprocess.run(argv, cwd=lab.root, env=env, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return Done(done.returncode, done.stdout + (done.stderr if status else ""))


def test_a_plugin_is_measured_in_a_closed_sandbox_and_published_where_it_is_not_installed(lab, installed):
    program("bwrap")
    lab.scenario["agent"] = ACME
    lab.config["isolation"] = {"backend": "bwrap", "network": "provider"}
    with_packages(lab, installed)
    assert [row["metrics"]["ruled"] for row in lab.rows] == [False, True]
    assert lab.ledger["agents"] == {"acme": "3.1.0"}

    assert "acme" not in AGENTS
    synthesis = lab.synthesis
    assert "acme 3.1.0" in synthesis
    (lab.matrix / "synthesis.md").unlink()
    lab.render()
    assert lab.synthesis == synthesis
    trysquare("site", lab.output, "--out", "html")
    pages = b"".join(snapshot(lab.root / "html").values())
    assert b"Acme has done it." in pages
    assert b"cannot be read" not in pages
    make_repository(lab.root, {".gitignore": "/html\n/repo\n/work\n"})
    publish(lab.root / "html", lab.output, push=False)
    assert "acme 3.1.0" in git(lab.root, "grep", "-h", "acme 3.1.0", "gh-pages")
    assert "For a plug-in, install its package" in lab.run("--overwrite", status=1)


def test_a_worker_finds_a_plugin_by_itself_and_one_that_lacks_it_is_refused(lab, installed, dask):  # noqa: F811
    lab.scenario["agent"] = ACME
    lab.scenario["variants"]["rule"]["version"] = "3.1.0"
    dask.worker("bare")
    refused = with_packages(lab, installed, status=1)
    assert 'the worker bare is refused: there is no agent "acme" on this machine' in refused
    dask.processes["bare"].kill()
    dask.worker("one", PYTHONPATH=str(installed))
    wait_for_the_worker(dask, "one")
    with_packages(lab, installed)
    assert [(row["worker"], row["metrics"]["ruled"]) for row in lab.rows] == [("one", False), ("one", True)]


def wait_for_the_worker(cluster, name):
    with Client(cluster.address) as client:
        wait_until(lambda: [each["name"] for each in client.scheduler_info()["workers"].values()] == [name])


def test_a_validator_reads_the_sessions_of_a_plugin_with_a_format_of_its_own(lab):
    code = Path(__file__).with_name("outside_agent.py").read_text().rpartition("register(")[0]
    packages = offer(lab, "outside = theirs:OutsideAgent", code)
    lab.scenario["agent"] = ACME | {"name": "outside", "provider": "p"}
    lab.one_cell()
    lab.validator('return {"ruled": False, "delivered": run.tool_calls()[0].wrote("notes.txt")}')
    with_packages(lab, packages)
    assert lab.row()["metrics"]["delivered"] is True


def test_a_plugin_that_fails_to_import_is_refused_with_its_error(lab):
    lab.scenario["agent"] = ACME
    refused = with_packages(lab, offer(lab, "acme = theirs:Agent", "import absent"), status=1)
    assert 's.toml: agent.name: the plug-in "acme" (theirs:Agent) cannot be loaded' in refused
    assert "No module named 'absent'. Mend or reinstall the package theirs." in refused
    assert not list(lab.output.glob("*_n*"))


def test_each_unusable_plugin_is_refused_for_its_own_reason(lab):
    whole = AN_AGENT + "def locate(self, version): return Program('1.0.0')"
    offer(lab, "exits = exits:Agent", "raise SystemExit('no licence')", package="exits")
    offer(lab, "partial = partial:Agent", AN_AGENT + "pass", package="partial")
    offer(lab, "number = number:Agent", "Agent = 3", package="number")
    offer(lab, "twice = one:Agent", whole, package="one")
    env = os.environ | {"PYTHONPATH": f"{offer(lab, 'twice = two:Agent', whole, package='two')}:{PROJECT}"}
    code = "import json; from trysquare.agents.registry import AGENTS; list(AGENTS); print(json.dumps(AGENTS.broken))"
    reasons = json.loads(subprocess.check_output([sys.executable, "-c", code], env=env))
    assert "SystemExit: no licence" in reasons["exits"]
    assert "locate" in reasons["partial"]
    assert "is no agent" in reasons["number"]
    assert 'the packages one and two each offer an agent "twice"' in reasons["twice"]


@pytest.mark.slow
def test_plugins_that_fail_or_take_a_built_in_name_trouble_nobody_else(lab):
    offer(lab, "command = usurper:Agent", AN_AGENT + "def locate(self, version): 1 / 0", package="usurper")
    packages = offer(lab, "acme = theirs:Agent", "print('Welcome'); 1 / 0")
    assert 'the built-in "command" runs, and not the plug-in' in with_packages(lab, packages)
    assert lab.row("rule")["metrics"]["ruled"] is True
    assert "$defs" in json.loads(with_packages(lab, packages, "schema").output)
