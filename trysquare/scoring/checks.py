"""The checks validator. It reads a run's session and patch, and rebuilds its tree only for `passes`."""

import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import asdict, replace

from trysquare.analysis.checks import Evidence, Finding, judge_check
from trysquare.archive import layout
from trysquare.archive.files import encode, to_json
from trysquare.archive.runs import deleted_in, paths_in
from trysquare.assay import runners
from trysquare.assay.activity import Activity
from trysquare.assay.metric import MachineFault
from trysquare.execution.attempt import said_not_found
from trysquare.execution.context import JobContext
from trysquare.globs import Dialect, matches_any
from trysquare.providers.proxy.policy import Traffic
from trysquare.scenario.checks import Check
from trysquare.scenario.materials import split_command
from trysquare.scenario.task import Task
from trysquare.scenario.validators import Validator
from trysquare.scoring.answer import Answer, Submission, read_transcript, with_traffic
from trysquare.scoring.tests.bench import Bench, Change, Patch, turn
from trysquare.scoring.tests.runner import TestBed, TestRun
from trysquare.scoring.tests.settings import added_dependencies
from trysquare.text import one_line
from trysquare.workspace.overlay import files_in, lines_changed, read_entries, without_folders

_KEPT_OUTPUT = 8 * 1024
# How the harness, bubblewrap, Python and `npx` say that they have no such program to start.
_CANNOT_START = re.compile(
    r"^(?:cannot run |bwrap: execvp |\S*python[\d.]*: No module named |npm (?:error|ERR!) could not determine exec).*",
    re.MULTILINE,
)


def run_checks(context: JobContext, submission: Submission, validator: Validator) -> Answer:
    task = context.workload.tasks[context.workload.arms[submission.arm].task]
    checks = validator.checks_on(task)
    commands: list[str] = []
    for check in checks.values():
        commands += check.commands
    stem = f"{layout.VALIDATION}/{validator.name}"
    files: dict[str, bytes | None] = {f"{stem}/{layout.PLACES}": None, f"{stem}.stderr": None}
    try:
        tried = _try_commands(context, submission, validator, dict.fromkeys(commands))
    except MachineFault as fault:
        return Answer(failure=str(fault), files=files)

    transcript = read_transcript(context.machine, submission.evidence)
    patch = _own_work(context, submission, task)
    evidence = Evidence(
        activity=Activity(transcript, deleted=deleted_in(patch)) if transcript else None,
        patch=patch,
        passes={command: finding for command, (finding, _) in tried.items()},
        mask=context.etalons.secrets(submission.arm).mask_text,
    )
    metrics, reasons, unjudged, places = {}, {}, {}, {}
    for name, check in checks.items():
        ignored = _ignored_and_named(check, submission.evidence.ignored, task)
        finding = judge_check(check, replace(evidence, patch=patch + ignored) if ignored else evidence)
        if finding.value is None:
            unjudged[name] = finding.reason
        else:
            metrics[name], reasons[name] = finding.value, finding.reason
        if finding.place:
            places[name] = asdict(finding.place)

    log = ""
    refused: list[str] = []
    for command, (_, test_run) in tried.items():
        refused += test_run.refused
        if not test_run.exited_with_0:
            log += f"$ {command}\n{runners.timeless(test_run.output[-_KEPT_OUTPUT:]).strip()}\n"
    files[f"{stem}/{layout.PLACES}"] = to_json(places) if places else None
    files[f"{stem}.stderr"] = encode(log)
    return with_traffic(Answer(metrics, reasons, unjudged, files=files), validator.name, Traffic(refused))


def _own_work(context: JobContext, submission: Submission, task: Task) -> bytes:
    """The run's patch, less the task's artefacts and what was written in the cell's skills."""
    patch = without_folders(submission.evidence.diff, context.etalons.starts[submission.arm].skills.folders)
    kept = []
    for part in files_in(patch):
        if not any(matches_any(path, task.artefacts, Dialect.FNMATCH) for path in paths_in(part)):
            kept.append(part)
    return b"".join(kept)


