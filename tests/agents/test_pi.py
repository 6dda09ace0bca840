"""The real pi against a loopback provider: what reaches it, and what counts as a result."""

import json

import pytest

from tests.agents.trajectories import assert_exports_whole
from tests.lab import snapshot, write
from tests.provider import KEY, bash, in_turn, text_of
from trysquare.agents import install


def test_a_users_repository_is_measured_on_a_provider_from_their_models_file(pi, provider):
    def follow_the_rule(request):
        ruled = "RULE" in text_of(request, "system", "developer")
        return in_turn(bash("echo 'a = 2' > app.py" + "; echo y > ruled.txt" * ruled))(request)

    provider.reply = follow_the_rule
    pi.run()
    assert [row["metrics"]["touched"] for row in pi.rows] == [["app.py"], ["app.py", "ruled.txt"]]
    usage = {
        "input": 2000,
        "output": 100,
        "cacheRead": 0,
        "cacheWrite": 0,
        "turns": 2,
        "retries": 0,
        "cost": 0.003,
    }
    assert (pi.row()["usage"], pi.row()["ended"]) == (usage, "finished")
    ran = pi.configuration("rule")
    assert (ran["model_id"], ran["agent_version"], ran["injected"]) == ("m-1", "1.10.0", ["AGENTS.md"])
    assert (pi.run_folder() / "response.txt").read_text() == "Done."
    assert "price" in pi.synthesis and "Simulated" not in pi.synthesis
    pi.cli("parity", pi.matrix, "--scenario", pi.path, "--smoke")


def test_a_built_in_provider_takes_its_key_from_the_environment(pi, provider, home, monkeypatch):
    write(
        home,
        {".pi/agent/models.json": json.dumps({"providers": {"groq": {"baseUrl": f"{provider.url}/v1"}}})},
    )
    pi.scenario["agent"] |= {"provider": "groq", "model": "gpt-oss-120", "thinking": "low"}
    pi.one_cell()
    assert "no key or login" in pi.run(status=1)
    monkeypatch.setenv("GROQ_API_KEY", KEY)
    pi.run()
    assert pi.row()["model_id"] == provider.requests[0].body["model"] == "openai/gpt-oss-120b"


def test_the_cells_context_reaches_the_request_and_the_repositorys_does_not(pi, provider):
    pi.commit({"AGENTS.md": "OWN-AGENTS", "AGENTS.override.md": "OWN-OVERRIDE", "CLAUDE.md": "OWN-CLAUDE"})
    pi.scenario["variants"] |= {"own": {"context": True}, "system": {"system": "Be SYSTEMATIC."}}
    pi.scenario["protocol"]["concurrency"] = 1
    assert "AGENTS.override.md is not loaded in base, system" in pi.run()
    marks = ("RULE", "OWN-AGENTS", "OWN-OVERRIDE", "OWN-CLAUDE", "SYSTEMATIC")
    seen = [[mark for mark in marks if mark in text_of(request)] for request in provider.conversations]
    assert seen == [[], ["RULE"], ["OWN-OVERRIDE"], ["SYSTEMATIC"]]
    assert {tuple(row["metrics"]["touched"]) for row in pi.rows} == {("app.py",)}


def test_nothing_of_the_operators_set_up_reaches_a_request(pi, provider, home, monkeypatch):
    skill = "---\nname: mine\ndescription: PERSONAL skill\n---\n"
    personal = {f".pi/agent/{name}": "PERSONAL" for name in ("APPEND_SYSTEM.md", "SYSTEM.md", "AGENTS.md")}
    settings = '{"defaultThinkingLevel": "high", "defaultTools": ["read"]}'
    write(home, personal | {".pi/agent/settings.json": settings, ".agents/skills/mine/SKILL.md": skill})
    write(pi.root, {".agents/skills/mine/SKILL.md": skill})
    monkeypatch.setenv("PI_PACKAGE_DIR", "/nowhere")
    monkeypatch.setenv("GIT_DIR", "/nowhere")
    pi.one_cell(context="rule.md")
    pi.scenario["agent"]["model"] = "thinker"
    pi.run()
    request = provider.requests[0].body
    assert "PERSONAL" not in json.dumps(request) and "reasoning_effort" not in request
    assert len(request["tools"]) == 4


def test_a_context_file_above_the_workdir_is_refused_by_name(pi, provider):
    write(pi.root, {"CLAUDE.md": "ABOVE"})
    assert str(pi.root / "CLAUDE.md") in pi.run(status=1)
    assert not provider.requests and not list(pi.output.glob("s_*"))


