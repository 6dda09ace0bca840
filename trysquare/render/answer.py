"""The plain answer of a matrix, for a reader who knows no statistics.

The site, the terminal and a pull request's comment all show this one value. Where there is a gate, its verdict is
read off the `Gate`, so that it cannot differ from the exit status.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from trysquare.analysis import status
from trysquare.analysis.bounds import Bounds, NoBounds
from trysquare.analysis.comparison import Comparison, Decision, ExactFigure
from trysquare.analysis.gaps import declared_tasks, samples
from trysquare.analysis.gate import Gate, Ruling, decide
from trysquare.analysis.marks import MarkClaim
from trysquare.analysis.report import Report, Score
from trysquare.analysis.rules import Rule, RuleFinding, RuleReport
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.render import figures, headline, marks, rules, settling, stops
from trysquare.text import Counting, count, one_line
from trysquare.usage import Usage, expected, priced_runs, spend

Tone = Literal["good", "bad", "open"]
_OTHERS_SHOWN = 3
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
    RuleFinding.TOO_FEW: (_CANNOT_TELL, "open", "in need of more runs"),
}


@dataclass(frozen=True)
class Name:
    """A user's own word, such as a cell's name, which each format sets apart from the sentence."""

    name: str
    is_quoted: bool = True
    """Whether plain text puts it in quotes. A note does not, since it must read as it does in the archive's files."""


@dataclass(frozen=True)
class Count:
    """A count, with the ids of the runs that it counts, and of all those that they are `among`."""

    text: str
    about: str
    runs: tuple[str, ...]
    among: tuple[str, ...] = ()


Sentence = list[str | Name | Count]


@dataclass(frozen=True)
class Line:
    label: Literal["Result", "Range", "Why", "Also", "Cost", "Next", "Note"]
    sentence: Sentence


@dataclass(frozen=True)
class Answer:
    """A question, a verdict with the statement that it rests on, and the lines that follow, in their order."""

    question: str
    verdict: str
    tone: Tone
    statement: Sentence
    lines: list[Line]

    @property
    def headline(self) -> str:
        return f"{self.verdict}: {plain(self.statement)}."

    @property
    def has_a_command(self) -> bool:
        return any(line.label == "Next" and "`trysquare " in plain(line.sentence) for line in self.lines)


@dataclass(frozen=True)
class _Finding:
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


def plain(sentence: Sentence) -> str:
    text = ""
    for piece in sentence:
        if isinstance(piece, Name):
            text += f'"{piece.name}"' if piece.is_quoted else piece.name
        else:
            text += piece.text if isinstance(piece, Count) else piece
    return text


def as_text(answer: Answer) -> str:
    lines = [answer.question, answer.headline]
    for line in answer.lines:
        lines.append(f"  {line.label + ':':8}{plain(line.sentence)}")
    return "\n".join(lines)


def _say(template: str, *values: str | Name | Count | Sentence) -> Sentence:
    """Puts each value in the place of a `{}`. A user's text is always a value, never a part of the template."""
    first, *rest = template.split("{}")
    sentence: Sentence = [first]
    for value, words in zip(values, rest, strict=True):
        sentence += value if isinstance(value, list) else [value]
        sentence.append(words)
    return sentence


def _in_pieces(text: str) -> Sentence:
    """A sentence that was worded elsewhere, with the counts and the names that it knows of."""
    if not isinstance(text, Counting):
        return [text]
    sentence: Sentence = []
    for part in text.parts():
        if part.kind == "count":
            sentence.append(Count(part.text, text.about, tuple(part.runs), tuple(part.among)))
        elif part.kind == "name":
            sentence.append(Name(part.text, is_quoted=False))
        else:
            sentence.append(part.text)
    return sentence


# The answer as a whole


def of_report(report: Report) -> Answer:
    """What a page or a launch answers. Neither can be given the gate's flags."""
    if report.is_gated:
        return of_gate(decide(report))
    findings = _findings_without_a_gate(report)
    return _answer(report, findings, notes=[])


