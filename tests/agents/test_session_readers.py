"""What the readers make of each agent's records, with no agent."""

from trysquare.agents.claude import session as claude
from trysquare.agents.codex import session as codex
from trysquare.agents.command import session as command
from trysquare.agents.transcript import Cause
from trysquare.usage import Usage

ASKING = {"type": "api-request", "querySource": "sdk", "params": {}}


def claude_reply(name, text, **usage):
    message = {"id": name, "model": "m", "content": [{"type": "text", "text": text}], "usage": usage}
    return {"type": "assistant", "message": message}


def claude_total(**tokens):
    return {"type": "cost-state", "sessionId": "s", "totalCostUSD": 0.5, "modelUsage": {"m": tokens}}


def codex_usage(response, **usage):
    return {"type": "token_usage_record", "payload": {"response_id": response, "usage": usage}}


def test_the_records_of_one_claude_reply_are_counted_once():
    first = claude_reply("a", "One.", input_tokens=100, output_tokens=1)
    second = claude_reply("a", "Two.", input_tokens=100, output_tokens=9)
    transcript = claude.read([first, second])
    assert transcript.usage == Usage(input=100, output=9, turns=1)
    assert transcript.response == "One.\nTwo."


def test_claudes_total_adds_what_has_no_message():
    reply = claude_reply("a", "Done.", input_tokens=100, output_tokens=9)
    transcript = claude.read([reply, claude_total(inputTokens=250, outputTokens=20)])
    assert transcript.usage == Usage(input=250, output=20, turns=1, cost=0.5)


def test_a_claude_request_with_no_reply_is_an_outage_unless_it_was_billed():
    reply = claude_reply("a", "Working.", input_tokens=100, output_tokens=9)
    assert claude.read([reply, ASKING, claude_total(outputTokens=9)]).fault.cause is Cause.OUTAGE
    assert claude.read([reply, ASKING, claude_total(outputTokens=10)]).fault is None


def test_codex_counts_cached_tokens_apart_and_a_copied_record_once():
    record = codex_usage("r", input_tokens=100, output_tokens=5, cached_input_tokens=60)
    transcript = codex.read([record, {"type": "side", "record": record}])
    assert transcript.usage == Usage(input=40, output=5, cacheRead=60, turns=1)


def test_a_codex_turn_that_ends_on_nothing_is_an_outage():
    transcript = codex.read([codex_usage("r"), {"type": "task_complete"}])
    assert transcript.error == "an empty reply"


def test_a_commands_report_gives_its_models_skills_and_ending():
    report = {"model": "late", "skills": ["a", "b", "a"], "ended": "limit"}
    transcript = command.read([{"type": "report", "report": report, "earlier_models": ["early"]}])
    assert transcript.models == ["early", "late"]
    assert transcript.reported_skills == ["a", "b"]
    assert transcript.fault.cause is Cause.OWN_LIMIT


def test_claudes_total_goes_on_over_a_follow_up_unless_it_starts_anew():
    first = [
        ASKING,
        claude_reply("a", "One.", output_tokens=5),
        claude_total(outputTokens=5) | {"startTime": 1},
    ]
    second = [ASKING, claude_reply("b", "Two.", output_tokens=7)]
    resumed = claude.read([*first, *second, claude_total(outputTokens=12) | {"startTime": 1}])
    assert resumed.usage == Usage(output=12, turns=2, cost=0.5)
    anew = claude.read([*first, *second, claude_total(outputTokens=7) | {"startTime": 2}])
    assert anew.usage == Usage(output=12, turns=2, cost=1.0)


def test_an_earlier_total_neither_prices_nor_ends_a_follow_up_that_was_killed():
    compacted = [ASKING, claude_reply("a", "One.", output_tokens=5), claude_total(outputTokens=105)]
    killed = claude.read([*compacted, ASKING, claude_reply("b", "Two.", output_tokens=7)])
    assert killed.usage == Usage(output=112, turns=2)
    plain = [ASKING, claude_reply("a", "One.", output_tokens=5), claude_total(outputTokens=5)]
    assert claude.read([*plain, ASKING]).fault is None
