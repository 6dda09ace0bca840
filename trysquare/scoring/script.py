"""A script validator, on its own copy of the tree rebuilt from the starting point and the patch."""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from signal import Signals
from typing import Any

from trysquare import limits
from trysquare.archive import layout
from trysquare.archive.files import encode
from trysquare.assay.commands import NOTE_SIZE, is_full
from trysquare.errors import Refusal
from trysquare.execution.context import JobContext
from trysquare.execution.etalons import Etalons
from trysquare.execution.services import Step
from trysquare.process.scratch import private_temporary
from trysquare.process.supervisor import tail
from trysquare.sandbox import relay
from trysquare.sandbox.protocol import Egress, Mounts, Wrapper
from trysquare.scenario.arm import SERVICES, SKILLS, Arm, Blob
from trysquare.scenario.schema import ValidationTable
from trysquare.scenario.scorers import ScriptScorer, ScriptSource
from trysquare.scenario.validators import Validator
from trysquare.scoring.answer import Answer, Submission, parse_answer, with_traffic
from trysquare.scoring.tests.bench import turn
from trysquare.scoring.tests.protection import Protection
from trysquare.text import one_line
from trysquare.workspace.overlay import lay_over

_KEPT_STDERR = 64 * 1024
_FAULT_NOTE = "fault.txt"


def run_script(context: JobContext, submission: Submission, validator: Validator) -> Answer:
    # A script may run the tests too, so it keeps out of the way of a failure that is tried alone.
    with turn(context.machine, alone=False), context.machine.network.lease() as lease:
        answer = _run(context, submission, validator, lease.egress)
    return with_traffic(answer, validator.name, lease.traffic)


def _run(context: JobContext, submission: Submission, validator: Validator, egress: Egress | None) -> Answer:
    command = validator.root / validator.command
    argv = [sys.executable, "-B", str(command)] if command.suffix == ".py" else [str(command)]
    timeout = validator.timeout or context.workload.timeout
    with (
        context.machine.job_scratch() as folder,
        private_temporary(context.machine.scratch) as temporary,
        laid_out(context, submission, validator, folder, egress=egress) as handed,
        _beside_its_servers(context, submission, handed, temporary, egress),
    ):
        done = context.machine.run_validator(
            [*argv, str(folder / "context.json")], folder, temporary, timeout
        )
        places = {temporary: "$RUN/tmp", folder: "$RUN", context.machine.scratch: "$LAUNCH"}
        context.etalons.secrets(submission.arm).mask_logs(done.stdout, done.stderr)
        stderr = _without_scratch_paths(tail(done.stderr, _KEPT_STDERR), places)
        if fault := _fault(done.status, folder, temporary):
            answer = Answer(failure=fault)
        elif done.flooded:
            answer = Answer(failure=limits.exceeded("its output", limits.VALIDATOR_OUTPUT))
        elif done.status is None:
            answer = Answer(failure=f"it did not finish in {timeout} s")
        elif done.status:
            cause = _cause(stderr, validator) or "it printed no error"
            answer = Answer(failure=f"it exited with {done.status}: {cause}")
        elif edited := _edited(validator):
            answer = Answer(failure=f"{edited} was edited while it scored")
        else:
            answer = parse_answer(_without_scratch_paths(done.stdout.read_bytes(), places), validator.metrics)
        archived = {key: value for key, value in handed.items() if key not in ("sandbox", "fault")}
        archived["files"] = layout.files_at(context.workload.arms[submission.arm].settings.commit)
        kept = _without_scratch_paths(_context_json(archived), places)
    stem = f"{layout.VALIDATION}/{validator.name}"
    return replace(answer, files={f"{stem}/context.json": kept, f"{stem}.stderr": stderr or None})


@contextmanager
def _beside_its_servers(
    context: JobContext,
    submission: Submission,
    handed: dict[str, Any],
    temporary: Path,
    egress: Egress | None,
) -> Iterator[None]:
    """Starts the task's services, and has the validator run the agent's code in their sandbox."""
    arm, machine, tree = context.workload.arms[submission.arm], context.machine, Path(handed["repo"])
    if SERVICES not in arm.files:
        yield
        return
    env = machine.tool_environment(tree, context.workload.tasks[arm.task].path, temporary, egress)
    env["TMPDIR"] = str(temporary)
    step = Step(machine.sandbox_for(arm), env, tree, Mounts(temporary, writable=[str(tree)]), egress)
    with context.services.around(arm, step) as served:
        wrapper = Wrapper(prefix=served.relay(relay.OVERLAP), share=[], start=[], variables=[], env={})
        (tree.parent / "context.json").write_bytes(_context_json(handed | {"sandbox": wrapper}))
        yield


