"""Another agent needs one folder and one line, and no other change to the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import trysquare
from tests.agents.fifth.agent import ACCOUNT, KEY
from tests.lab import snapshot


def add_the_fifth(copy):
    shutil.copytree(Path(trysquare.__file__).parent, copy / "trysquare")
    shutil.copytree(Path(__file__).with_name("fifth"), copy / "trysquare/agents/fifth")
    registry = copy / "trysquare/agent_folders.py"
    registry.write_text(registry.read_text().replace("\n}", '\n    "fifth": "fifth",\n}'))


def test_a_fifth_agent_is_measured_masked_scored_and_shown(lab, tmp_path_factory):
    add_the_fifth(copy := tmp_path_factory.mktemp("package"))
    lab.scenario["agent"] = {"name": "fifth", "provider": "p", "model": "m", "thinking": "off"}
    lab.validator(
        'ruled = "RULE" in (run.repo / "notes.txt").read_text()\n'
        'return {"ruled": ruled, "delivered": run.tool_calls()[0].wrote("notes.txt")}'
    )
    lab.save()
    for words in (["run", lab.path, "-o", lab.output], ["site", lab.output, "--out", "html"]):
        argv, env = [sys.executable, "-m", "trysquare", *words], os.environ | {"PYTHONPATH": str(copy)}
        done = subprocess.run(argv, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    assert lab.row("rule")["metrics"] == {"ruled": True, "delivered": True}
    assert lab.row("base")["metrics"] == {"ruled": False, "delivered": True}
    assert lab.row()["usage"]["input"] == 70
    archived = b"".join(snapshot(lab.matrix).values()).decode()
    assert "Paid by" in archived
    assert KEY not in archived
    assert ACCOUNT not in archived
    assert b"The fifth's own page" in b"".join(snapshot(lab.root / "html").values())


def test_an_unknown_agent_is_refused_with_the_nearest_name(lab):
    lab.scenario["agent"]["name"] = "claude-cod"
    assert 'agent.name: "claude-cod" is not valid. Did you mean "claude-code"?' in lab.run(status=1)
