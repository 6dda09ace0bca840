"""The runner, which takes each run from nothing to a scored row, at a pace that the provider allows."""

import itertools
import json
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime

from trysquare.archive import layout
from trysquare.archive.files import to_json
from trysquare.archive.inputs import design_of
from trysquare.archive.records import Configuration, Row
from trysquare.archive.runs import patch_digest
from trysquare.archive.store import Spool, Store
from trysquare.events import (
    Event,
    PassStarted,
    RateLimited,
    RunAdvanced,
    RunEnded,
    RunStarted,
    Stage,
    StepDone,
    caution,
    emit,
    listening,
    note,
    progress,
)
from trysquare.execution.attempt import AttemptJob, AttemptResult
from trysquare.execution.clock import LONGEST_WAIT
from trysquare.execution.dispatch import Dispatcher
from trysquare.execution.outcome import Course
from trysquare.experiment.conclude import record_stops
from trysquare.experiment.planning.guards import needing_calls
from trysquare.experiment.planning.money import CapWatch
from trysquare.experiment.planning.plan import Plan
from trysquare.experiment.schedule import Schedule
from trysquare.experiment.workload import keep_file_lists
from trysquare.providers.signs import wait_asked
from trysquare.render.terminal import run_line
from trysquare.scenario.arm import SCRIPTED
from trysquare.scoring.answer import Evidence, Submission, scored
from trysquare.scoring.job import ScoreJob
from trysquare.text import count, first_few
from trysquare.usage import Usage, spend

_TICK = 0.2


