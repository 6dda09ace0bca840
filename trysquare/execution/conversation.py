"""A run's follow-ups: each is sent in the same session, once the agent has finished with the prompt before it.

All the turns are one command to the sandbox. So they share a deadline, a `/tmp`, the proxy and the task's services.
That command is a shell, which starts the agent, prints that it has ended, and waits for a file that says what is next.
"""

import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from trysquare.agents.protocol import Call, Invocation, Resumable
from trysquare.agents.registry import AGENTS
from trysquare.agents.session_files import end_of_turn, open_inside, write_anew
from trysquare.agents.sessions import with_prompts_marked
from trysquare.agents.transcript import Transcript
from trysquare.archive.recovery import transcript_of
from trysquare.execution.calls import read_call
from trysquare.execution.outcome import Course, FinishedCall, Outcome, broken_by, mismatch, outcome_of
from trysquare.masking import Secrets
from trysquare.process.supervisor import Finished
from trysquare.providers.signs import Sign

# The variable's name is one that no environment exports. A `sleep` may know only whole seconds.
_SHELL = """
trysquare_folder=$1; shift
trysquare_wait() {
    printf '\\n%s\\n' "$1"
    until [ -e "$trysquare_folder/$2" ]; do command -p sleep 0.05 2>/dev/null || command -p sleep 1; done
    . "$trysquare_folder/$2"
}
"$@" || exit
"""


class Conversation:
    """Takes one call of an agent through the prompts of its arm. With a single prompt it changes nothing."""

    def __init__(self, call: Call, secrets: Callable[[], Secrets]) -> None:
        self._call, self._secrets = call, secrets
        self._agent = AGENTS[call.arm.settings.agent]
        self._first = self._agent.invoke(call)
        self._prompts = call.arm.prompts
        self._sessions: list[bytes] = []
        """The session as it stood before each follow-up."""
        self._tokens_before = 0
        self._ended_by: Outcome | None = None
        """Why no more was sent, where the session does not tell."""

    @property
    def invocation(self) -> Invocation:
        if len(self._prompts) == 1:
            return self._first
        argv = ["sh", "-c", _SHELL + _wait_after(1), "sh", str(self._call.scratch), *self._first.argv]
        return replace(self._first, argv=argv, sign_in=self._take_line)

    def read(self, finished: Finished) -> tuple[bytes, Transcript]:
        """Returns the session of all the turns, as bytes and as read."""
        session, transcript = read_call(self._call, finished)
        if len(self._prompts) == 1 or not session:
            return session, transcript
        session = with_prompts_marked(session, self._sessions, len(self._prompts))
        return session, transcript_of(session)

    def outcome(self, finished: FinishedCall, transcript: Transcript) -> Outcome:
        """Returns how the run ended, which is how its last turn did."""
        outcome = outcome_of(finished, transcript)
        if outcome.ended == "finished":
            outcome = self._ended_by or self._unanswered(transcript) or outcome
        if outcome.problem and self._call.turn > 1:
            return replace(outcome, problem=f"at follow-up {self._call.turn - 1}: {outcome.problem}")
        return outcome

    def _take_line(self, line: dict[str, Any]) -> Sign | None:
        """Takes each line that is printed. That of the shell, at the end of a turn, is answered."""
        if line != end_of_turn(self._call.turn):
            return self._first.sign_in(line) if self._first.sign_in else None
        orders = self._call.scratch / _orders_after(self._call.turn)
        draft = orders.with_suffix(".draft")
        try:
            self._call.scratch.chmod(0o700)  # The agent may have locked it.
            write_anew(draft, os.fsencode(self._next_turn()))
            draft.replace(orders)
        # The turns so far were paid for, so the call must still end in order and be read.
        except Exception as error:  # noqa: BLE001
            self._ended_by = broken_by(error)
            write_anew(orders, b"")
        return Sign("closed")

    def _next_turn(self) -> str:
        """Returns what the shell does after a turn: start the agent on the next prompt, or nothing more."""
        session, transcript = self._so_far()
        settings = self._call.arm.settings
        wrong = mismatch(transcript, settings.model, settings.alias, settings.thinking)
        if wrong or transcript.fault or transcript.cut or transcript.stale:
            return ""
        if not transcript.usage.shows_work or self._unanswered(transcript):
            return ""
        if not os.access(self._call.tree, os.X_OK):  # It removed or locked its tree, which is a result.
            return ""
        turns_left = None
        if settings.max_turns:
            turns_left = settings.max_turns - (transcript.usage.turns - transcript.side_turns)
            if turns_left <= 0:
                self._ended_by = Outcome(Course.RESULT, "limit")
                return ""

        call = replace(self._call, turn=self._call.turn + 1, session_so_far=session)
        argv = cast(Resumable, self._agent).resume(call, self._first.argv, turns_left)
        prompt = call.scratch / f"prompt-{call.turn}.md"
        write_anew(prompt, call.prompt)
        self._call, self._tokens_before = call, transcript.usage.tokens
        self._sessions.append(session)
        enter = shlex.join(["cd", str(call.tree)])  # The agent may have made the folder again.
        start = f"{shlex.join(argv)} < {shlex.quote(str(prompt))}"
        if call.turn == len(self._prompts):
            return f"{enter} && exec {start}"
        return f"{enter} && {start} || exit\n{_wait_after(call.turn)}"

    def _so_far(self) -> tuple[bytes, Transcript]:
        """Reads the session between two turns. The log is still open, so it is a copy that is masked."""
        with tempfile.TemporaryDirectory() as folder:
            stdout = Path(folder, "stdout")
            with (
                open_inside(self._call.scratch, self._call.logs / "stdout") as log,
                stdout.open("wb") as copy,
            ):
                shutil.copyfileobj(log, copy)
            self._secrets().mask_logs(stdout)
            return read_call(self._call, Finished(0, False, 0, stdout, self._call.logs / "stderr"))

    def _unanswered(self, transcript: Transcript) -> Outcome | None:
        """The earlier turns' work must not make a result of a follow-up that the model never saw."""
        if self._call.turn == 1 or transcript.usage.tokens > self._tokens_before:
            return None
        if self._agent.session_format.self_reported:
            return Outcome(Course.RETRY, "provider_error", "the agent reported no tokens")
        problem = (
            "the agent ended well without asking the model anything, as it does when a hook blocks the prompt, "
            "or when that is a slash command which it carries out itself. Write a follow-up that reaches the model"
        )
        return Outcome(Course.STOP, "harness_error", problem)


def _orders_after(turn: int) -> str:
    return f"after-turn-{turn}.sh"


def _wait_after(turn: int) -> str:
    return shlex.join(["trysquare_wait", json.dumps(end_of_turn(turn)), _orders_after(turn)])
