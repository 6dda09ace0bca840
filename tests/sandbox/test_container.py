"""The `docker` and `podman` backends as values. No test here contacts an engine: `test_engines.py` does."""

import json
import os
import signal
import socket
import subprocess
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest

from tests.conftest import program
from tests.lab import Lab, make_repository, running_under, trysquare, wait_until, write
from tests.provider import KEY
from trysquare.archive.records import MeasuredArm
from trysquare.errors import Refusal
from trysquare.experiment.pins import with_image_ids
from trysquare.providers.proxy.client import Proxy
from trysquare.providers.proxy.policy import Policy, Route, Uplink
from trysquare.sandbox import sandbox_for, tunnel
from trysquare.sandbox.container import Guest
from trysquare.sandbox.protocol import Mounts
from trysquare.scenario.arm import Image
from trysquare.scenario.config import IsolationTable
from trysquare.scenario.load import load_scenario

IMAGE = Image(name="node:24", id="a" * 64)
DOCKER = {"SecurityOptions": ["name=seccomp,profile=builtin"]}
ROOTLESS_DOCKER = {"SecurityOptions": ["name=rootless"]}
PODMAN = {"host": {"security": {"rootless": False}}}
ROOTLESS_PODMAN = {"host": {"security": {"rootless": True}}}


@pytest.fixture(autouse=True)
def no_engine(home, monkeypatch):
    """Leaves git alone on PATH."""
    (home / "bin").mkdir()
    (home / "bin/git").symlink_to(program("git"))
    monkeypatch.setenv("PATH", str(home / "bin"))


def started_by(folder, info=DOCKER, env={}, hidden=(), **settings):  # noqa: B006
    """Returns the words that start a command's tunnel and its container, as one line, and the tunnel's variables."""

    def spawn(argv, env, cwd):
        order = json.loads(env[tunnel.ORDER])
        Path(order["receipt"]).write_text("gone")
        return " ".join([*argv, *order["engine"], *order["start"]]), env

    guest = Guest(IMAGE, "linux-64", folder / "python/bin/python3", folder / "files", info)
    sandbox = replace(sandbox_for(IsolationTable(backend="docker", **settings), hidden), guest=guest)
    return sandbox.run(["true"], env, folder, Mounts(folder / "job"), spawn)


@pytest.mark.parametrize(
    ("info", "user"),
    [
        (DOCKER, "--user 501:20 --workdir / --tmpfs"),
        (ROOTLESS_DOCKER, "--user 0:0 --workdir / --tmpfs"),
        (PODMAN, "--user 501:20 --workdir / --tmpfs"),
        (ROOTLESS_PODMAN, "--user 501:20 --workdir / --userns keep-id --tmpfs"),
    ],
)
def test_a_container_runs_the_pinned_image_as_the_user_whose_files_are_the_operators(
    info, user, tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "getuid", lambda: 501)
    monkeypatch.setattr(os, "getgid", lambda: 20)
    line, _ = started_by(tmp_path, info)
    assert user in line
    assert "run --rm --interactive --pull never" in line
    assert f" {IMAGE.id} " in line


@pytest.mark.parametrize(("network", "has_none"), [("provider", True), ("open", False)])
def test_only_a_closed_container_has_no_network(network, has_none, tmp_path):
    line, _ = started_by(tmp_path, network=network)
    assert ("--network none" in line) is has_none


@pytest.mark.parametrize(("info", "flag"), [(DOCKER, "--env HTTPS_PROXY"), (PODMAN, "--http-proxy=false")])
def test_a_closed_container_gets_no_proxy_from_the_engines_own_settings(info, flag, tmp_path):
    assert flag in started_by(tmp_path, info, network="provider")[0]
    assert flag not in started_by(tmp_path, info, network="open")[0]


def test_a_key_is_neither_on_a_command_line_nor_given_to_the_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("ACME_KEY", KEY)
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", KEY)
    monkeypatch.setenv("DOCKER_CONTEXT", "desktop-linux")
    line, env = started_by(tmp_path, env={"ACME_KEY": KEY})
    assert env["ACME_KEY"] == KEY
    assert KEY not in line + env[tunnel.ORDER]
    assert json.loads(env[tunnel.ORDER])["engine_env"]["DOCKER_CONTEXT"] == "desktop-linux"


