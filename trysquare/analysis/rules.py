"""The rules of an agent's file: how often each was followed with the file and without, and what that establishes.

Two cells test every rule at once, so a few dozen runs face many tests. Resampling cannot give the small p values
that this needs, and is wrong near 0% and 100%, where most rules lie. The test here is exact instead.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property, lru_cache
from statistics import fmean

import numpy as np

from trysquare.analysis.checks import NOT_APPLICABLE
from trysquare.analysis.comparison import Decision
from trysquare.analysis.gaps import Measure, Sample
from trysquare.analysis.marks import MarkClaim, with_holm
from trysquare.analysis.verdict import ByTask, Confidence, Floats, Over, run_count
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import ArmRecord
from trysquare.limits import FEWEST_TASKS
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, SCRIPT

DEFAULT_MARK = 0.8
"""The share of runs that counts as following a rule which has no pass mark. Twenty runs can just establish it."""
_STEPS_IN_A_GAP = 60
"""A test over tasks counts each task's gap in whole steps. Any number of them keeps it exact."""
_TIE = 1 + 1e-9
"""Chances that are equal must tie, whatever the order in which they were summed."""
_BothCells = tuple[Sequence[float], Sequence[float]]
"""One task's judged runs, without the file and with it."""


class RuleFinding(StrEnum):
    """What the runs say of a rule. The last three stand alone, where none of the others is established."""

    FOLLOWED_MORE = "the file changes this: followed more"
    FOLLOWED_LESS = "the file changes this: followed less"
    FOLLOWED_WITHOUT = "followed without the file"
    NOT_FOLLOWED = "not followed"
    TOO_FEW = "too few runs to tell"
    NEVER_APPLIED = "never applied"
    NEVER_JUDGED = "no run could be judged"


@dataclass(frozen=True)
class Change:
    """The test of whether the file changes one rule."""

    is_rise: bool
    p: float
    adjusted_p: float

    def is_established(self, confidence: Confidence) -> bool:
        return self.adjusted_p <= confidence.alpha


@dataclass(frozen=True)
class RuleSide:
    """One rule in one cell."""

    claim: MarkClaim
    """That the rule is followed there as often as its mark asks."""
    unjudged: int
    not_applied: int
    """How many of the unjudged runs did not meet the check's `when`."""

    @property
    def followed(self) -> int:
        return round(sum(map(sum, self.claim.by_task.values())))

    @property
    def judged(self) -> int:
        return run_count(list(self.claim.by_task.values()))


@dataclass(frozen=True)
class Rule:
    check: str
    text: str
    with_file: RuleSide
    without_file: RuleSide
    change: Change | None
    """None where the runs allow no test."""

    @property
    def mark(self) -> float:
        return self.with_file.claim.mark

    @property
    def is_changed(self) -> bool:
        return self.change is not None and self.change.is_established(self.with_file.claim.confidence)

    @property
    def established(self) -> list[RuleFinding]:
        found = []
        if self.change and self.is_changed:
            found.append(RuleFinding.FOLLOWED_MORE if self.change.is_rise else RuleFinding.FOLLOWED_LESS)
        if self.without_file.claim.decision is Decision.MEETS_THE_MARK:
            found.append(RuleFinding.FOLLOWED_WITHOUT)
        if self.with_file.claim.decision is Decision.BELOW_THE_MARK:
            found.append(RuleFinding.NOT_FOLLOWED)
        return found

    @property
    def findings(self) -> list[RuleFinding]:
        """Each finding that is established, or else why there is none."""
        sides = (self.with_file, self.without_file)
        if any(side.judged for side in sides):
            return self.established or [RuleFinding.TOO_FEW]
        if all(0 < side.not_applied == side.unjudged for side in sides):
            return [RuleFinding.NEVER_APPLIED]
        return [RuleFinding.NEVER_JUDGED]


@dataclass(frozen=True)
class Section:
    """A cell of an ablation, which has the file less one section."""

    cell: str
    changes: dict[str, Change | None]
    """By check, what removing the section does. Each p is adjusted over every section and rule."""

    def changed(self, confidence: Confidence) -> list[str]:
        """The checks that removing it is established to change."""
        return [
            check for check, change in self.changes.items() if change and change.is_established(confidence)
        ]


@dataclass(frozen=True)
class RuleReport:
    """Every rule that has a check, between two cells that differ only in having the agent's files."""

    with_cell: str
    without_cell: str
    files: tuple[str, ...]
    """The files that the first has, as far as the archive names them."""
    rules: tuple[Rule, ...]
    sections: tuple[Section, ...]

    @property
    def cells(self) -> set[str]:
        return {self.with_cell, self.without_cell, *(section.cell for section in self.sections)}

    def has_check(self, metric: str | None) -> bool:
        return any(rule.check == metric for rule in self.rules)