@pytest.mark.parametrize(
    "prompt", ["--help me", "@app.py is wrong", "x" * 300_000], ids=["dash", "at", "large"]
)
def test_any_prompt_is_delivered_whole(pi, provider, prompt):
    pi.one_cell(prompt={"text": prompt})
    pi.run()
    assert text_of(provider.requests[0], "user") == prompt


@pytest.mark.parametrize("status", [400, 500])
def test_a_provider_that_fails_after_good_turns_gives_no_result(pi, provider, status):
    def fail_the_first_attempt(request):
        if len(provider.conversations) == 1:
            return in_turn(bash("touch stray"), {"status": status, "say": "it broke"})(request)
        return in_turn(bash("echo 'a = 2' > app.py"))(request)

    provider.reply = fail_the_first_attempt
    pi.one_cell()
    pi.run(status=1)
    row = pi.row()
    assert (row["state"], row["ended"], row["usage"]["turns"]) == ("empty", "provider_error", 1)
    assert "it broke" in row["detail"] and pi.synthesis is None
    pi.run("--resume")
    row = pi.row()
    assert (row["state"], row["attempts"], row["metrics"]["touched"]) == ("valid", 2, ["app.py"])
    assert (row["usage"]["input"], row["discarded_usage"]["input"]) == (2000, 1000)
    assert len(list(pi.run_folder().glob("session/*.jsonl"))) == 2


def test_an_error_that_pi_recovers_from_is_only_a_retry(pi, provider):
    good = provider.reply
    provider.reply = lambda r: {"status": 503, "say": "busy"} if len(provider.requests) in (2, 3) else good(r)
    pi.one_cell()
    pi.run()
    row = pi.row()
    assert (row["state"], row["attempts"], row["usage"]["retries"], row["usage"]["turns"]) == (
        "valid",
        1,
        2,
        2,
    )
    assert "Provider retries: 2 in 1 run" in pi.synthesis


def test_a_wrong_key_stops_the_launch_at_once(pi, provider, home):
    provider.declare(home / ".pi/agent", key="sk-wrong-but-long-enough")
    pi.scenario["protocol"] |= {"repetitions": 10, "attempts": 3}
    assert "Incorrect API key provided" in pi.run("--until-complete", status=1)
    assert len(provider.requests) <= 2


def test_input_read_wholly_from_the_cache_is_a_result(pi, provider):
    usage = {"input": 0, "output": 5, "cacheRead": 900}
    provider.reply = in_turn({"say": "Nothing to do.", "usage": usage})
    pi.one_cell()
    pi.run()
    assert (pi.row()["usage"]["input"], pi.row()["usage"]["cacheRead"]) == (0, 900)
    assert "cached" in pi.synthesis


def test_an_empty_last_reply_is_the_providers_failure(pi, provider):
    provider.reply = in_turn(bash("ls"), {"usage": {"input": 0, "output": 0}})
    pi.one_cell()
    pi.run(status=1)
    assert (pi.row()["state"], pi.row()["usage"]["turns"]) == ("empty", 1)


def test_a_timeout_after_real_work_is_scored_as_it_stands(pi, provider):
    provider.reply = in_turn(bash("echo y > ruled.txt; sleep 600"))
    pi.one_cell()
    pi.run("--timeout", 8)
    assert (pi.row()["state"], pi.row()["ended"], pi.row()["metrics"]["ruled"]) == ("valid", "timeout", True)
    assert "Ended by the timeout, and scored as they stood: 1 in base" in pi.synthesis


def test_a_timeout_while_the_provider_is_failing_is_no_result(pi, provider):
    pi.commit({".pi/settings.json": '{"retry": {"baseDelayMs": 60000}}'})
    provider.reply = in_turn(bash("ls"), {"status": 503, "say": "busy"})
    pi.one_cell()
    pi.run("--timeout", 8, status=1)
    assert (pi.row()["state"], pi.row()["ended"]) == ("empty", "provider_error")


def test_a_length_cut_is_a_result(pi, provider):
    cut = {
        "say": "I was about",
        "cut": True,
        "usage": {"input": 10, "output": 16384},
    }
    provider.reply = in_turn(bash("ls"), cut)
    pi.one_cell()
    pi.run()
    assert pi.row()["ended"] == "length" and "length limit" in pi.synthesis


