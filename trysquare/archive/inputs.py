"""`inputs/`: the scenario, its tasks and all that reached the agent, so that a matrix's folder stands alone."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from trysquare.archive import formats, layout
from trysquare.archive.commands import origin_record
from trysquare.archive.files import read_json, read_record, to_json
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import (
    ArmRecord,
    Design,
    PromptLabel,
    Row,
    SolutionRecord,
    StoredChecks,
    ValidatorRecord,
)
from trysquare.archive.store import Store
from trysquare.errors import Refusal
from trysquare.masking import Secrets
from trysquare.masking.secrets import masked_as_before
from trysquare.scenario.arm import AGENT_FILES, Arm
from trysquare.scenario.load import ResolvedScenario, Scenario
from trysquare.scenario.task import Check, Task
from trysquare.scenario.validators import Validator
from trysquare.text import slug

_PATCH, _SOLUTION, _CHECK, _PROMPT_LABEL = "solution.patch", "solution.json", "check.json", "prompt.json"
_CHECKS = TypeAdapter(Check)


def masked_input(store: Store, name: str, data: bytes, secrets: Secrets) -> bytes:
    """Masks a file as the matrix, or the one that it extends, already has it: a teammate knows other secrets."""
    sources = [store.path.parent / carry.source for carry in reversed(store.ledger.carried)]
    for matrix in (store.path, *sources):
        if (matrix / name).is_file():
            return masked_as_before((matrix / name).read_bytes(), data, secrets)
    return masked_as_before(b"", data, secrets)


# The design and the validators.


def design_of(scenario: Scenario) -> Design:
    verdict, defaults = scenario.verdict, scenario.config.defaults
    validators = []
    for validator in scenario.validators:
        task_checks = {}
        for task in scenario.tasks.values():
            replaced = [metric for metric in validator.metrics if metric in task.overrides]
            if replaced:
                task_checks[str(task.name)] = _stored_checks(validator, task, replaced)
        validators.append(
            ValidatorRecord(
                name=validator.name,
                mode=validator.mode,
                metrics=list(validator.metrics),
                pieces=list(validator.pieces),
                provider=validator.provider,
                model=validator.model,
                checks=_stored_checks(validator, Task(None), validator.metrics),
                task_checks=task_checks,
                unchecked=validator.settings.unchecked,
            )
        )
    return Design(
        title=scenario.title,
        cells=scenario.cells,
        validators=validators,
        criterion=verdict.criterion,
        reference=scenario.reference,
        validity=verdict.validity,
        draws=verdict.draws or defaults.draws,
        seed=defaults.seed if verdict.seed is None else verdict.seed,
        over=verdict.over,
        better=verdict.better,
        margin=verdict.margin,
        at_least=verdict.marks,
        grid=scenario.grid,
        stop_early=scenario.protocol.stop_early,
    )


def _stored_checks(validator: Validator, task: Task, names: Sequence[str]) -> StoredChecks:
    stored = {}
    for name, check in validator.checks_on(task).items():
        if name in names:
            stored[name] = check.model_dump(exclude_none=True)
    return stored


def design_for(matrix: Matrix, scenario: ResolvedScenario) -> Design:
    """The scenario's design, as far as it holds for what this matrix has measured."""
    design = design_of(scenario)
    if matrix.design is None:
        return design
    if design.reference not in matrix.cells:  # A smaller matrix, from before that cell.
        design = design.but(reference=matrix.design.reference)
    # Until `--rejudge`, the scores are the earlier judge's, and the matrix must go on naming that one.
    # So it is with checks, until they score again.
    earlier = {validator.name: validator for validator in matrix.design.validators}
    changed = changed_judges(matrix, scenario) + _changed_checks(matrix, scenario)
    validators = []
    for validator in design.validators:
        if validator.name in changed and validator.name in earlier:
            validators.append(earlier[validator.name].but(metrics=validator.metrics))
        else:
            validators.append(validator)
    return design.but(validators=validators)


def as_designed(store: Store, scenario: ResolvedScenario, secrets: Secrets) -> Matrix:
    """The matrix as it will read after `keep_design`, which lets a report fail before anything is written."""
    unmasked = to_json(design_for(store.matrix, scenario))
    design = masked_input(store, layout.DESIGN, unmasked, secrets)
    hypothesis = masked_input(store, layout.HYPOTHESIS, scenario.hypothesis.encode(), secrets)
    return store.matrix.with_design(Design.model_validate_json(design), hypothesis.decode())


