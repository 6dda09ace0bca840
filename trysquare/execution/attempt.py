"""One attempt: a fresh tree, the agent, then what it left."""

import os
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import ClassVar

from trysquare import limits
from trysquare.agents.protocol import Call
from trysquare.agents.registry import AGENTS, known_secrets
from trysquare.agents.session_files import in_words
from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import Cause, Message, ToolUse, Transcript
from trysquare.archive import layout
from trysquare.archive.files import encode
from trysquare.archive.records import Configuration, Try
from trysquare.assay.shell import SimpleCommand, simple_commands
from trysquare.errors import Refusal
from trysquare.events import AgentStarted, RateLimited, emit
from trysquare.execution.clock import ProviderDelay
from trysquare.execution.context import JobContext, Redaction, shows_a_mask
from trysquare.execution.outcome import Course, Outcome, broken_by, full_disk, mismatch, outcome_of
from trysquare.execution.pricing import estimate
from trysquare.masking import Secrets, fingerprint
from trysquare.process.supervisor import Finished, tail
from trysquare.scenario.arm import PROMPT, SKILLS, Arm, Settings
from trysquare.text import one_line, printable

# MERGED What an agent last did, while it runs.


_WIDTH = 160


class Glimpse:
    """It is masked here, since whoever watches may not have the launcher's keys to recognise."""

    def __init__(self, context: JobContext, call: Call) -> None:
        self._context, self._call = context, call
        self._event: Message | ToolUse | None = None
        self._words = ""

    def __call__(self) -> str:
        # The agent may write, damage or remove its session at any moment. What was last seen then stands.
        with suppress(Exception):
            event = AGENTS[self._call.arm.settings.agent].last_event(self._call)
            if event and event != self._event:
                masked = Redaction.here(self._context, self._call.arm.key).message(in_words(event))
                in_its_tree = masked.replace(f"{self._call.tree}/", "")
                self._event, self._words = event, printable(one_line(in_its_tree, _WIDTH))
        return self._words


# MERGED The commands that an agent tried to run, and that its shell did not find.


_NAME = r"(?P<name>[\w./+@-]+)"
_SHELL = r"[\w./+-]+: (?:eval: )?(?:line )?\d+: (?:eval: |exec: )?"
"""How a shell starts its message: with its own name or its script's, and the line."""
_COMPLAINTS = [
    re.compile(f"^{pattern}", re.MULTILINE)
    for pattern in (
        rf"(?:{_SHELL}|[\w./+-]+: ){_NAME}: command not found\s*$",  # bash, and pyenv's shims
        rf"{_SHELL}{_NAME}: not found\s*$",  # dash
        rf"(?:zsh|\(eval\)):(?:\d+:)? command not found: {_NAME}",
        rf"{_SHELL}(?P<name>[\w./+@-]*/\.?bin/[\w.+-]+): (?:No such file|cannot execute: required file)",
        rf"(?:/usr/bin/)?(?:env|make(?:\[\d+\])?|xargs): \W?{_NAME}\W?: No such file or directory",
        rf"(?:timeout|nohup): failed to run command \W{_NAME}\W: No such file",
        rf"error: Failed to spawn: `{_NAME}`",  # uv run
    )
]
_VIEWERS = {
    *("cat", "head", "tail", "nl", "sed", "awk", "grep", "rg", "diff", "sort", "uniq", "cut", "wc"),
    *("", "cd", "pwd", "ls", "find", "tree", "echo", "printf", "true"),
}
_GIT_VIEWERS = {"diff", "show", "log", "status", "grep", "blame", "ls-files"}


def commands_not_found(transcript: Transcript, stderr: bytes) -> list[str]:
    """Their names, in order. An agent whose session lists no tool calls is judged by all that it printed."""
    outputs = list(transcript.hook_errors)
    if not transcript.lists_tools:
        messages = [event for event in transcript.events if isinstance(event, Message)]
        outputs += [message.text for message in messages if message.role == "raw"]
        outputs.append(stderr.decode(errors="replace"))
    names = _complained_of("\n".join(outputs))
    for use in transcript.tool_uses:
        if use.shell is not None:
            names |= _not_found_by(use.shell, use.result)
    return sorted(names - {""})


def _not_found_by(line: str, output: str) -> set[str]:
    """Where a line only prints, a complaint about another program is the text of a file, such as an old log."""
    names = _complained_of(output)
    if names:
        commands = simple_commands(line)
        if all(map(_only_prints, commands)):
            names &= {command.name for command in commands}
    return names


def _complained_of(text: str) -> set[str]:
    return {os.path.basename(found["name"]) for pattern in _COMPLAINTS for found in pattern.finditer(text)}


def _only_prints(command: SimpleCommand) -> bool:
    if command.name == "git":
        return not _GIT_VIEWERS.isdisjoint(command.arguments[:3])
    return command.name in _VIEWERS


