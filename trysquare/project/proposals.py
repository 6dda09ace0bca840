"""Proposes a `setup`, a `test_command`, an image and a first pair of cells for a repository, from its files.

The set-up scripts choose the package manager themselves, since they run on old commits too.
"""

import json
import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal
from trysquare.events import caution
from trysquare.experiment.agent_files import select
from trysquare.scenario.arm import AgentFiles
from trysquare.scenario.file_tree import FileTree
from trysquare.scenario.schema import DEFAULT_AGENT, IMAGE_NAME
from trysquare.scenario.test_paths import Role, role_of
from trysquare.text import first_few
from trysquare.workspace.repository import Repository, tree_of_commit

_SCRIPTS = Path(__file__).with_name("templates") / "setup"
NO_SETUP = "# Install the dependencies here."
_PYTHON_PATH = (".package-manager/bin", ".venv/bin")
_NODE_PATH = (".package-manager/node_modules/.bin", "node_modules/.bin")
_NODE_MANAGERS = {
    "pnpm-lock.yaml": "pnpm@10",
    "bun.lock": "bun@1",
    "bun.lockb": "bun@1",
    "yarn.lock": "yarn@1",
    "pnpm-workspace.yaml": "pnpm@10",
}
_GO_STEPS = (
    "- uses: actions/setup-go@v7",
    "  with: { go-version: stable, cache: false }",
    "- run: go install gotest.tools/gotestsum@latest",
)
_INSTALL_JEST_JUNIT = """
# Jest has no JUnit reporter of its own.
mkdir -p node_modules/.junit
npm install --no-audit --no-fund --prefix node_modules/.junit jest-junit@16"""
_IMAGES = {"go.mod": "golang:1", "Cargo.toml": "rust:1"}
_DEVCONTAINERS = (
    ".devcontainer/devcontainer.json",
    ".devcontainer.json",
    ".devcontainer/*/devcontainer.json",
)
_JSON_TEXT = r"""("(?:\\.|[^"\\])*")"""


@dataclass(frozen=True)
class Proposal:
    """How to install and test a repository. With no `runner`, it is a guess that `advice` explains."""

    runner: str | None
    setup: str
    """Lines of shell."""
    test_command: str
    path: tuple[str, ...] = ()
    """The folders of the tree in which `setup` puts programs."""
    advice: str | None = None
    workflow_steps: tuple[str, ...] = ()
    """Lines of YAML that install, on a GitHub runner, the package manager that `setup` uses."""

    @property
    def script(self) -> str:
        """The whole of `setup.sh`."""
        return f"{_script('opening')}\n\n{self.setup}\n"


