"""An executor whose agent and validator take no time, which leaves the launcher's own work."""

from trysquare.archive import layout
from trysquare.archive.records import AttemptRecord, Configuration
from trysquare.execution.attempt import AttemptJob, AttemptResult, session_name
from trysquare.execution.outcome import Course
from trysquare.execution.workload import Workload
from trysquare.scoring.answer import Answer
from trysquare.scoring.job import ScoreJob
from trysquare.usage import Usage


class InstantExecutor:
    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.versions: dict[str, str] = {}

    def run(self, job: AttemptJob | ScoreJob) -> AttemptResult | dict[str, Answer]:
        return self.attempt(job) if isinstance(job, AttemptJob) else self.score(job)

    def release(self, etalon: str) -> None:
        pass

    def attempt(self, job: AttemptJob) -> AttemptResult:
        return self.attempted(b"")

    def attempted(self, patch: bytes | None) -> AttemptResult:
        """With no patch, an attempt that produced nothing."""
        ended = "harness_error" if patch is None else "finished"
        record = AttemptRecord(
            session=session_name(), ended=ended, usage=Usage(input=100, output=10, turns=1)
        )
        files = dict.fromkeys([f"{layout.SESSIONS}/{record.session}", layout.PROMPT, layout.RESPONSE], b"")
        if patch is None:
            return AttemptResult(record, files)
        return AttemptResult(record, files | {layout.PATCH: patch}, Configuration(), Course.RESULT)

    def score(self, job: ScoreJob) -> dict[str, Answer]:
        passed = job.submission.repetition % 2 == 0
        metrics = {name: self.workload.validators[name].metrics for name in job.validators}
        return {name: Answer(dict.fromkeys(each, passed)) for name, each in metrics.items()}
