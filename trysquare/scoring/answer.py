"""One validator's answer about one run."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trysquare.archive import layout
from trysquare.archive.files import encode
from trysquare.providers.proxy.policy import Traffic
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
