"""Whether a change may be merged. The terminal, the Markdown, the JSON and the site all show this one value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from trysquare.analysis.baseline import reasons_not_to_compare
from trysquare.analysis.bounds import NoBounds
from trysquare.analysis.comparison import Comparison, Decision
from trysquare.analysis.marks import MarkClaim
from trysquare.analysis.report import Objection, Report
from trysquare.analysis.setups import unseen_changes
from trysquare.archive.records import Design
from trysquare.errors import Refusal, suggest
from trysquare.scenario.schema import COSTS

_STATUS = {
    Decision.MEETS_THE_MARK: 0,
    Decision.NO_WORSE: 0,
    Decision.REFUSED: 1,
    Decision.BELOW_THE_MARK: 3,
    Decision.WORSE: 3,
    Decision.UNDECIDED: 4,
}
_NO_CELL = Objection(
    "no-cell", "There is no cell to compare with the reference.", "Declare one, and measure it."
)
_MARGIN_OF_ONE_CELL = Objection(
    "no-cell",
    "There is a margin, and no cell to compare with the reference.",
    "Declare one and measure it, or remove verdict.margin to decide on the pass marks alone.",
)
_SIMULATED = Objection(
    "simulated",
    "The matrix is simulated, and tells nothing of a real model.",
    "To rehearse the gate, add `--allow simulated`, or `allow=simulated` with doit.",
)


@dataclass(frozen=True)
class Ruling:
    """The gate's answer for one cell."""

    cell: str
    comparison: Comparison | None
    """None if there is no margin, or if the cell was never measured."""
    marks: tuple[MarkClaim, ...]
    objections: tuple[Objection, ...]
    unseen_changes: tuple[str, ...]
    """The changes that the cell declares, and that never reached its agent."""

    @property
    def decision(self) -> Decision:
        """The worst of the decisions on its margin and on its marks."""
        decisions = [self.on_the_mark(claim) for claim in self.marks]
        if self.comparison:
            decisions.append(self.on_the_margin)
        return max(decisions, key=list(Decision).index, default=Decision.REFUSED)

    @property
    def on_the_margin(self) -> Decision:
        if self.objections or self.comparison is None:
            return Decision.REFUSED
        return self.comparison.decision or Decision.REFUSED

    def on_the_mark(self, claim: MarkClaim) -> Decision:
        return Decision.REFUSED if self.objections else claim.decision

    @property
    def more_than_doubt(self) -> str:
        """Why allowing undecided does not pass this undecided cell. It is empty if it does."""
        if self.decision is not Decision.UNDECIDED:
            return ""
        for claim in self.marks:
            if claim.level is None:
                return f"no run that counts was judged on {claim.metric}"
            if isinstance(claim.bounds, NoBounds) and claim.is_seen_below:
                return f"there is no interval, and the rate seen of {claim.metric} is below its mark"
        comparison = self.comparison
        if comparison is None or self.on_the_margin is not Decision.UNDECIDED:
            return ""
        if not all(comparison.gap.runs):
            return "one side has no run that counts"
        if comparison.gap.estimate is None:
            return "no task has runs that count on both sides"
        # With no interval no harm can be established, however large, so the gap itself is all there is.
        if isinstance(comparison.bounds, NoBounds) and comparison.is_past_the_margin:
            return "there is no interval, and the gap seen is past the margin"
        return ""


@dataclass(frozen=True, kw_only=True)
class Gate:
    """The decision on a change, with the ruling on each of its cells."""

    report: Report
    rulings: tuple[Ruling, ...]
    """One for each cell that was asked about."""
    dropped: tuple[str, ...]
    """The cells that were measured and are no longer declared. They have no part in the decision."""
    allows_undecided: bool

    @property
    def decision(self) -> Decision:
        """The decision on the worst cell."""
        worst_first = list(self.by_decision)
        return worst_first[0] if worst_first else Decision.REFUSED

    @property
    def by_decision(self) -> dict[Decision, list[Ruling]]:
        """The rulings, grouped by their decision, from the worst."""
        groups: dict[Decision, list[Ruling]] = {}
        for decision in reversed(Decision):
            for ruling in self.rulings:
                if ruling.decision is decision:
                    groups.setdefault(decision, []).append(ruling)
        return groups

    @property
    def objections(self) -> list[Objection]:
        """Why it refuses, with each reason once."""
        if not self.rulings:
            return [_NO_CELL]
        objections: list[Objection] = []
        for ruling in self.rulings:
            objections += ruling.objections
        return list(dict.fromkeys(objections))

    @property
    def is_excused(self) -> bool:
        """Whether it is undecided, and passes because that was allowed."""
        if self.decision is not Decision.UNDECIDED or not self.allows_undecided:
            return False
        return not any(ruling.more_than_doubt for ruling in self.rulings)

    @property
    def status(self) -> int:
        """The exit status of `trysquare gate`."""
        return 0 if self.is_excused else _STATUS[self.decision]


