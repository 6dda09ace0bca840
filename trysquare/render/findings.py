"""What the runs show, in the order and the words of the plain answer, each with its figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from trysquare.analysis.bounds import Bounds, NoBounds
from trysquare.analysis.comparison import Comparison, Decision, ExactFigure
from trysquare.analysis.gaps import samples
from trysquare.analysis.gate import Gate, Ruling
from trysquare.analysis.marks import MarkClaim
from trysquare.analysis.report import Report, Score
from trysquare.analysis.rules import Rule, RuleFinding, RuleReport
from trysquare.archive.records import Row
from trysquare.render import figures, marks, rules
from trysquare.render.sentences import Count, Name, Sentence, ids, say
from trysquare.text import count, one_line

Tone = Literal["good", "bad", "open"]
_TENTH_OF_A_POINT = 0.001
_UNITS = {
    "in": "input tokens",
    "cached": "cached tokens",
    "out": "output tokens",
    "turns": "turns",
    "duration": "s",
}
_CANNOT_TELL = "Cannot tell yet"
_OF_THE_GATE: dict[Decision, tuple[str, Tone]] = {
    Decision.MEETS_THE_MARK: ("OK to merge", "good"),
    Decision.NO_WORSE: ("OK to merge", "good"),
    Decision.UNDECIDED: ("Do not merge yet", "open"),
    Decision.BELOW_THE_MARK: ("Do not merge", "bad"),
    Decision.WORSE: ("Do not merge", "bad"),
    Decision.REFUSED: ("Do not merge yet", "open"),
}
# The first of these that some rule has gives the verdict on the file.
_OF_THE_RULES: dict[RuleFinding, tuple[str, Tone, str]] = {
    RuleFinding.FOLLOWED_LESS: ("The file backfires", "bad", "followed less with the file"),
    RuleFinding.FOLLOWED_MORE: ("The file works", "good", "followed more with the file"),
    RuleFinding.NOT_FOLLOWED: ("The file falls short", "bad", "not followed, even with the file"),
    RuleFinding.FOLLOWED_WITHOUT: ("The file may not be needed", "open", "followed even without the file"),
    RuleFinding.TOO_FEW: (_CANNOT_TELL, "open", "undecided"),
}


@dataclass(frozen=True)
class Finding:
    """One thing that the runs show. The first of a matrix's gives the answer, and the others a line each."""

    statement: Sentence
    result: Sentence = field(default_factory=list)
    possible: Sentence = field(default_factory=list)
    in_short: Sentence = field(default_factory=list)
    """The figures of the result, without the names that the statement has."""
    verdict: str = _CANNOT_TELL
    tone: Tone = "open"
    step: Sentence = field(default_factory=list)
    """What to do about it."""
    unsettled: Sequence[Comparison | MarkClaim] | None = None
    """What more runs should settle. It is None if none are advised."""
    why: str = ""


# With a gate


def with_a_gate(gate: Gate) -> list[Finding]:
    """The worst comes first, and has the gate's verdict."""
    report = gate.report
    findings: list[Finding] = []
    for decision, rulings in gate.by_decision.items():
        # A cell that differs from the reference in one thing leads those that differ in more.
        for ruling in sorted(rulings, key=lambda each: _counterpart(report, each.cell) != report.reference):
            findings += _findings_of(report, ruling, decision)
    if not findings:
        findings.append(Finding(["the gate has nothing to decide on"]))
    findings[0] = _with_the_decision(findings[0], gate)
    if report.rules and report.rules.rules:
        findings.insert(1, Finding([rules.headline(report, report.rules).removesuffix(".")]))
    return findings


