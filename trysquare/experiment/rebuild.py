"""`trysquare rebuild`: the archive repairs a matrix, and what that leaves unscored is scored for free."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trysquare.agents.registry import known_secrets
from trysquare.analysis.status import mixed_sandboxes, withheld
from trysquare.analysis.stops import declare_rule
from trysquare.archive import inputs, layout
from trysquare.archive.files import locked
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Judging, Row
from trysquare.archive.recovery import DamagedMatrix, RunFiles, first_readable, transcript_of
from trysquare.archive.repair import Repair
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.execution.pricing import priced
from trysquare.experiment.conclude import conclude, record_stops
from trysquare.experiment.rescore import Scripts, rescore
from trysquare.experiment.resolve import resolve_archived
from trysquare.experiment.task_checks import as_scored
from trysquare.scenario.load import ResolvedScenario, Scenario
from trysquare.scenario.validators import Cost, Validator
from trysquare.scoring.answer import Answer, is_outdated, parse_answer, scored

_UNKNOWN = "unknown"
"""It stands for the digest of a validator that is no longer at hand."""


def rebuild(path: Path, scenario: Scenario) -> None:
    with locked(path):
        scenario = resolve_archived(scenario, path)
        damaged = DamagedMatrix(path)
        answers, rule = _ArchivedAnswers(scenario, damaged), partial(declare_rule, inputs.design_of(scenario))
        store = Repair(scenario, damaged, answers.added_to, rule).carry_out()
        record_stops(store)
        matrix = store.matrix
        mixed = mixed_sandboxes(matrix)
        if mixed:
            inputs.keep_design(store, scenario, known_secrets())
            store.unpublish()
            raise Refusal(mixed)
        if not _needs_scoring(matrix, scenario):
            if inputs.as_designed(store, scenario, known_secrets()).complete:
                conclude(store, scenario)
            else:
                inputs.keep_design(store, scenario, known_secrets())
                note(withheld(store.matrix) or "")
            return
    rescore(scenario, path, None, scripts=Scripts.OUTDATED)


def _needs_scoring(matrix: Matrix, scenario: ResolvedScenario) -> bool:
    tasks = as_scored(scenario, matrix)
    for row in matrix.rows.values():
        if row.state == "valid" and not row.has_run_record:  # Nothing tells which validators scored it.
            continue
        if any(is_outdated(row, validator, tasks) for validator in scenario.free_validators):
            return True
    return False


@dataclass(frozen=True)
class _ArchivedAnswers:
    """The validators' answers in the runs' folders. A recovered row takes them, so that no judge is paid again."""

    scenario: Scenario
    matrix: DamagedMatrix

    def added_to(self, row: Row, files: RunFiles) -> Row:
        """The row with the answers that it lacks or contradicts."""
        if not row.is_result or row.task not in self.scenario.tasks:
            return row
        answers, digests = {}, dict(row.scored_by)
        for validator in self.scenario.validators:
            if validator.name in row.failures:
                continue
            stem = f"{layout.VALIDATION}/{validator.name}"
            answer = parse_answer(files.get(f"{stem}.json", b""), ())
            if answer.failure or _reflects(row, answer, validator):
                continue
            session = files.get(f"{stem}/session.jsonl")
            if session and validator.name not in row.scored_by:
                judging = first_readable(files.get(f"{stem}/context.json"), Judging)
                usage = priced(transcript_of(session), judging.rates if judging else {})
                answer = replace(answer, usage=usage)
            answers[validator.name] = answer
            digests[validator.name] = self._digest(validator, row)
        if not answers:
            return row
        known = {name: digest for name, digest in digests.items() if digest}
        row = scored(row, self.scenario.validators, self.scenario.tasks[row.task], answers)
        return row.but(scored_by=known if row.has_run_record else {})

    def _digest(self, validator: Validator, row: Row) -> str:
        """A free validator gets none, and scores again. Any other is known by what the archive kept of it."""
        if validator.cost is Cost.FREE:
            return ""
        path = self.matrix.path / layout.VALIDATORS / validator.name / "rubric.md"
        rubric = path.read_text("utf-8") if path.exists() else ""
        # A task's expectations are kept nowhere apart, so they may have changed since.
        has_expectations = validator.cost is Cost.TOKENS and self.scenario.tasks[row.task].expectations
        if rubric != validator.rubric or has_expectations:
            return _UNKNOWN
        for archived in self.matrix.design.validators if self.matrix.design else ():
            is_same_model = (archived.provider, archived.model) == (validator.provider, validator.model)
            if archived.name == validator.name and not is_same_model:
                return _UNKNOWN
        return validator.digest(self.scenario.tasks[row.task])


def _reflects(row: Row, answer: Answer, validator: Validator) -> bool:
    """True if the row already holds what the validator answered."""
    if row.state != "valid" and validator.name not in row.scored_by:
        return False
    given = answer.metrics.keys() & validator.metrics
    return all(row.metrics.get(name) == answer.metrics[name] for name in given)
