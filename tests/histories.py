"""Small histories to mine: a Python project in which each fix brings its own module and test."""

import sys
from pathlib import Path

from tests.lab import git, make_repository, write

PYTEST = f"env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q --junitxml={{junit}}"
OLD_TEST = {"tests/test_old.py": "def test_old():\n    pass\n", ".gitignore": "__pycache__/\n"}


def fix(name, value=1):
    """The files of a commit whose test cannot even be imported before it."""
    return {
        f"{name}.py": f"def {name}():\n    return {value}\n",
        f"tests/test_{name}.py": f"from {name} import {name}\n\ndef test_{name}():\n    assert {name}() == {value}\n",
    }


class History:
    def __init__(self, folder: Path, files=OLD_TEST):
        self.folder = folder
        make_repository(folder, files, tag=None)

    def git(self, *words):
        return git(self.folder, *words)

    def commit(self, message, files):
        """A file given as None is deleted."""
        write(self.folder, {name: text for name, text in files.items() if text is not None})
        for name in (name for name, text in files.items() if text is None):
            (self.folder / name).unlink()
        self.git("add", "-A")
        self.git(
            "commit", "-q", "--allow-empty", "--allow-empty-message", "--cleanup=verbatim", "-m", message
        )
        return self.git("rev-parse", "HEAD")

    def branch(self, name, *commits):
        """Makes a branch of these (message, files), comes back, and gives their ids."""
        self.git("switch", "-q", "-c", name)
        made = [self.commit(*each) for each in commits]
        self.git("switch", "-q", "-")
        return made

    def merge(self, name, message=None):
        self.git("merge", "-q", "--no-ff", "-m", message or f"Merge pull request #7 from ada/{name}", name)
        return self.git("rev-parse", "HEAD")


def make_minable(lab):
    """Turns a lab into a project with an empty suite. Each run of the tests adds a line to `test-runs`."""
    lab.scenario["task"] = {
        "repo": "app",
        "suite": "mined/suite.toml",
        "prepare": [f"sh -c 'echo >> {lab.root}/test-runs'"],
        "test_command": PYTEST,
    }
    lab.scenario["validation"] = [{"mode": "tests", "metrics": ["solved", "delivered"]}]
    lab.scenario["verdict"]["criterion"] = "solved"
    return History(lab.repo)
