"""One attempt: a fresh tree, the agent, then what it left."""

import os
import re
import uuid
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar

from trysquare import limits
from trysquare.agents.protocol import Call
from trysquare.agents.registry import AGENTS
from trysquare.agents.session_files import in_words
from trysquare.agents.transcript import Cause, Message, ToolUse, Transcript
from trysquare.archive import layout
from trysquare.archive.files import encode
from trysquare.archive.records import AttemptRecord, Configuration
from trysquare.assay.bash import SimpleCommand
from trysquare.assay.shell import simple_commands
from trysquare.events import AgentStarted, RateLimited, emit
from trysquare.execution.clock import ProviderDelay
from trysquare.execution.context import JobContext, Redaction, shows_a_mask
from trysquare.execution.conversation import Conversation
from trysquare.execution.outcome import Course, Outcome, broken_by, full_disk, mismatch
from trysquare.execution.pricing import estimate
from trysquare.masking import Secrets, fingerprint
from trysquare.process.scratch import private_temporary
from trysquare.process.supervisor import Finished, tail
from trysquare.scenario.arm import SKILLS, Arm, Settings
from trysquare.text import one_line, printable

_KEPT_STDERR = limits.MIB
_LONGEST_KEY = 16_384
_PATHS_NAMED = 10
_ACTION_WIDTH = 160


def session_name() -> str:
    """Returns a new name that starts with the time, so that a run's sessions list in order."""
    return f"{datetime.now(UTC):%Y-%m-%dT%H-%M-%S-%f}Z_{uuid.uuid4().hex[:8]}.jsonl"


@dataclass(frozen=True)
class AttemptResult:
    """What an attempt gives the archive. `files` has the patch only if the attempt counts as a result."""

    record: AttemptRecord
    files: dict[str, bytes]
    configuration: Configuration | None = None
    course: Course = Course.RETRY
    rate_limited: bool = False
    lists_tools: bool = True

    @property
    def is_result(self) -> bool:
        return self.course is Course.RESULT

    @property
    def fatal(self) -> str | None:
        """Why no other attempt should be made, of any run."""
        return self.record.detail if self.course is Course.STOP else None


@dataclass(frozen=True)
class AttemptJob:
    """Runs the agent once for a run. `number` counts the run's attempts from 1."""

    arm: str
    run_id: str
    number: int
    tries: ClassVar[int] = 1

    def run(self, context: JobContext) -> AttemptResult:
        found = _Findings(context.etalons.secrets(self.arm))
        try:
            outcome = self._run_agent(context, found)
        # One broken run must not cost the matrix, and must never pass for a result. A stop is no Exception.
        except Exception as error:  # noqa: BLE001
            outcome = broken_by(error)
            found.secrets |= context.etalons.secrets(self.arm)
        # On a full disk the agent's own writes failed, so what it left is not what it meant.
        if found.disk_was_full or _is_full(context.machine.scratch):
            outcome = full_disk(context.machine.workdir)
        return _result(context, context.workload.arms[self.arm], found, outcome)

    def lost(self, worker: str) -> AttemptResult:
        """It may have been paid for, so it counts as an attempt, which produced nothing."""
        detail = f"the worker {worker} was lost"
        record = AttemptRecord(session=session_name(), ended="harness_error", detail=detail, worker=worker)
        return AttemptResult(record, {f"{layout.SESSIONS}/{record.session}": b""})

    def _run_agent(self, context: JobContext, found: "_Findings") -> Outcome:
        arm, start = context.workload.arms[self.arm], context.etalons.starts[self.arm]
        settings = arm.settings
        name = self.run_id if self.number == 1 else f"{self.run_id}-{self.number}"
        with (
            context.machine.job_scratch() as folder,
            start.tree(folder / "repo") as tree,
            private_temporary(context.machine.scratch) as temporary,
            context.services.turn(arm),  # Before the agent gets its login, which could expire in the wait.
        ):
            found.no_context = lacks_own_context(settings, tree.path)
            call = replace(context.agents.call(arm, folder, name), temporary=temporary)
            emit(AgentStarted(self.run_id, LastAction(context, call)))
            conversation = Conversation(call, lambda: context.etalons.secrets(self.arm))
            finished = context.agents.run(
                call,
                conversation.invocation,
                context.workload.timeout,
                lambda: emit(RateLimited(self.run_id)),
            )
            found.secrets |= finished.secrets  # A login may have been renewed meanwhile.
            found.delay = finished.delay
            found.duration = finished.duration
            found.refused = finished.traffic.refused
            # This is asked before the job's folder is cleared, which frees some room.
            found.disk_was_full = _is_full(context.machine.scratch)
            found.stderr = _stderr(call, finished, found.secrets)
            found.session, found.transcript = conversation.read(finished)
            # The agent may have renewed its own copy of a login, which finding its session hands back.
            found.secrets |= context.etalons.secrets(self.arm)

            wrong = mismatch(found.transcript, settings.model, settings.alias, settings.thinking)
            if wrong:
                return Outcome(Course.STOP, "harness_error", wrong)
            outcome = conversation.outcome(finished, found.transcript)
            if outcome.course is Course.RESULT:
                start.skills.take_back(call.scratch / SKILLS, tree.path)
                captured, found.ignored = start.capture(tree, found.secrets)
                lost = context.services.lost_writes(arm, tree.path, found.transcript)
                found.left_out = sorted(captured.left_out | lost)[:_PATHS_NAMED]
                found.patch, found.masked = captured.patch, captured.masked
            return outcome


