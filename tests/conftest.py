import os
import shutil
import signal
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from tests.lab import Lab
from tests.provider import Provider
from trysquare.agents import install
from trysquare.agents.pi.agent import Pi
from trysquare.agents.pi.program import PACKAGE

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Tests stop launches by signals, which a launch would ignore if it inherited that from `nohup` or `&`.
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGINT, signal.default_int_handler)

REAL_ENVIRONMENT = dict(os.environ)
CACHE = install.cache()
SHARED = Path(__file__).parents[2] / "shared/data"

# A test that uses one of these fixtures needs --slow, unless it only launches and is marked `smoke`.
DOWNLOADING = {"pinned_pi", "acme", "agent", "browser", "registries", "uv"}
LAUNCHING = {"lab", "root", "shop", "awkward"}


def pytest_addoption(parser):
    parser.addoption("--launches", type=int, default=8, help="how many faulty launches the fault test makes")
    parser.addoption(
        "--reply-mib", type=int, default=128, help="the size of the largest reply through the proxy"
    )
    parser.addoption("--rate-window", type=int, default=4, help="the seconds in a rate limit's minute")
    parser.addoption("--screenshots", help="a folder for the last screen of each test of the site's views")
    parser.addoption(
        "--slow", action="store_true", help="also run the real agents, the browser and all launches"
    )
    parser.addoption(
        "--engines", action="store_true", help="with --slow, also run in the real docker and podman"
    )


def is_slow(test):
    if test.get_closest_marker("slow") or DOWNLOADING.intersection(test.fixturenames):
        return True
    return bool(LAUNCHING.intersection(test.fixturenames)) and not test.get_closest_marker("smoke")


def pytest_collection_modifyitems(config, items):
    if not (config.getoption("--engines") and config.getoption("--slow")):
        config.hook.pytest_deselected(items=[test for test in items if test.get_closest_marker("engine")])
        items[:] = [test for test in items if not test.get_closest_marker("engine")]
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[test for test in items if is_slow(test)])
        items[:] = [test for test in items if not is_slow(test)]


def installing():
    """The only time that the real environment is in force: installers need its registries and certificates."""
    return mock.patch.dict(os.environ, REAL_ENVIRONMENT, clear=True)


def program(name):
    """A program that tests need. It may be missing on a developer's machine, and never in CI."""
    path = shutil.which(name, path=REAL_ENVIRONMENT["PATH"])
    if not path:
        (pytest.fail if REAL_ENVIRONMENT.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


@pytest.fixture(scope="session")
def pinned_pi():
    with installing():
        node = install.node()
        return node, install.package(PACKAGE, Pi.default_version)


@pytest.fixture(scope="session")
def pinned_node(request):
    """The Node that runs pi. Without --slow there is none, and nothing is installed."""
    return request.getfixturevalue("pinned_pi")[0] if request.config.getoption("--slow") else None


@contextmanager
def cleared_environment(tmp_path_factory, node):
    """Yields an empty home. Only the install cache is shared."""
    home, temporary = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("tmp")
    own_node = [node.parent] if node and not node.is_relative_to(CACHE) else []
    folders = [Path(sys.executable).parent, *own_node, Path(program("git")).parent, "/usr/bin", "/bin"]
    env = {
        "HOME": str(home),
        "TMPDIR": str(temporary),
        "LANG": "C.UTF-8",
        "PATH": ":".join(map(str, folders)),
        "PYTEST_CURRENT_TEST": "",  # pytest removes it after each test, and fails if it is gone.
    }
    with mock.patch.dict(os.environ, env, clear=True), mock.patch.object(tempfile, "tempdir", str(temporary)):
        (home / ".cache").mkdir()
        if node:
            install.cache().parent.mkdir(parents=True, exist_ok=True)
            install.cache().symlink_to(CACHE)
        yield home


@pytest.fixture(scope="session", autouse=True)
def environment_of_shared_fixtures(tmp_path_factory, pinned_node):
    """A fixture that outlives a test is made before that test's own home."""
    with cleared_environment(tmp_path_factory, pinned_node):
        yield


@pytest.fixture(autouse=True)
def home(tmp_path_factory, pinned_node):
    """Every test runs with a cleared environment and an empty home of its own."""
    with cleared_environment(tmp_path_factory, pinned_node) as home:
        yield home


@pytest.fixture
def registries(home, monkeypatch):
    """Lets the installers that a set-up runs reach their registries."""
    for name, value in REAL_ENVIRONMENT.items():
        if name.upper().startswith(("PIP_", "UV_", "NPM_CONFIG_")) or "CERT" in name or "CA_BUNDLE" in name:
            monkeypatch.setenv(name, value)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A project whose agent is a shell script: quick, for all that does not depend on pi."""
    monkeypatch.chdir(tmp_path)
    return Lab(tmp_path)


@pytest.fixture
def provider():
    with Provider() as server:
        yield server


@pytest.fixture
def acme(provider, home):
    """Declares the provider in the operator's pi directory, and bills every reply alike."""
    provider.declare(home / ".pi/agent")
    provider.flat_usage = {"input": 1000, "output": 50}


@pytest.fixture
def pi(lab, acme):
    """The same project, measured by the real pi on that provider."""
    lab.scenario["agent"] = {
        "provider": "acme",
        "model": "m-1",
        "thinking": "off",
        "version": Pi.default_version,
    }
    # pi waits 14 s in all before giving up on a provider, unless the project says otherwise.
    lab.commit({".pi/settings.json": '{"retry": {"baseDelayMs": 1}}'})
    return lab


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data is not at ../shared/data")
    return SHARED
