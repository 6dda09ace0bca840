"""The judge, through the real pi."""

import json

import pytest

from tests.lab import SCORE, snapshot, write
from tests.provider import clarity_judge, in_turn, text_of


def verdict(**arguments):
    return in_turn({"tool": "verdict", "arguments": arguments})


@pytest.fixture
def judged(lab, provider, acme):
    judge = clarity_judge("Is it CLEAR?")
    lab.scenario["validation"].append(judge)
    lab.scenario["variants"] = {"base": {}, "secret-cell": {"context": "rule.md"}}
    provider.reply = verdict(clear=True, reasons={"clear": "plain enough"})
    return lab


def test_a_judge_is_blind_has_one_tool_and_takes_a_large_diff(judged, provider):
    judged.agent("seq 100000 145000 > big.txt")
    assert "judge: blind over 2 cells (pieces: prompt, response, diff)" in judged.run()
    assert len(provider.requests) == 2
    for request in provider.requests:
        assert [tool["function"]["name"] for tool in request.body["tools"]] == ["verdict"]
        assert (judged.run_folder() / "diff.patch").read_text() in text_of(request, "user")
        assert "Is it CLEAR?" in text_of(request) and len(text_of(request)) > 300_000
        assert "secret-cell" not in request.text and "RULE" not in request.text
    row = judged.row("secret-cell")
    assert (row["metrics"]["clear"], row["reasons"]["clear"]) == (True, "plain enough")
    assert (row["usage"]["input"], row["judge_usage"]["input"]) == (100, 1000)
    assert (
        "secret-cell" not in (judged.run_folder("secret-cell") / "validation/judge/context.json").read_text()
    )


def test_a_judge_is_paid_last_wherever_it_is_declared(judged, provider):
    judged.one_cell()
    judged.scenario["validation"].reverse()
    scored = judged.root / "scored"
    judged.validator(f"open({str(scored)!r}, 'w').close()\n{SCORE}")
    answer, was_scored = provider.reply, []
    provider.reply = lambda *asked: was_scored.append(scored.exists()) or answer(*asked)
    judged.run()
    assert was_scored == [True]


def test_a_login_that_is_renewed_while_a_judge_works_is_masked_before_and_after(judged, provider, home):
    old, new = "made-up-0ld-7f3a9c1e5b2d", "made-up-n3w-4e8b6a0d9c7f"
    login = home / ".codex/auth.json"
    write(home, {login: json.dumps({"tokens": {"access_token": old}})})
    answer = verdict(clear=True, reasons={"clear": f"it shows {old} and {new}"})

    def renew_then_answer(*asked):
        login.write_text(json.dumps({"tokens": {"access_token": new}}))
        return answer(*asked)

    provider.reply = renew_then_answer
    judged.one_cell()
    judged.run()

    archived = b"".join(snapshot(judged.matrix).values())
    assert new.encode() not in archived
    assert old.encode() not in archived
    assert judged.row()["reasons"]["clear"] == "it shows MASKED-SECRET and MASKED-SECRET"


def test_a_prompt_that_varies_is_reported_at_launch_and_in_the_synthesis(judged, provider):
    judged.scenario["variants"]["secret-cell"] = {"prompt": "Do it well."}
    assert "judge is only partially blind: prompt varies" in judged.run()
    assert "only partially blind" in judged.synthesis
    judged.scenario["validation"][1]["pieces"] = ["diff"]
    assert "blind over 2 cells (pieces: diff)" in judged.run("--dry-run")


@pytest.mark.parametrize("value", [1, 0, 2.5, False])
def test_a_judges_value_keeps_its_type(judged, provider, value):
    provider.reply = verdict(clear=value)
    judged.one_cell()
    judged.run()
    assert repr(judged.row()["metrics"]["clear"]) == repr(value)


def test_only_rejudge_pays_for_the_judge_and_only_where_it_failed_or_changed(judged, provider):
    good = provider.reply
    provider.reply = lambda request: {"say": "Fine."} if "ruled.txt" in text_of(request) else good(request)
    assert "never called its verdict tool" in judged.run(status=1)
    provider.reply = good
    assert "--rejudge" in judged.run("--resume", status=1)
    judged.replay("--rescore", status=1)
    assert len(provider.requests) == 2 and judged.row()["metrics"]["clear"] is True
    judged.replay("--rejudge")
    assert len(provider.requests) == 3 and judged.synthesis
    assert judged.row("secret-cell")["judge_usage"]["turns"] == 2

    judged.scenario["validation"][1]["rubric"] = "Is it SHORT?"
    judged.cli("replay", judged.run_folder(), "--scenario", judged.path, "--rejudge", status=1)
    assert judged.synthesis is None, "two rubrics must not be mixed"
    judged.replay("--rejudge")
    assert len(provider.requests) == 5 and judged.paid == 2 and judged.synthesis


def test_a_judge_can_be_rehearsed_on_the_scripted_provider(judged):
    judged.scenario["validation"][1]["provider"] = "scripted"
    judged.one_cell()
    judged.run()
    assert isinstance(judged.row()["metrics"]["clear"], bool) and "Simulated" in judged.synthesis
    judged.scenario["validation"][1]["provider"] = "acme"
    assert "--rejudge" in judged.replay("--rescore")
    assert "Simulated" in judged.synthesis, "the scores are still the scripted judge's"
    judged.replay("--rejudge")
    assert "Simulated" not in judged.synthesis


@pytest.mark.parametrize(("text", "value"), [("false", False), (" True", True), ("7", 7)])
def test_a_value_in_quotes_is_asked_for_again(judged, provider, text, value):
    provider.reply = in_turn(*({"tool": "verdict", "arguments": {"clear": each}} for each in (text, value)))
    judged.one_cell()
    judged.run()
    assert repr(judged.row()["metrics"]["clear"]) == repr(value)


def test_a_judge_that_keeps_to_text_is_refused_by_name_and_can_be_asked_again(judged, provider):
    provider.reply = lambda request: {"tool": "verdict", "arguments": {"clear": "false"}}
    judged.one_cell()
    assert 'the metric "clear" as the text "false"' in judged.run(status=1)
    assert len(provider.requests) == 3
    provider.reply = verdict(clear="false in places")
    judged.replay("--rejudge")
    assert judged.row()["metrics"]["clear"] == "false in places"
