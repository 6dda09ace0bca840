"""One script for every agent, and one matrix that compares them."""

import os

import pytest

from tests.agents.bench import LARGE, among, install, skill, transcript
from tests.provider import KEY

SCRIPT = """
step = [
  { say = "Editing.", bash = "echo 'a = 2' > app.py" },
  { when = "RULE", bash = "echo y > ruled.txt" },
  { when = "tidy-up", bash = "echo y > skilled.txt" },
  { unless = "RULE", bash = "echo y > unruly.txt" },
  { say = "All done." },
]
"""


@pytest.mark.slow
def test_a_matrix_of_three_agents_gives_a_synthesis_and_a_site(lab, tmp_path):
    install("claude-code")
    install("codex")
    lab.write({"script.toml": SCRIPT, "tidy-up/SKILL.md": skill("tidy-up")})
    lab.scenario["agent"] = {
        "provider": "scripted",
        "model": "m-1",
        "thinking": "low",
        "script": "script.toml",
    }
    lab.scenario["harness"] = {"skills": {"paths": ["tidy-up"]}}
    lab.scenario["axes"] = {"agent": ["pi", "claude-code", "codex"], "help": ["none", "both"]}
    lab.scenario["values"] = {
        "agent": {name: {"agent": name} for name in ("claude-code", "codex")},
        "help": {"both": {"context": "rule.md", "harness": ["skills"]}},
    }
    del lab.scenario["variants"]
    lab.scenario["verdict"]["reference"] = "pi / none"
    lab.run()
    plain, helped = ["app.py", "unruly.txt"], ["app.py", "ruled.txt", "skilled.txt"]
    assert [row["metrics"]["touched"] for row in lab.rows] == [plain, helped] * 3
    assert [row["usage"]["turns"] for row in lab.rows] == [3, 4] * 3
    assert {transcript(lab, row["cell"]).response for row in lab.rows} == {"All done."}
    assert "Simulated" in lab.synthesis
    assert any("agents" in line and "turns" in line.lower() for line in lab.synthesis.splitlines())
    lab.cli("site", lab.output, "--out", tmp_path / "site")
    pages = [path.read_text() for path in (tmp_path / "site").rglob("*.html")]
    assert all(
        any(tool in page and "ruled.txt" in page for page in pages) for tool in ("Bash", "exec_command")
    )


@among(LARGE)
def test_a_rehearsal_uses_no_login_and_its_failure_is_empty(agent, lab, provider):
    os.environ["ANTHROPIC_API_KEY" if agent == "claude-code" else "CODEX_API_KEY"] = KEY
    look = "cat ../agent/auth.json ../agent/config.toml ../agent/.claude.json; env"
    lab.write({"script.toml": f'step = [{{ bash = "{look}" }}, {{ fail = 503, say = "Out of order" }}]'})
    lab.scenario["agent"] |= {"provider": "scripted", "script": "script.toml"}
    lab.run(status=1)
    assert lab.row()["ended"] == "provider_error" and "Out of order" in lab.row()["detail"]
    seen = transcript(lab).tool_uses[0].result
    assert "PATH=" in seen and "MASKED-SECRET" not in seen and provider.requests == []
