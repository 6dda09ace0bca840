"""`[isolation] home = "private"`: with no sandbox, runs still share no home folder."""

import json
import os
import tomllib

import pytest

from tests.lab import trysquare, write

MEMO = 'cat "$HOME/memo" "${XDG_DATA_HOME:-$HOME}/memo" > seen.txt; echo x | tee -a "$HOME/memo" "${XDG_DATA_HOME:-$HOME}/memo"'


@pytest.fixture
def private(lab):
    lab.config["isolation"] = {"home": "private"}
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1}
    lab.validator('return {"ruled": True, "delivered": True, "seen": (run.repo / "seen.txt").read_text()}')
    return lab


def seen(lab):
    return [row["metrics"]["seen"] for row in lab.rows]


def test_no_run_reads_what_another_left_at_home(private, home):
    os.environ["XDG_DATA_HOME"] = str(home)
    private.agent(f"{{ {MEMO}; }} > /dev/null 2>&1")
    private.run()
    assert seen(private) == [""] * 4
    assert not (home / "memo").exists()


def test_the_operator_s_start_up_files_do_not_reach_a_shell(private, home):
    write(home, {".bashrc": "export MINE=1\n", ".profile": "export MINE=1\n"})
    os.environ["BASH_ENV"] = str(home / ".bashrc")
    private.agent("""bash -lc 'printf %s "$MINE"' > seen.txt""")
    private.run()
    assert seen(private) == [""] * 4


@pytest.mark.smoke
def test_no_validator_reads_what_another_left_at_home(private):
    private.validator(
        'import pathlib\nmemo = pathlib.Path.home() / "memo"\nfound = memo.exists()\nmemo.touch()\n'
        'return {"ruled": True, "delivered": True, "seen": found}'
    )
    private.run()
    assert seen(private) == [False] * 4


def test_logins_toolchains_and_what_is_bound_are_lent_and_outlive_the_run(private, home):
    write(home, {".aws/config": "a", ".rustup/settings.toml": "b", ".m2/settings.xml": "c", ".other": "d"})
    private.config["isolation"]["bind"] = ["~/.m2", "~/.m2/settings.xml"]
    private.agent("cat ~/.aws/config ~/.rustup/settings.toml ~/.m2/settings.xml ~/.other > seen.txt")
    private.run()
    assert seen(private) == ["abc"] * 4
    assert (home / ".m2/settings.xml").read_text() == "c"


@pytest.mark.parametrize("command", ["!cat ~/keys/acme", '!cat "$HOME"/keys/acme'])
def test_pi_still_gets_a_key_that_a_command_reads_from_home(pi, provider, home, command):
    path = home / ".pi/agent/models.json"
    models = json.loads(path.read_text())
    acme = models["providers"]["acme"]
    key, acme["apiKey"] = acme["apiKey"], command
    write(home, {"keys/acme": key, path: json.dumps(models)})
    pi.config["isolation"] = {"home": "private"}
    pi.one_cell()
    pi.run()
    assert pi.row()["state"] == "valid"


def test_a_matrix_never_mixes_shared_and_private_homes(lab):
    lab.run("--only", "base")
    lab.config["isolation"] = {"home": "private"}
    assert "Restore isolation.home" in lab.run("--resume", status=1)
    assert lab.paid == 1


def test_a_lost_ledger_does_not_keep_a_matrix_with_private_homes_from_resuming(lab):
    lab.config["isolation"] = {"home": "private"}
    lab.run("--only", "base")
    (lab.matrix / "state.json").unlink()
    lab.cli("rebuild", lab.matrix)
    lab.run("--resume")
    assert lab.paid == 2


def test_init_writes_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trysquare("init", "--demo")
    assert tomllib.loads((tmp_path / "trysquare.toml").read_text())["isolation"]["home"] == "private"


@pytest.mark.parametrize("who", ["agent", "setup"])
def test_gits_global_settings_can_be_written_and_reach_no_other_run(lab, who):
    # Were this ever tried on the null device, as root, git would replace that with a file.
    configure = 'test ! -c "$GIT_CONFIG_GLOBAL" && ! git config team.memo && git config --global team.memo 1 || exit 3'
    lab.one_cell()
    lab.scenario["protocol"] |= {"repetitions": 2, "concurrency": 1}
    if who == "agent":
        lab.agent(configure)
    else:
        lab.write({"setup.sh": f"#!/bin/sh\n{configure}\n"})
        lab.scenario["task"]["setup"] = "setup.sh"
    lab.run()
    assert [row["state"] for row in lab.rows] == ["valid", "valid"]