def of_gate(gate: Gate, in_a_workflow: bool = False) -> Answer:
    """What the gate answers. `in_a_workflow` words the next step for a pull request."""
    report = gate.report
    findings: list[_Finding] = []
    for decision, rulings in gate.by_decision.items():
        # A cell that differs from the reference in one thing leads those that differ in more.
        for ruling in sorted(rulings, key=lambda each: _counterpart(report, each.cell) != report.reference):
            findings += _findings_of(report, ruling, decision)
    if not findings:
        findings.append(_Finding(["the gate has nothing to decide on"]))
    findings[0] = _with_the_decision(findings[0], gate)
    if report.rules and report.rules.rules:
        findings.insert(1, _Finding([rules.headline(report, report.rules).removesuffix(".")]))

    notes = [*headline.not_measured(gate), *headline.late_settings(report)]
    for ruling in gate.rulings:
        if gate.allows_undecided and ruling.more_than_doubt:
            notes.append(headline.not_excused(ruling))
    return _answer(report, findings, notes, in_a_workflow)


def of_unfinished(matrix: Matrix, cause: str | None = None) -> Answer:
    """The answer before there is one. It holds no score, since seeing them invites stopping at a lucky moment.

    A blind page gives a `cause` of the stop that names no cell.
    """
    states = matrix.states_with_held
    most = "at most " if matrix.ledger.stop_rule and not matrix.uncontrolled else ""
    valid = Count(str(states["valid"]), "the runs that are done", _ids(matrix.valid))
    statement = _say("{} of {}{} are done", valid, most, count(states.total(), "run"))
    why = status.why_incomplete(matrix, cause)
    on_one_line = Counting(" ".join(why.splitlines()), why.runs, why.about)
    lines = [Line("Why", _in_pieces(on_one_line))]
    rows = list((matrix.rows | matrix.held_results).values())
    if rows:
        runs = Count(count(len(rows), "run"), "the runs so far", _ids(rows))
        cost = _say("The {} so far took {}.", runs, _took(rows))
        if matrix.held_results:  # No list of runs has them yet, so the counts lead nowhere.
            cost = [piece.text if isinstance(piece, Count) else piece for piece in cost]
            held = count(len(matrix.held_results), "result")
            cost.append(f" A resume scores {held} with no new run of the agent.")
        to_pay = states["missing"] + states["empty"]
        if to_pay and matrix.valid:
            price = priced_runs(to_pay, expected([row.spent for row in matrix.valid], to_pay))
            cost.append(f" Finishing takes {most or 'about '}another {price}.")
        lines.append(Line("Cost", cost))
    steps = status.how_to_complete(matrix)
    lines.append(Line("Next", [f"{steps[:1].upper()}{steps[1:]}."]))
    design = matrix.design
    verdict = "No answer yet, so do not merge" if design and design.has_a_gate else "No answer yet"
    return Answer((design and design.title) or matrix.ledger.scenario, verdict, "open", statement, lines)


def _answer(
    report: Report, findings: Sequence[_Finding], notes: list[str], in_a_workflow: bool = False
) -> Answer:
    lead, *others = findings
    lines = [Line("Result", lead.result), Line("Range", lead.possible), Line("Why", [lead.why])]
    for other in others[:_OTHERS_SHOWN]:
        also = _say("{}{}{}.", other.statement, ": " if other.in_short else "", other.in_short)
        lines.append(Line("Also", _capitalised(also)))
    if others[_OTHERS_SHOWN:]:
        lines.append(Line("Also", [f"The tables have {count(len(others) - _OTHERS_SHOWN, 'more result')}."]))
    lines.append(Line("Cost", _cost(report)))

    verdict, tone, step = lead.verdict, lead.tone, lead.step
    if report.matrix.is_simulated and not lead.why:
        verdict, tone = "Rehearsal only", "open"
        step = ["A script played the model, which tells nothing of a real one. Measure with a real model."]
    elif lead.unsettled is not None:
        advice = settling.advice(report, lead.unsettled, in_a_workflow)
        step = _say("{} {}", step, advice) if step else [advice]
    lines.append(Line("Next", step))
    for note in [*notes, *headline.cautions(report)]:
        lines.append(Line("Note", _in_pieces(note)))
    said = [line for line in lines if plain(line.sentence)]
    return Answer(report.title, verdict, tone, lead.statement, said)