def keep_design(store: Store, scenario: ResolvedScenario, secrets: Secrets) -> None:
    """Writes the design. The scenario file is written only while it describes the cells that were measured."""
    matrix, designed = store.matrix, as_designed(store, scenario, secrets)
    files = {
        layout.DESIGN: to_json(designed.design),
        layout.HYPOTHESIS: designed.hypothesis.encode() or None,
        layout.ORIGIN: origin_record(scenario, store.path),
    }
    if not any(has_changed(matrix, arm) for arm in scenario.arms if arm.key in matrix.arms):
        files[layout.SCENARIO] = masked_input(store, layout.SCENARIO, scenario.text.encode(), secrets)
    if matrix.design and matrix.design != designed.design:
        store.unpublish()
    store.write(files)
    if store.ledger.stops:  # The design decides whether they hold, and so whether the matrix is complete.
        store.keep_stops(store.ledger.stops)


def changed_judges(matrix: Matrix, scenario: Scenario) -> list[str]:
    """The judges that are no longer the ones that scored the matrix."""
    return [judge.name for judge in scenario.judges if _has_changed_on_a_task(matrix, scenario, judge)]


def _changed_checks(matrix: Matrix, scenario: Scenario) -> list[str]:
    """The validators whose checks are no longer those that scored the matrix."""
    with_checks = [validator for validator in scenario.validators if validator.settings.checks]
    return [
        validator.name for validator in with_checks if _has_changed_on_a_task(matrix, scenario, validator)
    ]


def _has_changed_on_a_task(matrix: Matrix, scenario: Scenario, validator: Validator) -> bool:
    """A task has a say in the digest, by its own checks or its expectations."""
    for name, task in scenario.tasks.items():
        if _scored_otherwise((row for row in matrix.valid if row.task == name), validator, task):
            return True
    return False


def changed_forms(matrix: Matrix, scenario: Scenario) -> list[str]:
    """The forms whose rubric or pieces are no longer those that their metrics were answered under."""
    changed = []
    for form in scenario.forms:
        answered = [row for row in matrix.rows.values() if row.metrics.keys() & form.metrics]
        if _scored_otherwise(answered, form):
            changed.append(form.name)
    return changed


def _scored_otherwise(rows: Iterable[Row], validator: Validator, task: Task | None = None) -> bool:
    digest = validator.digest(task or Task(None))
    return any(row.scored_by.get(validator.name, digest) != digest for row in rows)


def keep_validators(
    store: Store, scenario: Scenario, secrets: Secrets, validators: Iterable[Validator]
) -> None:
    """Writes the validators' files. The rubric of a judge or a form stays the one that was answered under."""
    matrix = store.matrix
    changed = changed_judges(matrix, scenario) + changed_forms(matrix, scenario)
    for validator in validators:
        if validator.name in changed:
            continue
        folder, files = f"{layout.VALIDATORS}/{validator.name}", {}
        for name, blob in validator.files.items():
            files[name] = masked_input(store, f"{folder}/{name}", blob.data, secrets)
        if validator.rubric:
            rubric = validator.rubric.encode()
            files["rubric.md"] = masked_input(store, f"{folder}/rubric.md", rubric, secrets)
        store.replace_folder(folder, files)


# The arms.


def has_changed(matrix: Matrix, arm: Arm) -> bool:
    """True if an arm of the scenario is no longer what the matrix holds, taking its commits as recorded."""
    pinned = arm.pinned_like(matrix.arms[arm.key].settings)
    return bool(matrix.measured_arm(arm.key).changes_in(pinned))


def keep_etalons(store: Store, tracked: Mapping[str, Sequence[str]], secrets: Secrets) -> None:
    """Writes the paths at each commit, which every run's archived context refers to."""
    for commit, paths in tracked.items():
        store.write({layout.files_at(commit): secrets.mask(to_json(paths))})