class _Files:
    """The files of one commit."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self._repository = repository
        self.entries = repository.tree(commit)

    def text(self, name: str) -> str:
        if name not in self.entries:
            return ""
        return self._repository.blob(self.entries[name].id).decode("utf-8-sig", errors="replace")

    def count_tests(self, *suffixes: str) -> int:
        return sum(name.endswith(suffixes) and role_of(name) is Role.TEST for name in self.entries)


def propose(repository: Repository, commit: str) -> Proposal:
    """In a repository of several languages, the proposal is for the one that has the most test files."""
    files = _Files(repository, commit)
    options = [
        (files.count_tests(".py"), _pytest(files)),
        (files.count_tests(".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts"), _vitest_or_jest(files)),
        (files.count_tests(".go"), _go()),
    ]
    tests, proposal = max(options, key=lambda option: option[0])
    return proposal if tests and proposal else _unknown(files)


def propose_image(root: Path, commit: str, scenarios: Path) -> str:
    """Returns `image` as TOML: the development container's, or else the usual one for the repository's language."""
    for pattern in _DEVCONTAINERS:
        for path in sorted(root.resolve().glob(pattern)):
            try:
                return _image_of_devcontainer(path, scenarios)
            except (OSError, ValueError, TypeError, AttributeError) as error:
                caution(f"no image was taken from {path}: {error}.")
    if propose(Repository(root), commit).runner == "pytest":
        return '"python:3.13"'
    for manifest, image in _IMAGES.items():
        if (root / manifest).exists():
            return f'"{image}"'
    return '"node:24"'


def _image_of_devcontainer(path: Path, scenarios: Path) -> str:
    """The file is JSON, with comments and trailing commas. Its paths start from its own folder."""
    text = re.sub(rf"{_JSON_TEXT}|//[^\n]*|/\*.*?\*/", r"\1", path.read_text("utf-8-sig"), flags=re.DOTALL)
    settings = json.loads(re.sub(rf"{_JSON_TEXT}|,(?=\s*[]}}])", r"\1", text))
    build = settings.get("build", {})
    dockerfile = build.get("dockerfile") or settings.get("dockerFile")
    if dockerfile:
        places = {"dockerfile": dockerfile, "context": build.get("context") or settings.get("context", ".")}
        keys = []
        for key, place in places.items():
            keys.append(
                f"{key} = {json.dumps(os.path.relpath(path.parent / place, scenarios), ensure_ascii=False)}"
            )
        image = f"{{ {', '.join(keys)} }}"
    elif re.fullmatch(IMAGE_NAME, settings.get("image", "")):
        image = f'"{settings["image"]}"'
    else:
        raise ValueError("it names no Dockerfile, and no image in full")
    left_out = [key for key in ("features", "args", "target") if settings.get(key) or build.get(key)]
    if left_out:
        caution(f"the image lacks what {path} adds with: {', '.join(left_out)}. Put that in a Dockerfile.")
    return image


def _script(name: str) -> str:
    return (_SCRIPTS / f"{name}.sh").read_text("utf-8").rstrip()


def _pytest(files: _Files) -> Proposal:
    command = ".venv/bin/python -m pytest -q --junitxml={junit}"
    if not _is_python_package(files) and any(name.startswith("src/") for name in files.entries):
        command = f"env PYTHONPATH=src {command}"
    advice = None
    if not shutil.which("uv"):
        advice = "uv is not on PATH, so setup.sh downloads it for each task. Install uv to save that time."
    uses_poetry = "poetry.lock" in files.entries or "[tool.poetry" in files.text("pyproject.toml")
    install = "- run: pip install uv poetry" if uses_poetry else "- run: pip install uv"
    return Proposal("pytest", _script("python"), command, _PYTHON_PATH, advice, (install,))


def _is_python_package(files: _Files) -> bool:
    """Whether `setup` installs the project itself, and not only its dependencies."""
    pyproject = files.text("pyproject.toml")
    if re.search(r"^package(-mode)? *= *false", pyproject, re.MULTILINE):
        return False
    return "setup.py" in files.entries or "[build-system]" in pyproject


def _vitest_or_jest(files: _Files) -> Proposal | None:
    package: dict[str, Any] = {}
    with suppress(ValueError, TypeError):
        package = dict(json.loads(files.text("package.json")))
    dependencies = package.get("dependencies", {}) | package.get("devDependencies", {})
    script = package.get("scripts", {}).get("test", "")
    if "vitest" in script or "jest" in script:
        runner = "vitest" if "vitest" in script else "jest"
    elif "vitest" in dependencies or "jest" in dependencies:
        runner = "vitest" if "vitest" in dependencies else "jest"
    else:
        return None
    program = f"node_modules/.bin/{runner}"
    steps = _node_steps(files)
    if _uses_plug_n_play(files):
        program = f"yarn run --binaries-only {runner}"
    if runner == "vitest":
        command = f"{program} run --reporter=default --reporter=junit --outputFile.junit={{junit}}"
        return Proposal(runner, _script("node"), command, _NODE_PATH, workflow_steps=steps)
    variables = "JEST_JUNIT_OUTPUT_FILE={junit} JEST_JUNIT_CLASSNAME={filepath}"
    if "--experimental-vm-modules" in script:
        variables += " NODE_OPTIONS=--experimental-vm-modules"
    reporters = "--reporters=default --reporters=./node_modules/.junit/node_modules/jest-junit"
    command = f"env {variables} {program} --ci {reporters}"
    setup = f"{_script('node')}\n{_INSTALL_JEST_JUNIT}"
    return Proposal(runner, setup, command, _NODE_PATH, workflow_steps=steps)


def _node_steps(files: _Files) -> tuple[str, ...]:
    """npm comes with Node. A version that a commit pins, and Yarn 2 or later, `setup` puts in the tree itself."""
    for marker, package in _NODE_MANAGERS.items():
        if marker in files.entries:
            return (f"- run: npm install --global {package}",)
    return ()


def _uses_plug_n_play(files: _Files) -> bool:
    """Unless it is told otherwise, Yarn 2 or later makes no `node_modules`."""
    makes_node_modules = re.search(
        r"^nodeLinker: *\W?(node-modules|pnpm)", files.text(".yarnrc.yml"), re.MULTILINE
    )
    return "__metadata:" in files.text("yarn.lock") and not makes_node_modules


def _go() -> Proposal:
    # A cached result would hide an unsteady test, and a newer `go vet` fails older code.
    command = "gotestsum --junitfile {junit} -- -count=1 -vet=off ./..."
    missing = "gotestsum writes the test report, and is not on PATH: go install gotest.tools/gotestsum@latest"
    advice = None if shutil.which("gotestsum") else missing
    return Proposal("go", _script("go"), command, advice=advice, workflow_steps=_GO_STEPS)


def _unknown(files: _Files) -> Proposal:
    advice = (
        "The tests are none of pytest, vitest, jest and go, so write `setup` and `test_command` yourself. "
        "Put {junit} where your runner takes the path of its JUnit XML report."
    )
    if "package.json" in files.entries:
        return Proposal(None, _script("node"), "npm test", _NODE_PATH, advice, _node_steps(files))
    command = "cargo test" if "Cargo.toml" in files.entries else "make test"
    return Proposal(None, NO_SETUP, command, advice=advice)


_AS_IT_STANDS = 'agent_files = "HEAD"  # Your set-up as it is committed.'
_A_FIRST_RULE = (
    'agent_files = false  # Write "HEAD" once you have committed a set-up.\ncontext = "history/rule.md"'
)


@dataclass(frozen=True)
class FoundSetUp:
    """The agent files that a repository has, from which `init --from-history` proposes its cells."""

    agent: str
    files: list[str]
    """Those that the agent loads."""

    @property
    def values(self) -> dict[str, str]:
        """For the scenario's template."""
        return {
            "AGENT": self.agent,
            "AGENT_VERSION": AGENTS[self.agent].default_version,
            "CELL": "current" if self.files else "rule",
            "CELL_KEYS": _AS_IT_STANDS if self.files else _A_FIRST_RULE,
            "SUBJECT": "our set-up" if self.files else "the rule",
        }

    @property
    def summary(self) -> str:
        if not self.files:
            return "No agent files are committed, so the scenario compares a first rule with no set-up."
        return f"The scenario compares your set-up ({first_few(self.files)}) with none, on {self.agent}."


def find_set_up(root: Path, commit: str, scenario: Path) -> FoundSetUp:
    """Finds the set-up of the agent that loads the most of the repository's files."""
    found = [FoundSetUp(DEFAULT_AGENT, []), *find_set_ups(tree_of_commit(root, commit), scenario)]
    return max(found, key=lambda each: len(each.files))


def find_set_ups(tree: FileTree, scenario: Path) -> list[FoundSetUp]:
    """Finds the set-up of each agent that has one among these files."""
    found = []
    for agent in AGENTS:
        if not AGENTS[agent].default_version:
            continue
        with suppress(Refusal):
            set_up = select(tree, AgentFiles(ref="HEAD"), agent, scenario.resolve())
            loaded = set_up.files.keys() - set_up.source.unread.keys()
            found.append(FoundSetUp(agent, sorted(loaded, key=lambda name: ("/" in name, name))))
    return found