def _capitalised(sentence: Sentence) -> Sentence:
    first, *rest = sentence
    if first == "":
        return _capitalised(rest)
    return [first[0].upper() + first[1:], *rest] if isinstance(first, str) else sentence


# With a gate


def _with_the_decision(lead: _Finding, gate: Gate) -> _Finding:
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
        return replace(lead, step=_say("Rework or drop {}, then measure again.", _names(failed)))
    if tells_nothing:
        return replace(lead, verdict="Passes, but tells nothing", tone="open", step=check)
    return replace(lead, step=["Merge it. No more runs are needed."])


def _findings_of(report: Report, ruling: Ruling, decision: Decision) -> list[_Finding]:
    """A cell against the margin and against each mark, with what decides first."""
    cell, comparison = Name(ruling.cell), ruling.comparison
    if decision is Decision.REFUSED:
        seen = _Finding([])
        if comparison:
            seen = _as_seen(report, comparison, report.reference)
        elif ruling.marks:
            seen = _of_a_mark(report, ruling.marks[0])
        return [replace(seen, statement=_say("the gate cannot decide on {}", cell), possible=[])]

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


def _of_the_margin(report: Report, comparison: Comparison) -> _Finding:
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
    statement = _say(template, Name(comparison.cell), Name(report.reference))
    # It keeps all its digits, so that an end of the range which lies within it reads so.
    amount = figures.number(comparison.margin.amount, report.criterion.unit, signed=True, digits=8)
    margin = f" The margin accepts up to {_with_its_unit(report, amount.removeprefix('+'))} worse."
    if comparison.decision is Decision.WORSE and _may_be_within_the_margin(comparison):
        margin += " The runs show harm, and it may be more than that."
    seen = _as_seen(report, comparison, report.reference)
    return replace(seen, statement=statement, possible=[*seen.possible, margin])


def _may_be_within_the_margin(comparison: Comparison) -> bool:
    bounds, margin = comparison.bounds, comparison.margin
    return bool(margin and isinstance(bounds, Bounds) and bounds.low <= margin.worst_gap <= bounds.high)


def _of_a_mark(report: Report, claim: MarkClaim) -> _Finding:
    template = {
        Decision.MEETS_THE_MARK: "{} meets the pass mark on {}",
        Decision.UNDECIDED: "the runs cannot tell whether {} meets the pass mark on {}",
        Decision.BELOW_THE_MARK: "{} is below the pass mark on {}",
    }[claim.decision]
    result = _say("{} in {} with {}", Name(claim.metric), _rate_of(report, claim), Name(claim.cell))
    for other in report.marks_of(_counterpart(report, claim.cell)):
        if other.metric == claim.metric and other.cell != claim.cell:
            result += _say(", against {} with {}", _rate_of(report, other), Name(other.cell))
    possible = _possible_rates(claim, _say("the rate of {}", Name(claim.cell)))
    possible.append(f" The pass mark is {marks.percent(claim.mark)}.")
    return _Finding(
        _say(template, Name(claim.cell), Name(claim.metric)),
        [*result, "."],
        possible,
        _rate_of(report, claim),
    )


# Without a gate


