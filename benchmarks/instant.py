"""A place whose agent and validator take no time, which leaves the launcher's own work."""

from trysquare.archive import layout
from trysquare.archive.records import Try
from trysquare.jobs.attempt import session_name
from trysquare.jobs.kit import Attempt, AttemptJob, Kit, ScoreJob
from trysquare.scoring.answer import Answer
from trysquare.usage import Usage


class InstantPlace:
    def __init__(self, kit: Kit) -> None:
        self.kit = kit
        self.versions: dict[str, str] = {}

    def attempt(self, job: AttemptJob) -> Attempt:
        return self.attempted(job, b"")

    def attempted(self, job: AttemptJob, patch: bytes | None) -> Attempt:
        """With no patch, an attempt that produced nothing."""
        ended = "harness_error" if patch is None else "finished"
        record = Try(session=session_name(), ended=ended, usage=Usage(input=100, output=10, turns=1))
        files = dict.fromkeys([f"{layout.SESSIONS}/{record.session}", layout.PROMPT, layout.RESPONSE], b"")
        return Attempt(
            record, files if patch is None else files | {layout.PATCH: patch}, is_result=patch is not None
        )

    def score(self, job: ScoreJob) -> dict[str, Answer]:
        metrics = {name: self.kit.validators[name].metrics for name in job.validators}
        return {name: Answer(dict.fromkeys(each, job.repetition % 2 == 0)) for name, each in metrics.items()}