@dataclass
class _Findings:
    """It is filled as the attempt goes, so that what was spent is known whatever fails afterwards."""

    secrets: Secrets
    """Those that were known before the agent started, and after it ended."""
    session_name: str = field(default_factory=session_name)
    session: bytes = b""
    stderr: bytes = b""
    transcript: Transcript = field(default_factory=Transcript)
    duration: float = 0
    delay: ProviderDelay = field(default_factory=ProviderDelay)
    patch: bytes | None = None
    ignored: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    refused: Sequence[str] = ()
    masked: bool = False
    disk_was_full: bool = False
    no_context: bool = False


def _result(context: JobContext, arm: Arm, found: _Findings, outcome: Outcome) -> AttemptResult:
    """Puts the findings in the archive's form, with no secret and no account in them."""
    secrets = found.secrets
    raw = _files(arm, found, outcome)
    files = {name: secrets.mask(data) for name, data in raw.items()}
    masked = found.masked or files != raw or secrets.mask_text(outcome.problem) != outcome.problem

    # An account is no secret, so the patch keeps it. Paths stay too, since validators read them in sessions.
    redaction = Redaction.of(secrets, context.places, seen_in=files.values())
    for name, data in files.items():
        if name not in (layout.PATCH, layout.PROMPT):
            masked |= shows_a_mask(data)
            files[name] = redaction.file(data)
    detail = redaction.message(outcome.detail(secrets))
    masked |= shows_a_mask(encode(detail))
    places = redaction.places.found_in(encode(detail), *files.values())

    usage, rates = estimate(found.transcript, arm.settings, context.workload.prices)
    record = AttemptRecord(
        session=found.session_name,
        ended=outcome.ended,
        detail=detail,
        usage=usage,
        rates=rates,
        duration=round(found.duration, 2),
        waited=round(found.delay.seconds, 2),
        worker=context.worker,
        refused=_masked_lines(found.refused, secrets, 300),
    )
    configuration = _configuration(context, arm, found).but(masked=masked, places=places.names)
    fault = found.transcript.fault
    rate_limited = found.delay.rate_limited or (fault is not None and fault.cause is Cause.RATE_LIMIT)
    return AttemptResult(
        record, files, configuration, outcome.course, rate_limited, found.transcript.lists_tools
    )


def _files(arm: Arm, found: _Findings, outcome: Outcome) -> dict[str, bytes]:
    files = {
        f"{layout.SESSIONS}/{found.session_name}": found.session,
        layout.PROMPT: arm.all_prompts,
        layout.RESPONSE: encode(found.transcript.response),
    }
    if found.patch is not None and outcome.course is Course.RESULT:
        files[layout.PATCH] = found.patch
    if found.stderr and outcome.ended != "finished":
        files[layout.stderr_of(found.session_name)] = found.stderr
    return files


def _configuration(context: JobContext, arm: Arm, found: _Findings) -> Configuration:
    settings, start, sandbox = arm.settings, context.etalons.starts[arm.key], context.machine.sandbox
    failed_servers = [*context.agents.failed_servers.get(arm.key, ()), *found.transcript.failed_servers]
    return Configuration(
        cell=arm.cell,
        task=arm.task,
        repo=settings.repo,
        etalon=settings.etalon,
        etalon_commit=settings.commit,
        agent=settings.agent,
        agent_version=context.agents.program_of(arm).version,
        provider=settings.provider,
        model=settings.model,
        model_id=found.transcript.model,
        thinking=settings.thinking,
        isolation=sandbox.name,
        toolchain=context.workload.toolchain,
        network="provider" if sandbox.network.is_closed else None,
        allow=sorted({str(host) for host in sandbox.network.allow}),
        injected=sorted(name for name, blob in start.recipe.injected.items() if blob),
        given=sorted(start.recipe.given),
        agents={name: each.model_dump() for name, each in settings.subagents.items()},
        extensions=[each.model_dump(exclude_none=True) for each in settings.extensions],
        ignored=[found.secrets.mask_text(name) for name in found.ignored],
        left_out=_masked_lines(found.left_out, found.secrets, 200),
        missing_commands=_first_names(commands_not_found(found.transcript, found.stderr), found.secrets),
        failed_servers=_first_names(failed_servers, found.secrets),
        no_context=found.no_context,
        session_gap=one_line(found.secrets.mask_text(found.transcript.missing)),
        not_secret=sorted(map(fingerprint, start.public.values)),
    )


def _masked_lines(texts: Iterable[str], secrets: Secrets, width: int) -> list[str]:
    """Makes the agent's own texts fit for a row. Each is masked before it is cut."""
    return [one_line(secrets.mask_text(text), width) for text in texts]


