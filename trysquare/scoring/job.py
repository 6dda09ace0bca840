"""The one scoring path: a launch, a re-scoring and an audit all send this job."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

from trysquare.archive import layout
from trysquare.archive.files import encode, to_json
from trysquare.errors import Refusal
from trysquare.execution.context import JobContext, Redaction, shows_a_mask
from trysquare.scenario.validators import Validator
from trysquare.scoring.answer import Answer, Submission, parse_answer
from trysquare.text import one_line

Work = Callable[[JobContext, Submission, Validator], Answer]
"""The function that `Scorer.work` names. It scores one run, on this machine or on a worker."""


@dataclass(frozen=True)
class ScoreJob:
    submission: Submission
    validators: tuple[str, ...]
    tries: ClassVar[int] = 3

    @property
    def arm(self) -> str:
        return self.submission.arm

    def run(self, context: JobContext) -> dict[str, Answer]:
        validators = [context.workload.validators[name] for name in self.validators]
        # Judges go last: a stop between two validators then wastes nothing that was paid for.
        validators.sort(key=lambda each: each.cost)
        # A login may be renewed meanwhile, and the one that it replaces is a secret still.
        secrets = context.etalons.secrets(self.arm)
        answers = {each.name: self._ask(context, each) for each in validators}
        redaction = Redaction.of(secrets | context.etalons.secrets(self.arm), context.places)
        return {name: _for_the_archive(name, answer, redaction) for name, answer in answers.items()}

    def lost(self, worker: str) -> dict[str, Answer]:
        return dict.fromkeys(self.validators, Answer(failure="every worker that ran it was lost"))

    def _ask(self, context: JobContext, validator: Validator) -> Answer:
        try:
            work: Work = pkgutil.resolve_name(validator.scorer.work)
            return work(context, self.submission, validator)
        except Exception as error:  # noqa: BLE001 (the run is paid for: it stays, as not valid)
            return Answer(failure=one_line(str(error) if isinstance(error, Refusal) else repr(error)))


def _for_the_archive(name: str, answer: Answer, redaction: Redaction) -> Answer:
    def message(text: str) -> str:
        return redaction.places.hide(encode(redaction.message(text))).decode()

    metrics = to_json({"metrics": answer.metrics})
    masked_metrics = redaction.secrets.mask(metrics)
    answer = replace(
        answer,
        metrics=answer.metrics if masked_metrics == metrics else parse_answer(masked_metrics, ()).metrics,
        reasons={metric: message(why) for metric, why in answer.reasons.items()},
        unjudged={metric: message(why) for metric, why in answer.unjudged.items()},
        failure=answer.failure and message(answer.failure),
    )
    stem = f"{layout.VALIDATION}/{name}"
    files: dict[str, bytes | None] = {}
    for path, data in answer.files.items():
        if data:
            data = redaction.file(data)
        # The site shows these files. A context is not shown, and names its folders in its own way.
        if data and not path.endswith("/context.json"):
            data = redaction.places.hide(data)
        files[path] = data
    if stderr := files.get(f"{stem}.stderr"):
        files[f"{stem}.stderr"] = encode(message(stderr.decode(errors="replace")))
    files[f"{stem}.json"] = None if answer.failure else to_json(answer.as_json())
    shown = (encode(answer.failure or ""), *filter(None, files.values()))
    return replace(answer, files=files, masked=shows_a_mask(*shown))