def rule_report(sample: Sample, marks: Sequence[MarkClaim]) -> RuleReport | None:
    """Reports on the rules, if the design has some and two cells can test them. `marks` are the gate's claims."""
    texts = sample.design.rules
    if not (texts or sample.design.unchecked):
        return None
    cells = cells_to_compare(sample.matrix, sample.design.reference)
    if cells is None:
        return None
    with_cell, without_cell = cells
    with_file, without_file = _sides(sample, with_cell, marks), _sides(sample, without_cell, marks)
    values = [sample.sides(without_cell, with_cell, _measure(check)) for check in texts]
    rules = []
    for (check, text), change in zip(texts.items(), changes(values, sample.design.over), strict=True):
        rules.append(Rule(check, text, with_file[check], without_file[check], change))
    files = _file_names(sample.matrix, with_cell)
    return RuleReport(with_cell, without_cell, files, tuple(rules), _sections(sample, with_cell))


def _sections(sample: Sample, whole: str) -> tuple[Section, ...]:
    """Tests every rule in each cell that an ablation cut from this one."""
    matrix, checks = sample.matrix, list(sample.design.rules)
    cells = []
    for key, arm in matrix.arms.items():
        cut = arm.settings.without
        if cut and cut.cell == whole and key not in matrix.ledger.stale and arm.cell not in cells:
            cells.append(arm.cell)
    places = list(itertools.product(cells, checks))
    values = [sample.sides(whole, cell, _measure(check)) for cell, check in places]
    by_cell: dict[str, dict[str, Change | None]] = {cell: {} for cell in cells}
    for (cell, check), change in zip(places, changes(values, sample.design.over), strict=True):
        by_cell[cell][check] = change
    return tuple(Section(cell, found) for cell, found in by_cell.items())


def _measure(check: str) -> Measure:
    return Measure(check, "rate", metric=check)


def _sides(sample: Sample, cell: str, marks: Sequence[MarkClaim]) -> dict[str, RuleSide]:
    """Each rule in one cell. One with a pass mark takes the gate's own claim, so that the two cannot disagree."""
    design = sample.design
    unmarked = []
    for check in design.rules:
        if check not in design.at_least:
            by_task = dict(zip(sample.matrix.tasks, sample.values(cell, _measure(check)), strict=True))
            confidence = sample.confidence_of(cell)
            unmarked.append(MarkClaim(cell, check, DEFAULT_MARK, by_task, design.over, confidence))
    sides = {}
    for claim in (*marks, *with_holm(unmarked)):
        if claim.cell == cell:
            unjudged = [row for row in sample.counted[cell] if row.metrics.get(claim.metric) is None]
            not_applied = sum(
                row.unjudged.get(claim.metric, "").startswith(NOT_APPLICABLE) for row in unjudged
            )
            sides[claim.metric] = RuleSide(claim, len(unjudged), not_applied)
    return sides


# Which cell has the file.


def cells_to_compare(matrix: Matrix, reference: str) -> tuple[str, str] | None:
    """A cell with the agent's files and one without, which differ in nothing else.

    Of several such pairs, it is the first that includes the reference, or else the first.
    """
    arms: dict[str, list[ArmRecord]] = {cell: [] for cell in matrix.cells}
    having = set()
    for key, arm in matrix.arms.items():
        # A cell of an ablation has only a part of the file.
        if arm.cell in arms and key not in matrix.ledger.stale and not arm.settings.without:
            arms[arm.cell].append(arm)
            if _has_files(matrix, key):
                having.add(arm.cell)
    pairs = []
    for one, own in arms.items():
        for other, others in arms.items():
            if one in having and other not in having and _all_else(own) == _all_else(others):
                pairs.append((one, other))
    return min(pairs, key=lambda pair: reference not in pair, default=None)


def _has_files(matrix: Matrix, key: str) -> bool:
    arm = matrix.arms[key]
    if any(_names_of_files(arm)):
        return True
    # `context = true` alone loads the starting commit's own file, which is no part of the arm.
    return arm.settings.own_context and not arm.settings.agent_files and key not in matrix.without_context


def _names_of_files(arm: ArmRecord) -> Iterator[str]:
    for part in arm.parts:
        if part == CONTEXT or part.startswith(AGENT_FILES):
            yield part.removeprefix(AGENT_FILES)


