"""The `docker` and `podman` backends on the real engines. Only `pytest --slow --engines` runs these.

Where no engine runs, `python -m tests.sandbox.guest` runs them in an emulated machine, so every wait is long.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.agents.bench import set_up
from tests.conftest import REAL_ENVIRONMENT, installing, program
from tests.lab import REPORT, snapshot, wait_until, write
from tests.provider import KEY, Provider, bash, in_turn
from tests.solved_lab import FIX, shell_lab
from trysquare.agents import install
from trysquare.agents.registry import AGENTS
from trysquare.execution import preflight
from trysquare.sandbox import sandbox_for
from trysquare.sandbox.container import Engine
from trysquare.sandbox.protocol import Mounts
from trysquare.scenario.arm import Image
from trysquare.scenario.config import ENGINES, IsolationTable

pytestmark = pytest.mark.engine
PATIENCE = 900
PROGRAMS = "sh bash cat echo env git grep sed ls mkdir rm sleep dirname id head tr"
TOOL = "only-in-the-image"


class RealEngine:
    """An engine, and the images that a test session has given it."""

    def __init__(self, name, folder):
        self.name, self.folder, self.tags = name, folder, []
        home = Path(REAL_ENVIRONMENT["HOME"])
        # The tests' home is empty, and these are where the engines keep their images and settings.
        self.env = {"XDG_DATA_HOME": home / ".local/share", "XDG_CONFIG_HOME": home / ".config"}
        self.env["DOCKER_CONFIG"] = home / ".docker"
        for variable, value in REAL_ENVIRONMENT.items():
            if (
                variable.startswith(("DOCKER_", "CONTAINER", "DBUS_", "XDG_"))
                and variable != "XDG_CACHE_HOME"
            ):
                self.env[variable] = value

    def __call__(self, *words, stdin=b""):
        argv = [program(self.name), *words]
        done = subprocess.run(argv, env=REAL_ENVIRONMENT, input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    def new_tag(self):
        self.tags.append(f"localhost/trysquare-test:{uuid.uuid4().hex[:8]}")
        return self.tags[-1]

    def import_folder(self, root):
        tar = subprocess.check_output(["tar", "-c", "-C", root, "."])
        tag = self.new_tag()
        self("import", "--change", "ENV PATH=/opt/tools:/usr/bin", "-", tag, stdin=tar)
        return tag

    def containers(self, *flags):
        """Those of the images that the tests made."""
        ours = [f"--filter=ancestor={tag}" for tag in self.tags[:1]]
        return self("ps", "--quiet", "--filter=label=trysquare", *ours, *flags).split()


def small_system(root):
    """Copies a few of this machine's programs and their libraries, and adds a tool that this machine lacks."""
    files = {}
    for name in PROGRAMS.split():
        files[f"/usr/bin/{name}"] = program(name)
        linked = subprocess.run(["ldd", program(name)], capture_output=True, text=True).stdout
        files |= {path: path for path in re.findall(r"(/\S+) \(", linked)}
    libc = next(Path(path) for path in files if path.endswith("/libc.so.6"))
    for name in (
        "libm.so.6",
        "libdl.so.2",
        "libpthread.so.0",
        "librt.so.1",
        "libutil.so.1",
        "libresolv.so.2",
    ):
        files[str(libc.with_name(name))] = libc.with_name(name)
    for inside, source in files.items():
        (root / inside[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, root / inside[1:])
    write(root, {f"opt/tools/{TOOL}": '#!/bin/sh\nexec "$@"\n', "etc/passwd": "root:x:0:0::/root:/bin/sh\n"})
    (root / "bin").symlink_to("usr/bin")
    (root / "tmp").mkdir()
    (root / "tmp").chmod(0o1777)
    return root


@pytest.fixture(scope="session", params=ENGINES)
def real_engine(request, tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("the image is made of this machine's programs")
    engine = RealEngine(request.param, tmp_path_factory.mktemp("images"))
    engine.image = engine.import_folder(small_system(engine.folder / "system"))
    with installing():
        engine.platform = Engine(engine.name).platform_of(pinned(engine, engine.image))
        engine.python = install.python(engine.platform)
    yield engine
    for tag in reversed(engine.tags):
        engine("rmi", "--force", tag)


def pinned(engine, name):
    return Image(name=name, id=Engine(engine.name).id_of(name))


@pytest.fixture
def engine(real_engine, home, monkeypatch):
    for name, value in real_engine.env.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{Path(program(real_engine.name)).parent}:/usr/sbin")
    monkeypatch.setattr(preflight, "_PATIENCE", PATIENCE)
    return real_engine


def in_the_image(lab, engine, **isolation):
    lab.config["isolation"] = {"backend": engine.name, "network": "provider", **isolation}
    lab.scenario["agent"]["image"] = engine.image
    lab.scenario["protocol"]["timeout"] = PATIENCE
    lab.one_cell()


def with_a_key(lab, provider, monkeypatch):
    monkeypatch.setenv("ACME_KEY", KEY)
    table = {"url": f"{provider.url}/v1", "key_variable": "ACME_KEY", "url_variable": "ACME_URL"}
    lab.config["isolation"]["providers"] = {"p": table}


def added_lines(lab):
    patch = (lab.run_folder() / "diff.patch").read_text()
    return [line[1:] for line in patch.splitlines() if line.startswith("+") and not line.startswith("+++")]


def sandbox_in(engine, folder, hidden=(), **settings):
    sandbox = sandbox_for(IsolationTable(backend=engine.name, **settings), hidden)
    image = pinned(engine, engine.image)
    return sandbox.in_image(image, engine.platform, engine.python, install.cache(), folder)


LOOKING_AROUND = r"""
for path in {private}; do test -e "$path" && echo "sees $path"; done
echo "bound $(cat {root}/tools/tool)"
(echo changed > {root}/tools/tool) 2> /dev/null && echo "writes in what is bound"
echo "variables $LET_IN$KEPT_OUT"
echo "interfaces $(grep -o '^ *[a-z0-9]*:' /proc/net/dev | tr -d ' :' | grep -v 'tun\|sit\|gre\|vti\|tnl\|erspan')"
id -un > /dev/null && echo "has a name, and $(ls -A ~ | grep -c .) files at home"
echo "set up by $(cat set-up)"
env | grep -q 'sk-made-u[p]\|passwor[d]' && echo "holds a secret"
ask() {{
  exec 3<> /dev/tcp/127.0.0.1/61873
  printf 'POST %s HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer %s\r\nContent-Length: %s\r\n\r\n%s' "$1" "$ACME_KEY" ${{#2}} "$2" >&3
  head -n 1 <&3 | tr -d '\r'
}}
ask "${{ACME_URL#*:61873}}/chat/completions" '{{"model": "m", "messages": []}}'
ask {other}/v1/chat/completions '{{}}'
(exec 3<> /dev/tcp/127.0.0.1/{port}) 2> /dev/null && echo "goes around the proxy"
git commit -qm x --allow-empty && echo "commits"
"""


def test_an_agent_sees_only_its_tree_holds_no_key_and_reaches_only_its_provider(
    lab, engine, provider, home, monkeypatch
):
    in_the_image(lab, engine, env=["LET_IN"], bind=["."], toolchain="path")
    with_a_key(lab, provider, monkeypatch)
    monkeypatch.setenv("LET_IN", "welcome")
    monkeypatch.setenv("KEPT_OUT", "unwelcome")
    proxies = {"proxies": {"default": {"ftpProxy": "http://me:password@127.0.0.1:9"}}}
    if "DOCKER_CONTEXT" not in os.environ and not (engine.env["DOCKER_CONFIG"] / Path("contexts")).exists():
        write(home, {"docker/config.json": json.dumps(proxies)})
        monkeypatch.setenv("DOCKER_CONFIG", str(home / "docker"))
    write(home, {"diary": ""})
    write(lab.root, {"tools/tool": "shown"})
    lab.write({"setup.py": "open('set-up', 'w').write('Python')\n"})
    lab.scenario["task"] |= {"setup": "setup.py", "setup_once": True}
    lab.validator(
        f'return {{"ruled": run.probe(["sh", "-c", "test -e {lab.path} || {TOOL} echo true"]), "delivered": True}}'
    )
    private = " ".join(map(str, [lab.path, lab.repo / "app.py", home / "diary", "../../extensions"]))
    with Provider() as other:
        script = LOOKING_AROUND.format(
            private=private, root=lab.root, other=other.url, port=provider.server_port
        )
        lab.agent(f"{{ {script} }} > printed.txt 2>&1")
        lab.run()

    assert added_lines(lab) == [
        "bound shown",
        "variables welcome",
        "interfaces lo",
        "has a name, and 0 files at home",
        "set up by Python",
        "HTTP/1.1 200 OK",
        "HTTP/1.1 403 Forbidden",
        "commits",
    ]
    assert [request.key for request in provider.requests] == [KEY]
    assert other.requests == []
    assert lab.row()["metrics"]["ruled"] is True
    assert lab.configuration()["isolation"] == engine.name
    assert KEY.encode() not in b"".join(snapshot(lab.matrix).values())
    assert engine.containers("--all") == []


def test_a_command_keeps_its_streams_and_status_and_its_files_are_the_operators(engine, tmp_path):
    folder = tmp_path / 'a, "b": c'
    write(tmp_path, {"shown/patch": "the solution", "shown/notes": "notes"})
    folder.mkdir()
    sandbox = sandbox_in(engine, folder, [tmp_path / "shown/patch"], bind=[str(tmp_path / "shown")])
    every_byte = bytes(range(256)) * 4096
    script = f"cat; cat {tmp_path}/shown/* >&2; mkdir made; sleep {PATIENCE} & exit 125"
    spawn = partial(subprocess.run, input=every_byte, capture_output=True, timeout=PATIENCE / 2)

    done = sandbox.run(["sh", "-c", script], {}, folder, Mounts(folder), spawn)

    assert done.stderr == b"notes"
    assert done.stdout == every_byte
    assert done.returncode == 125
    assert (folder / "made").stat().st_uid == os.getuid()


def test_a_container_that_dies_is_a_fault_of_the_machine_and_no_failure_of_its_command(lab, engine):
    in_the_image(lab, engine)
    lab.write({"setup.sh": f"#!/bin/sh\ntrue > started; sleep {PATIENCE}\n"})
    lab.scenario["task"]["setup"] = "setup.sh"

    def kill_it():
        wait_until(lambda: time.sleep(1) or list(lab.workdir.rglob("started")), PATIENCE)
        engine("kill", *engine.containers())

    with ThreadPoolExecutor() as threads:
        threads.submit(kill_it)
        assert "did not run to its end, since the container failed" in lab.run(status=1)


def test_a_timeout_leaves_no_container(lab, engine):
    in_the_image(lab, engine)
    lab.scenario["protocol"]["timeout"] = int(REAL_ENVIRONMENT.get("SECONDS_TO_START", 10))
    lab.agent(f"echo y > ruled.txt; {REPORT}; sleep {PATIENCE} & wait")
    lab.run()
    assert engine.containers("--all") == []
    assert lab.row()["ended"] == "timeout"
    assert added_lines(lab) == ["y"]


def test_no_key_is_on_a_command_line_and_a_killed_launch_leaves_no_container(
    lab, engine, provider, monkeypatch
):
    in_the_image(lab, engine, network="open")
    with_a_key(lab, provider, monkeypatch)
    lab.agent(f'echo "$ACME_KEY" > draft; cat draft > key; sleep {PATIENCE}')
    with lab.start() as launch:
        wait_until(lambda: list(lab.workdir.glob("launches/*/*/repo/key")) or launch.poll(), PATIENCE)
        assert launch.poll() is None, launch.stdout.read()
        held = next(lab.workdir.glob("launches/*/*/repo/draft")).read_text()
        records = engine("inspect", *engine.containers())
        command_lines = str(all_command_lines())
        launch.kill()

    assert held == f"{KEY}\n"
    assert KEY not in records
    assert "tunnel.py" in command_lines
    assert KEY not in command_lines
    wait_until(lambda: ["sleep", str(PATIENCE)] not in all_command_lines(), 120)
    lab.agent("true")
    lab.run("--resume")
    assert engine.containers("--all") == []


def all_command_lines():
    return [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]


def test_a_task_is_mined_measured_with_pi_and_scored_in_an_image_whose_tool_the_host_lacks(
    engine, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    lab = shell_lab(tmp_path)
    with installing():
        AGENTS["pi"].locate_for(engine.platform, AGENTS["pi"].default_version)
    lab.scenario["task"] = {
        "repo": "app",
        "suite": "suite.toml",
        "test_command": f"{TOOL} ./run.sh {{junit}}",
    }
    lab.scenario["agent"] = {"provider": "scripted", "model": "m", "thinking": "off", "script": "steps.toml"}
    lab.write({"steps.toml": f'[[step]]\nbash = "{TOOL} {FIX}"\n'})
    in_the_image(lab, engine)
    assert not shutil.which(TOOL)

    lab.cli("mine", lab.path, "--limit", 1)
    lab.run()

    assert lab.solution in (lab.folder / "suite.toml").read_text()
    assert lab.row()["metrics"]["solved"] is True
    assert lab.configuration()["agent"] == "pi"


def test_a_changed_image_is_refused_on_a_resume_by_name(lab, engine):
    in_the_image(lab, engine)
    name = lab.scenario["agent"]["image"] = engine.new_tag()
    engine("tag", engine.image, name)
    lab.scenario["variants"]["rule"] = {"context": "rule.md"}
    lab.run("--only", "base")
    before = pinned(engine, name).short_id
    write(engine.folder, {"other/file": "another"})
    engine("tag", engine.import_folder(engine.folder / "other"), name)

    refused = lab.run("--resume", status=1)

    assert f'its image "{name}" was {before} and is {pinned(engine, name).short_id}' in refused
    assert len(lab.rows) == 1


def test_a_tasks_dockerfile_is_built_once_for_a_matrix(lab, engine):
    in_the_image(lab, engine)
    lab.write({"image/Dockerfile": f"FROM {engine.image}\nCOPY motto /motto\n", "motto": "first\n"})
    lab.scenario["task"]["image"] = {"dockerfile": "image/Dockerfile", "context": "."}
    lab.scenario["variants"]["rule"] = {"context": "rule.md"}
    lab.agent("cat /motto > motto")
    lab.run("--only", "base")
    lab.write({"motto": "second\n"})
    lab.run("--resume")
    assert "+first" in (lab.run_folder("rule") / "diff.patch").read_text()

    lab.write({"image/Dockerfile": f"FROM {engine.image}\nCOPY motto /other\n"})
    assert 'its image "image/Dockerfile" was' in lab.run("--resume", status=1)
    lab.write({"image/Dockerfile": f"FROM {engine.image}\nCOPY missing /\n"})
    assert "built no image from" in lab.run("--overwrite", status=1)


def test_what_cannot_work_is_told_before_anything_is_spent(lab, engine, provider, monkeypatch, tmp_path):
    in_the_image(lab, engine)
    lab.scenario["agent"]["image"] = f"127.0.0.1:{provider.server_port}/nothing:1"
    assert "is not on this machine, and cannot be pulled" in lab.run(status=1)

    write(engine.folder, {"bare/file": "There is no C library here."})
    lab.scenario["agent"]["image"] = engine.import_folder(engine.folder / "bare")
    assert "It needs sh and glibc 2.28" in lab.run(status=1)

    lab.scenario["agent"]["image"] = engine.image
    lab.scenario["task"]["test_command"] = "python3 -m unittest"
    lab.validator('return {"ruled": run.tests(), "delivered": True}')
    assert f'test_command needs python3, which the image "{engine.image}" lacks' in lab.run(status=1)

    for name in ("DOCKER_HOST", "CONTAINER_HOST"):
        monkeypatch.setenv(name, f"unix://{tmp_path}/stopped")
    assert "engine does not answer. Start it" in lab.run(status=1)
    assert not list(lab.output.glob("*/runs"))


def test_services_and_every_turn_share_the_agents_container(lab, engine):
    in_the_image(lab, engine)
    start = f"import os; os.system('sleep {PATIENCE} & echo $! > /tmp/server')\n"
    lab.write({"serve.py": start})
    lab.scenario["task"] |= {"services": "serve.py", "follow_up": ["Again."]}
    lab.agent('kill -0 "$(cat /tmp/server)" && cat >> ~/asked; cat ~/asked > seen')
    lab.run()
    assert added_lines(lab)[:2] == ["Do it.", "Again."]


@pytest.mark.parametrize(
    ("name", "network"), [("pi", "provider"), ("claude-code", "provider"), ("codex", "open")]
)
def test_each_agent_reaches_its_provider_and_keeps_to_its_cap(lab, engine, name, network, provider):
    set_up(name, lab, provider)
    with installing():
        AGENTS[name].locate_for(engine.platform, AGENTS[name].default_version)
    in_the_image(lab, engine, network=network)
    lab.scenario["protocol"]["max_turns"] = 1
    provider.reply = in_turn(bash(f"{TOOL} echo first > first"), bash("echo second > second"))
    lab.run()
    assert added_lines(lab) == ["first"]
    assert lab.row()["ended"] == "limit"
    assert {request.key for request in provider.requests} == {KEY}
