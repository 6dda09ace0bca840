"""What is particular to Codex."""

import base64
import json
import os

import pytest

from tests.agents.bench import among, transcript
from tests.agents.trajectories import assert_exports_whole
from tests.lab import snapshot, write
from tests.provider import KEY, in_turn

pytestmark = [pytest.mark.slow, among(["codex"])]


def token(expires):
    claims = {"exp": expires, "https://api.openai.com/auth": {"chatgpt_account_id": "made-up"}}
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def test_a_level_that_a_known_model_lacks_is_refused_for_free(agent, lab, provider):
    lab.scenario["agent"] |= {"model": "gpt-5.5", "thinking": "max"}
    assert "It has: low, medium, high, xhigh." in lab.run(status=1)
    assert provider.requests == []


def test_the_repositorys_settings_apply_and_cannot_undo_the_cell(agent, lab, provider):
    own = 'developer_instructions = "OURS"\nmodel_reasoning_effort = "high"\nproject_doc_max_bytes = 0\n'
    lab.commit({".codex/config.toml": own})
    lab.one_cell(context="rule.md", thinking="off")
    lab.run()
    assert provider.requests[0].body["reasoning"]["effort"] == "none"
    assert "RULE" in provider.requests[0].text and "OURS" in provider.requests[0].text


def test_the_calls_that_a_script_makes_are_listed(agent, lab, provider):
    patch = json.dumps("*** Begin Patch\n*** Add File: new.py\n+x\n*** End Patch")
    script = f'await tools.exec_command({{cmd: "echo 2 > app.py"}}); await tools.apply_patch({patch})'
    provider.reply = in_turn({"tool": "exec", "arguments": script})
    lab.scenario["agent"]["model"] = "gpt-6.2-sol"
    lab.validator(
        "return {'ruled': run.first_write('app.py') == 1, 'delivered': run.first_write('new.py') == 2}"
    )
    lab.run()
    assert lab.row()["metrics"] == {"ruled": True, "delivered": True}


def test_a_patch_that_does_not_apply_wrote_nothing(agent, lab, provider):
    patch = "*** Begin Patch\n*** Update File: app.py\n@@\n-a = {}\n+a = 2\n*** End Patch"
    provider.reply = in_turn(*({"tool": "apply_patch", "arguments": patch.format(old)} for old in (7, 1)))
    lab.scenario["agent"]["model"] = "gpt-5.5"
    lab.validator("return {'ruled': run.first_write('app.py') == 1, 'delivered': 'app.py' in run.touched}")
    lab.run()
    assert lab.row()["metrics"] == {"ruled": True, "delivered": True}


def test_a_subagents_tokens_and_writes_count_once(agent, lab, provider, tmp_path):
    spawn = {
        "tool": "spawn_agent",
        "in": "multi_agent_v1",
        "arguments": {"message": "SUBTASK", "fork_context": True},
    }
    wait = {"bash": f"until [ -e {tmp_path}/answered ]; do sleep 0.1; done; sleep 0.5"}

    def reply(asked):
        if not any(item.get("role") == "user" and "SUBTASK" in str(item) for item in asked.body["input"]):
            return in_turn({"bash": "ls"}, spawn, wait)(asked)
        if "> new.py" not in asked.text:
            return {"bash": "echo x > new.py"}
        (tmp_path / "answered").touch()
        return {"say": "Mine."}

    provider.reply = reply
    lab.run()
    assert {name: lab.row()["usage"][name] for name in provider.billed} == dict(provider.billed)
    session = transcript(lab)
    assert sorted(use.shell[:2] for use in session.tool_uses if use.shell) == ["ec", "ls", "un"]
    assert session.response == "Done."


def test_compaction_is_counted(agent, lab, provider):
    lab.commit({".codex/config.toml": "model_auto_compact_token_limit = 1000\n"})
    provider.reply = lambda asked: {"bash": "ls"} if len(provider.requests) == 1 else {"say": "Done."}
    lab.run()
    assert {name: lab.row()["usage"][name] for name in provider.billed} == dict(provider.billed)
    assert provider.billed["turns"] == 3
    assert_exports_whole(lab)


@pytest.mark.parametrize("backend", ["none", "bwrap"])
def test_a_renewed_login_reaches_the_operators_file_and_not_the_archive(agent, lab, provider, home, backend):
    old, new = token(1), token(4_000_000_000)
    tokens = {
        "id_token": old,
        "access_token": old,
        "refresh_token": "made-up-refresh",
        "account_id": "made-up",
    }
    login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
    table = f'name = "Acme"\nbase_url = "{provider.url}/v1"\nrequires_openai_auth = true'
    config = f'chatgpt_base_url = "{provider.url}"\n[model_providers.acme]\n{table}\n'
    write(home, {".codex/auth.json": json.dumps(login), ".codex/config.toml": config})
    os.environ["CODEX_REFRESH_TOKEN_URL_OVERRIDE"] = f"{provider.url}/token"
    provider.keys, provider.renewal = (
        {new},
        {"id_token": new, "access_token": new, "refresh_token": "made-up-renewed"},
    )
    provider.reply = in_turn({"bash": "cat $CODEX_HOME/auth.json | tee login.txt"})
    lab.config["isolation"] = {"backend": backend}
    lab.run()
    assert json.loads((home / ".codex/auth.json").read_text())["tokens"]["refresh_token"] == "made-up-renewed"
    archive = b"".join(snapshot(lab.matrix).values())
    assert b"MASKED-SECRET" in archive and new.encode() not in archive and b"made-up-renewed" not in archive


def test_the_built_in_provider_takes_the_usual_key(agent, lab, provider, home):
    write(
        home,
        {
            ".codex/config.toml": f'openai_base_url = "{provider.url}/v1"\nchatgpt_base_url = "{provider.url}"\n'
        },
    )
    lab.scenario["agent"]["provider"] = "openai"
    assert "no key or login" in lab.cli("validate", lab.path, status=1)
    os.environ["OPENAI_API_KEY"] = KEY
    lab.run()
    assert {asked.key for asked in provider.requests} == {KEY}
