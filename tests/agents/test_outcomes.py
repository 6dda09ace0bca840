"""The contract of every agent, through its real program: what counts as a result, and what it used."""

import pytest

from tests.agents.bench import ALL, BUILT_IN, LARGE, MODELS, among, set_up, transcript
from tests.conftest import program
from tests.lab import running_under, snapshot
from tests.provider import KEY, in_turn
from trysquare.agents.registry import AGENTS

EDIT = {"say": "Editing.", "bash": "echo 'a = 2' > app.py"}


def counted(lab, provider):
    return {name: lab.row()["usage"][name] for name in provider.billed}


@among(ALL)
def test_an_edit_is_captured_and_usage_is_what_the_server_reported(agent, lab, provider):
    provider.reply = in_turn(EDIT, {"bash": "exit 3"})
    lab.run()
    assert (lab.row()["ended"], lab.row()["metrics"]["touched"]) == ("finished", ["app.py"])
    assert counted(lab, provider) == dict(provider.billed) and provider.billed["turns"] == 3
    assert (lab.run_folder() / "response.txt").read_text() == "Done."
    ran = lab.configuration()
    assert (ran["agent"], ran["model_id"]) == (agent, MODELS.get(agent, "m-1"))
    assert ran["agent_version"] == AGENTS[agent].default_version
    assert agent == "command" or not [e for e in transcript(lab).events if getattr(e, "role", "") == "raw"]
    lab.cli("parity", lab.matrix, "--scenario", lab.path, "--smoke")


@among(ALL)
def test_a_provider_error_after_good_turns_is_empty(agent, lab, provider):
    provider.reply = in_turn(EDIT, {"status": 503, "say": "Out of order"})
    lab.run(status=1)
    assert (lab.row()["state"], lab.row()["ended"]) == ("empty", "provider_error")
    assert "Out of order" in lab.row()["detail"]
    assert counted(lab, provider) == dict(provider.billed)


@among(BUILT_IN)
@pytest.mark.parametrize("last", [{"void": True}, {"drop": True, "say": "I will now"}], ids=["void", "drop"])
def test_a_void_or_dropped_reply_after_good_turns_is_empty(agent, lab, provider, last):
    provider.reply = lambda asked: last if asked.turn else EDIT
    lab.run(status=1)
    assert (lab.row()["state"], lab.row()["ended"]) == ("empty", "provider_error")


@among(BUILT_IN)
def test_a_model_that_is_billed_for_ending_without_a_word_has_finished(agent, lab, provider):
    provider.reply = lambda asked: {} if asked.turn else EDIT
    lab.run()
    assert (lab.row()["ended"], lab.row()["usage"]["output"]) == ("finished", provider.billed["output"])


@among(BUILT_IN)
def test_an_error_that_the_agent_recovers_from_is_a_retry(agent, lab, provider):
    provider.reply = lambda asked: (
        {"status": 503, "say": "Busy"} if len(provider.requests) == 2 else in_turn(EDIT)(asked)
    )
    lab.run()
    assert (lab.row()["ended"], lab.row()["usage"]["retries"]) == ("finished", 1)
    assert counted(lab, provider) == dict(provider.billed)


@among(ALL)
def test_a_timeout_after_real_work_is_a_result_with_its_usage(agent, lab, provider):
    provider.reply = in_turn(EDIT, {"bash": "tail -f /dev/null"})
    lab.scenario["protocol"]["timeout"] = 6
    lab.run()
    assert (lab.row()["ended"], lab.row()["metrics"]["touched"]) == ("timeout", ["app.py"])
    assert counted(lab, provider) == dict(provider.billed) and provider.billed["turns"] == 2
    assert running_under(lab.workdir) == []


@among(LARGE)
def test_an_outage_that_outlasts_the_timeout_is_empty(agent, lab, provider):
    set_up(agent, lab, provider, retries=5)
    provider.reply = in_turn(EDIT, {"status": 503, "say": "Out of order"})
    lab.scenario["protocol"]["timeout"] = 4
    lab.run(status=1)
    assert (lab.row()["state"], lab.row()["ended"]) == ("empty", "provider_error")
    assert "Out of order" in lab.row()["detail"]


@among(BUILT_IN)
def test_a_reply_cut_for_length_is_no_provider_error(agent, lab, provider):
    provider.reply = lambda asked: {"say": "And the", "cut": True} if asked.turn else EDIT
    lab.run(status=None)
    session = transcript(lab)
    assert (session.cut, session.error, session.usage.output) == (True, None, provider.billed["output"])
    assert (lab.row()["state"], lab.row()["ended"]) == ("valid", "length")


@among(ALL)
def test_a_wrong_key_stops_the_launch(agent, lab, provider):
    set_up(agent, lab, provider, key="sk-another-made-up-key", retries=0)
    lab.scenario["protocol"] |= {"repetitions": 8, "concurrency": 1}
    assert "401" in lab.run(status=1)
    assert 0 < len(provider.requests) < 8


@among(ALL)
def test_another_model_than_the_declared_one_is_no_result(agent, lab, provider):
    provider.reply = lambda asked: {"say": "Done.", "model": "cheaper-2"}
    assert 'the model "cheaper-2" answers' in lab.run(status=1)


@among(ALL)
def test_a_key_that_the_agent_prints_is_masked(agent, lab, provider):
    provider.reply = in_turn({"bash": f"echo {KEY} | tee key.txt"}, {"say": f"It is {KEY}."})
    lab.run()
    assert not [name for name, data in snapshot(lab.matrix).items() if KEY.encode() in data]
    assert lab.configuration()["masked"]


@among(BUILT_IN)
def test_validators_see_the_tool_calls(agent, lab, provider):
    provider.reply = in_turn({"bash": "cat app.py"}, {"bash": "exit 3"}, EDIT)
    lab.validator(
        "seen = {'failed': str([c.failed for c in run.tool_calls()]), 'first': run.first_write('app.py')}\n"
        "return {'ruled': True, 'delivered': True, **seen}"
    )
    lab.run()
    assert (lab.row()["metrics"]["failed"], lab.row()["metrics"]["first"]) == ("[False, True, False]", 2)


@among(ALL)
def test_a_run_works_in_the_sandbox_and_sees_nothing_of_the_operator(agent, lab, provider, home):
    program("bwrap")
    (home / "diary").write_text("Dear diary")
    lab.config["isolation"] = {"backend": "bwrap", "env": ["ACME_URL", "ACME_KEY"]}
    provider.reply = in_turn({"bash": f"cat {home}/diary; echo 'a = 2' > app.py"})
    lab.run()
    assert (lab.row()["metrics"]["touched"], lab.configuration()["isolation"]) == (["app.py"], "bwrap")
    assert "Dear diary" not in provider.requests[-1].text
