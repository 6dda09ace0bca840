"""The report on rules in words, for every format: its headline, each rule's findings, and what they mean."""

from collections import Counter

from trysquare.analysis.report import Report
from trysquare.analysis.rules import DEFAULT_MARK, Rule, RuleFinding, RuleReport, Section
from trysquare.render.marks import percent
from trysquare.text import count, first_few

NO_CHECK = "no check"
THROUGH_ANOTHER = (
    "All the rules come and go together, so one may act through another. `[ablation]` removes a section at a "
    "time, and tells them apart."
)
NO_CELLS_TO_COMPARE = (
    "Runs that followed each rule, of those that could be judged on it. A finding needs two cells that differ "
    "only in that one has the agent's files, and this matrix has no such pair. `agent_files = false` makes a "
    "cell without them."
)
# A clause of the headline, for one rule and for several.
_CLAUSES = {
    RuleFinding.FOLLOWED_WITHOUT: ("is followed without the file", "are followed without the file"),
    RuleFinding.NOT_FOLLOWED: ("is not followed", "are not followed"),
    RuleFinding.TOO_FEW: ("has too few runs to tell", "have too few runs to tell"),
    RuleFinding.NEVER_APPLIED: ("never applied", "never applied"),
    RuleFinding.NEVER_JUDGED: ("could not be judged", "could not be judged"),
}


def headline(report: Report, found: RuleReport) -> str:
    """Counts the rules under each finding. It never says that the file changes none, which no runs can show."""
    unchecked = len(unchecked_rules(report))
    if not found.rules:
        return f"No rule was measured: {unchecked} {_has(unchecked)} no check."
    counts: Counter[RuleFinding] = Counter()
    for rule in found.rules:
        counts.update(rule.findings)
    clauses = []
    more, less = counts[RuleFinding.FOLLOWED_MORE], counts[RuleFinding.FOLLOWED_LESS]
    if more or less:
        clauses.append(f"the file changes {more + less} ({_directions(more, less)})")
    for finding, (of_one, of_several) in _CLAUSES.items():
        if counts[finding]:
            clauses.append(f"{counts[finding]} {of_one if counts[finding] == 1 else of_several}")

    checks, texts = len(found.rules), len({rule.text for rule in found.rules})
    checked = f"{count(checks, 'rule')} checked"
    if texts < checks:
        checked = f"{checks} checks on {count(texts, 'rule')}"
    sentences = [f"Of {checked}, {'; '.join(clauses)}."]
    several = sum(len(rule.findings) > 1 for rule in found.rules)
    if several:
        sentences.append(f"{several} of them {_has(several)} more than one finding.")
    if unchecked:
        sentences.append(f"{count(unchecked, 'other rule')} {_has(unchecked)} no check.")
    if found.sections:
        acting = sum(bool(changed_by(report, section)) for section in found.sections)
        sections = count(len(found.sections), "section")
        sentences.append(f"Removing a section is established to change a rule for {acting} of {sections}.")
    return " ".join(sentences)


def _directions(more: int, less: int) -> str:
    if more and less:
        return f"{more} followed more, {less} less"
    return "followed more" if more else "followed less"


def _has(number: int) -> str:
    return "has" if number == 1 else "have"


def unchecked_rules(report: Report) -> list[str]:
    """The rules that have no check. One that was given a check may still be in the scenario's list."""
    checked = {tuple(text.split()) for text in report.design.rules.values()}
    return [text for text in dict.fromkeys(report.design.unchecked) if tuple(text.split()) not in checked]


def label(rule: Rule, finding: RuleFinding) -> str:
    """A finding, with the mark that it rests on where that is the rule's own."""
    if finding in (RuleFinding.FOLLOWED_WITHOUT, RuleFinding.NOT_FOLLOWED) and rule.mark != DEFAULT_MARK:
        return f"{finding} (mark {percent(rule.mark)})"
    return str(finding)


def unjudged(rule: Rule) -> str:
    """Reads `3 with, 1 without`. It is empty if every run was judged."""
    if not (rule.with_file.unjudged or rule.without_file.unjudged):
        return ""
    return f"{rule.with_file.unjudged} with, {rule.without_file.unjudged} without"


def changed_by(report: Report, section: Section) -> list[str]:
    """The checks that removing a section changes, at the level of the cell that lacks it."""
    return section.changed(report.cell(section.cell).confidence)


def definitions(report: Report) -> str:
    """What it takes to establish each finding."""
    with_file = without_file = report.confidence
    if report.rules:
        with_file = report.cell(report.rules.with_cell).confidence
        without_file = report.cell(report.rules.without_cell).confidence
    mark = percent(DEFAULT_MARK)
    if report.design.at_least.keys() & report.design.rules.keys():
        mark = f"the rule's pass mark, or {mark} if it has none"
    return (
        f"The file changes this: an exact test gives a p of at most {with_file.alpha:g}, adjusted over the rules. "
        f"Followed without the file: the {without_file.percent} interval of that rate is at or above {mark}. "
        "Not followed: with the file, the rate is below that mark, adjusted over the rules. "
        "Too few runs does not mean no effect."
    )


def notes(report: Report, found: RuleReport) -> list[str]:
    """What a reader must know of the rows, the definitions first."""
    if not found.rules:
        return ['To measure a rule, write a check that has its text as `rule = "..."`.']
    files = f", which has {first_few(found.files)}," if found.files else ""
    counted = (
        f'Each count is the runs that followed the rule, of those judged on it: in the cell "{found.with_cell}"'
        f'{files} and in "{found.without_cell}".'
    )
    if any(unjudged(rule) for rule in found.rules):
        counted += " A run is unjudged if the rule did not apply to it, or if its session cannot tell."
    if report.design.validity:
        counted += " Runs that validity removed are left out."
    if len(report.tasks) > 1:
        counted += " Against a mark, each task weighs the same."
    lines = [definitions(report), counted, THROUGH_ANOTHER]
    if any(RuleFinding.FOLLOWED_WITHOUT in rule.findings for rule in found.rules):
        lines.append(
            "Before you delete a rule that is followed without the file, see that a task puts it to the test."
        )
    if report.margin and found.has_check(report.criterion.metric):
        lines.append(
            f"The margin singles out {report.criterion.name}. Its gap and the gate judge it alone, with no "
            "adjustment over the rules, so they may establish what its row does not."
        )
    elif report.stops and found.has_check(report.criterion.metric):
        lines.append(
            f"The looks single out {report.criterion.name}. They judge its gap alone, by another test and with "
            "no adjustment over the rules, so they may not agree with its row."
        )
    return lines
