"""A project whose one task has a known solution: `add` subtracts at v1, and v2 fixes it and adds a test."""

import json
import sys

from tests.lab import Lab, git

BUGGY = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return a * 2\n"
FIXED = BUGGY.replace("a - b", "a + b")
OLD_TESTS = "import calc\n\n\ndef test_double():\n    assert calc.double(2) == 4\n"
NEW_TESTS = "import calc\n\n\ndef test_add():\n    assert calc.add(40, 2) == 42\n\n\ndef test_add_one():\n    assert calc.add(1, 1) == 2\n"
FIX = "sed -i 's/a - b/a + b/' calc.py"
PYTEST = f"env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q"
METRICS = ["solved", "fixed", "no_regression", "delivered", "tests_intact", "lines", "files"]


class SolvedLab(Lab):
    def __init__(self, root, before={}, after={}):  # noqa: B006
        """`before` are more files of the starting commit, and `after` of the solution. None removes one."""
        super().__init__(root)
        self.record(
            {"calc.py": BUGGY, "tests/test_old.py": OLD_TESTS, ".gitignore": "__pycache__\n"} | before, "v1"
        )
        self.solution = self.record({"calc.py": FIXED, "tests/test_new.py": NEW_TESTS} | after, "v2")
        self.task = self.scenario["task"]
        self.task |= {"solution": "v2", "test_command": f"{PYTEST} --junitxml={{junit}}"}
        self.scenario["validation"] = [{"mode": "tests", "metrics": [*METRICS]}]
        self.scenario["verdict"]["criterion"] = "solved"
        self.one_cell()
        self.agent(FIX)

    def record(self, files, tag):
        for name in (name for name, text in files.items() if text is None):
            git(self.repo, "rm", "-q", "--ignore-unmatch", name)
        return self.commit({name: text for name, text in files.items() if text is not None}, tag)

    def agents(self, scripts):
        """A cell for each shell script, by its name."""
        self.scenario["variants"] = {name: {"context": {"text": script}} for name, script in scripts.items()}
        self.scenario["verdict"]["reference"] = next(iter(scripts))
        self.agent('bash -ec "$(cat AGENTS.md)" >&2 || exit 1')

    def count_test_runs(self):
        self.task["prepare"] = [f"sh -c 'echo >> {self.root}/trials'"]

    @property
    def trials(self):
        return len((self.root / "trials").read_text())

    def validate(self, status=0):
        return self.cli("validate", self.path, status=status)

    @property
    def check(self):
        (cached,) = (self.workdir / "checks").iterdir()
        return json.loads(cached.read_bytes())


SHELL_RUNNER = """\
#!/bin/sh
# Each line of tests/*.txt is a test's name, then a command that must succeed.
mkdir -p "$(dirname "$1")"
cat tests/*.txt | while read -r name command; do
  if sh -c "$command" > /dev/null; then outcome=; else outcome='<failure/>'; fi
  echo "<testcase name=\\"$(eval echo "$name")\\">$outcome</testcase>"
done | { echo '<testsuite>'; cat; echo '</testsuite>'; } > "$1"
"""
SHELL_TESTS = {"tests/old.txt": "doubles grep -q 'a \\* 2' calc.py\n", "run.sh": SHELL_RUNNER}


def shell_lab(root, before={}, after={}):  # noqa: B006
    """The same task under a runner that starts at once, for all that does not depend on pytest."""
    lab = SolvedLab(root, SHELL_TESTS | before, {"tests/new.txt": "adds grep -q 'a + b' calc.py\n"} | after)
    lab.task["test_command"] = "./run.sh {junit}"
    return lab
