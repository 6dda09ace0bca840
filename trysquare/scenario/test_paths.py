"""The paths of a task's tests: which files are tests, serve them or configure their runner, and their placeholders.

Validators import it, so it needs only the standard library.
"""

import posixpath
import shlex
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from trysquare.globs import matches_any

JUNIT = "{junit}"
"""In `test_command`, the path where the runner is to write its report."""
HIDDEN = "{hidden}"
"""In `test_command`, the task's hidden test files."""
DEFAULT_PROTECTED = "{default}"
"""In `protected`, the configuration of the common runners."""


class Role(Enum):
    TEST = auto()
    FIXTURE = auto()
    """What tests read or import: fixtures, snapshots, mocks and helpers."""
    RUNNER = auto()
    """The runner's configuration."""
    CODE = auto()


def _in_javascript(*stems: str) -> list[str]:
    """Returns each glob with each suffix of JavaScript and TypeScript."""
    globs = []
    for stem in stems:
        for suffix in ("js", "jsx", "cjs", "mjs", "ts", "tsx", "cts", "mts"):
            globs.append(f"{stem}.{suffix}")
    return globs


TESTS = (
    *("test_*.py", "*_test.py", "tests.py", "/test.py", "*_test.go", "*_test.rb", "*_spec.rb", "*_test.exs"),
    *("*_test.c", "*_test.cc", "*_test.cpp", "*_test.dart", "**/tests/*.rs", "*.bats"),
    *_in_javascript("*.test", "*.spec", "*.test-d", "/test", "**/test/*", "**/__tests__/**/*"),
    *("**/src/test/**/*Test*.java", "**/src/test/**/*Test*.kt", "**/src/test/**/*Test*.scala"),
    *("**/tests/**/*Test.php", "**/*.Tests/**/*.cs"),
)
FIXTURES = (
    *("tests/", "test/", "/Tests/", "*.Tests/"),
    *("/spec/**/*.rb", "/spec/fixtures/", "/fixtures/", "testdata/"),
    *("__tests__/", "__fixtures__/", "__mocks__/", "__snapshots__/", "*.snap", "*.snapshot", "*.golden"),
)
BUILD = (
    *("vite.config.*", "babel.config.*", ".babelrc*", ".npmrc", ".yarnrc*", ".pnpmfile.*", "go.work"),
    *(".cargo/", "sitecustomize.py"),
)
"""The runner's configuration that is the product's too."""
RUNNER = (
    *BUILD,
    *("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "tox.toml"),
    *("noxfile.py", ".coveragerc", "usercustomize.py", "*.dist-info/", "*.egg-info/", "/.venv/", "/venv/"),
    *("jest.config.*", "jest.setup.*", "vitest.config.*", "vitest.workspace.*", "vitest.setup.*"),
    *("setupTests.*", ".mocharc.*", "ava.config.*", "karma.conf.*", "playwright.config.*", "/node_modules/"),
    *("nextest.toml", ".rspec", "phpunit.xml*"),
)


def role_of(path: str) -> Role:
    """Tells a path's role by its name alone.

    A file that holds the runner's settings among others, as package.json does, is code.
    """
    for role, globs in ((Role.RUNNER, RUNNER), (Role.TEST, TESTS), (Role.FIXTURE, FIXTURES)):
        if matches_any(path, globs):
            return role
    return Role.CODE


def could_be_code(path: str) -> bool:
    """True if a path is named like a test where code may be too: `ab_test.py`, `django/test/client.py`."""
    test_folders = ["/test/", "**/src/test/", *(glob for glob in FIXTURES if glob != "test/")]
    return role_of(path) in (Role.TEST, Role.FIXTURE) and not matches_any(path, test_folders)


def asks_for_a_report(test_command: Iterable[str], report: str | None) -> bool:
    return report is not None or any(JUNIT in word for word in test_command)


def runs_only_hidden_tests(test_command: Iterable[str]) -> bool:
    return any(HIDDEN in word for word in test_command)


def with_hidden_files(test_command: Iterable[str], files: Sequence[str]) -> tuple[str, ...]:
    """As a word of its own, the placeholder becomes a word for each file. Within one, they are quoted for a shell."""
    paths = list(dict.fromkeys(map(_as_argument, files)))
    words: list[str] = []
    for word in test_command:
        words += paths if word == HIDDEN else [word.replace(HIDDEN, shlex.join(paths))]
    return tuple(words)


def _as_argument(test_file: str) -> str:
    """A Go test compiles only with the rest of its package, so it is given as that package."""
    if test_file.endswith("_test.go"):
        return f"./{posixpath.dirname(test_file)}"
    return f"./{test_file}" if test_file.startswith("-") else test_file
