import pytest

from tests.lab import git

SHOW_THE_TREE = """\
git status --short > ../status
find . -name .git -prune -o ! -type d -print | sort | while read -r f; do echo "${f#./}=$(head -1 "$f")"; done > ../seen
cat ../seen ../status > seen.txt
"""


@pytest.fixture
def team(lab):
    """An old etalon, and a branch `today` that has other agent files. The agent lists what it finds."""
    lab.commit({"AGENTS.md": "old\n", "gone/AGENTS.md": "old\n", "hook.sh": "old\n"})
    git(lab.repo, "rm", "-q", "gone/AGENTS.md")
    lab.commit(
        {"AGENTS.md": "RULE\n", "sub/AGENTS.md": "new\n", "hook.sh": "new\n", "app.py": "new\n"}, tag=None
    )
    git(lab.repo, "branch", "today")
    lab.scenario["variants"] = {"base": {"agent_files": False}, "rule": {"agent_files": "today"}}
    lab.agent(SHOW_THE_TREE)
    lab.validator(
        'seen = (run.repo / "seen.txt").read_text()\n'
        'return {"ruled": "RULE" in seen, "delivered": True, "seen": seen, "touched": run.touched}'
    )
    return lab


def seen(lab, cell="rule"):
    """The first line of each file that the agent found. Anything in its `git status` makes this fail."""
    return dict(line.split("=", 1) for line in lab.row(cell)["metrics"]["seen"].splitlines())


def move_today(lab, files):
    lab.commit(files, tag=None)
    git(lab.repo, "branch", "-f", "today")
