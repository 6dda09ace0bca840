"""Sessions as pages, rendered by pi itself so that they never drift from its format."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from trysquare.agents.protocol import Program
from trysquare.agents.transcript import records
from trysquare.errors import Refusal


def is_exportable(session: Path) -> bool:
    with suppress(Refusal):
        return next(records(session), {}).get("type") == "session"
    return False


def export_pages(program: Program, pages: Mapping[Path, Path]) -> list[Path]:
    """Writes each session's page, and gives the sessions that pi could not export."""
    with tempfile.TemporaryDirectory() as folder:
        env = {"PATH": os.environ.get("PATH", ""), "HOME": folder, "PI_OFFLINE": "1"}
        # pi rewrites a session that it finds old or cut, so it only ever sees copies.
        copies = {session: Path(folder, f"{number}.jsonl") for number, session in enumerate(pages)}
        pairs = [[str(shutil.copyfile(session, copy)), f"{copy}.html"] for session, copy in copies.items()]
        # One process for all is hundreds of times faster, but its entry is not public: the command backs it.
        entry = Path(program.argv[-1])
        exporters = (parent / "core/export-html/index.js" for parent in entry.parents[:2])
        node = program.argv[0] if len(program.argv) > 1 else shutil.which("node")
        if node and (exporter := next((each for each in exporters if each.exists()), None)):
            batch = [node, str(Path(__file__).with_name("export.cjs")), str(exporter)]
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
