"""What to do about tests that did not run or did not see the fix, going by the runner and what it printed."""

import re

# The first that the output shows is the likeliest cause: an old Node also fails to find modules, for instance.
_SYMPTOMS = (
    (
        r"EBADENGINE|[Uu]nsupported engine|UNSUPPORTED_ENGINE|ERR_UNKNOWN_BUILTIN_MODULE|NODE_MODULE_VERSION"
        r"|module 'node:[\w/]+' does not provide|requires (?:at least )?Node|node: bad option",
        "The project needs another version of Node than the one that ran. Put that one first on PATH, "
        'and in a sandbox set toolchain = "path" under [isolation].',
    ),
    (
        r"sh: (?:line )?(?:\d+: )?(?:exec: )?(\S+): (?:command )?not found$",
        "`{}` was not found. Install it in `setup`, or put it on PATH, "
        'and in a sandbox set toolchain = "path" under [isolation].',
    ),
    (
        r"No module named '?([\w.]+)",
        "Python cannot import `{}`. Have `setup` install it, for the Python that `test_command` runs.",
    ),
    (
        r"(?:Cannot find (?:module|package)|Failed to (?:resolve import|load url)) ['\"]?([^\s'\"]+)",
        "Node cannot find `{}`. Have `setup` install it or, if the project builds it, build it in `prepare`.",
    ),
    (
        r"ENOTFOUND|EAI_AGAIN|ECONNREFUSED|Connection refused|Network is unreachable|failure in name resolution",
        "The tests cannot reach a host. Start the service that they need, or fetch what they need in `setup`.",
    ),
    (
        r"No test files found|No tests found|no tests ran|collected 0 items",
        "The runner found no test. Correct the paths in `test_command`.",
    ),
)
_OUTSIDE = "If the tests import the project from outside the run's tree, they never see a change to it."
_EDITABLE_INSTALL = (
    f"{_OUTSIDE} The usual cause is an editable install (pip install -e) that points at your own checkout. "
    "Install the project in `setup` instead, in editable mode, or start test_command with: env PYTHONPATH=src"
)
_BUILT_FILES = (
    "If the tests import built files, such as those in dist/, they never see a change to the source. "
    "Build them in `prepare`, which runs before each run of the tests."
)
_RUNNER = re.compile(
    r"\b(?:(?P<python>pytest|python[\d.]*|unittest|tox|nox)|vitest|jest|mocha|node|npm|npx|pnpm|yarn|bun)\b"
)


def cause_shown(output: str) -> str | None:
    """What to do about a known fault that the output shows."""
    for symptom, advice in _SYMPTOMS:
        found = re.search(symptom, output, re.MULTILINE)
        if found:
            return advice.format(*found.groups())
    return None


def why_the_fix_is_unseen(test_command: str, output: str) -> str:
    """How the tests of this runner usually come to run other code than the tree's."""
    # A command such as `make test` does not name its runner, but the output does.
    runner = _RUNNER.search(test_command) or _RUNNER.search(output)
    if not runner:
        return _OUTSIDE
    return _EDITABLE_INSTALL if runner["python"] else _BUILT_FILES
