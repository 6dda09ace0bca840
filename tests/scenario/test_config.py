"""The config as people write it: variables in its paths, and the earlier tool's keys."""

import tempfile
from pathlib import Path

import pytest

from tests.lab import write
from trysquare.scenario.config import load_config


def config_of(draft):
    draft.save()
    return load_config(draft.path)


@pytest.mark.parametrize("written", ["$SRC/repo", "${SRC}/repo", {"folder": "$SRC/repo"}])
def test_a_variable_in_a_repository_is_expanded(draft, monkeypatch, written):
    monkeypatch.setenv("SRC", str(draft.root))
    draft.config["repos"]["app"] = written
    assert config_of(draft).source("repos", "app").location == str(draft.root / "repo")


def test_a_variable_may_hold_a_url_and_a_url_is_never_expanded(draft, monkeypatch):
    monkeypatch.setenv("SRC", "https://git.example/team")
    draft.config["repos"] = {"app": "$SRC/app.git", "other": "https://me:$SRC@git.example/other.git"}
    repos = config_of(draft).repos
    assert (repos["app"].kind, repos["app"].location) == ("url", "https://git.example/team/app.git")
    assert repos["other"].location == "https://me:$SRC@git.example/other.git"


def test_the_workdir_and_bind_follow_tmpdir(draft, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(draft.root / "scratch"))
    draft.config["defaults"]["workdir"] = "$TMPDIR/trysquare"
    draft.config["isolation"] = {"bind": ["$TMPDIR/tools"]}
    assert config_of(draft).workdir == draft.root / "scratch/trysquare"
    assert config_of(draft).isolation.bind == [str(draft.root / "scratch/tools")]


def test_an_unset_tmpdir_is_the_system_s_folder(draft, monkeypatch):
    monkeypatch.delenv("TMPDIR", raising=False)
    draft.config["defaults"]["workdir"] = "$TMPDIR/trysquare"
    assert config_of(draft).workdir == Path(tempfile.gettempdir(), "trysquare").resolve()


@pytest.mark.parametrize("written", ["$UNSET/work", "${EMPTY}/work", "${UNSET:-here}/work"])
def test_any_other_unset_variable_is_refused_by_name(draft, monkeypatch, written):
    monkeypatch.setenv("EMPTY", "")
    draft.config["defaults"]["workdir"] = written
    refused = draft.refusal()
    assert f"defaults.workdir: {written.removesuffix('/work')} is not set" in refused
    assert not list(draft.root.glob("$*"))


def test_a_folder_with_a_dollar_in_its_name_is_still_found(draft):
    (draft.root / "a$b").mkdir()
    draft.config["repos"]["app"] = "a$b"
    assert config_of(draft).source("repos", "app").location == str(draft.root / "a$b")


DOCKER = {
    "cpus": (2, "concurrency"),
    "memory": ("4g", "concurrency"),
    "models": ("models.json", "PI_CODING_AGENT_DIR"),
    "secrets": (["A_KEY"], "`env`"),
}


@pytest.mark.parametrize("keys", [*([key] for key in DOCKER), list(DOCKER)], ids="+".join)
def test_each_key_of_the_docker_backend_is_refused_with_what_to_use(draft, keys):
    draft.config["isolation"] = {key: DOCKER[key][0] for key in keys}
    refused = draft.refusal()
    for key in keys:
        assert DOCKER[key][1] in next(line for line in refused.splitlines() if f" {key}:" in line)


@pytest.mark.parametrize("key", ["provider", "model", "thinking", "etalon", "repetitions"])
def test_a_config_may_not_decide_what_is_measured(draft, key):
    draft.config["defaults"][key] = "x"
    assert f"trysquare.toml: defaults.{key}: a config may not set this" in draft.refusal()


def test_an_unset_variable_stops_only_what_needs_that_repository(lab):
    lab.config["repos"]["theirs"] = "$UNSET/repo"
    lab.run()
    lab.config["repos"]["app"] = "$UNSET/repo"
    assert "synthesis:" in lab.render()
    assert "repos.app: $UNSET is not set" in lab.run("--overwrite", status=1)


@pytest.mark.smoke
def test_a_config_given_by_flag_is_used_and_its_paths_are_its_own(lab):
    lab.config["repos"]["app"] = "nowhere"
    write(lab.root, {"other/machine.toml": '[repos]\napp = "../repo"\n[defaults]\nworkdir = "scratch"\n'})
    lab.run("--config", "other/machine.toml")
    assert lab.paid == 2
    assert (lab.root / "other/scratch").is_dir()
    assert not lab.workdir.exists()