def _all_else(arms: Sequence[ArmRecord]) -> dict[tuple[str | None, str], str]:
    """What a cell's arms hold besides the agent's files. A script stands for the model, and may play each cell."""
    parts = {}
    for arm in arms:
        for part, value in arm.parts.items():
            if (
                value
                and part not in (CONTEXT, SCRIPT, "context", "agent_files")
                and not part.startswith(AGENT_FILES)
            ):
                parts[arm.task, part] = value
    return parts


def _file_names(matrix: Matrix, cell: str) -> tuple[str, ...]:
    names: set[str] = set()
    for arm in matrix.arms.values():
        if arm.cell == cell:
            names.update(_names_of_files(arm))
    return tuple(sorted(names, key=lambda name: (name.count("/"), name)))


# Whether the file changes a rule.


def changes(rules: Sequence[tuple[ByTask, ByTask]], over: Over) -> list[Change | None]:
    """Tests each rule, from its values without the file and with it, and adjusts the p values over the rules.

    The adjustment is Holm's, for tests with few outcomes: each rule that is left adds its own chance of so small
    a p, which is at most that p. A rule that every run follows can give no small p, and so costs the others nothing.
    """
    tests = {}
    for index, (without_file, with_file) in enumerate(rules):
        shared = [task for task in zip(without_file, with_file, strict=True) if all(task)]
        if over == "runs" and shared:
            tests[index] = _shuffling_runs(shared)
        elif len(shared) >= FEWEST_TASKS:
            tests[index] = _swapping_tasks(shared)

    found: list[Change | None] = [None] * len(rules)
    order = sorted(tests, key=lambda index: tests[index].p)
    highest = 0.0
    for rank, index in enumerate(order):
        test = tests[index]
        if highest < 1:
            by_chance = sum(tests[other].chance_of(test.p) for other in order[rank:])
            highest = min(1.0, max(highest, test.p, by_chance))
        found[index] = Change(test.is_rise, _rounded(test.p), _rounded(highest))
    return found


def _rounded(p: float) -> float:
    """Drops the last digits, which depend on the platform, so that an archive reads the same everywhere."""
    return float(f"{p:.6g}")


@dataclass(frozen=True, eq=False)
class _ExactTest:
    """A count that a rise makes larger, and the chance of each of its values if the file does nothing."""

    chances: Floats
    seen: int

    @cached_property
    def _p_values(self) -> Floats:
        """The two-sided p of each value: twice its smaller tail."""
        as_low, as_high = self.chances.cumsum(), self.chances[::-1].cumsum()[::-1]
        return np.asarray(np.minimum(1.0, 2 * np.minimum(as_low, as_high)))

    @cached_property
    def p(self) -> float:
        return float(self._p_values[self.seen])

    @property
    def is_rise(self) -> bool:
        return bool(self.chances[: self.seen].sum() > self.chances[self.seen + 1 :].sum())

    def chance_of(self, p: float) -> float:
        """The chance that this test gives a p as small as that."""
        return float(self.chances[self._p_values <= p * _TIE].sum())


def _shuffling_runs(tasks: Sequence[_BothCells]) -> _ExactTest:
    """Counts the runs that follow the rule with the file, if each task's runs were dealt to the cells at random.

    On one task this is Fisher's exact test, and with one run of each task in each cell it is McNemar's.
    """
    chances, seen = np.ones(1), 0
    for without_file, with_file in tasks:
        followed = round(sum(with_file))
        in_both = followed + round(sum(without_file))
        chances = np.convolve(chances, _hypergeometric(len(with_file), len(without_file), in_both))
        seen += followed
    return _ExactTest(chances, seen)


@lru_cache(maxsize=1024)
def _hypergeometric(runs: int, other_runs: int, followed: int) -> Floats:
    """For each number up to `followed`, the chance that so many of those runs fall to the first cell."""
    deals = math.comb(runs + other_runs, followed)
    ways = [math.comb(runs, own) * math.comb(other_runs, followed - own) for own in range(followed + 1)]
    return np.array([each / deals for each in ways])


def _swapping_tasks(tasks: Sequence[_BothCells]) -> _ExactTest:
    """Sums the tasks' rises, if each task's gap were as likely to be a fall. It speaks of tasks like these."""
    chances, seen = np.ones(1), 0
    for without_file, with_file in tasks:
        gap = fmean(with_file) - fmean(without_file)
        steps = round(abs(gap) * _STEPS_IN_A_GAP)
        padding = np.zeros(steps)
        chances = (np.concatenate([chances, padding]) + np.concatenate([padding, chances])) / 2
        if gap > 0:
            seen += steps
    return _ExactTest(chances, seen)
