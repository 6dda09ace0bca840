"""A `setup` and a `test_command` that should suit a repository, told from its files."""

import json
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tomli

from trysquare.scenario.test_paths import Role, role_of
from trysquare.workspace.repository import Repository

_TEST_GROUPS = ("test", "tests", "testing")
_REQUIREMENTS = re.compile(
    r"requirements\.txt|requirements[-_/](dev|tests?|testing)\.txt|(dev|tests?)[-_/]requirements\.txt"
)
_LOCK_FILES = {"pnpm": "pnpm-lock.yaml", "yarn": "yarn.lock"}
_INSTALL_WITH_NPM = """\
if [ -f package-lock.json ]; then npm ci --no-audit --no-fund
else npm install --no-audit --no-fund --no-package-lock --legacy-peer-deps
fi"""
_INSTALL_JEST_JUNIT = """\
# Jest has no JUnit reporter of its own.
npm install --no-audit --no-fund --prefix node_modules/.junit jest-junit@16"""
_VENDOR_GO_MODULES = """\
# With the modules in the tree, the tests need neither the network nor your module cache.
if [ -f go.mod ] && [ ! -f go.work ] && [ ! -d vendor ]; then
  ignore /vendor/
  go mod vendor
fi"""


@dataclass(frozen=True)
class Proposal:
    runner: str | None
    setup: str
    """Lines of shell."""
    test_command: str
    setup_once: bool = True
    advice: str | None = None


class _Files:
    """The files of one commit."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self._repository, self.entries = repository, repository.tree(commit)

    def text(self, name: str) -> str:
        if name not in self.entries:
            return ""
        return self._repository.blob(self.entries[name].id).decode("utf-8-sig", errors="replace")

    def count_tests(self, *suffixes: str) -> int:
        return sum(name.endswith(suffixes) and role_of(name) is Role.TEST for name in self.entries)


def propose(repository: Repository, commit: str) -> Proposal:
    """In a repository of several languages, for the one that has the most test files."""
    files = _Files(repository, commit)
    options = [
        (files.count_tests(".py"), _pytest(files)),
        (files.count_tests(".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts"), _vitest_or_jest(files)),
        (files.count_tests(".go"), _go()),
    ]
    tests, proposal = max(options, key=lambda option: option[0])
    return proposal if tests and proposal else _unknown(files)


def _pytest(files: _Files) -> Proposal:
    pyproject: dict[str, Any] = {}
    with suppress(tomli.TOMLDecodeError):
        pyproject = tomli.loads(files.text("pyproject.toml"))
    wanted = list(dict.fromkeys(["pytest", *_test_dependencies(pyproject)]))
    install = ".venv/bin/python -m pip install --quiet --no-compile"
    steps = ["ignore /.venv/ '*.egg-info/' __pycache__/", "python3 -m venv .venv"]
    for name in filter(_REQUIREMENTS.fullmatch, files.entries):
        steps.append(f"if [ -f {name} ]; then {install} -r {name}; fi")
    command = ".venv/bin/python -m pytest -q --junitxml={junit}"
    if "setup.py" in files.entries or "build-system" in pyproject:
        steps.append("# The dot is the run's own tree, so the tests import the code that the agent changed.")
        wanted += [
            "--editable",
            f".{_test_extra(pyproject, files.text('setup.py') + files.text('setup.cfg'))}",
        ]
    else:
        wanted += pyproject.get("project", {}).get("dependencies", [])
        if any(name.startswith("src/") for name in files.entries):
            command = f"env PYTHONPATH=src {command}"
    steps.append(f"{install} {shlex.join(wanted)}")
    # A virtual environment records its own path, so it cannot be made once and copied.
    return Proposal("pytest", "\n".join(steps), command, setup_once=False)


def _test_dependencies(pyproject: dict[str, Any]) -> Iterator[str]:
    groups = pyproject.get("dependency-groups", {})
    if name := _test_group(list(groups)):
        yield from _members(groups, name)
    poetry = pyproject.get("tool", {}).get("poetry", {})
    if name := _test_group(list(poetry.get("group", {}))):
        yield from poetry["group"][name].get("dependencies", {})
    yield from poetry.get("dev-dependencies", {})


def _members(groups: dict[str, Any], name: str) -> Iterator[str]:
    others = {key: group for key, group in groups.items() if key != name}
    for member in groups.get(name, []):
        yield from [member] if isinstance(member, str) else _members(others, member.get("include-group"))


def _test_extra(pyproject: dict[str, Any], setuptools: str) -> str:
    """Pip only warns of an extra that an older commit does not have."""
    extras = list(pyproject.get("project", {}).get("optional-dependencies", {}))
    extras += re.findall(r"""(\w+)["']? *[:=]""", setuptools)
    name = _test_group(extras)
    return f"[{name}]" if name else ""