@pytest.mark.parametrize(("info", "option"), [(DOCKER, " "), (PODMAN, ",notmpcopyup ")])
def test_what_is_hidden_is_covered_inside_a_bound_folder(info, option, tmp_path):
    write(tmp_path, {"a,b/experiments/solution.patch": ""})
    bound = tmp_path / "a,b"
    line, _ = started_by(tmp_path, info, hidden=[bound / "experiments"], bind=[str(bound)])
    assert f'type=bind,"source={bound}","target={bound}",readonly' in line
    assert f'type=tmpfs,"target={bound}/experiments"{option}' in line


def through_the_tunnel(script, folder, env={}, engine=None, ports=(), proxy=None):  # noqa: B006
    """Starts both ends of the tunnel on this machine, with no engine between them."""
    order = tunnel.Order(
        engine=engine or [sys.executable, tunnel.__file__],
        engine_env={"PATH": "/usr/bin:/bin", "OF_THE_IMAGE": "kept"},
        start=[],
        ports=list(ports),
        proxy=proxy,
        receipt=None,
    )
    argv = [sys.executable, "-I", "-S", tunnel.__file__, "--", "bash", "-c", script]
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    return subprocess.Popen(argv, env={**env, tunnel.ORDER: json.dumps(order)}, cwd=folder, **pipes)


def test_the_tunnel_carries_every_byte_and_the_status_and_puts_the_trees_folders_before_the_images(tmp_path):
    env = {"PATH": f"{tmp_path}/.venv/bin:/opt/homebrew/bin", "HANDED": "given"}
    script = f"cat; echo $PATH $HANDED $OF_THE_IMAGE ${tunnel.ORDER} >&2; kill -TERM $$"
    every_byte = bytes(range(256)) * 2000
    process = through_the_tunnel(script, tmp_path, env)
    out, err = process.communicate(every_byte)
    assert out == every_byte
    assert err.decode() == f"{tmp_path}/.venv/bin:/usr/bin:/bin given kept\n"
    assert process.returncode == 128 + signal.SIGTERM


def test_an_engine_that_fails_gives_no_exit_status_that_could_be_scored(tmp_path):
    process = through_the_tunnel("true", tmp_path, engine=["/bin/sh", "-c", "echo no room >&2; exit 1"])
    assert process.communicate()[1] == b"the container failed: no room\n"
    assert process.returncode == -signal.SIGKILL


def test_the_far_end_exits_when_the_near_one_is_killed(tmp_path):
    with through_the_tunnel("true > started; while [ -e started ]; do sleep 0.1; done", tmp_path) as process:
        process.stdin.close()
        wait_until((tmp_path / "started").exists)
        process.kill()
    wait_until(lambda: tunnel.__file__ not in str(running_under(tmp_path)))
    (tmp_path / "started").unlink()


def test_the_tunnel_hands_each_connection_to_the_proxy(tmp_path, provider, request):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    route, proxy = Route(f"{provider.url}/v1", Uplink.of()), Proxy()
    request.addfinalizer(proxy.close)
    body = '{"model": "m", "messages": []}'
    head = f"Host: x\r\nAuthorization: Bearer {route.stand_in(KEY)}\r\nContent-Length: {len(body)}\r\nConnection: close"
    asked = f"POST {route.path}/chat/completions HTTP/1.1\r\n{head}\r\n\r\n{body}"
    script = f'for _ in 1 2; do exec 3<> /dev/tcp/127.0.0.1/{port}; printf %s "$ASKED" >&3; cat <&3; done'
    with proxy.serving(Policy([route], (), Uplink.of(), port=port), tmp_path / "p"):
        ports = [("127.0.0.1", port)]
        out, _ = through_the_tunnel(
            script, tmp_path, {"ASKED": asked}, None, ports, f"{tmp_path}/p"
        ).communicate()
    assert out.count(b"data: [DONE]") == 2
    assert [each.key for each in provider.requests] == [KEY, KEY]


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Lab(tmp_path)
    project.config["isolation"] = {"backend": "podman", "toolchain": "path"}
    project.scenario["agent"]["image"] = "node:24"
    project.one_cell()
    return project


def loaded(project):
    project.save()
    return load_scenario(project.path)


def test_a_task_may_name_its_own_image_or_a_dockerfile(project):
    project.write({"Dockerfile": "FROM node:24\n"})
    project.scenario["tasks"] = {
        "a": {},
        "b": {"image": "rust:1"},
        "c": {"image": {"dockerfile": "Dockerfile"}},
    }
    scenario = loaded(project)
    assert [arm.settings.image.name for arm in scenario.arms] == ["node:24", "rust:1", "Dockerfile"]
    assert scenario.config.isolation.toolchain is None
    project.write({"Dockerfile": "\ufeffFROM node:24\r\n"})
    assert loaded(project).arms[2].settings.image == scenario.arms[2].settings.image


