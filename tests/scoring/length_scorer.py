"""A scorer from outside the package, in one file: is the patch no longer than `max_lines`?"""

from trysquare.scenario.arm import digest_of
from trysquare.scenario.schema import ValidationTable
from trysquare.scenario.validators import Cost, Scorer
from trysquare.scoring.answer import Answer


class LengthTable(ValidationTable):
    max_lines: int = 0


class LengthScorer(Scorer):
    mode = "length"
    cost = Cost.FREE
    work = f"{__name__}:score"
    table = LengthTable
    required_keys = ("max_lines",)

    def digest(self, validator, task):
        return digest_of([validator.settings.max_lines])


def score(context, submission, validator):
    lines = submission.evidence.diff.count(b"\n")
    return Answer(metrics={"short": lines <= validator.settings.max_lines})
