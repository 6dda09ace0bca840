"""A sandbox backend is one file and one entry of the registry, and is handed all that a command needs."""

from pathlib import Path

import pytest

from tests.solved_lab import FIX, shell_lab
from trysquare.errors import Refusal
from trysquare.sandbox import sandbox_for
from trysquare.sandbox.protocol import Mounts
from trysquare.scenario.config import SANDBOX_BACKENDS, IsolationTable
from trysquare.scenario.tables import read_table


@pytest.fixture
def strict(monkeypatch):
    monkeypatch.setitem(SANDBOX_BACKENDS, "strict", "tests.sandbox.strict:Strict")


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shell_lab(tmp_path)


@pytest.mark.smoke
def test_a_matrix_runs_in_a_sandbox_that_passes_on_only_what_it_is_handed(lab, strict):
    def record(who):
        return f"env > {lab.root}/{who}.env"

    def seen_by(who):
        lines = (lab.root / f"{who}.env").read_text().splitlines()
        return dict(line.split("=", 1) for line in lines)

    lab.config["isolation"] = {"backend": "strict"}
    lab.write({"setup.sh": f"#!/bin/sh\n{record('setup')}\n"})
    lab.task |= {"setup": "setup.sh", "setup_once": True, "prepare": [f"sh -c '{record('tests')}'"]}
    lab.agent(f"{record('agent')}; {FIX}")
    lab.run()

    assert lab.row()["metrics"]["solved"]
    assert lab.configuration()["isolation"] == "strict"
    for who in ("setup", "agent", "tests"):
        seen = seen_by(who)
        assert seen["IN_SANDBOX"] == "strict"
        assert seen["TMPDIR"]
        assert seen["GIT_CONFIG_NOSYSTEM"] == "1"
        assert str(lab.workdir) in seen["GIT_CEILING_DIRECTORIES"]
    for who in ("agent", "tests"):
        assert Path(seen_by(who)["TMPDIR"]).name.startswith("tsq")


@pytest.mark.parametrize(("written", "advice"), [("bwarp", '"bwrap"'), ("strikt", '"strict"'), (3, "bwrap")])
def test_an_unknown_backend_is_refused_with_those_that_are_registered(strict, tmp_path, written, advice):
    config = tmp_path / "isolation.toml"
    config.write_text(f"backend = {written!r}")
    with pytest.raises(Refusal, match=f"backend: .* is not valid.*{advice}"):
        read_table(config, IsolationTable)


@pytest.mark.parametrize("backend", ["none", "bwrap"])
def test_a_backend_runs_a_command_with_exactly_the_variables_that_it_is_handed(backend, tmp_path):
    def spawn(argv, env, cwd):
        return argv[-1], env, cwd

    env = {"TMPDIR": "/tmp/own", "GIT_CONFIG_NOSYSTEM": "1", "A_KEY": "made-up"}
    sandbox = sandbox_for(IsolationTable(backend=backend))
    assert sandbox.run(["true"], env, tmp_path, Mounts(tmp_path), spawn) == ("true", env, tmp_path)


@pytest.mark.parametrize(
    ("settings", "needed", "kept"),
    [
        ({}, [], {"PATH", "HTTPS_PROXY"}),
        ({"network": "provider"}, [], {"PATH"}),
        ({"env": ["LET_*"]}, [], {"PATH", "HTTPS_PROXY", "LET_IN"}),
        ({}, ["ACME_*"], {"PATH", "HTTPS_PROXY", "ACME_KEY"}),
    ],
)
def test_bwrap_lets_in_only_the_operators_variables_that_are_named(settings, needed, kept, tmp_path):
    operator = dict.fromkeys(["PATH", "HOME", "HTTPS_PROXY", "LET_IN", "ACME_KEY", "OTHER"], "theirs")
    sandbox = sandbox_for(IsolationTable(backend="bwrap", **settings))
    assert sandbox.inherit(operator, tmp_path, needed) == dict.fromkeys(kept, "theirs") | {
        "HOME": "/home/agent"
    }


def test_setup_keeps_the_operators_home_when_runs_get_private_ones(tmp_path):
    sandbox, operator = sandbox_for(IsolationTable(home="private")), {"HOME": "/theirs", "ZDOTDIR": "/theirs"}
    assert sandbox.inherit(operator, tmp_path) == {"HOME": str(tmp_path / "home")}
    assert sandbox.for_setup().inherit(operator, tmp_path) == operator
