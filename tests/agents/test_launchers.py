"""A pi on PATH that is a launcher for the real one."""

import os

import pytest

from tests.agents.bench import among
from tests.lab import write
from tests.provider import in_turn

pytestmark = among(["pi"])


def put_on_path(folder):
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"


def test_the_pi_of_its_own_installer_runs_in_a_sandbox(agent, lab, provider, home, pinned_pi):
    node, package = pinned_pi
    root = home / ".pi/agent/install"
    launcher = f"""#!/bin/sh
export PI_MANAGED_INSTALL_ROOT={root} PATH={node.parent}:$PATH
exec "{root}/releases/$(cat {root}/current-version)/node_modules/.bin/pi" "$@"
"""
    write(home, {".pi/agent/bin/pi": launcher, root / "current-version": "1.10.0\n"})
    (root / "releases").mkdir()
    (root / "releases/1.10.0").symlink_to(package.parents[2])
    put_on_path(home / ".pi/agent/bin")
    provider.reply = in_turn({"bash": f"cat {home}/.pi/agent/models.json"})
    lab.config["isolation"] = {"backend": "bwrap"}
    lab.run()
    assert "No such file" in provider.requests[-1].text


@pytest.mark.parametrize("backend", ["none", "bwrap"])
def test_a_shim_that_goes_by_its_name_and_folder_starts_one_pi(agent, lab, home, pinned_pi, backend):
    node, package = pinned_pi
    shim = f"""#!/bin/sh
[ "${{0##*/}}" = pi ] && [ ! -e .tool-versions ] && [ -e "$HOME/.manager" ] || exit 126
exec {node} {package}/dist/bundle/cli.js "$@"
"""
    write(home, {".manager/bin/manager-shim": shim})
    (home / ".manager/bin/pi").symlink_to("manager-shim")
    put_on_path(home / ".manager/bin")
    lab.commit({".tool-versions": "node 12\n"})
    lab.config["isolation"] = {"backend": backend}
    lab.run()
    assert lab.row()["metrics"]["touched"] == ["app.py"]


def test_a_wrapper_keeps_its_flags_and_variables(agent, lab, provider, home, pinned_pi):
    node, package = pinned_pi
    wrapper = f'#!/bin/sh\nOURS=mark-ours exec {node} {package}/dist/bundle/cli.js --tools bash "$@"\n'
    write(home, {"bin/pi": wrapper})
    put_on_path(home / "bin")
    provider.reply = in_turn({"bash": "echo $OURS"})
    lab.run()
    assert "mark-ours" in provider.requests[-1].text
    assert [tool["function"]["name"] for tool in provider.requests[0].body["tools"]] == ["bash"]