# MERGED Whether `context = true` has anything to load in a tree.


def wants_own_context(settings: Settings) -> bool:
    """A set-up from `agent_files` may well have no context, and mean it."""
    return settings.own_context and not settings.agent_files


def lacks_own_context(settings: Settings, tree: Path) -> bool:
    if not wants_own_context(settings):
        return False
    patterns = AGENTS[settings.agent].config_files.context
    globs = (pattern[1:] if pattern.startswith("/") else f"**/{pattern}" for pattern in patterns)
    return not any(_holds_text(path) for glob in globs for path in tree.glob(glob))


def _holds_text(path: Path) -> bool:
    files = path.rglob("*.md") if path.is_dir() else [path]
    return any(file.is_file() and file.read_bytes().strip() for file in files)


_KEPT_STDERR = limits.MIB
_LONGEST_KEY = 16_384
_PATHS_NAMED = 10


def session_name() -> str:
    """Starts with the time, so that a run's sessions list in order."""
    return f"{datetime.now(UTC):%Y-%m-%dT%H-%M-%S-%f}Z_{uuid.uuid4().hex[:8]}.jsonl"


@dataclass(frozen=True)
class Attempt:
    """`files` has the patch only for a result."""

    record: Try
    files: dict[str, bytes]
    configuration: Configuration | None = None
    course: Course = Course.RETRY
    rate_limited: bool = False

    @property
    def is_result(self) -> bool:
        return self.course is Course.RESULT

    @property
    def fatal(self) -> str | None:
        """Why no other attempt should be made, of any run."""
        return self.record.detail if self.course is Course.STOP else None


@dataclass(frozen=True)
class AttemptJob:
    arm: str
    run_id: str
    number: int
    tries: ClassVar[int] = 1

    def run(self, context: JobContext) -> Attempt:
        return _redacted(_attempt(context, self), context, self.arm)

    def lost(self, worker: str) -> Attempt:
        """It may have been paid for, so it counts as an attempt, which produced nothing."""
        detail = f"the worker {worker} was lost"
        record = Try(session=session_name(), ended="harness_error", detail=detail, worker=worker)
        return Attempt(record, {f"{layout.SESSIONS}/{record.session}": b""})


@dataclass
class _Findings:
    """Filled as the attempt goes, so that what it spent is known whatever fails afterwards."""

    secrets: Secrets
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


def _attempt(context: JobContext, job: AttemptJob) -> Attempt:
    arm, start = context.workload.arms[job.arm], context.starts[job.arm]
    found = _Findings(known_secrets() - start.public)
    try:
        outcome = _work(context, job, found)
    # One broken run must not cost the matrix, and must never pass for a result. A stop is no Exception.
    except Exception as error:  # noqa: BLE001
        outcome = broken_by(error)
    # On a full disk the agent's own writes failed, so what it left is not what it meant.
    if found.disk_was_full or _is_full(context.scratch):
        outcome = full_disk(context.workdir)
    files = {
        f"{layout.SESSIONS}/{found.session_name}": found.session,
        layout.PROMPT: arm.files[PROMPT].data,
        layout.RESPONSE: encode(found.transcript.response),
    }
    if found.patch is not None and outcome.course is Course.RESULT:
        files[layout.PATCH] = found.patch
    if found.stderr and outcome.ended != "finished":
        files[layout.stderr_of(found.session_name)] = found.stderr
    clean = {name: found.secrets.mask(data) for name, data in files.items()}
    found.masked |= clean != files or found.secrets.mask_text(outcome.problem) != outcome.problem
    usage, rates = estimate(found.transcript, arm.settings, context.workload.prices)
    record = Try(
        session=found.session_name,
        ended=outcome.ended,
        detail=outcome.detail(found.secrets),
        usage=usage,
        rates=rates,
        duration=round(found.duration, 2),
        waited=round(found.delay.seconds, 2),
        worker=context.worker,
        refused=[one_line(found.secrets.mask_text(request), 300) for request in found.refused],
    )
    fault = found.transcript.fault
    rate_limited = found.delay.rate_limited or (fault is not None and fault.cause is Cause.RATE_LIMIT)
    return Attempt(record, clean, _configuration(context, arm, found), outcome.course, rate_limited)


def _redacted(attempt: Attempt, context: JobContext, arm: str) -> Attempt:
    """An account is no secret, so the patch keeps it. Paths stay too, since validators read them in sessions."""
    redaction = Redaction.here(context, arm, seen_in=attempt.files.values())
    said = {name: data for name, data in attempt.files.items() if name not in (layout.PATCH, layout.PROMPT)}
    files = attempt.files | {name: redaction.file(data) for name, data in said.items()}
    detail = redaction.message(attempt.record.detail)
    configuration = attempt.configuration and attempt.configuration.but(
        masked=attempt.configuration.masked or shows_a_mask(encode(detail), *said.values()),
        places=redaction.places.found_in(encode(detail), *files.values()).names,
    )
    return replace(
        attempt, record=attempt.record.but(detail=detail), files=files, configuration=configuration
    )


