"""The hook that keeps Codex and Claude Code to `max_turns`. A copy runs in the sandbox, with the standard library only.

Codex has no such cap. Claude Code has one, but counts from zero again whenever a background task wakes it.
"""

import json
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path
from typing import Any


class TurnCap:
    """The main agent's turns so far. Each start of the hook is a new process, so they are kept in files."""

    def __init__(self, scratch: Path, cap: int | None) -> None:
        self._cap = cap or 0
        self._folder = scratch / "turn-cap"
        self._tally, self._mark = self._folder / "turns", self._folder / "reached"

    def install(self, python: str) -> str:
        """Copies this file into the call's folder, and gives the shell command that runs it."""
        self._folder.mkdir(exist_ok=True)
        script = shutil.copy(__file__, self._folder)
        # With `exec`, the hook's parent is the agent and not a shell.
        return shlex.join(["exec", python, "-I", "-S", str(script), str(self._cap)])

    @property
    def turns(self) -> int:
        return self._tally.stat().st_size if self._tally.exists() else 0

    @property
    def has_ended_the_run(self) -> bool:
        return self._mark.exists()

    def stops_codex(self, event: dict[str, Any]) -> bool:
        """Takes the event that comes before each request."""
        is_a_subagents = event["thread_id"] != event["session_id"]
        if is_a_subagents or event["attempt_number"] > 1:
            return False
        if self._refuses_another_turn():
            return True
        if event["kind"] == "sampling":  # A compaction is no turn.
            self._count()
        return False

    def stops_claude_code(self, event: dict[str, Any]) -> bool:
        """Takes the events that end a turn, with tool calls or without, and the one that wakes the agent."""
        if event.get("agent_id"):
            return False
        if event["hook_event_name"] != "UserPromptSubmit":
            self._count()
        ends_by_itself = event["hook_event_name"] == "Stop" and self.turns <= self._cap
        return not ends_by_itself and self._refuses_another_turn()

    def _count(self) -> None:
        with self._tally.open("ab") as tally:
            tally.write(b".")

    def _refuses_another_turn(self) -> bool:
        if self.turns >= self._cap:
            self._mark.touch()
        return self.turns >= self._cap


def _main() -> None:
    cap, event = TurnCap(Path(__file__).parents[1], int(sys.argv[1])), json.load(sys.stdin)
    if event["hook_event_name"] != "PreModelRequest":
        if cap.stops_claude_code(event):
            sys.stdout.write(json.dumps({"continue": False, "stopReason": "It reached max_turns."}))
    elif cap.stops_codex(event):
        # Codex waits for this hook but heeds no answer, so it is interrupted as by Ctrl-C.
        os.kill(os.getppid(), signal.SIGINT)
        signal.pause()  # The request would go out as soon as the hook ended.


if __name__ == "__main__":
    _main()