@contextmanager
def laid_out(
    context: JobContext,
    submission: Submission,
    validator: Validator,
    folder: Path,
    keep: bool = False,
    egress: Egress | None = None,
) -> Iterator[dict[str, Any]]:
    """Fills a folder with the run's tree, its texts, its session and the `context.json` that names them."""
    arm = context.workload.arms[submission.arm]
    task = context.workload.tasks[arm.task]
    start = context.etalons.starts[submission.arm]
    evidence = submission.evidence
    Blob(evidence.prompt).write(folder / layout.PROMPT)
    Blob(evidence.response).write(folder / layout.RESPONSE)
    for name, session in evidence.sessions.items():
        Blob(session).write(folder / "session" / name)
    Blob(b" " * NOTE_SIZE).write(folder / _FAULT_NOTE)
    with (
        start.tree(folder / "repo", keep) as tree,
        _etalon_for(validator, context.etalons, arm, folder / "etalon", keep),
        _solution_for(context, arm, folder, keep) as about_the_solution,
    ):
        try:
            changed = start.apply(tree, evidence.diff)
        except Refusal as error:
            raise Refusal(f"the run's patch does not apply to its starting point ({error})") from None
        start.skills.copy_out(tree.path, changed, folder / SKILLS)
        handed: dict[str, Any] = {
            "repo": str(tree.path),
            "etalon": {"tag": arm.settings.etalon, "checkout": str(folder / "etalon")},
            "prompt": str(folder / layout.PROMPT),
            "response": str(folder / layout.RESPONSE),
            "session": str(folder / "session"),
            "skills": str(folder / "skills"),
            "cell": arm.cell,
            "task": arm.task,
            "repetition": submission.repetition,
            "test_command": task.test_command or None,
            "prepare": task.prepare,
            "artefacts": task.artefacts,
            "data": task.data,
            "touched": start.skills.work_among(changed),
            "files": start.files,
            "given": sorted(start.recipe.given),
            "declared": validator.metrics,
            "fault": str(folder / _FAULT_NOTE),
        }
        if task.report:
            handed["report"] = task.report
        handed |= about_the_solution
        if wrapper := context.machine.sandbox_for(arm).wrapper(egress):
            handed["sandbox"] = wrapper
        if context.workload.toolchain or task.path:
            tools = context.machine.toolchain.environment({"PATH": os.environ.get("PATH", os.defpath)})
            handed["sandbox"] = {**(wrapper or {}), "tools": tools, "path": task.path}
        (folder / "context.json").write_bytes(_context_json(handed))
        yield handed


@contextmanager
def _etalon_for(validator: Validator, etalons: Etalons, arm: Arm, path: Path, keep: bool) -> Iterator[None]:
    """A copy of its own, unless only `assay` will open it, which never writes. A copy costs a scan of every file."""
    if keep or ScriptSource(validator.command, validator.files).may_write_in_checkout:
        with etalons.lend(arm, path, keep):
            yield
    else:
        path.symlink_to(etalons.starts[arm.key].recipe.checkout)
        yield


@contextmanager
def _solution_for(context: JobContext, arm: Arm, folder: Path, keep: bool) -> Iterator[dict[str, Any]]:
    """The context's keys for a task with a solution: a checkout of it, its patch, and its hidden files."""
    task = context.workload.tasks[arm.task]
    if not (task.solution and task.solution.patch):
        yield {}
        return
    protection = Protection(task, context.etalons.starts[arm.key], context.machine.scratch)
    patch = folder / "solution.patch"
    task.solution.patch.write(patch)
    with context.etalons.lend(arm, folder / "solution", keep) as checkout:
        lay_over(checkout.path, protection.solution)
        solution = {"name": task.solution.name, "checkout": str(checkout.path), "patch": str(patch)}
        command = protection.task_as_run.test_command
        yield {"solution": solution, "hidden": protection.hidden, "test_command": command or None}


def first_script(validators: Iterable[Validator]) -> Validator:
    """The validator to lay a run out for. Without a script, it is one that declares no metric."""
    for validator in validators:
        if isinstance(validator.scorer, ScriptScorer):
            return validator
    return Validator("script", ScriptScorer(), ValidationTable.model_construct(mode="script", metrics=[]))


def _context_json(handed: dict[str, Any]) -> bytes:
    """A line for each key. Indenting every file of a large repository costs more than a small validator."""
    lines = (f'  "{key}": {json.dumps(value, ensure_ascii=False)}' for key, value in handed.items())
    return encode("{\n" + ",\n".join(lines) + "\n}\n")


def _cause(stderr: bytes, validator: Validator) -> str:
    """Its last line and, after a traceback, the last place in the validator's own files."""
    text = stderr.decode(errors="replace").strip()
    place = ""
    for name, line in re.findall(rf'File "{re.escape(str(validator.root))}/(.*)", line (\d+)', text):
        if name in validator.files:
            place = f" ({name}, line {line})"
    return one_line(text.rpartition("\n")[2]) + place


def _fault(status: int | None, folder: Path, temporary: Path) -> str:
    """What the machine did to the validator or to its commands, which voids whatever it answered."""
    note = folder / _FAULT_NOTE
    noted = one_line(note.read_text("utf-8", errors="replace")) if note.is_file() else ""
    if noted:
        return noted
    if is_full(folder, temporary):
        return "the disk was full while it scored"
    if status and status < 0:
        with suppress(ValueError):
            return f"it was killed by {Signals(-status).name}"
        return f"it was killed by {-status}"
    return ""


def _without_scratch_paths(data: bytes, places: dict[Path, str]) -> bytes:
    """Scratch paths differ each time, and would make an unchanged score look changed to git."""
    for path, name in places.items():
        data = data.replace(os.fsencode(path), name.encode())
    return data


def _edited(validator: Validator) -> str | None:
    """It runs where it is, to find its neighbours, so an edit during a launch must not pass under the old digest."""
    for name, blob in validator.files.items():
        path = validator.root / name
        if not path.is_file() or path.read_bytes() != blob.data:
            return path.name
    return None
