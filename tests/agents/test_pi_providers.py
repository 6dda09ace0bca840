"""The real pi on its built-in providers, each of which a server on loopback stands in for."""

import json

import pytest

from tests.agents.bench import among
from tests.agents.test_closed import CLOSED, EDIT, pi_files
from tests.provider import KEY, in_turn
from tests.providers.servers import Server

pytestmark = among(["pi"])

PI_EDIT = {"tool": "bash", "arguments": {"command": EDIT["bash"]}}
GEMINI_EDIT = {"content": {"parts": [{"functionCall": {"name": "bash", "args": PI_EDIT["arguments"]}}]}}


@pytest.fixture
def gemini(agent, lab, home):
    with Server() as server:
        pi_files(home, {"google": {"baseUrl": f"{server.url}/v1beta", "apiKey": KEY}})
        lab.scenario["agent"] |= {"provider": "google", "model": "gemini-2.5-pro"}
        lab.scenario["protocol"] |= {"attempts": 3, "concurrency": 1}
        yield server


def send_candidate(asked, candidate, output):
    usage = {"promptTokenCount": 1000, "candidatesTokenCount": output}
    event = json.dumps({"candidates": [candidate], "usageMetadata": usage})
    asked.reply(200, f"data: {event}\n\n".encode(), Content_Type="text/event-stream")


@pytest.mark.parametrize("touched", [["app.py"], []])
def test_geminis_malformed_call_is_a_result(gemini, lab, touched):
    def answer(asked):
        if touched and b"functionResponse" not in asked.body:
            send_candidate(asked, GEMINI_EDIT | {"finishReason": "STOP"}, output=50)
        else:
            send_candidate(asked, {"finishReason": "MALFORMED_FUNCTION_CALL"}, output=0)

    gemini.answer = answer
    lab.run()
    assert (lab.row()["state"], lab.row()["ended"], lab.row()["attempts"]) == ("valid", "malformed", 1)
    assert lab.row()["metrics"]["touched"] == touched
    assert "malformed tool call, and scored as they stood: 1 in base" in lab.synthesis


@pytest.mark.parametrize(
    ("code", "message", "kind"),
    [
        (402, "Your prepayment credits are depleted.", "application/json"),
        (404, "models/gemini-2.5-pro is not found for API version v1beta", "text/event-stream"),
    ],
)
def test_geminis_spent_credit_and_unknown_model_stop_the_launch(gemini, lab, code, message, kind):
    error = json.dumps({"error": {"code": code, "message": message}}, indent=2)
    gemini.answer = lambda asked: asked.reply(code, error.encode(), Content_Type=kind)
    lab.scenario["protocol"]["repetitions"] = 2
    assert message in lab.run(status=1)
    assert len(gemini.asked) == 1


def test_a_call_that_a_gateway_reports_as_malformed_is_a_result(agent, lab, provider):
    provider.reply = in_turn(EDIT, {"say": "", "stop": "function_call_filter: MALFORMED_FUNCTION_CALL"})
    lab.run()
    assert lab.row()["ended"] == "malformed"


@pytest.mark.parametrize(
    "isolation", [{}, CLOSED | {"network": "open"}, CLOSED], ids=["none", "open", "closed"]
)
def test_no_fallback_of_pis_catalogue_is_asked_for(agent, lab, provider, home, isolation):
    pi_files(home, {"anthropic": {"baseUrl": provider.url, "apiKey": KEY}})
    lab.scenario["agent"] |= {"provider": "anthropic", "model": "claude-fable-5"}
    lab.config["isolation"] = isolation
    provider.reply = in_turn()
    lab.run()
    assert "fallbacks" not in provider.requests[0].body
    assert "fallback" not in provider.requests[0].headers.get("Anthropic-Beta", "")


def test_no_fallback_of_the_operators_own_is_asked_for(agent, lab, provider, home):
    cost = {"input": 1, "output": 1, "cacheRead": 0, "cacheWrite": 0}
    compat = {"allowedFallbackModels": [{"provider": "acme", "model": "m-2", "cost": cost}]}
    models = [{"id": "m-1", "reasoning": True, "compat": compat}]
    pi_files(
        home,
        {"acme": {"baseUrl": provider.url, "api": "anthropic-messages", "apiKey": KEY, "models": models}},
    )
    provider.reply = in_turn()
    lab.run()
    assert "fallbacks" not in provider.requests[0].body


def test_providers_that_are_given_as_a_list_are_refused_by_name(agent, lab, home):
    pi_files(home, [])
    assert 'models.json: "providers" must be an object' in lab.run(status=1)


def test_pi_reads_its_stand_in_where_an_error_in_a_stream_quotes_the_key(gemini, lab):
    event = json.dumps({"error": {"code": 401, "status": "UNAUTHENTICATED", "message": f"Who is {KEY}?"}})
    gemini.answer = lambda asked: asked.reply(200, event.encode(), Content_Type="text/event-stream")
    lab.config["isolation"] = CLOSED
    assert "Who is sk-stand-in-" in lab.run(status=1)