def _with_the_decision(lead: Finding, gate: Gate) -> Finding:
    """Gives the worst finding the gate's verdict, and the step that follows from the whole decision."""
    verdict, tone = _OF_THE_GATE[gate.decision]
    lead = replace(lead, verdict=verdict, tone=tone, unsettled=None)
    worst = gate.by_decision.get(gate.decision, [])
    if gate.decision is Decision.REFUSED:
        texts, fixes = [], []
        for objection in gate.objections:
            texts.append(objection.text)
            fixes.append(objection.fix)
        fix = " ".join(dict.fromkeys(filter(None, fixes))) or "Mend that, and ask the gate again."
        return replace(lead, why=" ".join(dict.fromkeys(texts)), step=[fix])
    tells_nothing = any(ruling.comparison and ruling.comparison.never_succeeds for ruling in worst)
    check: Sentence = ["No run of either succeeded. Check the tasks and their scoring."]
    if gate.decision is Decision.UNDECIDED:
        unsettled: list[Comparison | MarkClaim] = []
        for ruling in worst:
            for claim in (ruling.comparison, *ruling.marks):
                if claim and claim.decision is Decision.UNDECIDED:
                    unsettled.append(claim)
        verdict = "Allowed to merge, though undecided" if gate.is_excused else verdict
        if tells_nothing:
            return replace(lead, verdict=verdict, step=check)
        return replace(lead, verdict=verdict, step=[], unsettled=unsettled)
    if gate.status:
        failed = []
        for ruling in gate.rulings:
            if ruling.decision in (Decision.WORSE, Decision.BELOW_THE_MARK):
                failed.append(ruling.cell)
        return replace(lead, step=say("Rework or drop {}, then measure again.", _names(failed)))
    if tells_nothing:
        return replace(lead, verdict="Passes, but tells nothing", tone="open", step=check)
    return replace(lead, step=["Merge it. No more runs are needed."])


def _findings_of(report: Report, ruling: Ruling, decision: Decision) -> list[Finding]:
    """A cell against the margin and against each mark, with what decides first."""
    cell, comparison = Name(ruling.cell), ruling.comparison
    if decision is Decision.REFUSED:
        seen = Finding([])
        if comparison:
            seen = _as_seen(report, comparison, report.reference)
        elif ruling.marks:
            seen = _of_a_mark(report, ruling.marks[0])
        return [replace(seen, statement=say("the gate cannot decide on {}", cell), possible=[])]

    findings = []
    for worst in reversed(Decision):
        if comparison and ruling.on_the_margin is worst:
            findings.append(_of_the_margin(report, comparison))
        for claim in ruling.marks:
            if claim.decision is worst:
                findings.append(_of_a_mark(report, claim))
    if comparison and _counterpart(report, ruling.cell) != report.reference:
        findings.insert(1, _of_a_pairing(report, ruling.cell))
    return findings


def _of_the_margin(report: Report, comparison: Comparison) -> Finding:
    assert comparison.margin
    if comparison.decision is Decision.UNDECIDED:
        template = "the runs cannot tell whether {} is worse than {}"
    elif comparison.decision is Decision.WORSE:
        template = "{} is worse than {}"
    elif comparison.is_established_better:
        template = "{} is better than {}"
    elif comparison.gap.established:
        template = "{} is worse than {}, but within the margin"
    else:
        template = "{} is no worse than {}, within the margin"
    is_a_cut = any(removal.cell == comparison.cell for removal in report.ablation)
    if _counterpart(report, comparison.cell) != report.reference and not is_a_cut:
        template += " (they differ in more than one thing)"
    statement = say(template, Name(comparison.cell), Name(report.reference))
    # It keeps all its digits, so that an end of the range which lies within it reads so.
    amount = figures.number(comparison.margin.amount, report.criterion.unit, signed=True, digits=8)
    margin = f" The acceptable harm (the margin) is {_with_its_unit(report, amount.removeprefix('+'))}."
    if comparison.decision is Decision.WORSE and _may_be_within_the_margin(comparison):
        margin += " The runs show harm, and it may exceed the margin."
    seen = _as_seen(report, comparison, report.reference)
    return replace(seen, statement=statement, possible=[*seen.possible, margin])


