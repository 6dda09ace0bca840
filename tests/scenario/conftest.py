import tomllib

import pytest
import tomli_w

from tests.lab import write
from trysquare.errors import Refusal
from trysquare.scenario.load import load_scenario

SCENARIO = """
task = { repo = "app", etalon = "v1", prompt = "prompt.md" }
agent = { name = "command", command = "agent.sh", provider = "p", model = "m", thinking = "off" }
protocol = { repetitions = 1 }
variants = { base = {}, rule = { context = "rule.md" } }
validation = [{ mode = "script", command = "score.py", metrics = ["ruled", "delivered"] }]
verdict = { criterion = "ruled", reference = "base" }
"""


def merge(table, changes):
    """Edits nested tables in place. The value "DROP" removes a key."""
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(table.get(key), dict) and value:
            merge(table[key], value)
        elif value == "DROP":
            del table[key]
        else:
            table[key] = value


class Draft:
    """A scenario and a config on disk, with no repository: enough to load them, and not to launch."""

    def __init__(self, root):
        self.root = root
        self.folder = root / "scenarios"
        self.path = self.folder / "s.toml"
        self.scenario = tomllib.loads(SCENARIO)
        self.config = {"repos": {"app": "repo"}, "defaults": {"workdir": "work"}}
        self.write({"prompt.md": "Do it.\n", "rule.md": "RULE\n", "agent.sh": "#!/bin/sh\n", "score.py": ""})

    def write(self, files):
        write(self.folder, files)

    def save(self):
        write(
            self.root, {"trysquare.toml": tomli_w.dumps(self.config), self.path: tomli_w.dumps(self.scenario)}
        )

    def load(self, changes=""):
        """Loads the scenario, after merging some TOML into it."""
        merge(self.scenario, tomllib.loads(changes))
        self.save()
        return load_scenario(self.path)

    def refusal(self, changes=""):
        with pytest.raises(Refusal) as refused:
            self.load(changes)
        return str(refused.value)


@pytest.fixture
def draft(tmp_path):
    return Draft(tmp_path)
