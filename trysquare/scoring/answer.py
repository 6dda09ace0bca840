"""What a validator is given about a run, what it answers, and how answers become the run's row.

Live scoring and re-scoring both come through `scored`, so they cannot disagree.
"""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trysquare.agents.sessions import UnknownFormat, read_session
from trysquare.agents.transcript import Transcript
from trysquare.archive import layout
from trysquare.archive.files import damaged, encode, read_json
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row, State
from trysquare.errors import Refusal
from trysquare.execution.machine import Machine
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
            problem = "null or not finite" if name in metrics else "missing"
            return Answer(failure=f'the metric "{name}" is {problem}')
    reasons = {name: str(text) for name, text in reasons.items() if text}
    unjudged = {name: str(why or "") for name, why in unjudged.items()}
    return Answer(metrics, reasons, unjudged)


def _finite(text: str) -> float | None:
    return float(text) if math.isfinite(float(text)) else None


def with_traffic(answer: Answer, validator: str, traffic: Traffic) -> Answer:
    """Lists what a closed sandbox refused at the end of the validator's log. A failure of the proxy is no score."""
    log = f"{layout.VALIDATION}/{validator}.stderr"
    text = answer.files.get(log) or b""
    for request in traffic.refused:
        text += encode(f"The sandbox refused {request}\n")
    answer = replace(answer, files=answer.files | {log: text or None})
    if traffic.failure:
        return Answer(failure=traffic.problem, usage=answer.usage, files=answer.files)
    return answer


@dataclass(frozen=True)
class Evidence:
    """What a run left, which is all that scoring it needs besides its starting point."""

    prompt: bytes
    response: bytes
    diff: bytes
    sessions: dict[str, bytes]
    """The kept attempt's, by its file name."""
    ignored: tuple[str, ...] = ()
    """The first paths that it wrote and that its patch leaves out, as git ignores them. A folder ends in a slash."""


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
    folder = matrix.run_path(run)
    kept = matrix.sessions(run)[-1:]
    if not (folder / layout.PATCH).exists() or (matrix.rows[run].has_run_record and not kept):
        raise damaged(folder, f"its {layout.PATCH} or its session is missing")
    prompt, response = matrix.texts(run)
    sessions = {path.name: path.read_bytes() for path in kept}
    ignored = tuple(matrix.configuration(run).ignored)
    return Evidence(prompt, response, (folder / layout.PATCH).read_bytes(), sessions, ignored)


def read_transcript(machine: Machine, evidence: Evidence) -> Transcript | None:
    """The run's session. One that is absent, empty or damaged tells nothing, which is not doing nothing."""
    with machine.job_scratch() as folder:
        for name, session in evidence.sessions.items():
            (folder / name).write_bytes(session)
            try:
                transcript = read_session(folder / name)
            except UnknownFormat:  # Another machine may know its agent, so this is no fact of the run.
                raise
            except Refusal:
                return None
            return transcript if transcript.events else None
    return None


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


def is_outdated(row: Row, validator: Validator, tasks: CheckedTasks) -> bool:
    """Whether a result lacks this validator's answer as it now stands."""
    if row.task not in tasks or not row.is_result:
        return False
    if not _has_answered(row, validator):
        return True
    digest = row.scored_by.get(validator.name)
    if digest is None:
        # Where an answer has no digest, a script's is free to check. A judge's was paid for, and stands.
        return validator.cost is not Cost.TOKENS
    return digest != validator.digest(tasks[row.task])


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
    ran = [validator for validator in validators if validator.name in answers]
    scripts_ran = any(validator.cost is Cost.FREE for validator in ran)
    owner: dict[str, str] = {}
    for validator in validators:
        owner |= dict.fromkeys(validator.metrics, validator.name)

    def still_stands(metric: str) -> bool:
        if metric in owner:
            return owner[metric] not in answers
        return metric in paid or not scripts_ran

    def merged(part: str) -> dict[str, Any]:
        values = {metric: value for metric, value in getattr(row, part).items() if still_stands(metric)}
        for validator in ran:
            for metric, value in getattr(answers[validator.name], part).items():
                # An undeclared metric is stored, and never takes the place of a declared one.
                if metric not in owner or owner[metric] == validator.name:
                    values[metric] = value
        declared_first = sorted(values.items(), key=lambda item: item[0] not in owner)
        return dict(declared_first)

    usage, masked, passed_on_retry = Usage(), row.masked, False
    missing_packages = []
    for answer in answers.values():
        usage += answer.usage
        masked |= answer.masked
        passed_on_retry |= answer.passed_on_retry
        missing_packages += answer.missing_packages
    scored_by = dict(row.scored_by)
    for validator in ran:
        scored_by[validator.name] = validator.digest(task)
    fresh = row.but(
        metrics=merged("metrics"),
        reasons=merged("reasons"),
        unjudged=merged("unjudged"),
        scored_by=scored_by,
        judge_usage=usage + row.judge_usage,
        masked=masked,
    )
    if scripts_ran:
        fresh = fresh.but(passed_on_retry=passed_on_retry, missing_packages=missing_packages)
    return _with_state(fresh, validators, answers)


def _with_state(row: Row, validators: Sequence[Validator], answers: Mapping[str, Answer]) -> Row:
    """The row with the validators that failed or that it awaits. One that did not run again keeps its failure."""
    # Nothing tells which validators were asked about a valid run that has no record.
    awaits_none = row.state == "valid" and not row.has_run_record
    failures, awaited = {}, {}
    for validator in validators:
        if validator.cost is Cost.PERSON:
            continue
        name = validator.name
        failure = answers[name].failure if name in answers else row.failures.get(name)
        if failure:
            failures[name] = failure
        elif not (awaits_none or _has_answered(row, validator)):
            awaited[name] = "it has not scored this run"
    state: State = "valid"
    if failures:
        state = "validator_failed"
    elif awaited:
        state = "unscored"
    problems = [f"validator {name}: {why}" for name, why in (failures | awaited).items()]
    return row.but(failures=failures, state=state, detail="; ".join(problems))


def _has_answered(row: Row, validator: Validator) -> bool:
    return all(row.metrics.get(name) is not None or name in row.unjudged for name in validator.metrics)
