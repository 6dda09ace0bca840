"""`inputs/`: the scenario and all that reached the agent, so that a matrix's folder stands alone."""

from collections.abc import Iterable, Mapping, Sequence

from trysquare.archive import layout
from trysquare.archive.agent_files import stored_names
from trysquare.archive.files import to_json
from trysquare.archive.locate import origin_record
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import ArmRecord, Design, Row, Scorer
from trysquare.archive.snapshot import MeasuredArm
from trysquare.archive.store import Store
from trysquare.masking import Secrets
from trysquare.masking.secrets import masked_as_before
from trysquare.scenario.arm import Arm
from trysquare.scenario.load import Scenario
from trysquare.scenario.task import Task
from trysquare.scenario.validators import Validator


def design_of(scenario: Scenario) -> Design:
    verdict, defaults = scenario.verdict, scenario.config.defaults
    return Design(
        title=scenario.title,
        cells=scenario.cells,
        validators=[
            Scorer(
                name=v.name,
                mode=v.mode,
                metrics=[*v.metrics],
                pieces=[*v.pieces],
                provider=v.provider,
                model=v.model,
            )
            for v in scenario.validators
        ],
        criterion=verdict.criterion,
        reference=scenario.reference,
        validity=verdict.validity,
        draws=verdict.draws or defaults.draws,
        seed=defaults.seed if verdict.seed is None else verdict.seed,
        over=verdict.over,
        better=verdict.better,
        margin=verdict.margin,
        grid=scenario.grid,
    )


def design_for(matrix: Matrix, scenario: Scenario) -> Design:
    """The scenario's design, as far as it holds for what this matrix has measured."""
    design = design_of(scenario)
    if matrix.design and design.reference not in matrix.cells:  # A smaller matrix, from before that cell.
        design = design.but(reference=matrix.design.reference)
    # Until `--rejudge`, the scores are the earlier judge's, and the matrix must go on naming that one.
    earlier = {each.name: each for each in (matrix.design.validators if matrix.design else ())}
    changed = changed_judges(matrix, scenario)
    return design.but(
        validators=[
            earlier.get(each.name, each).but(metrics=each.metrics) if each.name in changed else each
            for each in design.validators
        ]
    )


def as_designed(store: Store, scenario: Scenario, secrets: Secrets) -> Matrix:
    """The matrix as it will read after `keep_design`, which lets a report fail before anything is written."""
    unmasked = to_json(design_for(store.matrix, scenario))
    design = masked_input(store, layout.DESIGN, unmasked, secrets)
    hypothesis = masked_input(store, layout.HYPOTHESIS, scenario.hypothesis.encode(), secrets)
    return store.matrix.with_design(Design.model_validate_json(design), hypothesis.decode())


def keep_design(store: Store, scenario: Scenario, secrets: Secrets) -> None:
    """The scenario file is kept only while it describes the cells that were measured."""
    matrix, designed = store.matrix, as_designed(store, scenario, secrets)
    files = {layout.DESIGN: to_json(designed.design), layout.HYPOTHESIS: designed.hypothesis.encode() or None}
    files[layout.ORIGIN] = origin_record(scenario, store.path)
    if not any(has_changed(matrix, arm) for arm in scenario.arms if arm.key in matrix.arms):
        files[layout.SCENARIO] = masked_input(store, layout.SCENARIO, scenario.text.encode(), secrets)
    if matrix.design and matrix.design != designed.design:
        store.unpublish()
    store.write(files)


def has_changed(matrix: Matrix, arm: Arm) -> bool:
    """Whether an arm of the scenario is no longer what the matrix holds, taking its commits as recorded."""
    pinned = arm.pinned_like(matrix.arms[arm.key].settings)
    return bool(MeasuredArm.of(matrix, arm.key).changes_in(pinned))


def changed_judges(matrix: Matrix, scenario: Scenario) -> list[str]:
    """The judges that are no longer the ones that scored the matrix."""
    judged = [row for row in matrix.rows.values() if row.state == "valid"]
    return [each.name for each in scenario.of_mode("judge") if _scored_otherwise(judged, each)]


def changed_forms(matrix: Matrix, scenario: Scenario) -> list[str]:
    """The forms whose rubric or pieces are no longer those that their metrics were answered under."""
    return [
        form.name
        for form in scenario.forms
        if _scored_otherwise((row for row in matrix.rows.values() if row.metrics.keys() & form.metrics), form)
    ]


def _scored_otherwise(rows: Iterable[Row], validator: Validator) -> bool:
    digest = validator.digest(Task(None))
    return any(row.scored_by.get(validator.name, digest) != digest for row in rows)


def keep_validators(store: Store, scenario: Scenario, secrets: Secrets, modes: Iterable[str]) -> None:
    """The archived rubric of a judge or a form stays the one that was answered under."""
    changed = changed_judges(matrix := store.matrix, scenario) + changed_forms(matrix, scenario)
    for validator in (each for each in scenario.of_mode(*modes) if each.name not in changed):
        files = {name: blob.data for name, blob in validator.files.items()}
        if validator.rubric:
            files["rubric.md"] = validator.rubric.encode()
        folder = f"{layout.VALIDATORS}/{validator.name}"
        masked = {
            name: masked_input(store, f"{folder}/{name}", data, secrets) for name, data in files.items()
        }
        store.replace_folder(folder, masked)


def keep_etalons(store: Store, tracked: Mapping[str, Sequence[str]], secrets: Secrets) -> None:
    """The paths at each commit, which every run's archived context refers to."""
    store.write({layout.files_at(commit): secrets.mask(to_json(paths)) for commit, paths in tracked.items()})


def keep_arm(store: Store, arm: Arm, secrets: Secrets) -> None:
    stored = stored_names(arm)
    beside = {name: blob for name, blob in arm.files.items() if name not in stored}
    record = ArmRecord(
        cell=arm.cell,
        task=arm.task,
        settings=arm.settings,
        parts=arm.parts,
        files=sorted(beside),
        executable=sorted(arm.executable),
        stored=stored,
        links=[name for name in stored if arm.files[name].is_link],
    )
    for name, stored_name in stored.items():
        path = f"{layout.AGENT_FILES}/{stored_name}"
        store.write({path: masked_input(store, path, arm.files[name].data, secrets)})
    folder = store.matrix.arm_folder(arm.cell, arm.task)
    files = {
        name: masked_input(store, f"{folder}/{name}", blob.data, secrets) for name, blob in beside.items()
    }
    store.replace_folder(folder, files | {"arm.json": to_json(record)})


def drop_unused_agent_files(store: Store) -> None:
    """Those of cells that have been measured again with others."""
    if (folder := store.path / layout.AGENT_FILES).is_dir():
        used = {name for record in store.matrix.arms.values() for name in record.stored.values()}
        unused = (path.name for path in folder.iterdir() if path.name not in used)
        store.write({f"{layout.AGENT_FILES}/{name}": None for name in unused})


def masked_input(store: Store, name: str, data: bytes, secrets: Secrets) -> bytes:
    """Masked as the matrix, or the one that it extends, already has it: a teammate knows other secrets."""
    matrices = [store.path, *(store.path.parent / carry.source for carry in reversed(store.ledger.carried))]
    archived = next((matrix / name for matrix in matrices if (matrix / name).is_file()), None)
    return masked_as_before(archived.read_bytes() if archived else b"", data, secrets)