def _may_be_within_the_margin(comparison: Comparison) -> bool:
    bounds, margin = comparison.bounds, comparison.margin
    return bool(margin and isinstance(bounds, Bounds) and bounds.low <= margin.worst_gap <= bounds.high)


def _of_a_mark(report: Report, claim: MarkClaim) -> Finding:
    template = {
        Decision.MEETS_THE_MARK: "{} meets the pass mark on {}",
        Decision.UNDECIDED: "the runs cannot tell whether {} meets the pass mark on {}",
        Decision.BELOW_THE_MARK: "{} is below the pass mark on {}",
    }[claim.decision]
    result = say("{} in {} for {}", Name(claim.metric), _rate_of(report, claim), Name(claim.cell))
    for other in report.marks_of(_counterpart(report, claim.cell)):
        if other.metric == claim.metric and other.cell != claim.cell:
            result += say(", against {} for {}", _rate_of(report, other), Name(other.cell))
    possible = _possible_rates(claim, say("the rate of {}", Name(claim.cell)))
    possible.append(f" The pass mark is {marks.percent(claim.mark)}.")
    return Finding(
        say(template, Name(claim.cell), Name(claim.metric)),
        [*result, "."],
        possible,
        _rate_of(report, claim),
    )


# Without a gate


def without_a_gate(report: Report) -> list[Finding]:
    """Help comes first, then harm, then the largest gaps that are open. Only harm comes before the rules."""

    def rank(comparison: Comparison) -> tuple[bool, bool, float]:
        gap = report.pairings[comparison.cell].comparison.gap
        value = gap.estimate.value if gap.estimate else 0
        return not gap.established, gap.established and _is_harm(report, value), -abs(value)

    findings = []
    for comparison in sorted(report.beside_the_rules, key=rank):
        findings.append(_of_a_pairing(report, comparison.cell))
    if report.rules and report.rules.rules:
        harms: list[Finding] = []
        rest: list[Finding] = []
        for finding in findings:
            side = harms if finding.tone == "bad" else rest
            side.append(finding)
        return [
            *harms,
            _of_the_rules(report, report.rules),
            *_of_the_other_rules(report, report.rules),
            *rest,
        ]
    if findings:
        return findings
    only = report.cell(report.reference)
    rows = report.judged(only.counted)
    level = ExactFigure.of(samples(report.matrix, rows, report.criterion), report.criterion.statistic)
    alone = Finding(
        statement=say("only {} was measured", Name(only.name)),
        result=say("{} {}.", _criterion(report), _figure(report, level, rows, only.name)),
        verdict="Nothing to compare",
        step=["Declare a second cell, or a pass mark."],
    )
    return [alone]


def _of_a_pairing(report: Report, name: str) -> Finding:
    """A cell against the one from which it differs in one thing."""
    pairing = report.pairings[name]
    comparison = replace(pairing.comparison, margin=None) if pairing.comparison.margin else pairing.comparison
    cell, other, gap = Name(name), Name(pairing.against), comparison.gap
    seen = _as_seen(report, comparison, pairing.against)
    if not (gap.estimate and gap.established):
        return replace(seen, unsettled=[comparison])
    if report.design.better is None:
        direction = "higher" if gap.estimate.value > 0 else "lower"
        criterion = Name(report.criterion.label)
        statement = say("{} is {} for {} than for {}", criterion, direction, cell, other)
        step = say("Adopt {} if you want {} {}. Otherwise keep {}.", cell, criterion, direction, other)
        return replace(seen, statement=statement, verdict="It makes a difference", step=step)
    if _is_harm(report, gap.estimate.value):
        statement, step = say("{} is worse than {}", cell, other), say("Keep {}.", other)
        return replace(seen, statement=statement, verdict="Do not adopt", tone="bad", step=step)
    statement, step = say("{} is better than {}", cell, other), say("Use {} in place of {}.", cell, other)
    return replace(seen, statement=statement, verdict="Worth adopting", tone="good", step=step)


