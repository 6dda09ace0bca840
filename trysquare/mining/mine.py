"""`trysquare mine`: check the newest candidates, a round at a time, until the suite is full."""

import json
import os
import threading
from collections import Counter, deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from textwrap import indent

from filelock import FileLock, Timeout

from trysquare.command_lines import command_line
from trysquare.errors import Refusal
from trysquare.events import StepDone, caution, emit, note, progress
from trysquare.mining.candidates import Candidate, Unfit, fingerprint, single_changes
from trysquare.mining.needs import flags_of_check, flags_of_prompt, needs_of
from trysquare.mining.prompts import IssueTracker, Prompt, describe, name_of, prompt_of, writer_of
from trysquare.mining.target import MiningRequest, MiningTarget, SuiteWriter
from trysquare.scenario.arm import SCRIPTED, digest_of
from trysquare.scenario.load import Scenario
from trysquare.scenario.schema import TaskTable
from trysquare.scenario.task import Check, Rejection, RejectionCause
from trysquare.text import count, one_line
from trysquare.usage import Usage
from trysquare.workspace.git import GitError
from trysquare.workspace.repository import Repository, diff_between
from trysquare.workspace.sources import is_commit_id

# Most commits are of these kinds, so they are counted and not named.
_NO_CANDIDATE = (Unfit.NO_PARENT, Unfit.NO_TEST, Unfit.NO_CODE)
# In a branch that fixes nothing, a commit can only mend what another of them broke.
_TRUE_OF_ITS_PARTS = (Unfit.DUPLICATE.value, RejectionCause.NOTHING_FIXED.value)
Outcomes = dict[str, Check | Rejection]
_FEWEST_WORDS = 8
_MOST_ALIKE_FAILURES = 5
"""How many commits may fail alike, with none passing, before the user is told."""
# Until one commit passes, these more likely come from the scenario or the machine than from the commit.
_TESTS_DID_NOT_RUN = (
    RejectionCause.SETUP_FAILED,
    RejectionCause.NO_REPORT,
    RejectionCause.NOTHING_PASSES,
    RejectionCause.TIMED_OUT,
)


@dataclass(frozen=True)
class Drop:
    """A commit that cannot be a task, and why."""

    commit: str
    subject: str
    reason: str
    detail: str = ""
    output: str = ""
    """The end of what the runner printed."""

    @property
    def explanation(self) -> str:
        return f"For {self.commit[:8]}: {self.detail}\n{indent(self.output, '    ')}".rstrip()