def decide(
    report: Report, cells: Sequence[str] = (), *, allow_undecided: bool = False, allow_simulated: bool = True
) -> Gate:
    """Decides on `cells`, or on every declared cell. The report must have a margin or a pass mark.

    A page cannot be given flags, so by default simulated results are decided on, and labelled as simulated.
    """
    declared = list(report.scenario_check.cells if report.scenario_check else report.design.cells)
    is_judged_alone = declared == [report.reference] and bool(report.design.at_least)
    if report.reference in declared and not is_judged_alone:
        declared.remove(report.reference)
    for cell in cells:
        if cell == report.reference and not is_judged_alone:
            raise Refusal(f'--cell: "{cell}" is the reference. Name a cell that is compared with it.')
        if cell not in declared:
            raise Refusal(f'--cell: "{cell}" is not a declared cell. {suggest(cell, declared)}')
    rulings = [rule_on(report, cell, allow_simulated) for cell in dict.fromkeys(cells or declared)]
    dropped = [each.cell for each in report.comparisons if each.cell not in declared]
    return Gate(
        report=report,
        rulings=tuple(rulings),
        dropped=() if cells else tuple(dropped),
        allows_undecided=allow_undecided,
    )


def rule_on(report: Report, cell: str, allow_simulated: bool = True) -> Ruling:
    """Rules on one cell, with every reason there is to refuse it."""
    comparison = report.comparison(cell) if report.margin else None
    check = report.scenario_check
    objections = []
    if check:
        for objection in check.objections:
            if objection.cell in (None, report.reference, cell):
                objections.append(objection)
    if cell not in report.matrix.cells and not objections:
        objections.append(Objection("stale", f'"{cell}" has not been measured.', "Measure it.", cell))
    if report.margin and cell == report.reference:
        objections.append(_MARGIN_OF_ONE_CELL)
    objections += verdict_mistakes(report.design)
    objections += _mixed_versions(report)
    if report.baseline:
        for text, fix in reasons_not_to_compare(report.matrix, report.baseline, cell):
            objections.append(Objection("baseline", text, fix, cell))
    if report.matrix.is_simulated and not allow_simulated:
        objections.append(_SIMULATED)
    if comparison and not objections and not report.matrix.is_simulated:
        objections += _lack_of_room(report, comparison)
    unseen = check.unseen_changes if check else unseen_changes(report.matrix.arms.values(), report.reference)
    return Ruling(cell, comparison, report.marks_of(cell), tuple(objections), tuple(unseen.get(cell, ())))


def verdict_mistakes(design: Design) -> Iterator[Objection]:
    """Objects to the settings under which a harmful cell would pass, whatever the runs show."""
    if design.margin:
        yield from _margin_mistakes(design)
    for metric in design.at_least:
        if metric in design.validity:
            yield Objection(
                "verdict",
                f'verdict.validity holds "{metric}", so each run where it is false is left out, and it would meet '
                "any pass mark.",
                "Take it out of verdict.validity, which needs no new run.",
            )
    if design.criterion in design.at_least and design.better == "lower":
        yield Objection(
            "verdict",
            f'verdict.better is "lower", and verdict.at_least asks that "{design.criterion}" be often true, so a '
            "worse cell would pass.",
            "Put the mark on a metric that is true when the run did well.",
        )


def _margin_mistakes(design: Design) -> Iterator[Objection]:
    criterion = design.criterion
    if criterion in design.validity:
        yield Objection(
            "verdict",
            f'verdict.validity holds the criterion "{criterion}", so each run where it is false is left out, '
            "and no cell can differ from another.",
            "Take it out of verdict.validity, which needs no new run.",
        )
    if criterion in COSTS and criterion not in design.metrics and design.better == "higher":
        yield Objection(
            "verdict",
            f'verdict.better is "higher", and the criterion "{criterion}" is a cost, so any dearer cell would pass.',
            'Write better = "lower", which needs no new run.',
        )


def _mixed_versions(report: Report) -> Iterator[Objection]:
    for agent, versions in report.matrix.shared_versions.items():
        if len(versions) > 1:
            yield Objection(
                "versions",
                f"The runs were measured with {agent} {' and '.join(versions)}, which could hide a harm.",
                "Measure them again with one version.",
            )


def _lack_of_room(report: Report, comparison: Comparison) -> Iterator[Objection]:
    """A reference at 5% cannot lose 15 points, so a cell that never succeeds would be no worse than it."""
    margin, baseline = comparison.margin, comparison.levels[0]
    if (
        margin is None
        or baseline is None
        or report.criterion.unit != "rate"
        or comparison.is_established_better
    ):
        return
    room = baseline.value if margin.better == "higher" else 1 - baseline.value
    if room >= Fraction(str(margin.amount)):
        return
    text = (
        f"{report.reference} has {float(room * 100):.4g} pts of room to worsen on {report.criterion.label}, "
        f"less than the margin of {margin.amount * 100:.4g} pts, so no cell could lose that much."
    )
    if comparison.gap.established:
        text += f" Even so, the runs establish that {comparison.cell} does harm."
    fix = (
        "Only a cell that is established better can pass. Otherwise choose a smaller verdict.margin, or tasks "
        "on which the reference does better."
    )
    yield Objection("room", text, fix)
