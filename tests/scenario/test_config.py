"""The config as people write it: variables in its paths, and the earlier tool's keys."""

import tempfile
from pathlib import Path

import pytest

from trysquare.scenario.config import load_config


def config_of(lab):
    lab.save()
    return load_config(lab.path)


@pytest.mark.parametrize("written", ["$SRC/repo", "${SRC}/repo", {"folder": "$SRC/repo"}])
def test_a_variable_in_a_repository_is_expanded(lab, monkeypatch, written):
    monkeypatch.setenv("SRC", str(lab.root))
    lab.config["repos"]["app"] = written
    assert config_of(lab).source("repos", "app").location == str(lab.repo)


def test_a_variable_may_hold_a_url_and_a_url_is_never_expanded(lab, monkeypatch):
    monkeypatch.setenv("SRC", "https://git.example/team")
    lab.config["repos"] = {"app": "$SRC/app.git", "other": "https://me:$SRC@git.example/other.git"}
    repos = config_of(lab).repos
    assert (repos["app"].kind, repos["app"].location) == ("url", "https://git.example/team/app.git")
    assert repos["other"].location == "https://me:$SRC@git.example/other.git"


def test_the_workdir_and_bind_follow_tmpdir(lab, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(lab.root / "scratch"))
    lab.config["defaults"]["workdir"] = "$TMPDIR/trysquare"
    lab.config["isolation"] = {"bind": ["$TMPDIR/tools"]}
    assert config_of(lab).workdir == lab.root / "scratch/trysquare"
    assert config_of(lab).isolation.bind == [str(lab.root / "scratch/tools")]


def test_an_unset_tmpdir_is_the_system_s_folder(lab, monkeypatch):
    monkeypatch.delenv("TMPDIR", raising=False)
    lab.config["defaults"]["workdir"] = "$TMPDIR/trysquare"
    assert config_of(lab).workdir == Path(tempfile.gettempdir(), "trysquare").resolve()


@pytest.mark.parametrize("written", ["$UNSET/work", "${EMPTY}/work", "${UNSET:-here}/work"])
def test_any_other_unset_variable_is_refused_by_name(lab, monkeypatch, written):
    monkeypatch.setenv("EMPTY", "")
    lab.config["defaults"]["workdir"] = written
    refused = lab.run(status=1)
    assert f"defaults.workdir: {written.removesuffix('/work')} is not set" in refused
    assert not list(lab.root.glob("$*"))


def test_an_unset_variable_stops_only_what_needs_that_repository(lab):
    lab.config["repos"]["theirs"] = "$UNSET/repo"
    lab.run()
    lab.config["repos"]["app"] = "$UNSET/repo"
    assert "synthesis:" in lab.render()
    assert "repos.app: $UNSET is not set" in lab.run("--overwrite", status=1)


def test_a_folder_with_a_dollar_in_its_name_is_still_found(lab):
    lab.repo.rename(lab.root / "a$b")
    lab.config["repos"]["app"] = "a$b"
    assert config_of(lab).source("repos", "app").location == str(lab.root / "a$b")


DOCKER = {
    "backend": ("docker", 'backend = "bwrap"'),
    "cpus": (2, "concurrency"),
    "memory": ("4g", "concurrency"),
    "models": ("models.json", "PI_CODING_AGENT_DIR"),
    "secrets": (["A_KEY"], "`env`"),
}


@pytest.mark.parametrize("keys", [*([key] for key in DOCKER), list(DOCKER)], ids="+".join)
def test_each_key_of_the_docker_backend_is_refused_with_what_to_use(lab, keys):
    lab.config["isolation"] = {key: DOCKER[key][0] for key in keys}
    refused = lab.run(status=1)
    for key in keys:
        assert DOCKER[key][1] in next(line for line in refused.output.splitlines() if f" {key}:" in line)
