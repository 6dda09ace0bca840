"""One validator's answer about one run."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trysquare.archive import layout
from trysquare.archive.files import damaged, encode, read_json
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.providers.proxy.policy import Traffic
from trysquare.scenario.scorers import cost_of
from trysquare.scenario.task import CheckedTasks, Task
from trysquare.scenario.validators import Cost, Validator
from trysquare.text import one_line
from trysquare.usage import Usage


@dataclass(frozen=True)
class Answer:
    """With a `failure` it has no metric: a validator that could not judge never yields a verdict."""

    metrics: dict[str, Any] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    unjudged: dict[str, str] = field(default_factory=dict)
    failure: str | None = None
    usage: Usage = field(default_factory=Usage)
    masked: bool = False
    files: dict[str, bytes | None] = field(default_factory=dict)
    """What to archive, by path in the run's folder."""
    passed_on_retry: bool = False
    missing_packages: list[str] = field(default_factory=list)

    def as_json(self) -> dict[str, Any]:
        return {"metrics": self.metrics, "reasons": self.reasons, "unjudged": self.unjudged}


def parse_answer(output: bytes, declared: Sequence[str]) -> Answer:
    try:
        # NaN and the infinities are no JSON, and no metric: they are kept as null.
        given = json.loads(output, parse_constant=lambda _: None, parse_float=_finite)
    except (ValueError, RecursionError):
        printed = one_line(output[:400].decode(errors="replace"), 80)
        return Answer(failure=f"its output is not one JSON object: {printed or 'it printed nothing'}")
    if not isinstance(given, dict) or not isinstance(given.get("metrics"), dict):
        return Answer(failure='its output has no "metrics" object')
    reasons, unjudged = given.get("reasons") or {}, given.get("unjudged") or {}
    if not (isinstance(reasons, dict) and isinstance(unjudged, dict)):
        return Answer(failure='its "reasons" and "unjudged" must be objects that map a metric to a sentence')
    metrics = {name: value for name, value in given["metrics"].items() if name not in unjudged}
    for name in declared:
        if name not in unjudged and metrics.get(name) is None:
            return Answer(
                failure=f'the metric "{name}" is {"null or not finite" if name in metrics else "missing"}'
            )
    return Answer(metrics, _sentences(reasons), {name: str(why or "") for name, why in unjudged.items()})


def _finite(text: str) -> float | None:
    return float(text) if math.isfinite(float(text)) else None


def _sentences(given: dict[str, Any]) -> dict[str, str]:
    return {name: str(text) for name, text in given.items() if text}


def with_traffic(answer: Answer, validator: str, traffic: Traffic) -> Answer:
    """Lists what a closed sandbox refused at the end of the validator's log. A failure of the proxy is no score."""
    log = f"{layout.VALIDATION}/{validator}.stderr"
    lines = "".join(f"The sandbox refused {request}\n" for request in traffic.refused)
    answer = replace(
        answer, files=answer.files | {log: (answer.files.get(log) or b"") + encode(lines) or None}
    )
    if traffic.failure:
        return Answer(failure=traffic.problem, usage=answer.usage, files=answer.files)
    return answer


# MERGED What a run left, which is all that scoring it needs besides its starting point.


@dataclass(frozen=True)
class Evidence:
    prompt: bytes
    response: bytes
    diff: bytes
    sessions: dict[str, bytes]
    """The kept attempt's, by its file name."""


@dataclass(frozen=True)
class Submission:
    """A run as validators get it."""

    arm: str
    run: str
    repetition: int
    evidence: Evidence


def submission_of(matrix: Matrix, row: Row) -> Submission:
    return Submission(row.arm, row.id, row.repetition, evidence_of(matrix, row.id))


def evidence_of(matrix: Matrix, run: str) -> Evidence:
    folder, kept = matrix.run_path(run), matrix.sessions(run)[-1:]
    if not (folder / layout.PATCH).exists() or (matrix.rows[run].has_run_record and not kept):
        raise damaged(folder, f"its {layout.PATCH} or its session is missing")
    prompt, response = matrix.texts(run)
    return Evidence(
        prompt, response, (folder / layout.PATCH).read_bytes(), {p.name: p.read_bytes() for p in kept}
    )


def archived_metrics(matrix: Matrix, run: str, *costs: Cost) -> dict[str, dict[str, object]]:
    """The metrics in each archived answer of the validators of these costs, by validator."""
    # A copy made on macOS may put a `._name` beside each file.
    paths = sorted((matrix.run_path(run) / layout.VALIDATION).glob("[!.]*.json"))
    metrics = {}
    for cost in costs:
        for path in paths:
            if cost_of(path.stem) is not cost:
                continue
            answer = read_json(path)
            if isinstance(answer, dict) and isinstance(answer.get("metrics"), dict):
                metrics[path.stem] = answer["metrics"]
    return metrics


# MERGED From answers to a row. Live scoring and re-scoring both come through here, so they cannot disagree.


def is_outdated(row: Row, validator: Validator, tasks: CheckedTasks) -> bool:
    """Whether a result lacks this validator's answer as it now stands."""
    if row.task not in tasks or not row.is_result:
        return False
    digest = row.scored_by.get(validator.name)
    # Where an answer has no digest, a script's is free to check. A judge's was paid for, and stands.
    trusted = digest is None and validator.cost is Cost.TOKENS
    return not _has_answered(row.metrics, row.unjudged, validator) or not (
        trusted or digest == validator.digest(tasks[row.task])
    )


def scored(
    row: Row,
    validators: Sequence[Validator],
    task: Task,
    answers: Mapping[str, Answer],
    paid: Sequence[str] = (),
) -> Row:
    """The row with these validators' answers in place of their earlier ones.

    Scripts always run together. `paid` names metrics from judges and forms that are no longer declared.
    """
    ran = [each for each in validators if each.name in answers]
    owner = {metric: each.name for each in validators for metric in each.metrics}
    scripts_ran = any(each.cost is Cost.FREE for each in ran)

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
    automatic = [each for each in validators if each.cost is not Cost.PERSON]
    failures = _failures(row, automatic, answers)
    awaited = [
        each.name
        for each in automatic
        if each.name not in failures and not _has_answered(metrics, unjudged, each)
    ]
    if row.state == "valid" and not row.has_run_record:  # Nothing tells which validators it was asked of.
        awaited = []
    problems = failures | dict.fromkeys(awaited, "it has not scored this run")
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