def _work(context: JobContext, job: AttemptJob, found: _Findings) -> Outcome:
    arm, start = context.workload.arms[job.arm], context.starts[job.arm]
    settings, agent = arm.settings, AGENTS[arm.settings.agent]
    with context.job_scratch() as folder, start.tree(folder / "repo") as tree:
        found.no_context = lacks_own_context(settings, tree.path)
        call = context.call(arm, folder, job.run_id if job.number == 1 else f"{job.run_id}-{job.number}")
        emit(AgentStarted(job.run_id, Glimpse(context, call)))
        finished = context.start(
            call, agent.invoke(call), context.workload.timeout, lambda: emit(RateLimited(job.run_id))
        )
        found.delay = finished.delay
        found.duration, found.refused = finished.duration, finished.traffic.refused
        found.secrets |= known_secrets() - start.public  # A login may have been renewed meanwhile.
        found.disk_was_full = _is_full(
            context.scratch
        )  # Asked before its folder is cleared, which frees some.
        found.stderr = _stderr(call, finished, found.secrets)
        found.session, found.transcript = read_call(call, finished)
        if wrong := mismatch(found.transcript, settings.model, settings.alias, settings.thinking):
            return Outcome(Course.STOP, "harness_error", wrong)
        if (outcome := outcome_of(finished, found.transcript)).course is Course.RESULT:
            start.skills.take_back(call.scratch / SKILLS, tree.path)
            captured, found.ignored = start.capture(tree, found.secrets)
            found.left_out = sorted(captured.left_out)[:_PATHS_NAMED]
            found.patch, found.masked = captured.patch, captured.masked
        return outcome


def _is_full(folder: Path) -> bool:
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize < limits.MIB or bool(disk.f_files and not disk.f_favail)


def _stderr(call: Call, finished: Finished, secrets: Secrets) -> bytes:
    """All of it, or its end, less the first bytes of that, which may be part of a key."""
    path = finished.stderr
    if not path.resolve().is_relative_to(call.scratch) or not path.is_file():
        return b""
    if path.stat().st_size <= _KEPT_STDERR:
        return path.read_bytes()
    return secrets.mask(tail(path, _KEPT_STDERR))[_LONGEST_KEY:]


def read_call(call: Call, finished: Finished) -> tuple[bytes, Transcript]:
    """The session of a call that has ended, as bytes and as read."""
    path: Path | None = AGENTS[call.arm.settings.agent].session(call, finished)
    if path is None:
        return b"", Transcript()
    # A sandboxed agent could otherwise have the harness archive a file that it cannot read itself.
    if not path.resolve().is_relative_to(call.scratch) or not path.is_file():
        raise Refusal("the session is not a file of the agent's own")
    if path.stat().st_size > limits.SESSION:
        raise Refusal(limits.exceeded("the session", limits.SESSION))
    transcript = read_session(path)
    return path.read_bytes(), transcript


def _shown(names: Sequence[str], secrets: Secrets) -> list[str]:
    """The first few names, fit for a row. They come from the agent's own text."""
    return sorted({one_line(secrets.mask_text(name), 100) for name in names})[:_PATHS_NAMED]


def _configuration(context: JobContext, arm: Arm, found: _Findings) -> Configuration:
    settings, start = arm.settings, context.starts[arm.key]
    said_to_have_failed = found.transcript.failed_servers
    return Configuration(
        cell=arm.cell,
        task=arm.task,
        repo=settings.repo,
        etalon=settings.etalon,
        etalon_commit=settings.commit,
        agent=settings.agent,
        agent_version=context.programs[settings.agent].version,
        provider=settings.provider,
        model=settings.model,
        model_id=found.transcript.model,
        thinking=settings.thinking,
        isolation=context.isolation.name,
        toolchain=context.workload.toolchain,
        network="provider" if context.isolation.network.is_closed else None,
        allow=sorted(set(map(str, context.isolation.network.allow))),
        injected=sorted(name for name, blob in start.recipe.injected.items() if blob),
        given=sorted(start.recipe.given),
        agents={name: each.model_dump() for name, each in settings.subagents.items()},
        extensions=[each.model_dump(exclude_none=True) for each in settings.extensions],
        ignored=[found.secrets.mask_text(name) for name in found.ignored],
        left_out=[one_line(found.secrets.mask_text(name), 200) for name in found.left_out],
        missing_commands=_shown(commands_not_found(found.transcript, found.stderr), found.secrets),
        failed_servers=_shown(
            [*context.failed_servers.get(arm.key, ()), *said_to_have_failed], found.secrets
        ),
        masked=found.masked,
        no_context=found.no_context,
        not_secret=sorted(map(fingerprint, start.public.values)),
    )
