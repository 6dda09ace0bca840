"""The plain answer of a matrix, for a reader who knows no statistics.

The site, the terminal and a pull request's comment all show this one value. Where there is a gate, its verdict is
read off the `Gate`, so that it cannot differ from the exit status.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from trysquare.analysis import status
from trysquare.analysis.gate import Gate, decide
from trysquare.analysis.report import Report
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.render import headline, settling, stops
from trysquare.render.findings import Finding, Tone, with_a_gate, without_a_gate
from trysquare.render.sentences import Count, Sentence, capitalised, ids, in_pieces, plain, say
from trysquare.text import Counting, count
from trysquare.usage import Usage, expected, priced_runs, spend

_OTHERS_SHOWN = 3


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


def as_text(answer: Answer) -> str:
    lines = [answer.question, answer.headline]
    for line in answer.lines:
        lines.append(f"  {line.label + ':':8}{plain(line.sentence)}")
    return "\n".join(lines)


def of_report(report: Report) -> Answer:
    """What a page or a launch answers. Neither can be given the gate's flags."""
    if report.is_gated:
        return of_gate(decide(report))
    return _answer(report, without_a_gate(report), notes=[])


def of_gate(gate: Gate, in_a_workflow: bool = False) -> Answer:
    """What the gate answers. `in_a_workflow` words the next step for a pull request."""
    report = gate.report
    notes = [*headline.not_measured(gate), *headline.late_settings(report)]
    for ruling in gate.rulings:
        if gate.allows_undecided and ruling.more_than_doubt:
            notes.append(headline.not_excused(ruling))
    return _answer(report, with_a_gate(gate), notes, in_a_workflow)


def of_unfinished(matrix: Matrix, cause: str | None = None) -> Answer:
    """The answer before there is one. It holds no score, since seeing them invites stopping at a lucky moment.

    A blind page gives a `cause` of the stop that names no cell.
    """
    matrix = matrix.with_held_results()
    states = matrix.states
    most = "at most " if matrix.ledger.stop_rule and not matrix.uncontrolled else ""
    done = ids(row for row in matrix.valid if row.arm not in matrix.ledger.stale)
    valid = Count(str(len(done)), "the runs that are done", done)
    statement = say("{} of {}{} are done", valid, most, count(states.total(), "run"))
    why = status.why_incomplete(matrix, cause)
    on_one_line = Counting(" ".join(why.splitlines()), why.runs, why.about)
    lines = [Line("Why", in_pieces(on_one_line))]
    rows = list(matrix.rows.values())
    if rows:
        runs = Count(count(len(rows), "run"), "the runs so far", ids(rows))
        cost = say("The {} so far took {}.", runs, _took(matrix, rows))
        held = tuple(sorted(matrix.awaiting_resume))
        if held:
            results = Count(count(len(held), "result"), "paid for, and not scored yet", held)
            cost += say(" A resume scores {} with no new run of the agent.", results)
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
    report: Report, findings: Sequence[Finding], notes: list[str], in_a_workflow: bool = False
) -> Answer:
    lead, *others = findings
    lines = [Line("Result", lead.result), Line("Range", lead.possible), Line("Why", [lead.why])]
    for other in others[:_OTHERS_SHOWN]:
        also = say("{}{}{}.", other.statement, ": " if other.in_short else "", other.in_short)
        lines.append(Line("Also", capitalised(also)))
    if others[_OTHERS_SHOWN:]:
        lines.append(Line("Also", [f"The tables have {count(len(others) - _OTHERS_SHOWN, 'more result')}."]))
    lines.append(Line("Cost", _cost(report)))

    verdict, tone, step = lead.verdict, lead.tone, lead.step
    if report.matrix.is_simulated and not lead.why:
        verdict, tone = "Rehearsal only", "open"
        step = ["A script played the model, which tells nothing of a real one. Measure with a real model."]
    elif lead.unsettled is not None:
        advice = settling.advice(report, lead.unsettled, in_a_workflow)
        step = say("{} {}", step, advice) if step else [advice]
    lines.append(Line("Next", step))
    for note in [*notes, *headline.cautions(report)]:
        lines.append(Line("Note", in_pieces(note)))
    said = [line for line in lines if plain(line.sentence)]
    return Answer(report.title, verdict, tone, lead.statement, said)


def _cost(report: Report) -> Sentence:
    """A baseline is paid for once, so its runs are counted apart from the comparison's."""
    matrix = report.matrix
    own = [row for row in matrix.rows.values() if not row.baseline]
    runs = Count(count(len(own), "run"), "the runs that were paid for", ids(own))
    cost = say("The {} took {}.", runs, _took(matrix, own))
    saved = stops.saved_runs(report)
    if saved:
        cost.append(f" Stopping early spared {count(saved, 'more run')}.")
    if matrix.baseline_rows:
        runs = Count(count(len(matrix.baseline_rows), "run"), "the baseline", ids(matrix.baseline_rows))
        cost += say(" The baseline's {}, measured once, took {}.", runs, _took(matrix, matrix.baseline_rows))
    return cost


def spending(rows: Iterable[Row]) -> tuple[Usage, int]:
    """What these runs took, and how many of them have no price."""
    spent, unpriced = Usage(), 0
    for row in rows:
        spent += row.spent
        if not row.usage.cost:
            unpriced += 1
    return spent, unpriced


def _took(matrix: Matrix, rows: Sequence[Row]) -> Sentence:
    spent, _ = spending(rows)
    unpriced = ids(row for row in rows if not row.usage.cost)
    if not unpriced or matrix.is_simulated:  # A script has no price to miss.
        return [spend(spent)]
    if len(unpriced) == len(rows):
        return [f"{spend(spent)}, at an unknown price"]
    some = Count(str(len(unpriced)), "the runs with no price", unpriced)
    return say("{}, with no price for {} of them", spend(spent), some)
