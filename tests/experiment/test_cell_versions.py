"""A cell's `version`, on a made-up agent whose releases the test decides. Version 2 follows the rule."""

import json
from unittest import mock

import pytest

from tests.agents.test_atif import atif, call
from tests.agents.trajectories import REPORT as NAMING
from tests.experiment.test_rebuild import merge, share
from trysquare.agents import registry, sessions
from trysquare.agents.plugin import PluginAgent, Program
from trysquare.archive.matrix import Matrix
from trysquare.site.changes import changes

REPORT = """echo '{"usage": {"input": 100, "output": 10, "turns": 1}}'"""


class Released(PluginAgent):
    latest, lookups = "2.0.0", 0

    def __init__(self, root):
        self.paid = root / "paid"

    def latest_version(self):
        self.lookups += 1
        return self.latest

    def locate(self, version):
        version = version or "1.0.0"
        file = "ruled.txt" if version.startswith("2") else "other.txt"
        return Program(version, ("sh", "-c", f"echo >> {self.paid}; echo y > {file}; {REPORT}"))


@pytest.fixture
def acme_agent(lab):
    agent = Released(lab.root)
    lab.scenario["agent"] = {"name": "acme", "provider": "p", "model": "m", "thinking": "off"}
    lab.scenario["variants"] = {"base": {}, "new": {"version": "latest"}}
    with mock.patch.dict(registry._agents.registered), mock.patch.dict(sessions._FORMATS):
        registry.register("acme", agent)
        yield agent


pytestmark = pytest.mark.usefixtures("acme_agent")


def ran(lab):
    """The versions that each cell's runs record."""
    versions = {}
    for configuration in Matrix.read(lab.matrix).configurations.values():
        versions.setdefault(configuration.cell, set()).add(configuration.agent_version)
    return versions


@pytest.mark.smoke
def test_two_versions_are_compared_and_named_as_what_differs(lab):
    assert "version: acme 2.0.0, the latest at the first launch, in new" in lab.run()
    assert [row["metrics"]["ruled"] for row in lab.rows] == [False, True]
    assert lab.ledger["agents"] == {"acme": "1.0.0"}
    assert "acme 1.0.0 and 2.0.0" in lab.synthesis
    assert "new: acme 2.0.0" in lab.synthesis
    (change,) = changes(Matrix.read(lab.matrix), "new", "base")
    assert change.names == ["version"]
    assert change.diff.endswith('-version = "1.0.0"\n+version = "2.0.0"')


def test_a_dry_run_looks_nothing_up(lab, acme_agent):
    assert "the latest acme, which the first launch looks up, in new" in lab.run("--dry-run")
    assert acme_agent.lookups == 0


def test_latest_holds_through_a_resume_a_top_up_and_the_gate_until_it_is_overwritten(lab, acme_agent):
    lab.scenario["verdict"] |= {"criterion": "delivered", "better": "higher", "margin": 0.9}
    lab.run("--only", "base")
    acme_agent.latest = "3.0.0"
    lab.run("--resume")
    lab.scenario["variants"]["ruled"] = {"version": "latest", "context": "rule.md"}
    lab.run("--extend", "--repetitions", "2")
    assert ran(lab) == {"base": {"1.0.0"}, "new": {"2.0.0"}, "ruled": {"2.0.0"}}
    assert acme_agent.lookups == 1
    assert lab.paid == 6
    gate = lab.cli("gate", lab.matrix, "--cell", "new", status=None)
    assert "stale" not in gate
    assert "measured with" not in gate
    lab.run("--repetitions", "2", "--overwrite", "new", "--overwrite", "ruled")
    assert ran(lab) == {"base": {"1.0.0"}, "new": {"3.0.0"}, "ruled": {"3.0.0"}}


def test_latest_in_the_agent_table_is_every_cells(lab, acme_agent):
    lab.scenario["agent"]["version"] = "latest"
    lab.scenario["variants"]["new"] = {"version": "1.5.0"}
    lab.run()
    assert ran(lab) == {"base": {"2.0.0"}, "new": {"1.5.0"}}


@pytest.mark.parametrize("version", ["2.1.0", "latest"])
def test_a_cell_with_results_cannot_change_its_version(lab, acme_agent, version):
    lab.scenario["variants"]["new"]["version"] = "2.0.0"
    lab.run("--only", "new")
    acme_agent.latest = "2.1.0"
    lab.scenario["variants"]["new"]["version"] = version
    assert "its version was 2.0.0 and is 2.1.0" in lab.run("--resume", status=1)
    assert lab.paid == 1


def test_a_new_shared_version_costs_only_the_cells_that_run_it(lab):
    lab.run()
    lab.scenario["agent"]["version"] = "1.1.0"
    assert "measured with acme 1.0.0, not 1.1.0" in lab.run("--extend", "--repetitions", "2", status=1)
    lab.run("--overwrite", "base")
    assert ran(lab) == {"base": {"1.1.0"}, "new": {"2.0.0"}}
    assert lab.paid == 3


