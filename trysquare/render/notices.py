"""What a reader must know before quoting a matrix."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from trysquare.analysis.report import Notice, Report
from trysquare.analysis.setups import set_up_warnings
from trysquare.analysis.withheld import LATE_RUNS
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.render import figures
from trysquare.scenario.arm import PROMPT
from trysquare.scenario.hosts import shared_state_warning
from trysquare.text import count, first_few
from trysquare.usage import Usage, spend

_EARLY_ENDS = {
    "timeout": "Ended by the timeout",
    "length": "Cut at the model's length limit",
    "overflow": "Ended by a context overflow",
    "refusal": "Ended by the model's refusal",
    "malformed": "Ended by the model's malformed tool call",
    "limit": "Ended by the agent's own limit",
}


def is_simulated(matrix: Matrix) -> bool:
    return matrix.is_simulated


def varying_pieces(pieces: Sequence[str], prompts: Iterable[tuple[str | None, str]]) -> list[str]:
    """The pieces that would tell a judge the cell. `prompts` gives each arm's task and its prompt's digest."""
    distinct = set(prompts)
    return ["prompt"] if "prompt" in pieces and len(distinct) > len({task for task, _ in distinct}) else []


def matrix_notices(matrix: Matrix) -> Iterator[Notice]:
    """Those that hold whether or not the matrix is complete. None ties a run to a cell."""
    ledger = matrix.ledger
    if is_simulated(matrix):
        yield Notice(
            "simulated", "Simulated: the scripted provider answered here. It tells nothing of a real model."
        )
    for carry in ledger.carried:
        yield Notice(
            "carried",
            f"Extended: {count(carry.runs, 'run')} were copied from {carry.source}, whose results could be read "
            "before more were asked for. Their durations and retries were measured at another time.",
        )
    if ledger.earlier_timeouts:
        earlier = ", ".join(f"{seconds} s" for seconds in ledger.earlier_timeouts)
        yield Notice(
            "timeout", f"The timeout changed: runs were measured at {earlier}, then at {ledger.timeout} s."
        )
    if relaunches := ledger.relaunches + sum(
        {each.source: each.relaunches for each in ledger.carried}.values()
    ):
        yield Notice("relaunched", f"Results were overwritten {count(relaunches, 'time')}.")
    if ledger.stale:
        yield Notice(
            "stale", f"Kept, though the scenario no longer declares them: {', '.join(ledger.stale)}."
        )
    if bare := matrix.without_context:
        yield Notice(
            "no-context", f"`context = true` finds no context file in {first_few(bare)}, so none was loaded."
        )
    for warning in set_up_warnings(matrix.arms.values(), matrix.design.reference) if matrix.design else ():
        yield Notice("unseen", warning)
    prompts = [(arm.task, arm.parts.get(PROMPT, "")) for arm in matrix.arms.values()]
    for each in matrix.design.validators if matrix.design else ():
        if varying_pieces(each.pieces, prompts):
            yield Notice(
                "blindness", f"The {each.name} is only partially blind: the prompt varies between cells."
            )
    if any(row.answered_late for row in matrix.rows.values()):
        yield Notice("blindness", f"The form is only partially blind: {LATE_RUNS}.")
    if masked := sum(row.masked for row in matrix.rows.values()):
        yield Notice("masked", f"Secrets were masked in {count(masked, 'run')}.")
    if shared := shared_state_warning(ledger.allow):
        yield Notice("shared-state", shared)
    if ledger.isolation == "none":
        yield Notice(
            "sandbox", "No sandbox: the agent could read the validators, the other runs and the source."
        )


def notices(report: Report) -> list[Notice]:
    return [*matrix_notices(report.matrix), *_not_interleaved(report), *_about_figures(report)]


def _not_interleaved(report: Report) -> Iterator[Notice]:
    """A resumed launch parts only a few runs from the reference's run of the same task and repetition."""
    launches: dict[str, dict[tuple[str | None, int], str]] = {cell: {} for cell in report.matrix.cells}
    for row in report.matrix.valid:
        launches[row.cell][row.task, row.repetition] = report.matrix.launches[row.id]
    reference = launches[report.reference]
    apart = [
        f"{cell} {_dates(own.values())}"
        for cell, own in launches.items()
        if sum(reference.get(place) != launch for place, launch in own.items()) * 2 >= len(own) > 0
    ]
    if apart:
        yield Notice(
            "interleaving",
            f"Not interleaved: {report.reference} was measured {_dates(reference.values())}, and separately "
            f"{'; '.join(apart)}. A change in the model or its provider in between would pass for an effect.",
        )


def _dates(launches: Iterable[str]) -> str:
    days = sorted({launch.partition("T")[0] for launch in launches if launch})
    if len(days) > 1:
        return f"from {days[0]} to {days[-1]}"
    return f"on {days[0]}" if days else "on a date that was not recorded"


