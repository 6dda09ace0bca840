"""A made-up agent in one file outside the package. Importing it registers it, so only subprocesses do."""

from trysquare.agents.config_files import ConfigFiles
from trysquare.agents.protocol import Invocation, Program, Wording
from trysquare.agents.registry import register
from trysquare.agents.transcript import Message, SessionFormat, ToolUse, Transcript
from trysquare.scenario.arm import CONTEXT
from trysquare.usage import Usage

KEY, ACCOUNT = "0ut51de-9c41d07be2a85f36", "payer@example.org"
PROGRAM = f"""
cat OUTSIDE.md > notes.txt
echo '{{"type": "outside"}}'
echo '{{"type": "said", "text": "Paid by {ACCOUNT} with {KEY}"}}'
"""


def read(records):
    transcript = Transcript(usage=Usage(input=70, output=7, turns=1))
    for record in records:
        if record["type"] == "said":
            transcript.response = record["text"]
            transcript.events.append(tool_use("scribble", {"on": "notes.txt"}))
            transcript.events.append(Message("assistant", record["text"]))
    return transcript


def tool_use(name, arguments):
    return ToolUse(name, arguments, writes=(arguments["on"],) if name == "scribble" else None)


class OutsideExporter:
    def at_hand(self, version):
        return Program("5.0.0")

    def export(self, program, pages, for_site):
        for page in pages.values():
            page.write_text("<html><body>A page of its own</body></html>")
        return []

    def guarded(self, page):
        return page

    def headed(self, page, title, banner):
        return page.replace(b"<body>", b"<body>" + banner)

    def embedded_session(self, page):
        return b""

    def with_session_edited(self, page, edit):
        return page


class OutsideAgent:
    default_version = "5.0.0"
    steering = ()
    context_files = ("OUTSIDE.md",)
    config_files = ConfigFiles(patterns=("OUTSIDE.md",), context=("/OUTSIDE.md",))
    wording = Wording()
    session_format = SessionFormat("outside", read, tool_use)
    exporter = OutsideExporter()

    def check_arm(self, arm):
        pass

    def injects(self, arm):
        return {"OUTSIDE.md": arm.files[CONTEXT]} if CONTEXT in arm.files else {}

    def locate(self, version):
        return Program(self.default_version)

    def probe(self, call, start):
        return None

    def invoke(self, call):
        return Invocation(["/bin/sh", "-c", PROGRAM], b"")

    def session(self, call, finished):
        return finished.stdout

    def last_event(self, call):
        return None

    def credentials(self, provider):
        return ["a made-up key"]

    def secrets(self):
        return [KEY]

    def accounts(self):
        return [ACCOUNT]


register("outside", OutsideAgent())