def _of_the_rules(report: Report, found: RuleReport) -> Finding:
    """The verdict on the file, with the rates of the first rule that bears it out."""
    having: dict[RuleFinding, list[Rule]] = defaultdict(list)
    for rule in found.rules:
        for kind in rule.findings:
            having[kind].append(rule)
    for kind in _OF_THE_RULES:
        if having[kind]:
            break
    else:
        return Finding(
            ["no run could be judged on a rule"], step=["Add a task that puts the rules to the test."]
        )

    steps = []
    to_reword = {rule.check for rule in having[RuleFinding.FOLLOWED_LESS] + having[RuleFinding.NOT_FOLLOWED]}
    to_keep = [rule for rule in having[RuleFinding.FOLLOWED_MORE] if rule.check not in to_reword]
    for template, number in [
        ("Reword or drop {} that the agent does not follow.", len(to_reword)),
        ("Keep {} that the agent follows more.", len(to_keep)),
        (
            "Review {} that the agent follows even without the file.",
            len(having[RuleFinding.FOLLOWED_WITHOUT]),
        ),
    ]:
        if number:
            steps.append(template.format("the rule" if number == 1 else f"the {number} rules"))
    verdict, tone, standing = _OF_THE_RULES[kind]
    if kind is RuleFinding.FOLLOWED_MORE and to_reword:
        verdict, tone = "The file works in part", "open"
    rule, number = having[kind][0], len(having[kind])
    noun = "rule" if len({each.text for each in found.rules}) == len(found.rules) else "check"
    rates = _rate_of(report, rule.with_file.claim), _rate_of(report, rule.without_file.claim)
    return Finding(
        statement=[
            f"{number} of {count(len(found.rules), noun)} {'is' if number == 1 else 'are'} {standing}"
        ],
        result=say(
            "{} is followed in {} with the file, against {} without.", Name(one_line(rule.text, 120)), *rates
        ),
        possible=_possible_rates(rule.with_file.claim, ["its rate with the file"]),
        verdict=verdict,
        tone=tone,
        step=[" ".join(steps)] if steps else [],
        unsettled=[] if kind is RuleFinding.TOO_FEW else None,
    )


def _of_the_other_rules(report: Report, found: RuleReport) -> list[Finding]:
    """The count of each finding, unless the verdict and the next step already speak of every rule."""
    are_decided = all(rule.established for rule in found.rules)
    if are_decided and not (found.sections or rules.unchecked_rules(report)):
        return []
    return [Finding([rules.headline(report, found).removesuffix(".")])]


def _counterpart(report: Report, cell: str) -> str:
    return report.pairings[cell].against if cell in report.pairings else report.reference


def _is_harm(report: Report, gap: float) -> bool:
    return {"higher": gap < 0, "lower": gap > 0, None: False}[report.design.better]


def _names(cells: Sequence[str]) -> Sentence:
    if len(cells) > 2:
        return say("{} and the {} others that fail", Name(cells[0]), str(len(cells) - 1))
    return say(" and ".join(["{}"] * len(cells)), *map(Name, cells))


# The figures


def _as_seen(report: Report, comparison: Comparison, against: str) -> Finding:
    """The criterion in two cells, on the tasks that they share, with a statement that claims nothing."""
    cell = comparison.cell
    others, own = report.compared_runs(against, cell)
    level_of_other, level = comparison.levels
    figure = _figure(report, level, own, cell)
    of_other = _figure(report, level_of_other, others, against)
    result = say(
        "{} {} for {}, against {} for {}.", _criterion(report), figure, Name(cell), of_other, Name(against)
    )
    if report.design.better == "lower":
        result.append(" Lower is better.")
    in_short = say("{}, against {}", figure, of_other)
    if report.rules:  # A rule leads such an answer, so no other line names the criterion.
        in_short = say("{} {}", _criterion(report), in_short)
    return Finding(
        statement=say("the runs show no clear difference between {} and {}", Name(cell), Name(against)),
        result=result,
        possible=_still_possible(report, comparison),
        in_short=in_short,
    )


