"""Two branches that were measured under different conditions, then merged."""

import re
import shlex

import pytest

from tests.conftest import program
from tests.experiment.test_rebuild import merge, share
from tests.lab import git, trysquare
from tests.site.archives import edit

PROVIDERS = {"p": {"url": "http://127.0.0.1:9/v1", "key_variable": "P_KEY", "url_variable": "P_URL"}}
OPEN = {"backend": "bwrap"}
CLOSED = {"backend": "bwrap", "network": "provider", "providers": PROVIDERS}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(CLOSED, OPEN), ({"backend": "none"}, OPEN), (CLOSED, CLOSED | {"allow": ["a.invalid"]})],
    ids=["network", "backend", "allowed hosts"],
)
def test_runs_of_two_sandboxes_are_refused_by_name_until_one_side_is_measured_again(
    lab, monkeypatch, ours, theirs
):
    program("bwrap")
    monkeypatch.setenv("P_KEY", "made-up-key-0123456789")
    lab.scenario["verdict"] |= {"criterion": "delivered", "better": "higher", "margin": 0.1}
    mate = share(lab)
    lab.config, mate.config = lab.config | {"isolation": ours}, lab.config | {"isolation": theirs}
    lab.run("--only", "base")
    mate.run("--only", "rule")
    runs = [lab.row("base")["id"], mate.row("rule")["id"]]
    git(mate.root, "checkout", "trysquare.toml")
    merge(lab, mate)

    refusal = lab.cli("rebuild", lab.matrix, status=1)

    assert "different sandboxes" in refusal
    assert [run for run in runs if run not in refusal.output] == []
    assert lab.synthesis is None
    assert "different sandboxes" in lab.cli("gate", lab.matrix, "--allow", "undecided", status=1)
    assert "different sandboxes" in lab.render(status=1)
    kept = lab.row("base")
    trysquare(*shlex.split(re.search(r"`trysquare (run .*?)`", refusal.output)[1]))
    assert lab.row("base") == kept
    lab.cli("gate", lab.matrix, status=4)


def test_runs_of_two_versions_of_an_agent_never_pass(lab):
    lab.scenario["verdict"] |= {"criterion": "delivered", "better": "higher", "margin": 0.1}
    lab.run()
    for cell, version in (("base", "1.0"), ("rule", "2.0")):
        edit(lab.run_folder(cell) / "configuration.json", lambda ran, v=version: ran.update(agent_version=v))
    assert "command 1.0 and 2.0" in lab.cli("gate", lab.matrix, "--allow", "undecided", status=1)
