"""Taking runs from nothing to a scored row, and knowing when to launch no more."""

import json
import threading
from dataclasses import dataclass, field

from trysquare.archive import layout
from trysquare.archive.files import to_json
from trysquare.archive.integrity import patch_digest
from trysquare.archive.records import Configuration, Row
from trysquare.archive.refuge import Refuge
from trysquare.archive.store import Store
from trysquare.console import say
from trysquare.jobs.kit import Attempt, AttemptJob, ScoreJob
from trysquare.runner.guards import over_budget
from trysquare.runner.places import Crew
from trysquare.runner.plan import Plan
from trysquare.scenario.schema import ProtocolTable
from trysquare.scoring.evidence import Evidence
from trysquare.scoring.rows import scored
from trysquare.usage import Usage

_LONGEST_BACK_OFF = 60
_FAILURES_IN_A_ROW = 8


@dataclass
class Brake:
    """Counts what the matrix has spent, across launches. Once it has a `reason`, no attempt starts."""

    protocol: ProtocolTable
    spent: Usage
    failure: str | None = None
    _barren: int = 0
    _said_unpriced: bool = False
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def reason(self) -> str | None:
        return over_budget(self.protocol, self.spent) or self.failure

    def add(self, usage: Usage) -> None:
        with self._lock:
            self.spent += usage
            if self.protocol.max_cost and usage.shows_work and not usage.cost and not self._said_unpriced:
                self._said_unpriced = True
                say("! a provider reports no price, so max_cost cannot count its runs. Set max_tokens too.")

    def after_run(self, row: Row) -> None:
        with self._lock:
            self._barren = 0 if row.usage.shows_work else self._barren + 1
            if self._barren >= _FAILURES_IN_A_ROW and not self.failure:
                self.failure = f"{self._barren} runs in a row got no answer: {row.detail}"


class Measurer:
    def __init__(self, plan: Plan, store: Store, crew: Crew) -> None:
        self._scenario, self._store, self._crew = plan.scenario, store, crew
        self._refuge = Refuge(plan.scenario.config.workdir, store.path)
        matrix = store.matrix
        self._matrix, self._held = matrix, dict(matrix.held)
        spent = sum((row.spent for row in (matrix.rows | self._held).values()), Usage())
        self.brake = Brake(plan.scenario.protocol, spent)

    def finish(self, run: str) -> Row | None:
        """Records the run, unless nothing could be started for it."""
        held = self._held.pop(run, None)
        row, files = held or self._store.rows.get(run), self._store.held_files(held) if held else {}
        for number in range(self._scenario.attempts):
            if (row and row.is_result) or self.brake.reason:
                break
            if number and row and row.ended == "provider_error":
                self._crew.supervisor.pause(min(2 ** (number - 1), _LONGEST_BACK_OFF))
                if self.brake.reason:
                    break
            arm = self._store.ledger.runs[run].arm
            attempt = self._crew.place.attempt(AttemptJob(arm, run, row.attempts + 1 if row else 1))
            self.brake.add(attempt.record.usage)
            self.brake.failure = self.brake.failure or attempt.fatal
            row, fresh = self._with_attempt(run, row, files, attempt)
            files |= fresh
            with self._refuge.catching(row, files, scored=False):
                self._store.hold(row, fresh)
        if row is None or not files:
            return None
        validation: dict[str, bytes | None] = {}
        if row.is_result:
            row, validation = self._score(row, files)
        with self._refuge.catching(row, whole := {**files, **validation}, scored=True):
            self._store.record(row, whole)
        self.brake.after_run(row)
        return row

    def _with_attempt(
        self, run: str, earlier: Row | None, files: dict[str, bytes], attempt: Attempt
    ) -> tuple[Row, dict[str, bytes]]:
        entry, record = self._store.ledger.runs[run], attempt.record
        archived = self._matrix.configuration(run) if earlier and not files else Configuration()
        before = _configuration(files) if files else archived
        now = attempt.configuration or before
        tries = [*before.tries[: earlier.attempts if earlier else 0], record]
        now = now.but(tries=tries, masked=now.masked or before.masked)
        row = Row(
            id=run,
            cell=entry.cell,
            task=entry.task,
            repetition=entry.repetition,
            usage=record.usage,
            duration=record.duration,
            # A result is not valid until it is scored.
            state="validator_failed" if attempt.is_result else "empty",
            detail=record.detail,
            attempts=earlier.attempts + 1 if earlier else 1,
            ended=record.ended,
            model_id=now.model_id,
            worker=record.worker,
            masked=now.masked,
            left_out=now.left_out,
            discarded_usage=earlier.spent if earlier else Usage(),
            discarded_after_work=sum(each.usage.shows_work for each in tries[:-1]),
            generation=self._store.ledger.relaunches,
            arm_digest=self._store.ledger.cells.get(entry.arm),
            patch_digest=patch_digest(attempt.files[layout.PATCH]) if attempt.is_result else None,
            timeout=self._store.ledger.timeout,
        )
        return row, attempt.files | {layout.CONFIGURATION: to_json(now)}

    def _score(self, row: Row, files: dict[str, bytes]) -> tuple[Row, dict[str, bytes | None]]:
        kept = _configuration(files).tries[-1].session
        sessions = {kept: files[f"{layout.SESSIONS}/{kept}"]}
        evidence = Evidence(files[layout.PROMPT], files[layout.RESPONSE], files[layout.PATCH], sessions)
        names = tuple(each.name for each in self._scenario.of_mode("script", "judge"))
        answers = self._crew.place.score(ScoreJob(row.arm, row.id, row.repetition, evidence, names))
        for answer in answers.values():
            self.brake.add(answer.usage)
        validation = {name: data for answer in answers.values() for name, data in answer.files.items()}
        return scored(row, self._scenario, answers), validation


def _configuration(files: dict[str, bytes]) -> Configuration:
    return Configuration.model_validate(json.loads(files[layout.CONFIGURATION]))