def keep_arm(store: Store, arm: Arm, secrets: Secrets) -> None:
    stored = stored_names(arm)
    folder = formats.arm_folder(store.path, arm.cell, arm.task)
    beside, links = {}, []
    for name, blob in arm.files.items():
        if name in stored:
            path = f"{layout.AGENT_FILES}/{stored[name]}"
            store.write({path: masked_input(store, path, blob.data, secrets)})
            if blob.is_link:
                links.append(name)
        else:
            beside[name] = masked_input(store, f"{folder}/{name}", blob.data, secrets)
    record = ArmRecord(
        cell=arm.cell,
        task=arm.task,
        settings=arm.settings,
        parts=arm.parts,
        files=sorted(beside),
        executable=sorted(arm.executable),
        stored=stored,
        links=links,
    )
    store.replace_folder(folder, beside | {layout.ARM: to_json(record)})


def stored_names(arm: Arm) -> dict[str, str]:
    """For each agent file of an arm, its name in `inputs/agent_files/`, where arms share it.

    The names start with a digest. Under their own names, an archive that is committed would add context files
    and skills to the very repository that it measures.
    """
    names = {}
    for name, blob in arm.files.items():
        if name.startswith(AGENT_FILES):
            line_ends = "-crlf" if b"\r\n" in blob.data else ""  # The digest does not tell them apart.
            names[name] = f"{blob.digest}{line_ends}-{slug(posixpath.basename(name))}"
    return names


def archived_paths(arm: Arm) -> list[str]:
    """Where a matrix holds each file of an arm."""
    folder, stored = layout.arm_folder(arm.cell, arm.task), stored_names(arm)
    paths = []
    for name in arm.files:
        paths.append(f"{layout.AGENT_FILES}/{stored[name]}" if name in stored else f"{folder}/{name}")
    return paths


def drop_unused_agent_files(store: Store) -> None:
    """Removes the agent files of cells that have been measured again with others."""
    folder = store.path / layout.AGENT_FILES
    if not folder.is_dir():
        return
    used: set[str] = set()
    for record in store.matrix.arms.values():
        used.update(record.stored.values())
    for path in sorted(folder.iterdir()):
        if path.name not in used:
            store.write({f"{layout.AGENT_FILES}/{path.name}": None})


# The tasks: their solutions, their checks, and who wrote their prompts.


def keep_solutions(store: Store, tasks: Iterable[Task], secrets: Secrets) -> None:
    """Writes each task's solution and check. A task whose patch or check is not at hand keeps the one it has."""
    for task in tasks:
        folder = layout.task_folder(task.name)
        patch, solution = f"{folder}/{_PATCH}", f"{folder}/{_SOLUTION}"
        if task.solution is None:
            store.write({patch: None, solution: None})
        elif task.solution.patch:
            record = SolutionRecord(name=task.solution.name, commit=task.solution.commit)
            masked = masked_input(store, patch, task.solution.patch.data, secrets)
            store.write({patch: masked, solution: to_json(record)})
        if task.check:
            store.write({f"{folder}/{_CHECK}": spell_check(task.check)})


def solution_path(matrix: Path, task: str | None) -> Path:
    return matrix / layout.task_folder(task) / _PATCH


def solution_patch(matrix: Path, task: str | None) -> bytes | None:
    """The patch from the etalon to the solution, tests included."""
    path = solution_path(matrix, task)
    return path.read_bytes() if path.is_file() else None


def solution_of(matrix: Path, task: str | None) -> SolutionRecord | None:
    try:
        return read_record(matrix / layout.task_folder(task) / _SOLUTION, SolutionRecord)
    except Refusal:
        return None


def check_of(matrix: Path, task: str | None) -> Check | None:
    return read_check(matrix / layout.task_folder(task) / _CHECK)


def read_check(path: Path) -> Check | None:
    """A check that is damaged counts as absent, since it can be worked out again for free."""
    try:
        return _CHECKS.validate_python(read_json(path))
    except (Refusal, ValidationError):
        return None


def spell_check(check: Check) -> bytes:
    return to_json(asdict(check))


def keep_prompt_labels(store: Store, tasks: Iterable[Task], secrets: Secrets) -> None:
    for task in tasks:
        name = f"{layout.task_folder(task.name)}/{_PROMPT_LABEL}"
        if task.prompt_from or task.flags:
            label = to_json(PromptLabel(prompt_from=task.prompt_from, flags=task.flags))
            store.write({name: masked_input(store, name, label, secrets)})
        else:
            store.write({name: None})


def prompt_label_of(matrix: Path, task: str | None) -> PromptLabel | None:
    try:
        return read_record(matrix / layout.task_folder(task) / _PROMPT_LABEL, PromptLabel)
    except Refusal:
        return None