def _findings_without_a_gate(report: Report) -> list[_Finding]:
    """Help comes first, then harm, then the largest gaps that are open. Only harm comes before the rules."""

    def rank(comparison: Comparison) -> tuple[bool, bool, float]:
        gap = report.pairings[comparison.cell].comparison.gap
        value = gap.estimate.value if gap.estimate else 0
        return not gap.established, gap.established and _is_harm(report, value), -abs(value)

    findings = []
    for comparison in sorted(report.beside_the_rules, key=rank):
        findings.append(_of_a_pairing(report, comparison.cell))
    if report.rules and report.rules.rules:
        harms: list[_Finding] = []
        rest: list[_Finding] = []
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
    rows = _judged(report, only.counted)
    level = ExactFigure.of(samples(report.matrix, rows, report.criterion), report.criterion.statistic)
    alone = _Finding(
        statement=_say("only {} was measured", Name(only.name)),
        result=_say("{} {}.", _criterion(report), _figure(report, level, rows, only.name)),
        verdict="Nothing to compare",
        step=["Declare a second cell, or a pass mark."],
    )
    return [alone]


def _of_a_pairing(report: Report, name: str) -> _Finding:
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
        statement = _say("{} is {} with {} than with {}", criterion, direction, cell, other)
        step = _say("Adopt {} if you want {} {}. Otherwise keep {}.", cell, criterion, direction, other)
        return replace(seen, statement=statement, verdict="It makes a difference", step=step)
    if _is_harm(report, gap.estimate.value):
        statement, step = _say("{} is worse than {}", cell, other), _say("Keep {}.", other)
        return replace(seen, statement=statement, verdict="Do not adopt", tone="bad", step=step)
    statement, step = _say("{} is better than {}", cell, other), _say("Use {} in place of {}.", cell, other)
    return replace(seen, statement=statement, verdict="Worth adopting", tone="good", step=step)


