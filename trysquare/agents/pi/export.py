"""Sessions as pages, rendered by pi itself so that they never drift from its format."""

import base64
import json
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from trysquare.agents.pi.program import at_hand
from trysquare.agents.protocol import Program

_SESSION = re.compile(rb'<script id="session-data"[^>]*>([^<]*)')
_LEGIBLE_THEME = "dark"
"""pi's default theme follows the terminal, and with none it is dim grey and purple on black."""
# pi's script folds its blocks with inline handlers, so those are allowed. Nothing may leave the page.
_POLICY = (
    b'<meta http-equiv="Content-Security-Policy" content="'
    b"default-src 'none'; img-src data:; base-uri 'none'; "
    b"form-action 'none'; script-src 'self' file: 'unsafe-inline'; style-src 'self' file: 'unsafe-inline'\">"
    b'<link rel="icon" href="data:,">'
)
_IMAGES_AS_TEXT = (
    b'<script id="images-as-text">window.marked?.use({walkTokens(token) {'
    b'if (token.type === "image") Object.assign(token, {type: "codespan", text: token.raw})}})</script>'
)


class PiExporter:
    def at_hand(self, version: str | None) -> Program | None:
        return at_hand(version)

    def export(self, program: Program, pages: Mapping[Path, Path], for_site: bool) -> list[Path]:
        return _export(program, pages, _LEGIBLE_THEME if for_site else "")

    def guarded(self, page: bytes) -> bytes:
        """pi would fetch any image that an agent wrote in Markdown. On this page it stays text."""
        if _POLICY in page[:2000]:
            return page
        before, tag, main_script = page.rpartition(b"\n  <script>")
        return (before + _IMAGES_AS_TEXT + tag + main_script if tag else page).replace(
            b"<head>", b"<head>" + _POLICY, 1
        )

    def headed(self, page: bytes, title: bytes, banner: bytes) -> bytes:
        anchor = b'<main id="content">' if b'<main id="content">' in page else b"<body>"
        titled = page.replace(b"<title>Session Export</title>", b"<title>%s</title>" % title, 1)
        return titled.replace(anchor, anchor + banner, 1)

    def embedded_session(self, page: bytes) -> bytes:
        found = _SESSION.search(page)
        with suppress(ValueError):
            return base64.b64decode(found[1]) if found else b""
        return b""

    def with_session_edited(self, page: bytes, edit: Callable[[bytes], bytes]) -> bytes:
        if not (found := _SESSION.search(page)) or not (session := self.embedded_session(page)):
            return page
        return page[: found.start(1)] + base64.b64encode(edit(session)) + page[found.end(1) :]


def _export(program: Program, pages: Mapping[Path, Path], theme: str) -> list[Path]:
    with tempfile.TemporaryDirectory() as folder:
        env = {"PATH": os.environ.get("PATH", ""), "HOME": folder, "PI_OFFLINE": "1"}
        # pi rewrites a session that it finds old or cut, so it only ever sees copies.
        copies = {session: Path(folder, f"{number}.jsonl") for number, session in enumerate(pages)}
        pairs = [[str(shutil.copyfile(session, copy)), f"{copy}.html"] for session, copy in copies.items()]
        # One process for all is hundreds of times faster, but its entry is not public: the command backs it.
        entry = next((Path(word) for word in program.argv if word.endswith(".js")), Path())
        exporters = (parent / "core/export-html/index.js" for parent in entry.parents[:2])
        if exporter := next((each for each in exporters if each.exists()), None):
            batch = [program.argv[0], str(Path(__file__).with_name("export.cjs")), str(exporter), theme]
            subprocess.run(batch, input=json.dumps(pairs).encode(), env=env, cwd=folder, capture_output=True)
        failed = []
        for session, (copy, page) in zip(pages, pairs, strict=True):
            if not os.path.exists(page):
                command = [*program.argv, "--export", copy, page]
                subprocess.run(command, input=b"", env=env, cwd=folder, capture_output=True)
            if os.path.exists(page):
                pages[session].parent.mkdir(parents=True, exist_ok=True)
                shutil.move(page, pages[session])
            else:
                failed.append(session)
        return failed