def _criterion(report: Report) -> Sentence:
    return say("{} in" if report.criterion.unit == "rate" else "{} is", Name(report.criterion.label))


def _figure(report: Report, level: ExactFigure | None, rows: Sequence[Row], cell: str) -> Sentence:
    criterion = report.criterion
    if level is None or criterion.unit == "rate":
        return _rate(level, rows, cell, criterion.metric or "")
    runs = Count(count(len(rows), "run"), f"{cell}, judged on {criterion.name}", ids(rows))
    figure = _with_its_unit(report, figures.number(float(level.value), criterion.unit, digits=3))
    return say("typically {} ({})", figure, runs)


def _rate_of(report: Report, claim: MarkClaim) -> Sentence:
    return _rate(claim.level, report.cell(claim.cell).counted, claim.cell, claim.metric)


def _rate(level: ExactFigure | None, rows: Sequence[Row], cell: str, metric: str) -> Sentence:
    if level is None:
        return ["no run that counts"]
    score = Score.of(metric, rows)
    fraction, percent = figures.rate(level).split(" ", 1)
    return [Count(fraction, f"{cell}, where {metric} is true", score.true, score.judged), f" runs {percent}"]


def _still_possible(report: Report, comparison: Comparison) -> Sentence:
    """The one interval of the answer: the gaps that the runs do not rule out, from the worst."""
    bounds, gap, cell = comparison.bounds, comparison.gap, Name(comparison.cell)
    if isinstance(bounds, NoBounds):
        return [f"With {bounds.reason}, a difference of any size is still possible."]
    worst, best = (bounds.high, bounds.low) if report.design.better == "lower" else (bounds.low, bounds.high)
    # A verdict comes from resampling, which can exclude zero where these bounds just hold it.
    is_thin = gap.established and bounds.low <= 0 <= bounds.high
    if is_thin and gap.estimate and _is_harm(report, gap.estimate.value):
        return say("Allowing for chance, {} may be up to {}.", cell, _change(report, worst))
    ends = _change(report, worst), _change(report, best)
    possible = say("Allowing for chance, {} is between {} and {}.", cell, *ends)
    if ends[0] == ends[1]:
        possible = say("Allowing for chance, {} is {}.", cell, ends[0])
    is_one_of_many = gap.is_weak and len(report.comparisons) > 1
    if comparison.margin is None and (is_thin or is_one_of_many):
        possible.append(" The evidence is thin.")
    return possible


def _change(report: Report, gap: float) -> str:
    """Reads `12 points worse`, or `12 points lower` where the scenario does not say which is better."""
    if not round(gap, 10):
        return "no different"
    if report.design.better is None:
        return f"{_size(report, gap)} {'higher' if gap > 0 else 'lower'}"
    return f"{_size(report, gap)} {'worse' if _is_harm(report, gap) else 'better'}"


def _size(report: Report, gap: float) -> str:
    margin = report.margin.amount if report.margin else None
    size = abs(gap)
    is_clear = min(size, abs(size - (margin or 0))) > _TENTH_OF_A_POINT  # Rounding cannot then cross either.
    if report.criterion.unit == "rate" and is_clear:
        size = round(size, 3)
    return _with_its_unit(report, figures.size(size, report.criterion.unit, beside=margin))


def _with_its_unit(report: Report, figure: str) -> str:
    criterion = report.criterion
    if criterion.metric is None and criterion.name in _UNITS:
        return f"{figure} {_UNITS[criterion.name]}"
    return "1 point" if figure == "1 pts" else figure.replace(" pts", " points")


def _possible_rates(claim: MarkClaim, what: Sentence) -> Sentence:
    if not isinstance(claim.bounds, Bounds):
        return [f"With {claim.bounds.reason}, any rate is still possible."]
    low, high = marks.ends(claim, claim.bounds)
    return say("Allowing for chance, {} is between {} and {}.", what, low, high)
