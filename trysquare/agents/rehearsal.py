"""What an agent would really ask for, learnt for free by letting it ask the scripted provider."""

from contextlib import closing
from dataclasses import replace

from trysquare.agents.protocol import Agent, Call, Start
from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import Transcript
from trysquare.errors import Refusal
from trysquare.scenario.arm import Blob
from trysquare.text import one_line


def rehearse(agent: Agent, call: Call, start: Start) -> Transcript:
    """Starts the agent once on the scripted provider, and gives its session.

    It refuses a version whose sessions cannot be read, which would lose every paid run.
    """
    from trysquare.providers.scripted.server import ScriptedServer

    with closing(ScriptedServer()) as server:
        call = replace(call, endpoint=server.endpoint(Blob(b""), "probe"))
        invocation = agent.invoke(call)
        env = {**invocation.env, "NO_PROXY": "*", "no_proxy": "*"}
        finished = start(replace(invocation, env=env, endpoint=call.endpoint))
    name = f"{call.arm.settings.agent} {call.program.version}"
    session = agent.session(call, finished)
    transcript = read_session(session) if session else Transcript()
    if finished.status != 0:
        raise Refusal(f"{name} does not start: {one_line(transcript.error or finished.complaint())}")
    if not (transcript.usage.shows_work and transcript.thinking):
        raise Refusal(
            f"{name} writes sessions that do not tell its usage and thinking level. "
            f'Set agent.version to "{agent.default_version}".'
        )
    return transcript