def test_a_suites_dockerfile_and_follow_ups_are_those_beside_the_suite(project):
    task = 'follow_up = ["next.md", "Again."]\nimage = { dockerfile = "Dockerfile", context = "." }'
    project.write({"suite/tasks.toml": f"[tasks.a]\n{task}\n"})
    project.write({"suite/next.md": "The suite's.", "suite/Dockerfile": "FROM node:24\n"})
    project.write({"next.md": "Another.", "Dockerfile": "FROM node:26\n"})
    project.scenario["task"]["suite"] = "suite/tasks.toml"
    (arm,) = loaded(project).arms
    assert [prompt.data for prompt in arm.prompts[1:]] == [b"The suite's.", b"Again."]
    assert (arm.settings.image.name, arm.settings.image.context) == ("suite/Dockerfile", "suite")


def test_under_another_backend_an_image_changes_no_digest(project):
    project.config["isolation"] = {"backend": "bwrap"}
    (with_it,) = loaded(project).arms
    del project.scenario["agent"]["image"]
    (without,) = loaded(project).arms
    assert with_it.digest == without.digest
    assert "image" not in with_it.settings.model_dump()


def test_an_images_id_is_in_the_digest_and_a_change_of_it_is_told_by_name(project):
    (declared,) = loaded(project).arms
    before = declared.with_settings(image=IMAGE)
    measured = MeasuredArm(before.digest, before.parts, before.settings, before.executable)
    changes = measured.changes_in(declared.with_settings(image=IMAGE.with_id("b" * 64)))
    assert changes == ['its image "node:24" was aaaaaaaaaaaa and is bbbbbbbbbbbb']
    assert declared.pinned_like(before.settings).digest == before.digest
    project.scenario["agent"]["image"] = "node:26"
    assert loaded(project).arms[0].pinned_like(before.settings).digest != before.digest


@pytest.mark.parametrize(
    ("image", "told"),
    [
        ("--privileged", "agent.image: expected a name"),
        ("docker/Dockerfile", 'write { dockerfile = "path" }'),
        ({"dockerfile": "Dockerfil"}, "Dockerfil does not exist"),
        ({"dockerfile": "rule.md", "context": "rule.md"}, "is not a folder"),
        ("", 'agent.image: is missing, and isolation.backend is "podman"'),
        ("node:24", "podman is not on PATH. Install it"),
    ],
)
def test_a_mistake_is_told_with_its_remedy(project, image, told):
    project.scenario["agent"]["image"] = image
    with pytest.raises(Refusal) as refusal:
        scenario = loaded(project)
        with_image_ids(scenario, scenario.arms)
    assert told in str(refusal.value)


def test_a_dry_run_needs_no_engine(project):
    assert "agent.image is ignored" not in project.run("--dry-run")


COMMENTED = '\ufeff// A comment.\r\n{ "name": "a // b, }", /* "image": "no",\r\n */ "image": "ghcr.io/us/dev:1", }\r\n'
BUILT = '{"build": {"dockerfile": "Dockerfile", "context": "..", "args": {"A": "1"}}, "features": {"x": {}}}'


@pytest.mark.parametrize(
    ("files", "image", "said"),
    [
        ({"test_a.py": ""}, "python:3.13", "Runs go in podman containers"),
        ({".devcontainer.json": COMMENTED}, "ghcr.io/us/dev:1", 'image = "ghcr.io/us/dev:1"'),
        (
            {".devcontainer/devcontainer.json": BUILT},
            {"dockerfile": "../../.devcontainer/Dockerfile", "context": "../.."},
            "adds with: features, args",
        ),
        ({".devcontainer/a/devcontainer.json": '{"dockerComposeFile": "c.yml"}'}, "node:24", "no Dockerfile"),
        ({".devcontainer.json": "[", "go.mod": ""}, "golang:1", "no image was taken from"),
    ],
)
def test_without_bwrap_init_proposes_the_engine_and_the_devcontainers_image(
    files, image, said, tmp_path, home, monkeypatch
):
    make_repository(tmp_path, files)
    monkeypatch.chdir(tmp_path)
    write(home, {"bin/podman": "#!/bin/sh\nexit 1\n"})
    assert said in trysquare("init", "--from-history")
    isolation = tomllib.loads(Path("trysquare.toml").read_text())["isolation"]
    assert (isolation["backend"], isolation["network"]) == ("podman", "provider")
    assert tomllib.loads(Path("experiments/scenarios/history.toml").read_text())["agent"]["image"] == image