def test_a_baseline_is_reused_for_each_later_version(lab, acme_agent):
    lab.scenario["protocol"]["reference_repetitions"] = 2
    lab.run()
    acme_agent.latest = "3.0.0"
    lab.run("--repetitions", "2")
    assert ran(lab) == {"base": {"1.0.0"}, "new": {"3.0.0"}}
    assert lab.paid == 3 + 2
    lab.scenario["variants"]["base"]["version"] = "1.1.0"
    assert "is void" in lab.run("--repetitions", "2", "--overwrite", "new", status=1)


def test_a_baseline_with_its_own_version_outlives_the_shared_one(lab):
    lab.scenario["protocol"]["reference_repetitions"] = 2
    lab.scenario["variants"] = {"base": {"version": "1.0.0"}, "new": {}}
    for version in ("2.0.0", "3.0.0"):
        lab.scenario["agent"]["version"] = version
        lab.run("--overwrite", "new")
    assert ran(lab) == {"base": {"1.0.0"}, "new": {"3.0.0"}}
    assert lab.paid == 2 + 1 + 1


def test_a_merge_of_two_latest_versions_keeps_one(lab, acme_agent):
    lab.scenario["protocol"]["repetitions"] = 2
    mate = share(lab)
    lab.run()
    acme_agent.latest = "3.0.0"
    mate.run("--only", "new")
    merge(lab, mate)
    assert "versions of acme" not in lab.cli("rebuild", lab.matrix)
    lab.run("--resume")
    assert ran(lab) == {"base": {"1.0.0"}, "new": {"2.0.0"}}


def test_a_lost_ledger_does_not_take_a_cells_version_for_the_shared_one(lab):
    lab.run()
    ledger = lab.ledger
    (lab.matrix / "state.json").unlink()
    lab.cli("rebuild", lab.matrix, "--scenario", lab.path)
    assert lab.ledger["agents"] == ledger["agents"]
    assert lab.ledger["cells"] == ledger["cells"]
    assert lab.ledger["format"] == ledger["format"] == 4


def test_a_matrix_is_closed_to_earlier_releases_for_as_long_as_it_holds_a_cells_version(lab):
    lab.run()
    lab.scenario["variants"] = {"base": {}, "rule": {"context": "rule.md"}}
    lab.run("--resume")
    assert lab.ledger["stale"] == ["new"]
    assert lab.ledger["format"] == 4
    lab.run("--overwrite")
    assert lab.ledger["format"] == 2


def test_a_latest_that_is_the_references_version_is_refused_unless_it_is_described(lab, acme_agent):
    acme_agent.latest = "1.0.0"
    same = 'the cells "base" and "new" both run acme 1.0.0, and nothing else differs'
    assert same in lab.run(status=1)
    assert lab.paid == 0
    lab.scenario["variants"]["new"]["description"] = "A control"
    assert f"! {same}" in lab.run()


def test_an_agent_that_gives_another_version_is_refused(lab, acme_agent):
    acme_agent.locate = lambda version: Program("1.0.0", ("true",))
    assert 'in the cell "new": acme 2.0.0 is wanted, and this machine has 1.0.0' in lab.run(status=1)


def test_a_plugin_takes_follow_ups_and_gives_a_trajectory_for_each(lab, acme_agent):
    first, second = (json.dumps(atif(call("bash", "", command=line))) for line in ("pytest", "ls"))
    script = f"""(grep -q Again && echo '{second}' || echo '{first}') > t.json; {NAMING % "t.json"}"""
    acme_agent.locate = lambda version: Program("1.0.0", ("sh", "-c", script))
    lab.one_cell(follow_up=["Again."])
    checks = {"ruled": {"ran": "pytest"}, "still": {"ran": "pytest", "after_last_prompt": True}}
    lab.scenario["validation"] = [{"mode": "checks", "checks": checks}]
    lab.run()
    assert lab.row()["metrics"] == {"ruled": True, "still": False}
    assert lab.row()["usage"]["input"] == 200


def test_a_plugin_with_nothing_to_start_is_refused(lab, acme_agent):
    acme_agent.locate = lambda version: Program(version or "1.0.0")
    assert "a Program with no `argv`" in lab.run(status=1)


def test_a_cell_that_is_pinned_to_its_latest_leaves_the_next_one_free(lab, acme_agent):
    lab.run()
    acme_agent.latest = "3.0.0"
    lab.scenario["variants"] |= {"new": {"version": "2.0.0"}, "next": {"version": "latest"}}
    lab.run("--resume")
    assert ran(lab) == {"base": {"1.0.0"}, "new": {"2.0.0"}, "next": {"3.0.0"}}
    assert lab.paid == 3


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ({"version": "^2"}, 'expected an exact version such as "1.10.0", or "latest"'),
        ({"version": "2.0.0", "agent": "command", "command": "agent.sh"}, "a command has no version"),
    ],
)
def test_a_version_that_means_nothing_is_refused_by_its_key(lab, cell, message):
    lab.scenario["variants"]["new"] = cell
    refused = lab.run("--dry-run", status=1)
    assert "variants.new.version: " in refused
    assert message in refused
