"""One attempt: a fresh tree, the agent, then what it left."""

import os
import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from trysquare import limits
from trysquare.agents.protocol import Call
from trysquare.agents.registry import AGENTS, known_secrets
from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import Transcript
from trysquare.archive import layout
from trysquare.archive.files import encode
from trysquare.archive.records import Configuration, Try
from trysquare.errors import Refusal
from trysquare.jobs.identity import mismatch
from trysquare.jobs.kit import Attempt, AttemptJob
from trysquare.jobs.machine import Machine
from trysquare.jobs.outcome import Course, Outcome, broken_by, full_disk, outcome_of
from trysquare.masking import Secrets, fingerprint
from trysquare.process.supervisor import Finished, tail
from trysquare.scenario.arm import PROMPT, SKILLS, Arm
from trysquare.text import one_line

_KEPT_STDERR = limits.MIB
_LONGEST_KEY = 16_384
_PATHS_NAMED = 10


def session_name() -> str:
    """Starts with the time, so that a run's sessions list in order."""
    return f"{datetime.now(UTC):%Y-%m-%dT%H-%M-%S-%f}Z_{uuid.uuid4().hex[:8]}.jsonl"


@dataclass
class _Findings:
    """Filled as the attempt goes, so that what it spent is known whatever fails afterwards."""

    secrets: Secrets
    session_name: str = field(default_factory=session_name)
    session: bytes = b""
    stderr: bytes = b""
    transcript: Transcript = field(default_factory=Transcript)
    duration: float = 0
    patch: bytes | None = None
    ignored: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    masked: bool = False
    disk_was_full: bool = False


def run_attempt(machine: Machine, job: AttemptJob) -> Attempt:
    arm, start = machine.kit.arms[job.arm], machine.starts[job.arm]
    found = _Findings(known_secrets() - start.public)
    try:
        outcome = _work(machine, job, found)
    # One broken run must not cost the matrix, and must never pass for a result. A stop is no Exception.
    except Exception as error:  # noqa: BLE001
        outcome = broken_by(error)
    # On a full disk the agent's own writes failed, so what it left is not what it meant.
    if found.disk_was_full or _is_full(machine.home):
        outcome = full_disk(machine.home.parents[1])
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
    record = Try(
        session=found.session_name,
        ended=outcome.ended,
        detail=outcome.detail(found.secrets),
        usage=found.transcript.usage,
        duration=round(found.duration, 2),
    )
    return Attempt(record, clean, _configuration(machine, arm, found), outcome.course)


def _work(machine: Machine, job: AttemptJob, found: _Findings) -> Outcome:
    arm, start = machine.kit.arms[job.arm], machine.starts[job.arm]
    settings, agent = arm.settings, AGENTS[arm.settings.agent]
    with machine.room() as folder, start.tree(folder / "repo") as tree:
        call = machine.call(arm, folder, job.run if job.number == 1 else f"{job.run}-{job.number}")
        finished = machine.start(call, agent.invoke(call), machine.kit.timeout)
        found.duration = finished.duration
        found.secrets |= known_secrets() - start.public  # A login may have been renewed meanwhile.
        found.disk_was_full = _is_full(machine.home)  # Asked before the room is cleared, which frees some.
        found.stderr = _stderr(call, finished, found.secrets)
        found.session, found.transcript = read_call(call, finished)
        if wrong := mismatch(found.transcript, settings.model, settings.alias, settings.thinking):
            return Outcome(Course.STOP, "harness_error", wrong)
        if (outcome := outcome_of(finished, found.transcript)).course is Course.RESULT:
            start.skills.take_back(call.room / SKILLS, tree.path)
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
    if not path.resolve().is_relative_to(call.room) or not path.is_file():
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
    if not path.resolve().is_relative_to(call.room) or not path.is_file():
        raise Refusal("the session is not a file of the agent's own")
    if path.stat().st_size > limits.SESSION:
        raise Refusal(limits.exceeded("the session", limits.SESSION))
    transcript = read_session(path)
    return path.read_bytes(), transcript


def _configuration(machine: Machine, arm: Arm, found: _Findings) -> Configuration:
    settings, start = arm.settings, machine.starts[arm.key]
    return Configuration(
        cell=arm.cell,
        task=arm.task,
        repo=settings.repo,
        etalon=settings.etalon,
        etalon_commit=settings.commit,
        agent=settings.agent,
        agent_version=machine.programs[settings.agent].version,
        provider=settings.provider,
        model=settings.model,
        model_id=found.transcript.model,
        thinking=settings.thinking,
        isolation="bwrap" if machine.sandbox else "none",
        injected=sorted(name for name, blob in start.recipe.injected.items() if blob),
        given=sorted(start.recipe.given),
        agents={name: each.model_dump() for name, each in settings.subagents.items()},
        extensions=[each.model_dump(exclude_none=True) for each in settings.extensions],
        ignored=[found.secrets.mask_text(name) for name in found.ignored],
        left_out=[one_line(found.secrets.mask_text(name), 200) for name in found.left_out],
        masked=found.masked,
        not_secret=sorted(map(fingerprint, start.public.values)),
    )