class Pace:
    """Halves the concurrency at a rate limit, and adds one for each attempt that meets none.

    Only an attempt that began after the last cut can change it, since the others tell of the earlier pace.
    """

    def __init__(self, concurrency: int) -> None:
        self.limit = self._concurrency = concurrency
        self._running: set[str] = set()
        self._started_since_the_cut: set[str] = set()
        self._queue: deque[str] = deque()
        self._changed = threading.Condition()

    @contextmanager
    def slot(self, run: str, while_held_back: Callable[[], None]) -> Iterator[None]:
        """Waits for the run's turn. Runs go in the order that they came, which keeps the cells interleaved."""
        with self._changed:
            self._queue.append(run)
            try:
                while self._queue[0] != run or len(self._running) >= self.limit:
                    while_held_back()
                    self._changed.wait(_TICK)
            finally:
                self._queue.remove(run)
                self._changed.notify_all()
            self._running.add(run)
            self._started_since_the_cut.add(run)
        try:
            yield
        finally:
            with self._changed:
                self._running.discard(run)
                self._started_since_the_cut.discard(run)
                self._changed.notify_all()

    def slow_down(self, run: str) -> None:
        """Takes note that the run's attempt has met a rate limit."""
        with self._changed:
            if run not in self._started_since_the_cut:
                return
            self._started_since_the_cut.clear()
            was_at_full_pace = self.limit == self._concurrency
            self.limit = max(1, self.limit // 2)
            if was_at_full_pace:
                note(
                    f"The provider limits the rate. Runs wait for it, and go {self.limit} at a time, or fewer."
                )

    def speed_up(self, run: str) -> None:
        """Takes note that the run's attempt has gone through with no rate limit."""
        with self._changed:
            if run not in self._started_since_the_cut or self.limit == self._concurrency:
                return
            self.limit += 1
            if self.limit == self._concurrency:
                note(f"The rate limit has passed. Runs go {self.limit} at a time again.")


_LONGEST_BACK_OFF = 60
_WAITS = (1, 2, 4, 8, 16, 32)
"""The seconds between the starts of an agent that gives up on a rate limit. Together they outlast a minute."""


class Runner:
    """Measures, scores and records each run that the schedule hands out."""

    def __init__(self, plan: Plan, schedule: Schedule, store: Store, dispatcher: Dispatcher) -> None:
        self._plan = plan
        self._scenario = plan.scenario
        self._schedule = schedule
        self._store = store
        self._dispatcher = dispatcher
        self._spool = Spool(plan.scenario.config.workdir, store.path)
        self._matrix = store.matrix
        self._has_told_of_a_gap = False
        self._cells_with_calls: set[str] = set()
        self._launched = datetime.now(UTC).isoformat(timespec="milliseconds")
        self._margin = design_of(plan.scenario).declared_margin
        self._marks = plan.scenario.verdict.marks
        self._cap_watch = CapWatch(plan)
        self._held = dict(self._matrix.held)
        self._pace = Pace(plan.ledger.concurrency or 1)
        self._stopped = schedule.stopped

    def run(self) -> None:
        schedule = self._schedule
        while schedule.start_pass():
            if schedule.pass_number > 1:
                note(
                    f"pass {schedule.pass_number} of {schedule.passes}: "
                    f"trying again the {len(schedule.pass_runs)} that produced nothing"
                )
            self._one_pass()
        discarded = schedule.discarded_attempts.total()
        if discarded:
            note(f"Paid for and discarded: {count(discarded, 'attempt')}, {spend(schedule.discarded_usage)}.")

    def _one_pass(self) -> None:
        ledger, store, schedule = self._plan.ledger, self._store, self._schedule
        total = len(schedule.pass_runs)
        numbers = itertools.count(1)
        at_once = ledger.concurrency or 1
        blind = bool(self._scenario.forms) and ledger.layout == "blind"

        def handle(run: str) -> None:
            emit(RunStarted(run, ledger.runs[run].name_with(run)))
            try:
                row = self._finish(run)
            finally:
                emit(RunEnded(run))
            if row:
                note(f"[{next(numbers)}/{total}] {run_line(row, blind)}")
                emit(StepDone(schedule.budget.spent))
                self._cap_watch.record(row)

        def tick() -> None:
            keep_file_lists(store, self._dispatcher)
            store.flush(when_due=True)
            self._take_note_of_stops()

        emit(PassStarted(total, at_once, blind))
        with progress(total, self._plan.request.progress), listening(self._hear):
            try:
                self._dispatcher.work_from(schedule, handle, min(at_once, total), tick)
            finally:
                store.flush()

    def _take_note_of_stops(self) -> None:
        before, self._stopped = self._stopped, self._schedule.stopped
        if self._stopped == before:
            return
        record_stops(self._store)
        most = self._plan.ledger.repetitions
        for cell, repetitions in self._stopped.items():
            if cell not in before and repetitions < most:
                note(f"A look stops {cell} after {count(repetitions, 'repetition')} of {most}.")

    def _hear(self, event: Event) -> None:
        if isinstance(event, RateLimited):
            self._pace.slow_down(event.run)

    def _finish(self, run: str) -> Row | None:
        """Records the run, unless nothing could be started for it."""
        row, files = self._attempt_until_a_result(run)
        if row is None or not files:
            return None
        validation: dict[str, bytes | None] = {}
        if row.is_result:
            emit(RunAdvanced(run, Stage.SCORING, row.attempts))
            row, validation = self._score(row, files)
        whole = {**files, **validation}
        with self._spool.catching(row, whole, scored=True):
            self._store.record(row, whole)
        self._schedule.record_run(row)
        return row

    def _attempt_until_a_result(self, run: str) -> tuple[Row | None, dict[str, bytes]]:
        """Each attempt is held in the archive as soon as it ends. It goes on from one that an earlier launch held."""
        held = self._held.pop(run, None)
        row = held or self._store.rows.get(run)
        files = self._store.held_files(held) if held else {}
        for number in range(self._scenario.attempts):
            if (row and row.is_result) or not self._schedule.may_pay_for(run):
                break
            if number and row and row.ended == "provider_error" and not self._schedule.stop_reason:
                self._back_off(run, row.attempts, row.detail, min(2 ** (number - 1), _LONGEST_BACK_OFF))
            job = AttemptJob(self._store.ledger.runs[run].arm, run, row.attempts + 1 if row else 1)
            attempt = self._attempt_past_rate_limits(job)
            if attempt is None:
                break
            self._tell_of_a_gap(attempt)
            row, fresh = self._with_attempt(run, row, files, attempt)
            files |= fresh
            with self._spool.catching(row, files, scored=False):
                self._store.hold(row, fresh)
        return row, files

    def _tell_of_a_gap(self, attempt: AttemptResult) -> None:
        """Tells of the first at once, since the other runs may be paid for with the same mistake."""
        gap = attempt.configuration.session_gap if attempt.configuration else ""
        if gap and attempt.record.ended == "finished" and not self._has_told_of_a_gap:
            self._has_told_of_a_gap = True
            caution(f"A run is kept, and checks on its session may be unjudged: {gap}.")

    def _attempt_past_rate_limits(self, job: AttemptJob) -> AttemptResult | None:
        """An agent that gives up on a rate limit before it has cost anything is started again, as the same attempt."""
        attempt = self._attempt(job)
        if self._plan.arms[job.arm].settings.provider == SCRIPTED:  # Its failure comes again at every start.
            return attempt
        for seconds in _WAITS:
            if attempt is None or attempt.course is not Course.WAIT or attempt.record.usage.tokens:
                break
            self._back_off(job.run_id, job.number, attempt.record.detail, seconds)
            attempt = self._attempt(job) or replace(attempt, course=Course.RETRY)
        return attempt

    def _attempt(self, job: AttemptJob) -> AttemptResult | None:
        """Starts the agent once the pace allows, unless the launch has stopped by then."""
        run = job.run_id

        def while_held_back() -> None:
            emit(RunAdvanced(run, Stage.HELD_BACK, job.number))
            self._dispatcher.supervisor.pause()

        with self._pace.slot(run, while_held_back):
            if self._schedule.stop_reason or not self._schedule.needs(run):
                return None
            emit(RunAdvanced(run, Stage.AGENT, job.number))
            attempt = self._dispatcher.executor.run(job)
            fatal = attempt.fatal or self._lacks_calls(job, attempt)
            self._schedule.record_attempt(run, attempt.record.usage, attempt.is_result, fatal)
            if attempt.rate_limited:
                self._pace.slow_down(run)
            elif attempt.is_result:
                self._pace.speed_up(run)
        return attempt

    def _lacks_calls(self, job: AttemptJob, attempt: AttemptResult) -> str | None:
        """Says why to stop, if a cell has yet to give the tool calls that its scores need. The result is kept."""
        arm = self._plan.arms[job.arm]
        if attempt.is_result and attempt.lists_tools:
            self._cells_with_calls.add(arm.cell)
        if attempt.record.ended != "finished" or arm.cell in self._cells_with_calls:
            return None
        needs = needing_calls(self._scenario, arm)
        if not needs:
            return None
        gap = attempt.configuration.session_gap if attempt.configuration else ""
        why = gap or 'its report has no "trajectory"'
        return (
            f'a run of "{arm.cell}" gave no tool calls, which are needed by {first_few(needs)}: {why}. '
            "Mend the agent, or do without what needs them"
        )

    def _back_off(self, run: str, attempts: int, error: str, seconds: float) -> None:
        """Waits that long, or for as long as the provider's error asks."""
        emit(RunAdvanced(run, Stage.BACK_OFF, attempts))
        self._dispatcher.supervisor.pause(max(seconds, min(wait_asked(error), LONGEST_WAIT)))

    def _with_attempt(
        self, run: str, earlier: Row | None, files: dict[str, bytes], attempt: AttemptResult
    ) -> tuple[Row, dict[str, bytes]]:
        """Gives the run's row once it has this attempt too, and the files that are new."""
        entry, record = self._store.ledger.runs[run], attempt.record
        if files:
            before = _configuration(files)
        elif earlier:
            before = self._matrix.configuration(run)
        else:
            before = Configuration()
        earlier_attempts = earlier.attempts if earlier else 0
        tries = [*before.tries[:earlier_attempts], record]
        now = attempt.configuration or before
        now = now.but(tries=tries, masked=now.masked or before.masked)
        row = Row(
            id=run,
            cell=entry.cell,
            task=entry.task,
            repetition=entry.repetition,
            usage=record.usage,
            duration=record.duration,
            waited=record.waited,
            state="unscored" if attempt.is_result else "empty",
            detail=record.detail,
            attempts=earlier_attempts + 1,
            ended=record.ended,
            model_id=now.model_id,
            worker=record.worker,
            masked=now.masked,
            left_out=now.left_out,
            missing_commands=now.missing_commands,
            failed_servers=now.failed_servers,
            discarded_usage=earlier.spent if earlier else Usage(),
            discarded_after_work=sum(each.usage.shows_work for each in tries[:-1]),
            generation=self._store.ledger.relaunches,
            arm_digest=self._store.ledger.cells.get(entry.arm),
            patch_digest=patch_digest(attempt.files[layout.PATCH]) if attempt.is_result else None,
            timeout=self._store.ledger.timeout,
            launched=self._launched,
            margin=self._margin,
            at_least=self._marks,
            stop_rule=self._plan.declared_rule,
            baseline=self._plan.baseline is not None and entry.cell == self._scenario.reference,
        )
        return row, attempt.files | {layout.CONFIGURATION: to_json(now)}

    def _score(self, row: Row, files: dict[str, bytes]) -> tuple[Row, dict[str, bytes | None]]:
        configuration = _configuration(files)
        kept, ignored = configuration.tries[-1].session, tuple(configuration.ignored)
        sessions = {kept: files[f"{layout.SESSIONS}/{kept}"]}
        evidence = Evidence(
            files[layout.PROMPT], files[layout.RESPONSE], files[layout.PATCH], sessions, ignored
        )
        names = tuple(each.name for each in self._scenario.automatic_validators)
        submission = Submission(row.arm, row.id, row.repetition, evidence)
        answers = self._dispatcher.executor.run(ScoreJob(submission, names))
        validation: dict[str, bytes | None] = {}
        for answer in answers.values():
            self._schedule.budget.add(answer.usage)
            validation.update(answer.files)
        return scored(row, self._scenario.validators, self._plan.tasks[row.task], answers), validation


def _configuration(files: dict[str, bytes]) -> Configuration:
    return Configuration.model_validate(json.loads(files[layout.CONFIGURATION]))
