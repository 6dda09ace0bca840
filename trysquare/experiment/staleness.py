"""Tells whether a matrix still holds what its scenario describes. The gate and the site ask this the same way."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Literal

from trysquare.analysis.report import Objection, ScenarioCheck
from trysquare.analysis.setups import unseen_changes
from trysquare.archive import inputs, layout, stops
from trysquare.archive.commands import (
    Origin,
    matrix_command,
    overwrite_flags,
    recorded_origin,
    scenario_if_found,
    timeout_flag,
)
from trysquare.archive.matrix import Matrix
from trysquare.command_lines import command_line
from trysquare.errors import Refusal
from trysquare.experiment.pins import pin
from trysquare.experiment.resolve import resolve
from trysquare.experiment.task_checks import as_scored
from trysquare.scenario.arm import Arm
from trysquare.scenario.config import Config
from trysquare.scenario.load import ResolvedScenario, Scenario, load_scenario
from trysquare.scoring.answer import is_outdated
from trysquare.text import first_few
from trysquare.workspace.repository import Repository
from trysquare.workspace.sources import Sources, Unreachable, asking_remotes_once, is_commit_id

_VERDICT_KEYS = (
    "criterion",
    "reference",
    "validity",
    "draws",
    "seed",
    "over",
    "better",
    "margin",
    "at_least",
)


def check_scenario(matrix: Matrix, given: Scenario | Origin) -> ScenarioCheck | None:
    """Compares a matrix with its scenario. It returns None if the scenario is nowhere to be found."""
    try:
        scenario = find_scenario(matrix, given)
    except Refusal as refusal:
        return _failed_check(matrix, "its scenario cannot be read", refusal)
    with asking_remotes_once():
        return _check_against(matrix, scenario) if scenario else None


def find_scenario(matrix: Matrix, given: Scenario | Origin) -> Scenario | None:
    """An origin that names no file stands for the scenario that the matrix recorded, or else one nearby."""
    if isinstance(given, Scenario):
        return given
    recorded = None if given.scenario else recorded_origin(matrix.path)
    if recorded and recorded.scenario:
        scenario = load_scenario(recorded.scenario, given.config or recorded.config)
        # With another model or etalon it measures another matrix now, and this one is history.
        sizes = layout.matrices_of(matrix.path.resolve().parent, scenario)
        return scenario if matrix.path.resolve() in sizes.values() else None
    return scenario_if_found(matrix.path, given.scenario, given.config)


def _check_against(matrix: Matrix, declared: Scenario) -> ScenarioCheck:
    """It fetches from a repository that is a URL, since only the remote knows where a branch is now."""
    try:
        baseline = matrix.arms_of(matrix.baseline_rows)
        scenario = resolve(declared, online=True, matrices=[matrix.path], baseline=baseline)
        without_source = [arm for arm in scenario.arms if arm.key in scenario.missing_sources]
        for arm in without_source:
            if _may_have_moved_remotely(scenario, arm):
                raise scenario.missing_sources[arm.key]
        objections = (
            *_Changes(matrix, scenario).objections(),
            *_moved_remote_branches(scenario.config, without_source),
        )
    except (Refusal, OSError) as error:
        return _failed_check(matrix, "what its scenario names cannot be read or fetched", error)
    return ScenarioCheck(
        cells=tuple(scenario.cells),
        objections=objections,
        unseen_changes=unseen_changes(scenario.arms, scenario.reference),
        without_source=tuple(dict.fromkeys(arm.cell for arm in without_source)),
    )


def _failed_check(matrix: Matrix, cause: str, error: Exception) -> ScenarioCheck:
    objection = Objection("unchecked", f"The matrix may be stale: {cause}.", detail=str(error))
    return ScenarioCheck(cells=tuple(matrix.design.cells if matrix.design else ()), objections=(objection,))


def _may_have_moved_remotely(scenario: Scenario, arm: Arm) -> bool:
    """A local source that is gone holds no newer files. One that cannot be reached may well."""
    source = arm.settings.agent_files
    if source and source.ref and is_commit_id(source.ref):
        return False
    if source and source.folder and not scenario.path_of(source.folder).is_dir():
        return False
    return scenario.config.source("repos", arm.settings.repo).kind == "url"


def _moved_remote_branches(config: Config, without_source: list[Arm]) -> Iterator[Objection]:
    """A fresh clone has no branch `pr`, but its `origin/pr` shows whether that has moved."""
    arm_of_each_cell = {(arm.cell, arm.settings.repo): arm for arm in without_source}
    for (cell, repo), arm in arm_of_each_cell.items():
        measured, source = arm.settings.agent_files, config.source("repos", repo)
        if not (measured and measured.ref and source.kind == "local" and Path(source.location).is_dir()):
            continue
        clone = Repository(Path(source.location))
        remote_branch = f"origin/{measured.ref}"
        if clone.commit(f"refs/remotes/{remote_branch}") not in (None, measured.commit):
            create = command_line("git", "branch", measured.ref, remote_branch)
            yield Objection(
                "unchecked",
                f"The matrix may be stale: {remote_branch} is not the commit that was measured.",
                f"In the repository, `{create}` lets the gate compare its agent files.",
                cell,
            )


class _Changes:
    """Each way in which the scenario has moved on since the matrix was measured, with its fix."""

    def __init__(self, matrix: Matrix, scenario: ResolvedScenario) -> None:
        self._matrix = matrix
        self._scenario = scenario

    def objections(self) -> Iterator[Objection]:
        yield from self._of_arms()
        yield from self._of_remote_tags()
        yield from self._of_the_agent()
        yield from self._of_the_baseline()
        yield from self._of_validators()
        yield from self._of_the_verdict()

    def _of_arms(self) -> Iterator[Objection]:
        measured = self._matrix
        unmeasured: dict[str, list[str]] = {}
        changed: dict[tuple[str, str], list[str]] = {}
        arms = pin(self._scenario, [measured], online=False, kept=measured.arms.values())
        for key, arm in arms.items():
            if key not in measured.measured_arms or key in measured.ledger.stale:
                unmeasured.setdefault(arm.cell, []).append(key)
                continue
            changes = measured.measured_arms[key].changes_in(self._with_short_paths(arm))
            if changes:
                changed.setdefault((arm.cell, "; ".join(changes)), []).append(key)
        # A launch refuses while any changed arm is left, so one command replaces them all.
        outdated = list(chain.from_iterable(changed.values()))
        flags = overwrite_flags(outdated) or ["--resume"]
        run = self._command("run", *timeout_flag(measured.ledger), *flags)
        fix = f"`{run}` measures what is out of date."
        for (cell, change), keys in changed.items():
            yield _stale(f"in {_quoted(keys)}, {change}", fix, cell)
        for cell, keys in unmeasured.items():
            verb = "has" if len(keys) == 1 else "have"
            yield _stale(f"{_quoted(keys)} {verb} not been measured", fix, cell)

    def _of_remote_tags(self) -> Iterator[Objection]:
        """A launch keeps the tag that it fetched first, so `pin` does not see one that moved at its URL."""
        config, sources = self._scenario.config, Sources(self._scenario.config.workdir)
        measured_on = {}
        for arm in self._scenario.arms:
            record = self._matrix.arms.get(arm.key)
            if record and record.settings.etalon == arm.settings.etalon:
                measured_on[arm.settings.repo, arm.settings.etalon] = record.settings.commit
        for (repo, tag), commit in measured_on.items():
            source = config.source("repos", repo)
            if source.kind != "url":
                continue
            try:
                now = sources.any_ref(source, tag)
            except Unreachable:
                continue  # A tag is meant to stay, so being offline is no reason to doubt it.
            if now != commit:
                yield _stale(f'the tag "{tag}" was {commit} and is {now}', "Restore it, or use a new tag.")

    def _of_the_agent(self) -> Iterator[Objection]:
        agent = self._scenario.agent
        measured = self._matrix.ledger.agents.get(agent.name, agent.version)
        if agent.version and measured != agent.version:
            own = {arm.cell for arm in self._matrix.arms.values() if arm.settings.version}
            cells = [cell for cell in self._matrix.cells if cell not in own]
            if not cells:  # It was the judge's version.
                return
            flags = overwrite_flags(cells) if own or self._matrix.ledger.baseline else ["--overwrite"]
            fix = f"`{self._command('run', *flags)}` measures {agent.version}."
            yield _stale(f"agent.version was {measured} and is {agent.version}", fix)

    def _of_the_baseline(self) -> Iterator[Objection]:
        ledger, protocol = self._matrix.ledger, self._scenario.protocol
        record, declared = ledger.baseline, protocol.reference_repetitions
        resume = self._command("run", *timeout_flag(ledger), "--resume")
        if record is None or declared is None:
            if record or declared:
                change = "is gone" if record else "is new"
                yield _stale(f"protocol.reference_repetitions {change}", f"`{resume}` says what that takes.")
            return
        if record.repetitions < protocol.baseline_size(ledger.overrides.get("repetitions")):
            change = f"protocol.reference_repetitions was {record.repetitions} and is {declared}"
            yield _stale(change, f"`{resume}` measures the rest.")
        if record.days != protocol.baseline_days:
            change = f"protocol.baseline_days was {record.days} and is {protocol.baseline_days}"
            yield _stale(change, f"`{resume}` applies it for free.")

    def _of_validators(self) -> Iterator[Objection]:
        matrix, scenario = self._matrix, self._scenario
        scored = [row for row in matrix.rows.values() if row.cell in scenario.cells and row.scored_by]
        tasks = as_scored(scenario, matrix)
        for script in scenario.free_validators:
            outdated = [row.cell for row in scored if is_outdated(row, script, tasks)]
            for cell in dict.fromkeys(outdated):
                fix = f"`{self._command('replay', '--rescore')}` scores again for free."
                yield _stale(f"the {script.name} has changed", fix, cell)
        for judge in inputs.changed_judges(matrix, scenario):
            fix = f"`{self._command('replay', '--rejudge')}` pays for the new one."
            yield _stale(f"the {judge} has changed", fix)
        for form in inputs.changed_forms(matrix, scenario):
            yield _stale(f"the {form} has changed since it was answered", "Restore its rubric and pieces.")

    def _of_the_verdict(self) -> Iterator[Objection]:
        declared = inputs.design_of(self._scenario)
        matrix = self._matrix
        fix = f"`{self._command('render')}` applies it for free."
        voids = stops.what_voids_the_rule(matrix.ledger, declared, matrix.rows.values())
        if voids and not matrix.uncontrolled:
            resume = self._command("run", *timeout_flag(matrix.ledger), "--resume")
            fix = (
                f"Its looks hold only as they were declared, so undo the change. Or `{resume}` measures every "
                "repetition, and its error rate is then not controlled."
            )
        for key in _VERDICT_KEYS:
            if getattr(declared, key) != getattr(matrix.design, key, None):
                yield _stale(f"verdict.{key} has changed", fix)
        if matrix.ledger.stop_rule and matrix.design and declared.stop_early != matrix.design.stop_early:
            yield _stale("protocol.stop_early has changed", fix)

    def _command(self, verb: Literal["run", "render", "replay"], *flags: str) -> str:
        return matrix_command(verb, self._matrix.path, *flags, scenario=self._scenario)

    def _with_short_paths(self, arm: Arm) -> Arm:
        """What changed may be published, so its files are named without their place on this machine."""
        folder = self._scenario.path.resolve().parent
        files = dict(arm.files)
        for name, blob in arm.files.items():
            if blob.origin:
                is_inside = blob.origin.is_relative_to(folder)
                short = blob.origin.relative_to(folder) if is_inside else Path(blob.origin.name)
                files[name] = replace(blob, origin=short)
        return replace(arm, files=files)


def _stale(change: str, fix: str, cell: str | None = None) -> Objection:
    return Objection("stale", f"The matrix is stale: {change}.", fix, cell)


def _quoted(keys: list[str]) -> str:
    return first_few([f'"{key}"' for key in keys])
