"""How the scripted provider reads a request and chooses a step."""

import pytest

from trysquare.providers.scripted import server
from trysquare.providers.scripted.script import ModelRequest, Script, Step

SCHEMA = {"type": "object"}
TOOL = {"name": "shell", "description": "Runs."}
CONVERSATION = [{"role": "user", "content": "Do it."}, {"role": "assistant", "content": "Doing."}]
CHAT = {
    "messages": [{"role": "system", "content": "RULE"}, *CONVERSATION, {"role": "tool", "content": "out"}],
    "tools": [{"function": TOOL | {"parameters": SCHEMA}}],
}
MESSAGES = {
    "system": "RULE",
    "messages": [
        CONVERSATION[0],
        {"role": "assistant", "content": [{"type": "text", "text": "Doing."}, {"type": "tool_use"}]},
        {"role": "user", "content": "out"},
    ],
    "tools": [TOOL | {"input_schema": SCHEMA}],
}
RESPONSES = {
    "instructions": "RULE",
    "input": [*CONVERSATION, {"type": "function_call", "name": "shell"}, {"role": "user", "content": "out"}],
    "tools": [{"type": "web_search"}, {"type": "namespace", "tools": [TOOL | {"parameters": SCHEMA}]}],
}


@pytest.mark.parametrize(
    ("read", "body"),
    [
        (server.read_chat_request, CHAT),
        (server.read_messages_request, MESSAGES),
        (server.read_responses_request, RESPONSES),
    ],
)
def test_every_protocol_gives_the_same_request(read, body):
    expected = ModelRequest("m", "RULE\nDo it.", {"shell": "Runs."}, 1, {"shell": SCHEMA})
    assert read({"model": "m"} | body) == expected


@pytest.mark.parametrize(
    ("read", "body", "key"),
    [
        (server.read_chat_request, CHAT, "messages"),
        (server.read_messages_request, MESSAGES, "messages"),
        (server.read_responses_request, RESPONSES, "input"),
    ],
)
def test_a_follow_up_is_in_the_request_and_the_answer_before_it_took_a_step(read, body, key):
    more = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "Go on."}]
    request = read({"model": "m"} | body | {key: [*body[key], *more]})
    assert (request.instructions, request.replies) == ("RULE\nDo it.\nGo on.", 2)


@pytest.mark.parametrize(
    ("instructions", "replies", "command"),
    [("RULE", 0, "ruled"), ("nothing", 0, "unruly"), ("RULE", 1, "always"), ("RULE", 2, None)],
)
def test_a_step_is_taken_by_what_the_request_holds(instructions, replies, command):
    steps = [
        Step(when="RULE", bash="ruled"),
        Step(unless="RULE", bash="unruly"),
        Step(tool="verdict"),
        Step(chance=0.0, bash="never"),
        Step(bash="always"),
    ]
    step = Script(step=steps).next_step(ModelRequest("m", instructions, {}, replies, {}), "run")
    assert step.bash == command


def test_the_script_waits_for_a_command_that_codex_left_running():
    def after(*outputs):
        calls = ({"type": "function_call", "name": name} for name in ("exec_command", "write_stdin"))
        results = ({"type": "function_call_output", "output": output} for output in outputs)
        items = [item for pair in zip(calls, results, strict=False) for item in pair]
        request = server.read_responses_request({"model": "m", "input": items})
        return Script(step=[Step(bash="slow"), Step(bash="next")]).next_step(request, "run")

    running = "Wall time: 10 seconds\nProcess running with session ID 42\nOutput:\n"
    assert after(running) == Step(tool="write_stdin", arguments={"session_id": 42})
    assert after(running, "Process exited with code 0\nOutput:\n").bash == "next"
