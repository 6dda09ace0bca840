"""The set-up that `init --from-history` proposes, tried with each real package manager.

Each project's old test asserts a dependency's version, which is never the latest that the project allows.
"""

import json
import os
import subprocess
import sys
import tomllib
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest
import tomli_w

from tests.conftest import installing
from tests.histories import History
from tests.lab import trysquare, write

pytestmark = pytest.mark.slow

SCENARIO = "experiments/scenarios/history.toml"
FILES = Path("experiments/scenarios/history")


@dataclass
class Project:
    files: dict[str, str]
    lock: str
    """The shell command that writes its lock file."""
    own_command: str
    """How its developers run the tests."""
    source: str
    has_uv: bool = True
    date: str = ""
    """That of its first commit, if not today."""


def python(pyproject, lock, own_command, source="src/add/__init__.py", more={}, **options):  # noqa: B006
    old_test = "import add, six\ndef test_old(): assert six.__version__ == '1.15.0'\n"
    files = {
        "pyproject.toml": pyproject,
        source: "def add(a, b): return a - b\n",
        "tests/test_old.py": old_test,
    }
    return Project(files | more, lock, own_command, source, **options)


def node(install, own_command, runner="vitest", more={}, package={}, **options):  # noqa: B006
    """The dependency is locked within a narrow range, which is then widened."""
    versions = {"vitest": "3.2.4", "jest": "29.7.0"}
    manifest = {
        "name": "add",
        "scripts": {"test": {"vitest": "vitest run", "jest": "jest"}[runner]},
        "devDependencies": {"left-pad": "~1.1.0", runner: versions[runner]},
    }
    files = {
        "package.json": json.dumps(manifest | package, indent=2) + "\n",
        ".gitignore": "node_modules\n.pnp.*\n.yarn\n",
        "vitest.config.mjs": "export default { test: { globals: true } }\n",
        "add.cjs": "module.exports = (a, b) => a - b\n",
        "test/old.test.js": "test('old', () => expect(require('left-pad/package.json').version).toBe('1.1.3'))\n",
    }
    widen = r"find . -maxdepth 1 -type f -exec sed -i '/left-pad/,+1s/~1\.1\.0/^1.1.0/' {} +"
    return Project(files | more, f"{install} && {widen}", own_command, "add.cjs", **options)


PROJECT = '[project]\nname = "add"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["six"]\n'
HATCH = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
UV_LOCK = "uv lock --upgrade-package six==1.15.0"
# The index has a package named like the member, which must not be the one installed.
WORKSPACE = """\
[dependency-groups]
dev = ["pytest", "tomli"]
[tool.uv.workspace]
members = ["packages/*"]
[tool.uv.sources]
tomli = { workspace = true }
"""
MEMBER = {
    "packages/tomli/pyproject.toml": HATCH + PROJECT.replace('"add"', '"tomli"'),
    "packages/tomli/src/tomli/__init__.py": "from tomli.add import add\n",
    "tests/conftest.py": "import sys, tomli\nsys.modules['add'] = tomli\n",
}
POETRY = """\
[tool.poetry]
package-mode = false
[tool.poetry.dependencies]
python = "^3.11"
six = "*"
[tool.poetry.group.test]
optional = true
[tool.poetry.group.test.dependencies]
pytest = "*"
[tool.pytest.ini_options]
pythonpath = ["."]
[build-system]
requires = ["poetry-core"]
build-backend = "poetry.core.masonry.api"
"""
POETRY_LOCK = """\
sed -i 's/^six = .*/six = "1.15.0"/' pyproject.toml && uv tool run poetry lock &&
sed -i 's/^six = .*/six = "*"/' pyproject.toml && uv tool run poetry lock"""
YARN_4 = "npx --yes --package @yarnpkg/cli-dist@4.9.2 yarn install"
PINS_YARN_4 = {"packageManager": "yarn@4.9.2"}
PROJECTS = {
    "uv": python(
        f'{HATCH}{PROJECT}[tool.uv]\ndev-dependencies = ["pytest", "attrs"]\n',
        UV_LOCK,
        "uv run pytest",
        more={"tests/conftest.py": "import attrs\n"},
    ),
    "uv workspace, with no uv installed": python(
        WORKSPACE, UV_LOCK, "uv run pytest", "packages/tomli/src/tomli/add.py", MEMBER, has_uv=False
    ),
    "poetry": python(POETRY, POETRY_LOCK, "pytest", "add.py"),
    "python with no lock file": python(
        "",
        "true",
        "pytest",
        "add/__init__.py",
        {
            "setup.py": "import setuptools\nsetuptools.setup(name='add', packages=['add'], install_requires=['six'])\n"
        },
        date="2021-01-01T00:00:00Z",
    ),
    "pnpm": node("npx --yes pnpm@10.18.0 install", "pnpm test", package={"packageManager": "pnpm@10.18.0"}),
    "yarn 1": node("npx --yes yarn@1 install", "yarn test", "jest"),
    "yarn 4": node(
        YARN_4, "yarn test", more={".yarnrc.yml": "nodeLinker: node-modules\n"}, package=PINS_YARN_4
    ),
    "yarn 4, plug'n'play": node(YARN_4, "yarn test", "jest", package=PINS_YARN_4),
    "bun": node("npx --yes bun@1 install", "bun run test"),
    "npm": node("npm install", "npm test"),
}
NEW_TESTS = {
    ".py": {"tests/test_new.py": "from add import add\ndef test_new(): assert add(1, 1) == 2\n"},
    ".cjs": {"test/new.test.js": "test('new', () => expect(require('../add.cjs')(1, 1)).toBe(2))\n"},
}