def _of_the_rules(report: Report, found: RuleReport) -> _Finding:
    """The verdict on the file, with the rates of the first rule that bears it out."""
    having: dict[RuleFinding, list[Rule]] = defaultdict(list)
    for rule in found.rules:
        for kind in rule.findings:
            having[kind].append(rule)
    for kind in _OF_THE_RULES:
        if having[kind]:
            break
    else:
        return _Finding(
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
    return _Finding(
        statement=[
            f"{number} of {count(len(found.rules), noun)} {'is' if number == 1 else 'are'} {standing}"
        ],
        result=_say(
            "{} is followed in {} with the file, against {} without.", Name(one_line(rule.text, 120)), *rates
        ),
        possible=_possible_rates(rule.with_file.claim, ["its rate with the file"]),
        verdict=verdict,
        tone=tone,
        step=[" ".join(steps)] if steps else [],
        unsettled=[] if kind is RuleFinding.TOO_FEW else None,
    )


def _of_the_other_rules(report: Report, found: RuleReport) -> list[_Finding]:
    """The count of each finding, unless the verdict and the next step already speak of every rule."""
    are_decided = all(rule.established for rule in found.rules)
    if are_decided and not (found.sections or rules.unchecked_rules(report)):
        return []
    return [_Finding([rules.headline(report, found).removesuffix(".")])]


def _counterpart(report: Report, cell: str) -> str:
    return report.pairings[cell].against if cell in report.pairings else report.reference


def _is_harm(report: Report, gap: float) -> bool:
    return {"higher": gap < 0, "lower": gap > 0, None: False}[report.design.better]


def _names(cells: Sequence[str]) -> Sentence:
    if len(cells) > 2:
        return _say("{} and the {} others that fail", Name(cells[0]), str(len(cells) - 1))
    return _say(" and ".join(["{}"] * len(cells)), *map(Name, cells))


# The figures


def _as_seen(report: Report, comparison: Comparison, against: str) -> _Finding:
    """The criterion in two cells, on the tasks that they share, with a statement that claims nothing."""
    cell = comparison.cell
    own = _judged(report, report.cell(cell).counted)
    others = _judged(report, report.cell(against).counted)
    if against == report.reference:
        others = _judged(report, report.reference_runs(cell))
    tasks = {row.task for row in own} & {row.task for row in others} or declared_tasks(report.matrix)
    level_of_other, level = comparison.levels
    figure = _figure(report, level, _on(tasks, own), cell)
    of_other = _figure(report, level_of_other, _on(tasks, others), against)
    result = _say(
        "{} {} with {}, against {} with {}.", _criterion(report), figure, Name(cell), of_other, Name(against)
    )
    if report.design.better == "lower":
        result.append(" Lower is better.")
    in_short = _say("{}, against {}", figure, of_other)
    if report.rules:  # A rule leads such an answer, so no other line names the criterion.
        in_short = _say("{} {}", _criterion(report), in_short)
    return _Finding(
        statement=_say("the runs show no clear difference between {} and {}", Name(cell), Name(against)),
        result=result,
        possible=_still_possible(report, comparison),
        in_short=in_short,
    )


def _on(tasks: set[str | None], rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if row.task in tasks]


def _judged(report: Report, rows: Iterable[Row]) -> list[Row]:
    return [row for row in rows if report.criterion.of(row) is not None]


def _criterion(report: Report) -> Sentence:
    return _say("{} in" if report.criterion.unit == "rate" else "{} is", Name(report.criterion.label))


def _figure(report: Report, level: ExactFigure | None, rows: Sequence[Row], cell: str) -> Sentence:
    criterion = report.criterion
    if level is None or criterion.unit == "rate":
        return _rate(level, rows, cell, criterion.metric or "")
    runs = Count(count(len(rows), "run"), f"{cell}, judged on {criterion.name}", _ids(rows))
    figure = _with_its_unit(report, figures.number(float(level.value), criterion.unit, digits=3))
    return _say("typically {} ({})", figure, runs)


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
        return _say("Allowing for chance, {} may be up to {}.", cell, _change(report, worst))
    ends = _change(report, worst), _change(report, best)
    possible = _say("Allowing for chance, {} is between {} and {}.", cell, *ends)
    if ends[0] == ends[1]:
        possible = _say("Allowing for chance, {} is {}.", cell, ends[0])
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
    return _say("Allowing for chance, {} is between {} and {}.", what, low, high)


# The cost


def _cost(report: Report) -> Sentence:
    """A baseline is paid for once, so its runs are counted apart from the comparison's."""
    matrix = report.matrix
    own = [row for row in matrix.rows.values() if not row.baseline]
    runs = Count(count(len(own), "run"), "the runs that were paid for", _ids(own))
    cost = _say("The {} took {}.", runs, _took(own))
    saved = stops.saved_runs(report)
    if saved:
        cost.append(f" Stopping early spared {count(saved, 'more run')}.")
    if matrix.baseline_rows:
        runs = Count(count(len(matrix.baseline_rows), "run"), "the baseline", _ids(matrix.baseline_rows))
        cost += _say(" The baseline's {}, measured once, took {}.", runs, _took(matrix.baseline_rows))
    return cost


def _ids(rows: Iterable[Row]) -> tuple[str, ...]:
    return tuple(row.id for row in rows)


def spending(rows: Iterable[Row]) -> tuple[Usage, int]:
    """What these runs took, and how many of them have no price."""
    spent, unpriced = Usage(), 0
    for row in rows:
        spent += row.spent
        if not row.usage.cost:
            unpriced += 1
    return spent, unpriced


def _took(rows: Sequence[Row]) -> Sentence:
    spent, _ = spending(rows)
    unpriced = _ids(row for row in rows if not row.usage.cost)
    if not unpriced:
        return [spend(spent)]
    if len(unpriced) == len(rows):
        return [f"{spend(spent)}, at an unknown price"]
    some = Count(str(len(unpriced)), "the runs with no price", unpriced)
    return _say("{}, with no price for {} of them", spend(spent), some)