def _about_figures(report: Report) -> Iterator[Notice]:
    rows = report.matrix.valid
    if retried := [row for row in rows if row.usage.retries]:
        yield Notice(
            "retries",
            f"Provider retries: {sum(row.usage.retries for row in retried)} in {count(len(retried), 'run')} "
            f"({_by_cell(retried)}). A retry sends the whole context again. Unless the provider refused the first "
            "request for free, as at a rate limit, that inflates the costs, even where a gap is marked established.",
        )
    if waits := _waits_by_cell(rows):
        yield Notice("waited", f"Time lost to the provider, and left out of durations and timeouts: {waits}.")
    for ended, what in _EARLY_ENDS.items():
        if cut := [row for row in rows if row.ended == ended]:
            yield Notice(ended, f"{what}, and scored as they stood: {_by_cell(cut)}.")
    if discarded := [row for row in rows for _ in range(row.discarded_after_work)]:
        yield Notice(
            "discarded",
            f"Attempts discarded after real work, and tried again: {_by_cell(discarded)}. "
            f"They took {spend(sum((row.discarded_usage for row in rows), Usage()))}. "
            "If a cell's set-up caused those failures, its figures show only the attempts that survived.",
        )
    if again := [row for row in rows if row.attempts > 1 + row.discarded_after_work]:
        yield Notice(
            "attempts", f"Runs that produced nothing at first and were tried again: {_by_cell(again)}."
        )
    if partial := [row for row in rows if row.left_out]:
        yield Notice(
            "left-out",
            "Runs with changes that no validator saw, to ignored files that the setup made or at paths past "
            f"the limits: {_by_cell(partial)}. Each row's left_out names them.",
        )
    if late := [row for row in rows if row.passed_on_retry]:
        yield Notice(
            "later-try",
            f"Runs whose tests passed only on a later try: {_by_cell(late)}. They count as passing. "
            "Either the tests are unsteady, or those fixes are.",
        )
    if lacking := [row for row in rows if row.missing_packages]:
        packages = first_few(sorted({name for row in lacking for name in row.missing_packages}))
        yield Notice(
            "packages",
            f"Runs that failed their tests, and add a package that could not be installed ({packages}): "
            f"{_by_cell(lacking)}. They may be correct. If the sandbox is closed, add your package index to "
            "isolation.allow before you measure.",
        )
    if weak := [gap for gap in report.gaps if gap.is_weak]:
        tested = sum(gap.adjusted_p is not None for gap in report.gaps)
        named = "; ".join(
            f"{gap.cell} on {gap.measure.name} (p={figures.p_value(gap.adjusted_p or 0)})" for gap in weak
        )
        yield Notice(
            "adjusted",
            f"Established, but with an adjusted p over 0.05: {named}. Among {count(tested, 'gap')}, "
            "a star can come by chance.",
        )
    if len(agents := sorted({arm.settings.agent for arm in report.matrix.arms.values()})) > 1:
        yield Notice(
            "agents", f"Turns are not comparable between agents, and this table mixes {', '.join(agents)}."
        )
    if mixed := _mixed_models(report.matrix, rows):
        yield Notice("models", f"More than one model answered to the declared name in: {', '.join(mixed)}.")
    if 0 < len(unpriced := [row for row in rows if not row.usage.cost]) < len(rows):
        yield Notice("price", f"The price leaves out the runs that reported none: {_by_cell(unpriced)}.")
    estimated = [row for row in rows if row.usage.estimated]
    if estimated and any(row.usage.cost and not row.usage.estimated for row in rows):
        yield Notice(
            "estimated",
            f"Some prices are the agent's own, and these are estimated from tokens: {_by_cell(estimated)}. "
            "The two may rest on different rates.",
        )


def _mixed_models(matrix: Matrix, rows: Iterable[Row]) -> list[str]:
    """The cells, if they declare one model of one agent and provider, and more than one answered for them."""
    answered: dict[object, set[tuple[str, str]]] = {}
    for row in rows:
        arm = matrix.arms.get(row.arm)
        declared = (arm.settings.agent, arm.settings.provider, arm.settings.model) if arm else row.cell
        if row.model_id:
            answered.setdefault(declared, set()).add((row.cell, row.model_id))
    mixed = {
        cell for pairs in answered.values() if len({model for _, model in pairs}) > 1 for cell, _ in pairs
    }
    return [cell for cell in matrix.cells if cell in mixed]


def _waits_by_cell(rows: Iterable[Row]) -> str:
    waited: dict[str, float] = {}
    for row in rows:
        waited[row.cell] = waited.get(row.cell, 0) + row.waited
    return ", ".join(f"{seconds:.0f} s in {cell}" for cell, seconds in waited.items() if seconds >= 1)


def _by_cell(rows: Iterable[Row]) -> str:
    return ", ".join(f"{number} in {cell}" for cell, number in Counter(row.cell for row in rows).items())
