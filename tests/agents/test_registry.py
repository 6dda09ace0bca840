"""An agent is registered by one call, and its archives are read where it is not."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab import snapshot, trysquare
from trysquare.agents.command.agent import Command
from trysquare.agents.registry import AGENTS, register
from trysquare.agents.sessions import UnknownFormat, author_of, read_session
from trysquare.agents.transcript import SessionFormat
from trysquare.errors import Refusal

PROJECT = str(Path(__file__).parents[2])
VALIDATOR = """\
import tests.agents.outside_agent
ruled = "RULE" in (run.repo / "notes.txt").read_text()
return {"ruled": ruled, "delivered": run.tool_calls()[0].wrote("notes.txt")}"""


def with_the_outside_agent(lab, *words):
    """Runs a command in a process of its own, which registers the agent first."""
    code = "import tests.agents.outside_agent; from trysquare.cli import main; main()"
    argv = [sys.executable, "-c", code, *map(str, words)]
    done = subprocess.run(
        argv, cwd=lab.root, env=os.environ | {"PYTHONPATH": PROJECT}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


def text_under(folder):
    return b"".join(snapshot(folder).values()).decode(errors="replace")


def measure(lab):
    lab.scenario["agent"] = {"name": "outside", "provider": "p", "model": "m", "thinking": "off"}
    lab.validator(VALIDATOR)
    lab.save()
    with_the_outside_agent(lab, "run", lab.path, "-o", lab.output)


@pytest.mark.slow
def test_an_outside_agent_runs_a_matrix_that_is_read_where_the_agent_is_unknown(lab):
    lab.scenario["verdict"] |= {"margin": 0.5, "better": "higher"}
    measure(lab)
    assert lab.row("rule")["metrics"] == {"ruled": True, "delivered": True}
    assert lab.row("base")["metrics"] == {"ruled": False, "delivered": True}
    assert lab.row()["usage"]["input"] == 70
    archived = text_under(lab.matrix)
    assert "Paid by" in archived
    assert "9c41d07be2a85f36" not in archived
    assert "payer@example.org" not in archived

    assert "outside" not in AGENTS
    synthesis = lab.synthesis
    (lab.matrix / "synthesis.md").unlink()
    lab.render()
    assert lab.synthesis == synthesis
    gate = trysquare("gate", lab.matrix, status=None)
    assert '1/1 runs (100%) for "rule", against 0/1 runs (0%) for "base".' in gate
    assert "stale" not in gate
    assert "damaged" not in gate
    trysquare("site", lab.output, "--out", "html")
    assert "no agent on this machine writes sessions that start with" in text_under(lab.root / "html")


def test_the_site_shows_an_outside_agents_own_pages_once_it_is_registered(lab):
    measure(lab)
    trysquare("site", lab.output, "--out", lab.root / "html")
    with_the_outside_agent(lab, "site", lab.output, "--out", lab.root / "html")
    assert "A page of its own" in text_under(lab.root / "html")


def test_agent_files_of_an_unknown_agent_are_rendered_from_the_archive(lab):
    lab.commit({"OUTSIDE.md": "RULE\n"}, tag="v2")
    lab.scenario["variants"] = {"base": {"agent_files": False}, "rule": {"agent_files": "v2"}}
    lab.scenario["verdict"] |= {"margin": 0.5, "better": "higher"}
    measure(lab)
    synthesis = lab.synthesis
    lab.render()
    assert lab.synthesis == synthesis
    assert 'there is no agent "outside" on this machine' in trysquare("gate", lab.matrix, status=None)
    trysquare("site", lab.output, "--out", "html")


def test_an_ablation_of_an_unknown_agent_is_rendered_with_all_its_cells(lab):
    lab.write({"rule.md": "## One\n\nRULE\n\n## Two\n\nMore.\n"})
    lab.scenario["ablation"] = {"cell": "rule", "file": "OUTSIDE.md"}
    lab.scenario["verdict"]["reference"] = "rule"
    measure(lab)
    synthesis = lab.synthesis
    assert "Two" in synthesis
    lab.render()
    assert lab.synthesis == synthesis


def test_an_unknown_agent_is_refused_with_the_nearest_name(lab):
    lab.scenario["agent"] = {"name": "claude-cod", "provider": "p", "model": "m", "thinking": "off"}
    assert 's.toml: agent.name: "claude-cod" is not valid. Did you mean "claude-code"?' in lab.run(status=1)


@pytest.mark.parametrize("command", ["validate", "preview"])
def test_an_unknown_agent_in_a_cell_is_refused_by_its_key(lab, command):
    lab.scenario["variants"]["rule"]["agent"] = "codx"
    refused = lab.cli(command, lab.path, status=1)
    assert 's.toml: variants.rule.agent: "codx" is not valid. Did you mean "codex"?' in refused


def test_looking_up_an_unknown_agent_is_a_refusal():
    assert AGENTS.get("codx") is None
    with pytest.raises(Refusal, match=r'no agent "codx" on this machine\. Did you mean "codex"'):
        AGENTS["codx"]


def test_a_name_is_registered_once():
    with pytest.raises(ValueError, match="already registered"):
        register("pi", Command())


def test_two_formats_cannot_share_a_header():
    agent = Command()
    agent.session_format = SessionFormat("session", lambda records: None)
    with pytest.raises(ValueError, match='the sessions of "pi" already start with'):
        register("other", agent)
    assert "other" not in AGENTS


def test_the_json_schema_offers_the_registered_agents():
    schema = json.loads(trysquare("schema").output)
    assert schema["$defs"]["AgentTable"]["properties"]["name"]["enum"] == list(AGENTS)


def test_a_session_of_an_unknown_agent_is_unreadable_and_never_empty(tmp_path):
    (tmp_path / "s.jsonl").write_text('{"type": "outside"}\n')
    assert author_of(tmp_path / "s.jsonl") is None
    with pytest.raises(UnknownFormat, match='sessions that start with "outside"'):
        read_session(tmp_path / "s.jsonl")


def test_a_session_with_no_header_is_read_as_pis(tmp_path):
    (tmp_path / "s.jsonl").write_text('{"type": "thinking_level_change", "thinkingLevel": "high"}\n')
    assert read_session(tmp_path / "s.jsonl").thinking == "high"
