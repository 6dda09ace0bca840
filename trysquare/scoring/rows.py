"""From answers to a row. Live scoring and re-scoring both come through here, so they cannot disagree."""

from collections.abc import Mapping, Sequence
from typing import Any

from trysquare.archive.records import Row
from trysquare.scenario.load import Scenario
from trysquare.scenario.validators import FREE_MODES, Validator
from trysquare.scoring.answer import Answer
from trysquare.usage import Usage


def is_outdated(row: Row, validator: Validator, scenario: Scenario) -> bool:
    """Whether a result lacks this validator's answer as it now stands."""
    if row.task not in scenario.tasks or not row.is_result:
        return False
    digest = row.scored_by.get(validator.name)
    # Where an answer has no digest, a script's is free to check. A judge's was paid for, and stands.
    trusted = digest is None and validator.mode == "judge"
    return not _has_answered(row.metrics, row.unjudged, validator) or not (
        trusted or digest == validator.digest(scenario.tasks[row.task])
    )


def scored(row: Row, scenario: Scenario, answers: Mapping[str, Answer], paid: Sequence[str] = ()) -> Row:
    """The row with these validators' answers in place of their earlier ones.

    Scripts always run together. `paid` names metrics from judges and forms that are no longer declared.
    """
    ran = [each for each in scenario.validators if each.name in answers]
    owner = {metric: each.name for each in scenario.validators for metric in each.metrics}
    scripts_ran = any(each.mode in FREE_MODES for each in ran)

    def merged(old: Mapping[str, Any], part: str) -> dict[str, Any]:
        kept = {
            name: value
            for name, value in old.items()
            if (owner[name] not in answers if name in owner else name in paid or not scripts_ran)
        }
        given = ((each.name, *item) for each in ran for item in getattr(answers[each.name], part).items())
        # An undeclared metric is stored, and never takes the place of a declared one.
        fresh = {name: value for by, name, value in given if owner.get(name, by) == by}
        return dict(sorted((kept | fresh).items(), key=lambda item: item[0] not in owner))

    metrics, unjudged = merged(row.metrics, "metrics"), merged(row.unjudged, "unjudged")
    automatic = scenario.of_mode(*FREE_MODES, "judge")
    failures = _failures(row, automatic, answers)
    awaited = [
        each.name
        for each in automatic
        if each.name not in failures and not _has_answered(metrics, unjudged, each)
    ]
    if row.state == "valid" and not row.has_run_record:  # Nothing tells which validators it was asked of.
        awaited = []
    problems = failures | dict.fromkeys(awaited, "it has not scored this run")
    task = scenario.tasks[row.task]
    if scripts_ran:
        row = row.but(
            passed_on_retry=any(answer.passed_on_retry for answer in answers.values()),
            missing_packages=[name for answer in answers.values() for name in answer.missing_packages],
        )
    return row.but(
        metrics=metrics,
        reasons=merged(row.reasons, "reasons"),
        unjudged=unjudged,
        failures=failures,
        scored_by=row.scored_by | {each.name: each.digest(task) for each in ran},
        judge_usage=sum((answer.usage for answer in answers.values()), Usage()) + row.judge_usage,
        masked=row.masked or any(answer.masked for answer in answers.values()),
        state="validator_failed" if failures else "unscored" if awaited else "valid",
        detail="; ".join(f"validator {name}: {why}" for name, why in problems.items()),
    )


def _failures(row: Row, validators: Sequence[Validator], answers: Mapping[str, Answer]) -> dict[str, str]:
    """A validator that did not run again keeps its earlier failure."""
    latest = row.failures | {name: answer.failure or "" for name, answer in answers.items()}
    return {each.name: latest[each.name] for each in validators if latest.get(each.name)}


def _has_answered(metrics: Mapping[str, Any], unjudged: Mapping[str, str], validator: Validator) -> bool:
    return all(metrics.get(name) is not None or name in unjudged for name in validator.metrics)