def _first_names(names: Iterable[str], secrets: Secrets) -> list[str]:
    return sorted(set(_masked_lines(names, secrets, 100)))[:_PATHS_NAMED]


def _is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize < limits.MIB or bool(disk.f_files and not disk.f_favail)


def _stderr(call: Call, finished: Finished, secrets: Secrets) -> bytes:
    """Returns all of it, or else its end, less the first bytes of that, which may be part of a key."""
    path = finished.stderr
    if not path.resolve().is_relative_to(call.scratch) or not path.is_file():
        return b""
    if path.stat().st_size <= _KEPT_STDERR:
        return path.read_bytes()
    return secrets.mask(tail(path, _KEPT_STDERR))[_LONGEST_KEY:]


class LastAction:
    """Tells what a running agent last did.

    It is masked here, since whoever watches may not have the launcher's keys to recognise.
    """

    def __init__(self, context: JobContext, call: Call) -> None:
        self._context, self._call = context, call
        self._event: Message | ToolUse | None = None
        self._words = ""

    def __call__(self) -> str:
        # The agent may write, damage or remove its session at any moment. What was last seen then stands.
        with suppress(Exception):
            event = AGENTS[self._call.arm.settings.agent].last_event(self._call)
            if event and event != self._event:
                masked = self._context.redaction(self._call.arm.key).message(in_words(event))
                in_its_tree = masked.replace(f"{self._call.tree}/", "")
                self._event, self._words = event, printable(one_line(in_its_tree, _ACTION_WIDTH))
        return self._words


def wants_own_context(settings: Settings) -> bool:
    """True for `context = true`, except with `agent_files`, whose set-up may well have no context and mean it."""
    return settings.own_context and not settings.agent_files


def lacks_own_context(settings: Settings, tree: Path) -> bool:
    """True if `context = true` has nothing to load in this tree."""
    if not wants_own_context(settings):
        return False
    for pattern in AGENTS[settings.agent].config_files.context:
        glob = pattern[1:] if pattern.startswith("/") else f"**/{pattern}"
        for path in tree.glob(glob):
            files = path.rglob("*.md") if path.is_dir() else [path]
            if any(file.is_file() and file.read_bytes().strip() for file in files):
                return False
    return True


_NAME = r"(?P<name>[\w./+@-]+)"
_SHELL = r"[\w./+-]+: (?:eval: )?(?:line )?\d+: (?:eval: |exec: )?"
"""How a shell starts its message: with its own name or its script's, and the line."""
_NOT_FOUND = (
    rf"^(?:{_SHELL}|[\w./+-]+: ){_NAME}: command not found\s*$",  # bash, and pyenv's shims
    rf"^{_SHELL}{_NAME}: not found\s*$",  # dash
    rf"^(?:zsh|\(eval\)):(?:\d+:)? command not found: {_NAME}",
    rf"^{_SHELL}(?P<name>[\w./+@-]*/\.?bin/[\w.+-]+): (?:No such file|cannot execute: required file)",
    rf"^(?:/usr/bin/)?(?:env|make(?:\[\d+\])?|xargs): \W?{_NAME}\W?: No such file or directory",
    rf"^(?:timeout|nohup): failed to run command \W{_NAME}\W: No such file",
    rf"^error: Failed to spawn: `{_NAME}`",  # uv run
)
_VIEWERS = {
    *("cat", "head", "tail", "nl", "sed", "awk", "grep", "rg", "diff", "sort", "uniq", "cut", "wc"),
    *("", "cd", "pwd", "ls", "find", "tree", "echo", "printf", "true"),
}
_GIT_VIEWERS = {"diff", "show", "log", "status", "grep", "blame", "ls-files"}


def commands_not_found(transcript: Transcript, stderr: bytes) -> list[str]:
    """Returns, sorted, the commands that an agent tried to run and that its shell did not find.

    An agent whose session lists no tool calls is judged by all that it printed.
    """
    outputs = list(transcript.hook_errors)
    if not transcript.lists_tools:
        for event in transcript.events:
            if isinstance(event, Message) and event.role == "raw":
                outputs.append(event.text)
        outputs.append(stderr.decode(errors="replace"))
    names = said_not_found("\n".join(outputs))
    for use in transcript.tool_uses:
        if use.shell is not None:
            names |= _not_found_by(use.shell, use.result)
    return sorted(names - {""})


def _not_found_by(line: str, output: str) -> set[str]:
    """Where a line only prints, a complaint about another program is the text of a file, such as an old log."""
    names = said_not_found(output)
    if names:
        commands = simple_commands(line)
        if all(map(_only_prints, commands)):
            names &= {command.name for command in commands}
    return names


def said_not_found(text: str) -> set[str]:
    """Returns the programs that a shell or a launcher says it did not find."""
    names = set()
    for pattern in _NOT_FOUND:
        for found in re.finditer(pattern, text, re.MULTILINE):
            names.add(os.path.basename(found["name"]))
    return names


def _only_prints(command: SimpleCommand) -> bool:
    if command.name == "git":
        return not _GIT_VIEWERS.isdisjoint(command.arguments[:3])
    return command.name in _VIEWERS
