from trysquare.agents.config_files import ConfigFiles
from trysquare.agents.protocol import Invocation, Program, Wording
from trysquare.scenario.arm import CONTEXT

KEY, ACCOUNT = "f1fth-9c41d07be2a85f36", "payer@example.org"
PROGRAM = f"""
cat FIFTH.md > notes.txt
echo '{{"type": "fifth"}}'
echo '{{"type": "said", "text": "Paid by {ACCOUNT} with {KEY}"}}'
"""


class FifthExporter:
    def at_hand(self, version):
        return Program("5.0.0")

    def export(self, program, pages, for_site):
        for page in pages.values():
            page.write_text("<html><body>The fifth's own page</body></html>")
        return []

    def guarded(self, page):
        return page

    def headed(self, page, title, banner):
        return page.replace(b"<body>", b"<body>" + banner)

    def embedded_session(self, page):
        return b""

    def with_session_edited(self, page, edit):
        return page


class Fifth:
    default_version = "5.0.0"
    steering = ()
    context_files = ("FIFTH.md",)
    config_files = ConfigFiles(patterns=("FIFTH.md",), context=("/FIFTH.md",))
    wording = Wording()
    exporter = FifthExporter()

    def check_arm(self, arm):
        pass

    def injects(self, arm):
        return {"FIFTH.md": arm.files[CONTEXT]} if CONTEXT in arm.files else {}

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
        return ["the fifth's key"]

    def secrets(self):
        return [KEY]

    def accounts(self):
        return [ACCOUNT]


AGENT = Fifth()
