"""A hook that ends Codex where it would ask for a reply past the cap. Codex has no such cap of its own.

Codex runs it before each request and waits for it, but heeds no answer, so the hook interrupts it as Ctrl-C
would. It runs in the agent's sandbox, with the standard library only.
"""

import json
import os
import signal
import sys
from pathlib import Path
from typing import Any

TURNS, REACHED = "turns", "reached"
"""The files that it keeps in its folder: a line for each turn, and a mark that it ended the run."""


def may_send(request: dict[str, Any], cap: int, folder: Path) -> bool:
    """Counts a request if it starts a turn of the main agent, and says whether it may be sent."""
    is_a_subagents = request["thread_id"] != request["session_id"]
    if is_a_subagents or request["attempt_number"] > 1:
        return True
    with (folder / TURNS).open("a+") as tally:
        tally.seek(0)
        if len(tally.readlines()) >= cap:
            (folder / REACHED).touch()
            return False
        if request["kind"] == "sampling":  # A compaction is no turn.
            tally.write("turn\n")
    return True


if __name__ == "__main__" and not may_send(json.load(sys.stdin), int(sys.argv[1]), Path(__file__).parent):
    os.kill(os.getppid(), signal.SIGINT)
    signal.pause()  # The request would go out as soon as the hook ended.