@pytest.fixture(scope="module")
def uv(tmp_path_factory):
    """The folder of a uv that is not among the system's programs."""
    folder = tmp_path_factory.mktemp("uv")
    with installing():
        subprocess.run([sys.executable, "-m", "venv", folder / "pip"], check=True)
        subprocess.run([folder / "pip/bin/pip", "install", "--quiet", "--target", folder, "uv"], check=True)
    return folder / "bin"


@pytest.fixture(autouse=True)
def in_the_repository(tmp_path, monkeypatch, registries):
    monkeypatch.chdir(tmp_path)


def date_the_commit(folder, date):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.invalid"]
    env = os.environ | {"GIT_COMMITTER_DATE": date}
    subprocess.run(["git", *identity, "commit", "--amend", "-qm", "Old"], check=True, cwd=folder, env=env)


def commit_with_a_fix(project, folder, uv):
    write(folder, project.files)
    env = os.environ | {"PATH": f"{uv}:{os.environ['PATH']}"}
    subprocess.run(project.lock, shell=True, check=True, cwd=folder, env=env)
    subprocess.run(
        ["rm", "-rf", "node_modules", ".pnp.cjs", ".pnp.loader.mjs", ".yarn"], check=True, cwd=folder
    )
    history = History(folder, {})
    if project.date:
        date_the_commit(folder, project.date)
    fixed = project.files[project.source].replace("a - b", "a + b")
    history.commit("Add up properly", {project.source: fixed} | NEW_TESTS[Path(project.source).suffix])


@pytest.mark.parametrize("name", PROJECTS)
def test_the_proposal_keeps_to_the_lock_and_the_agent_tests_its_own_tree(tmp_path, monkeypatch, uv, name):
    project = PROJECTS[name]
    commit_with_a_fix(project, tmp_path, uv)
    if project.has_uv:
        monkeypatch.setenv("PATH", f"{uv}:{os.environ['PATH']}")
    trysquare("init", "--from-history")
    with (FILES / "setup.sh").open("a") as setup:
        setup.write(f"echo >> {tmp_path}/set-ups\n")
    # In one cell the agent fixes the code, and keeps the fix only if the project's own command then passes.
    fix = f"sed -i 's/a - b/a + b/' {project.source} && {project.own_command} || git checkout ."
    script = tomllib.loads((FILES / "rehearsal.toml").read_text())
    script["step"].append({"bash": fix, "when": "Reproduce the problem"})
    (FILES / "rehearsal.toml").write_text(tomli_w.dumps(script))

    assert "1 of 2 required tests failed before the fix" in trysquare("mine", SCENARIO)
    trysquare("run", SCENARIO, "-o", "experiments", "--repetitions", 1)

    (measures,) = tmp_path.glob("experiments/*/measures.json")
    scores = {row["cell"]: row["metrics"] for row in json.loads(measures.read_text())}
    assert (scores["none"]["solved"], scores["none"]["no_regression"]) == (False, True)
    assert scores["rule"]["solved"]
    assert scores["none"]["lines"] == 1
    assert (tmp_path / "set-ups").read_text() == "\n" * 2, "one for mining, and one for the launch"
    for session in tmp_path.glob("experiments/*/runs/**/*.jsonl"):
        assert "1 passed" in session.read_text(), "the rehearsal runs the tests"


def run_the_proposed_set_up(folder):
    if not (FILES / "setup.sh").exists():
        trysquare("init", "--from-history")
    subprocess.run(["sh", FILES / "setup.sh"], cwd=folder, check=True)


def installed_left_pad(folder):
    return json.loads((folder / "node_modules/left-pad/package.json").read_text())["version"]


def test_a_private_package_comes_from_pips_index_though_it_has_no_dates(
    tmp_path, home, monkeypatch, uv, capfd
):
    (home / "index/our-own-package").mkdir(parents=True)
    with zipfile.ZipFile(home / "index/our-own-package/our_own_package-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("our_own_package.py", "")
        wheel.writestr(
            "our_own_package-1.dist-info/METADATA",
            "Metadata-Version: 2.1\nName: our-own-package\nVersion: 1\n",
        )
        wheel.writestr(
            "our_own_package-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        wheel.writestr("our_own_package-1.dist-info/RECORD", "")
    write(home, {"index/our-own-package/index.html": '<a href="our_own_package-1-py3-none-any.whl">1</a>'})
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", (home / "index").as_uri())
    monkeypatch.setenv("PATH", f"{uv}:{os.environ['PATH']}")
    History(tmp_path, {"requirements.txt": "our-own-package\n", "tests/test_a.py": ""})

    run_the_proposed_set_up(tmp_path)

    assert list(tmp_path.glob(".venv/lib/*/site-packages/our_own_package.py"))
    assert "has today's dependencies, since those of its day failed" in capfd.readouterr().err


def test_with_no_lock_file_npm_takes_the_releases_of_the_commits_day(tmp_path):
    History(tmp_path, {"package.json": '{"dependencies": {"left-pad": "^1.1.0"}}'})
    date_the_commit(tmp_path, "2017-01-01T00:00:00Z")

    run_the_proposed_set_up(tmp_path)

    assert installed_left_pad(tmp_path) == "1.1.3"


def test_run_again_it_installs_a_dependency_that_the_lock_file_lacks(tmp_path):
    write(tmp_path, {"package.json": "{}"})
    subprocess.run(["npm", "install", "--no-audit"], cwd=tmp_path, check=True)
    History(tmp_path, {})
    run_the_proposed_set_up(tmp_path)
    write(tmp_path, {"package.json": '{"dependencies": {"left-pad": "1.2.0"}}'})

    run_the_proposed_set_up(tmp_path)

    assert installed_left_pad(tmp_path) == "1.2.0"
