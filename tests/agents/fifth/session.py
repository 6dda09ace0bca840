from trysquare.agents.transcript import Message, SessionFormat, ToolUse, Transcript
from trysquare.usage import Usage


def read(records):
    transcript = Transcript(usage=Usage(input=70, output=7, turns=1))
    for record in records:
        if record["type"] == "said":
            transcript.response = record["text"]
            transcript.events += [
                tool_use("scribble", {"on": "notes.txt"}),
                Message("assistant", record["text"]),
            ]
    return transcript


def tool_use(name, arguments):
    return ToolUse(name, arguments, writes=(arguments["on"],) if name == "scribble" else None)


FORMAT = SessionFormat("fifth", read, tool_use)