def _ignored_and_named(check: Check, ignored: Iterable[str], task: Task) -> bytes:
    """A patch's headers for the ignored files that a run wrote, and that a check singles out.

    So `never_changed = ".env"` sees a new `.env`, and `never_changed = "tests/**"` sees no `tests/__pycache__/`.
    """
    globs = check.named_by("changed", "never_changed")
    headers = ""
    for path in ignored:
        if "\n" in path or matches_any(path.rstrip("/"), task.artefacts, Dialect.FNMATCH):
            continue
        file = f"{path}*" if path.endswith("/") else path
        neighbour = posixpath.join(posixpath.dirname(path.rstrip("/")), "*")
        if any(matches_any(file, [glob]) and not matches_any(neighbour, [glob]) for glob in globs):
            headers += f"diff --git a/{file} b/{file}\n"
    return encode(headers)


def _try_commands(
    context: JobContext, submission: Submission, validator: Validator, commands: Collection[str]
) -> dict[str, tuple[Finding, TestRun]]:
    """Runs each command of `passes` on the run's tree. None finds what another has left there."""
    if not commands:
        return {}
    task = context.workload.tasks[context.workload.arms[submission.arm].task]
    timeout = validator.timeout or context.workload.timeout
    tried = {}
    with context.machine.job_scratch() as folder:
        bed = TestBed(context, submission.arm, task, folder / "repo", timeout)
        with Bench(bed, context.etalons.starts[submission.arm].tree) as bench:
            change = _change_of(bench, submission.evidence.diff)
            for command in commands:
                as_tests = Task(task.name, test_command=split_command(command), path=task.path)
                bench.bed = replace(bed, task=as_tests)
                tried[command] = _try_command(bench, change, f"`{one_line(command, 200)}`")
    return tried


def _change_of(bench: Bench, diff: bytes) -> Change:
    patch = Patch(diff, tuple(lines_changed(diff, bench.tree())))
    before = read_entries(bench.tree(), patch.paths)
    after = read_entries(bench.tree(patch), patch.paths)
    return Change({}, patch, added_dependencies(before, after))


def _try_command(bench: Bench, change: Change, shown: str) -> tuple[Finding, TestRun]:
    """A failure counts if it comes again with the machine to itself, as that of a test does.

    A command that gives no answer is the run's failure only if it gives one without the run's patch.
    """
    machine = bench.bed.context.machine
    with turn(machine, alone=False):
        test_run = bench.test(change)
    if test_run.exited_with_0:
        return Finding(True, f"{shown} passed"), test_run

    bench.tree()  # It may cost a set-up, which nobody else should wait for.
    with turn(machine, alone=True):
        test_run = bench.test(change)
        if test_run.exited_with_0:
            return Finding(True, f"{shown} failed at first, and passed when run alone"), test_run
        obstacle = _obstacle(test_run)
        if not obstacle:
            ending = f"{shown} failed: {test_run.reported[0].message}"
            last_line = one_line(runners.timeless(runners.last_line(test_run.output)), 200)
            return Finding(False, f"{ending} ({last_line})" if last_line else ending), test_run
        control = bench.test(Change({}))

    if control.was_spoilt:
        raise MachineFault(f"{shown} gave no answer, even without the run's patch: {control.problem}")
    if _obstacle(control):
        return Finding(
            None, f"{shown} gives no answer, with or without the run's patch: {obstacle}"
        ), test_run
    return Finding(False, f"{shown} gives an answer only without the run's patch: {obstacle}"), test_run


def _obstacle(test_run: TestRun) -> str:
    """What kept a command from starting or from ending. It is empty for one that simply passed or failed."""
    if test_run.exited_with_0:
        return ""
    if test_run.problem:
        return test_run.problem
    cannot_start = _CANNOT_START.search(test_run.output)
    if cannot_start:
        return one_line(cannot_start[0], 200)
    missing = said_not_found(test_run.output)
    if missing:
        return f"{one_line(min(missing), 200)} was not found"
    if test_run.missing_packages:
        return f"{one_line(test_run.missing_packages[0], 200)} could not be installed"
    if test_run.refused:
        return f"the sandbox refused {one_line(test_run.refused[0], 200)}"
    return ""