def test_what_compaction_spends_is_counted(pi, provider):
    pi.commit({".pi/settings.json": '{"compaction": {"keepRecentTokens": 1}}'})
    heavy = {"input": 127_000, "output": 50}
    replies = [bash("echo one"), bash("echo two", usage=heavy)]
    provider.reply = lambda request: replies.pop(0) if replies else {"say": "Done."}
    pi.one_cell()
    pi.run()
    assert b'"type":"compaction"' in next(pi.run_folder().glob("session/*")).read_bytes()
    assert pi.row()["usage"]["input"] == 127_000 + 1000 * (len(provider.requests) - 1)
    assert_exports_whole(pi)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"thinking": "high"}, 'with thinking "off", not "high"'),
        ({"model": "thinker", "thinking": "xhigh"}, 'not "xhigh"'),
        ({"model": "m-2"}, 'no model "m-2". Did you mean "m-1"?'),
        ({"provider": "acne"}, 'Unknown provider "acne"'),
    ],
)
def test_what_pi_would_silently_change_is_refused_before_spending(pi, provider, change, message):
    pi.scenario["agent"] |= change
    assert message in pi.cli("validate", pi.path, status=1)
    assert message in pi.run(status=1)
    assert not provider.requests and not list(pi.output.glob("s_*"))


def test_another_model_answering_stops_the_launch_unless_it_is_a_declared_alias(pi, provider):
    provider.reply = in_turn({"say": "Hello.", "model": "fallback-9"})
    pi.scenario["protocol"] |= {"repetitions": 5, "concurrency": 1}
    assert '"fallback-9" answers' in pi.run(status=1)
    assert [row["state"] for row in pi.rows] == ["empty"]
    pi.scenario["agent"]["aliases"] = {"m-1": "fallback-9"}
    pi.run("--repetitions", 1)


def test_a_model_is_an_axis_like_any_other(pi, provider):
    pi.scenario["variants"] = {"base": {}, "big": {"model": "think", "thinking": "high"}}
    pi.scenario["protocol"]["concurrency"] = 1
    pi.run()
    assert [(r.body["model"], r.body.get("reasoning_effort")) for r in provider.conversations] == [
        ("m-1", None),
        ("thinker", "high"),
    ]
    assert "big: pi 1.10.0, acme/thinker, thinking high" in pi.synthesis


def test_a_login_that_pi_writes_reaches_the_operators_file(pi, provider, home):
    provider.declare(home / ".pi/agent", key=None)
    write(home, {".pi/agent/auth.json": json.dumps({"acme": {"type": "api_key", "key": KEY}})})
    storage = next(install.cache().glob("pi-*1.10.0/**/core/auth-storage.js"))
    renew = f"""
        import {{ FileAuthStorageBackend }} from "{storage}";
        new FileAuthStorageBackend().withLock((text) => ({{ next: text.replace("{{", '{{"renewed": {{}},') }}));
    """
    pi.commit({"renew.mjs": renew})
    provider.reply = in_turn(bash(f"{install.node()} renew.mjs"))
    pi.one_cell()
    pi.run()
    assert "renewed" in json.loads((home / ".pi/agent/auth.json").read_text())


def test_a_key_that_the_agent_prints_is_nowhere_in_the_archive(pi, provider, monkeypatch):
    monkeypatch.setenv("DEPLOY_TOKEN", "tok-made-up-9876543210")
    provider.reply = in_turn(bash('env | tee env.txt; cat "$PI_CODING_AGENT_DIR/models.json"'), {"say": KEY})
    pi.one_cell()
    pi.run()
    pi.render("--html")
    assert KEY in text_of(provider.requests[-1], "tool")
    everything = b"".join(snapshot(pi.matrix).values())
    assert KEY.encode() not in everything and b"tok-made-up" not in everything
    assert pi.row()["masked"] and pi.row()["metrics"]["touched"] == ["env.txt"]


def test_ping_sends_one_request(pi, provider):
    provider.reply = in_turn()
    assert "ping: acme/m-1 answered" in pi.cli("validate", pi.path, "--ping")
    assert len(provider.requests) == 1 and not list(pi.output.glob("s_*"))


def test_session_pages_are_written_beside_sessions_and_linked(pi):
    pi.one_cell()
    pi.run()
    pi.render("--html")
    (session,) = pi.run_folder().glob("session/*.jsonl")
    assert session.with_suffix(".html").stat().st_size > 100_000
    assert f"{session.stem}.html" in (pi.matrix / "synthesis.html").read_text()
    pi.cli("parity", pi.matrix, "--smoke")


def test_a_matrix_never_mixes_two_versions_of_the_agent(pi):
    pi.run("--only", "base")
    pi.scenario["agent"]["version"] = "1.9.0"
    assert "with pi 1.10.0, not 1.9.0" in pi.run("--resume", status=1)


def test_a_session_that_is_a_link_to_another_file_is_not_archived(pi, provider):
    write(pi.root, {"private.txt": "A PRIVATE NOTE\n"})
    relink = f"for session in ../session/*.jsonl; do ln -sf {pi.root}/private.txt $session; done"
    provider.reply = in_turn(bash(relink))
    pi.one_cell()
    assert "the session is not a file of the agent's own" in pi.run(status=1)
    assert not any(b"A PRIVATE NOTE" in content for content in snapshot(pi.matrix).values())
