"""What a matrix records of `stop_early`: whether its rule still holds, and which runs its stops leave out.

Finding a stop takes statistics, which are a layer above. So the ledger keeps each stop with a digest of the scores
that gave it, as it keeps each run's state. A stop whose scores have changed since counts as none.
"""

from collections.abc import Iterable, Mapping

from trysquare.archive.records import Design, Ledger, Row, StopRule
from trysquare.scenario.arm import digest_of
from trysquare.scenario.schema import COSTS

_CHANGES = {
    "repetitions": "it was extended",
    "reference_repetitions": "protocol.reference_repetitions was changed",
    "tasks": "its tasks were changed",
    "criterion": "verdict.criterion was changed",
    "is_a_cost": "verdict.criterion was changed",
    "reference": "its reference was changed",
    "validity": "verdict.validity was changed",
    "over": "verdict.over was changed",
    "better": "verdict.better was changed",
    "margin": "verdict.margin was changed",
    "at_least": "verdict.at_least was changed",
}


# The rule.


def rule_without_looks(design: Design, ledger: Ledger) -> StopRule:
    """What a design asks of a ledger's runs. The looks and their levels follow from it."""
    tasks = {entry.task for entry in ledger.declared_runs.values()}
    return StopRule(
        repetitions=ledger.repetitions,
        reference_repetitions=ledger.baseline.repetitions if ledger.baseline else None,
        tasks=sorted(tasks, key=str),
        criterion=design.criterion,
        is_a_cost=design.criterion in COSTS and design.criterion not in design.metrics,
        reference=design.reference,
        validity=sorted(set(design.validity)),
        over=design.over,
        better=design.better if design.margin else None,
        margin=design.margin,
        at_least=design.at_least,
    )


def results_that_fix_the_rule(rows: Iterable[Row], ledger: Ledger) -> list[Row]:
    """The results after which a rule can no longer be declared. A baseline's serve any later comparison."""
    return [row for row in rows if row.is_result and not ledger.is_baseline(row.cell)]


def what_voids_the_rule(ledger: Ledger, design: Design | None, rows: Iterable[Row]) -> str:
    """Why the looks no longer hold the rate of error down. It is empty if they do, or if there never were any."""
    rule, results = ledger.stop_rule, results_that_fix_the_rule(rows, ledger)
    if not results:  # The next launch declares it afresh.
        return ""
    if rule is None:
        return "the record of its rule was lost" if any(row.stop_rule for row in results) else ""
    if design:
        today = rule_without_looks(design, ledger)
        for key, change in _CHANGES.items():
            if getattr(today, key) != getattr(rule, key):
                return change
        if not design.stop_early:
            return "protocol.stop_early was removed"
    digest = rule.digest
    if any(row.stop_rule != digest for row in results):
        return "some runs were measured under another rule"
    return ""


def can_be_restored(ledger: Ledger, rows: Iterable[Row]) -> bool:
    """Whether undoing an edit would bring the looks back, since no run was measured under it."""
    rule = ledger.stop_rule
    if rule is None or rule.repetitions != ledger.repetitions:
        return False
    return not what_voids_the_rule(ledger, None, rows)


# The runs that looks take.


def judged_cells(ledger: Ledger) -> list[str]:
    """The cells that are looked at: all but the reference, or else the only one, against its marks."""
    rule = ledger.stop_rule
    if rule is None:
        return []
    cells = dict.fromkeys(entry.cell for entry in ledger.runs.values())
    judged = [cell for cell in cells if cell != rule.reference]
    is_alone = ledger.declared_cells == {rule.reference}
    if is_alone and rule.at_least and not rule.reference_repetitions:
        return [rule.reference]
    return judged


def runs_of_look(ledger: Ledger, cell: str, repetitions: int) -> list[str]:
    """The runs that a look at a cell waits for: its first repetitions, and the reference's, or a whole baseline."""
    rule = ledger.stop_rule
    assert rule
    tasks = set(rule.tasks)
    runs = []
    for run, entry in ledger.runs.items():
        if entry.cell not in (cell, rule.reference) or entry.task not in tasks:
            continue
        is_of_a_baseline = rule.reference_repetitions and entry.cell == rule.reference
        if is_of_a_baseline or entry.repetition < repetitions:
            runs.append(run)
    return runs


def scores_digest(ledger: Ledger, rows: Mapping[str, Row], cell: str, repetitions: int) -> str:
    """A digest of all that a look at a cell rests on."""
    rule = ledger.stop_rule
    assert rule
    metrics = [rule.criterion, *rule.validity, *sorted(rule.at_least)]
    scores = {}
    for run in runs_of_look(ledger, cell, repetitions):
        row = rows.get(run)
        if row and row.state == "valid":
            scores[run] = [row.generation, *map(row.metrics.get, metrics)]
            if rule.is_a_cost:
                usage = row.usage
                costs = (usage.input, usage.cached, usage.output, usage.turns, usage.cost, row.duration)
                scores[run] += map(float, costs)
    return digest_of([rule.digest, scores])


def standing_stops(ledger: Ledger, rows: Mapping[str, Row]) -> dict[str, int]:
    """The repetitions at which each cell stopped, where the scores are still those that stopped it."""
    stops = {}
    for cell in judged_cells(ledger):
        stop = ledger.stops.get(cell)
        if stop and stop.scores == scores_digest(ledger, rows, cell, stop.repetitions):
            stops[cell] = stop.repetitions
    return stops


def runs_beyond(ledger: Ledger, stops: Mapping[str, int]) -> frozenset[str]:
    """The runs past each cell's stop, and the reference's past the last one. A baseline has none."""
    rule = ledger.stop_rule
    if not (rule and stops):
        return frozenset()
    ends = dict(stops)
    going_on = ledger.declared_cells - stops.keys() - {rule.reference}
    if not going_on and not rule.reference_repetitions:
        ends[rule.reference] = max(stops.values())
    beyond = set()
    for run, entry in ledger.runs.items():
        if entry.cell in ends and entry.repetition >= ends[entry.cell]:
            beyond.add(run)
    return frozenset(beyond)