def _test_group(names: list[str]) -> str | None:
    return next((name for name in (*_TEST_GROUPS, "dev") if name in names), None)


def _vitest_or_jest(files: _Files) -> Proposal | None:
    package: dict[str, Any] = {}
    with suppress(ValueError, TypeError):
        package = dict(json.loads(files.text("package.json")))
    dependencies = package.get("dependencies", {}) | package.get("devDependencies", {})
    script = package.get("scripts", {}).get("test", "")
    known = [runner for runner in ("vitest", "jest") if runner in dependencies or runner in script]
    if not known:
        return None
    install, advice = _node_modules(files)
    if next((runner for runner in known if runner in script), known[0]) == "vitest":
        command = (
            "node_modules/.bin/vitest run --reporter=default --reporter=junit --outputFile.junit={junit}"
        )
        return Proposal("vitest", install, command, advice=advice)
    variables = "JEST_JUNIT_OUTPUT_FILE={junit} JEST_JUNIT_CLASSNAME={filepath}"
    if "--experimental-vm-modules" in script:
        variables += " NODE_OPTIONS=--experimental-vm-modules"
    reporters = "--reporters=default --reporters=./node_modules/.junit/node_modules/jest-junit"
    command = f"env {variables} node_modules/.bin/jest --ci {reporters}"
    return Proposal("jest", f"{install}\n{_INSTALL_JEST_JUNIT}", command, advice=advice)


def _node_modules(files: _Files) -> tuple[str, str | None]:
    """The lines that install them, and advice if the repository's own package manager is not there to do it."""
    start = "ignore node_modules/\n"
    for manager, lock in _LOCK_FILES.items():
        if lock not in files.entries:
            continue
        if not shutil.which(manager):
            advice = (
                f"{manager} is not on PATH, so setup.sh uses npm, which does not keep to {lock}. For the locked "
                f"versions, install {manager} and have setup.sh run: {manager} install --frozen-lockfile"
            )
            return start + _INSTALL_WITH_NPM, advice
        # Older commits may be from before the repository chose it.
        return (
            f"{start}if [ -f {lock} ]; then {manager} install --frozen-lockfile\nel{_INSTALL_WITH_NPM}",
            None,
        )
    return start + _INSTALL_WITH_NPM, None


def _go() -> Proposal:
    # A cached result would hide an unsteady test, and a newer `go vet` fails older code.
    command = "gotestsum --junitfile {junit} -- -count=1 -vet=off ./..."
    missing = "gotestsum writes the test report, and is not on PATH: go install gotest.tools/gotestsum@latest"
    return Proposal("go", _VENDOR_GO_MODULES, command, advice=None if shutil.which("gotestsum") else missing)


def _unknown(files: _Files) -> Proposal:
    advice = (
        "The tests are none of pytest, vitest, jest and go, so write `setup` and `test_command` yourself. "
        "Put {junit} where your runner takes the path of its JUnit XML report."
    )
    if "package.json" in files.entries:
        return Proposal(None, _node_modules(files)[0], "npm test", advice=advice)
    command = "cargo test" if "Cargo.toml" in files.entries else "make test"
    return Proposal(None, "# Install the dependencies here.", command, advice=advice)