class Drops:
    """Why commits were dropped, kept in the workdir as JSON Lines so that none is checked twice.

    `met` are the drops of this call, new or remembered.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.met: list[Drop] = []
        self._remembered: dict[str, Drop] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError, TypeError):  # A line that a kill cut short.
                drop = Drop(**json.loads(line))
                self._remembered[drop.commit] = drop

    def recall(self, commit: str) -> Drop | None:
        return self._remembered.get(commit)

    def remember(self, drop: Drop) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="ascii") as file:
            file.write(f"\n{json.dumps(asdict(drop))}")

    def summary(self) -> str:
        lines = [f"Dropped {count(len(self.met), 'commit')}:"]
        for reason, number in self.reasons().most_common():
            lines.append(f"{number:7}  {reason}")
        lines.append(f"Each is listed in {self.path}. Delete that file to have them checked again.")
        return "\n".join(lines)

    def reasons(self) -> Counter[str]:
        return Counter(drop.reason for drop in self.met)

    def first_explanation(self) -> str | None:
        for drop in self.met:
            if drop.detail:
                return drop.explanation
        return None


class Selection:
    """The candidates to check next: newest first, and none that is known already.

    `tasks` are those that exist, and `set_aside` the solutions that the user wants left out.
    """

    def __init__(
        self,
        repository: Repository,
        history: Iterable[Candidate],
        tasks: Collection[TaskTable],
        set_aside: Collection[str],
        drops: Drops,
    ) -> None:
        self._repository, self._tasks, self._drops = repository, tasks, drops
        self._history = single_changes(history)
        self._put_back = deque[Candidate]()
        self._taken: set[str | None] = set(set_aside)
        for task in tasks:
            if task.solution:
                self._taken.add(
                    task.solution if is_commit_id(task.solution) else repository.commit(task.solution)
                )

    def __iter__(self) -> Iterator[Candidate]:
        while candidate := self._next_in_history():
            if candidate.solution in self._taken:
                continue
            if any(part.solution in self._taken for part in candidate.parts):
                self._take_apart(candidate)
                continue
            drop = self._drops.recall(candidate.solution) or self._drop_if_unfit(candidate)
            if drop:
                self._drops.met.append(drop)
                if drop.reason not in _TRUE_OF_ITS_PARTS:
                    self._take_apart(candidate)
            else:
                self._fixes.add(fingerprint(candidate.diff))
                yield candidate

    def _next_in_history(self) -> Candidate | None:
        return self._put_back.popleft() if self._put_back else next(self._history, None)

    def reject(self, candidate: Candidate, cause: RejectionCause) -> None:
        """It did not pass the check. The same fix may pass it on another etalon."""
        self._fixes.discard(fingerprint(candidate.diff))
        if cause.value not in _TRUE_OF_ITS_PARTS and cause is not RejectionCause.MACHINE:
            self._take_apart(candidate)

    def _take_apart(self, candidate: Candidate) -> None:
        """A branch that is no task as a whole may hold commits that are."""
        if len(candidate.parts) > 1:
            self._put_back.extendleft(reversed(candidate.parts))

    def _drop_if_unfit(self, candidate: Candidate) -> Drop | None:
        unfit = candidate.why_unfit()
        if not unfit and fingerprint(candidate.diff) in self._fixes:
            unfit = Unfit.DUPLICATE
        if not unfit:
            return None
        drop = Drop(candidate.solution, candidate.change.subject, unfit.value)
        if unfit is not Unfit.NO_PARENT:  # In a shallow clone, a commit has one once it is deepened.
            self._drops.remember(drop)
        if unfit not in _NO_CANDIDATE:
            _announce(drop)
        return drop

    @cached_property
    def _fixes(self) -> set[str]:
        """The fingerprints of the tasks, and of the candidates given so far."""
        found = set()
        for task in self._tasks:
            with suppress(GitError):  # Its solution is a patch file, or in another repository.
                found.add(fingerprint(diff_between(self._repository, task.etalon or "", task.solution or "")))
        return found


def _announce(drop: Drop) -> None:
    note(f"dropped {drop.commit[:8]} {one_line(drop.subject, 50)}: {drop.reason}")


def mine(request: MiningRequest) -> None:
    target = MiningTarget.of(request)
    with _holding_the_suite(target):
        suite = SuiteWriter(target.suite)
        if len(suite.tasks) >= request.limit:
            note(f"{suite.path} already holds {count(len(suite.tasks), 'task')}. For more, raise --limit.")
            return
        drops = Drops(target.drops)
        miner = _Miner(target, suite, drops)
        try:
            miner.fill()
        finally:
            miner.sum_up()
    if len(suite.tasks) < request.limit:
        _say_why_no_more(target)
    if not suite.tasks:
        why = drops.first_explanation() or "None changes both tests and code."
        raise Refusal(f"No commit can be a task. {why}")
    _say_what_is_next(target, suite)


class _Miner:
    def __init__(self, target: MiningTarget, suite: SuiteWriter, drops: Drops) -> None:
        self._target, self._suite, self._drops = target, suite, drops
        tasks = [*suite.tasks.values(), *target.file.tasks.values()]
        self._selection = Selection(
            target.repository, target.history(), tasks, suite.commented_out(), self._drops
        )
        self._tracker = IssueTracker(target.source) if target.request.issues else None
        self._prompts: dict[str, Prompt] = {}
        self._tasks_before = len(suite.tasks)
        self._one_has_passed = bool(suite.tasks)
        self._did_not_run: list[Drop] = []
        """Not remembered until a commit passes, so that mending the machine is enough to try them again."""
        self._lock = threading.Lock()

    def fill(self) -> None:
        """A round has as many candidates as the suite lacks, so no commit is checked in vain."""
        with progress(self._lacking, self._target.request.progress):
            while candidates := self._next_round():
                self._mine_round(self._target.scenario_of(candidates), candidates)
                if self._gives_up:
                    break
        if self._did_not_run:
            raise Refusal(
                f"The tests did not run on {count(len(self._did_not_run), 'commit')}, and no other passed. "
                f"{self._did_not_run[0].explanation}\n"
                f"Mend `setup` or `test_command` in {self._target.request.scenario}, then mine again."
            )

    def sum_up(self) -> None:
        if self._drops.met:
            note(self._drops.summary())
        added, held = len(self._suite.tasks) - self._tasks_before, len(self._suite.tasks)
        note(f"Added {count(added, 'task')}. {self._suite.path} holds {held}.")

    @property
    def _lacking(self) -> int:
        return max(0, self._target.request.limit - len(self._suite.tasks))

    @property
    def _gives_up(self) -> bool:
        return len(self._did_not_run) >= _MOST_ALIKE_FAILURES

    def _next_round(self) -> dict[str, Candidate]:
        candidates = {}
        for candidate in islice(self._selection, self._lacking):
            prompt = prompt_of(candidate, self._tracker)
            name = name_of(candidate, prompt)
            candidates[name], self._prompts[name] = candidate, prompt
        return candidates

    def _mine_round(self, scenario: Scenario, candidates: Mapping[str, Candidate]) -> None:
        outcomes: Outcomes = {}
        checks: dict[str, Check] = {}
        try:
            self._check(scenario, candidates, outcomes)
        finally:
            # In the history's order, whichever ended first. After Ctrl-C too, unless that would spend tokens.
            for name in candidates:
                outcome = outcomes.get(name)
                if isinstance(outcome, Check):
                    checks[name] = outcome
            if not self._target.request.describe:
                for name, check in checks.items():
                    self._add(name, candidates[name], check, self._prompts[name])
        if checks and self._target.request.describe:
            kept = {name: candidates[name] for name in checks}
            self._add_described(scenario, kept, checks)
        for name in reversed(list(candidates)):
            outcome = outcomes.get(name)
            if isinstance(outcome, Rejection):
                self._selection.reject(candidates[name], outcome.cause)

    def _check(self, scenario: Scenario, candidates: Mapping[str, Candidate], outcomes: Outcomes) -> None:
        # Slow to load, and not needed if nothing is new.
        from trysquare.experiment.task_checks import open_checker

        def check(name: str) -> None:
            if self._gives_up:
                return
            outcomes[name] = outcome = checker.check(name)
            with self._lock:
                if isinstance(outcome, Check):
                    self._passed(name, outcome)
                else:
                    self._rejected(candidates[name], outcome)

        # More test suites at once than cores would make slow tests look unsteady.
        at_once = min(scenario.concurrency, os.cpu_count() or 1)
        with open_checker(scenario, scenario.path.parent) as checker:
            checker.work(list(candidates), check, at_once=at_once)

    def _passed(self, name: str, check: Check) -> None:
        self._one_has_passed = True
        while self._did_not_run:
            self._drops.remember(self._did_not_run.pop())
        unsteady = f", {len(check.unsteady)} unsteady left out" if check.unsteady else ""
        required = count(len(check.required), "required test")
        note(f"kept {name}: {len(check.show_the_fix)} of {required} failed before the fix{unsteady}")
        emit(StepDone(Usage()))

    def _rejected(self, candidate: Candidate, rejection: Rejection) -> None:
        cause, subject = rejection.cause, candidate.change.subject
        drop = Drop(candidate.solution, subject, cause.value, rejection.detail, rejection.output)
        _announce(drop)
        self._drops.met.append(drop)
        alike = self._drops.reasons()[drop.reason]
        if (
            cause is RejectionCause.NOTHING_FIXED
            and alike == _MOST_ALIKE_FAILURES
            and not self._one_has_passed
        ):
            caution(f"No commit has passed the check yet: {drop.detail}")
        if cause in _TESTS_DID_NOT_RUN and not self._one_has_passed:
            self._did_not_run.append(drop)
        elif cause is not RejectionCause.MACHINE:
            self._drops.remember(drop)

    def _add_described(
        self, scenario: Scenario, kept: Mapping[str, Candidate], checks: Mapping[str, Check]
    ) -> None:
        model = writer_of(scenario).settings
        label = f"model-written ({model.provider}/{model.model})"
        flags = ("the prompt is simulated: no real model wrote it",) if model.provider == SCRIPTED else ()

        def keep(name: str, report: str) -> None:
            self._add(name, kept[name], checks[name], Prompt(report, label, flags))

        describe(scenario, kept, self._prompts, keep)

    def _add(self, name: str, candidate: Candidate, check: Check, prompt: Prompt) -> None:
        missing = needs_of(candidate).missing_from(prompt.text)
        flags = [*prompt.flags, *flags_of_prompt(candidate, prompt.text, missing), *flags_of_check(check)]
        self._suite.add(name, candidate, prompt, flags, missing.lines)
        for flag in flags:
            caution(f"{name}: {flag}")
        if missing.lines:
            note("\n  ".join([f"Lines to add to the prompt of {name}:", *missing.lines]))
        words = len(prompt.text.split())
        if words < _FEWEST_WORDS and not flags:
            note(f"note: {name}: the prompt is thin: {count(words, 'word')}. It may be enough.")


@contextmanager
def _holding_the_suite(target: MiningTarget) -> Iterator[None]:
    lock = FileLock(target.drops.with_name(f"{digest_of(target.suite.resolve())}.lock"))
    try:
        with lock.acquire(blocking=False):
            yield
    except Timeout:
        raise Refusal(
            f"Another `trysquare mine` is filling {target.suite}. Wait for it, or stop it."
        ) from None


def _say_why_no_more(target: MiningTarget) -> None:
    since = f" since {target.request.since:%Y-%m-%d}" if target.request.since else ""
    note(f"The history of {target.request.ref} has no more{since}.")
    if target.repository.is_shallow():
        caution(
            f"{target.source.location} is a shallow clone, which lacks its older commits. To deepen it, run "
            "`git fetch --unshallow` there, or check it out with `fetch-depth: 0` in a workflow."
        )


def _say_what_is_next(target: MiningTarget, suite: SuiteWriter) -> None:
    request = target.request
    config: list[str | Path] = ["--config", request.config] if request.config else []
    flagged = sum(bool(task.flags) for task in suite.tasks.values())
    if flagged:
        describing = command_line("trysquare", "mine", request.scenario, *config, "--describe")
        note(
            f"Flagged: {count(flagged, 'task')}. Mend what each flag names, then delete it. Or delete the task "
            f"and run `{describing}`, which has the scenario's model write the prompt."
        )
    run = command_line("trysquare", "run", request.scenario, "-o", _output(request), *config)
    if target.file.agent.provider == SCRIPTED:
        note(f"Next, rehearse on the scripted provider, for free:\n  {run} --repetitions 1")
    else:
        note(f"Next, see what measuring would take:\n  {run} --dry-run")


def _output(request: MiningRequest) -> Path:
    """Where a project that `init` wrote keeps its matrices."""
    folder = request.scenario.resolve().parent
    return folder.parent if folder.name == "scenarios" else Path("experiments")
