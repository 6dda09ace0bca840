"""What to do about a question that the runs leave open: the setting to change, the command, and the price."""

import math
from collections.abc import Sequence
from functools import partial

from trysquare import limits
from trysquare.analysis import power
from trysquare.analysis.bounds import NoBounds
from trysquare.analysis.comparison import Comparison
from trysquare.analysis.marks import MarkClaim
from trysquare.analysis.report import Report
from trysquare.analysis.verdict import FEWEST_RUNS
from trysquare.archive.commands import matrix_command, overwrite_flags, timeout_flag
from trysquare.text import count
from trysquare.usage import expected, priced_runs

_FEWEST_WORTH_A_TRY = 20
"""In runs of a cell. It is advised where the runs so far give no estimate."""
_GAP_TO_LOOK_FOR = 0.3


def advice(report: Report, claims: Sequence[Comparison | MarkClaim], in_a_workflow: bool = False) -> str:
    """Says how to settle these claims, or how to learn more if there is no telling what that takes.

    `in_a_workflow` is for a pull request's job, which takes the base's scenario and measures another size afresh.
    """
    matrix, ledger = report.matrix, report.matrix.ledger
    over_tasks = report.design.over == "tasks"
    so_far = len(matrix.tasks) if over_tasks else ledger.repetitions
    size, is_estimated = _size_to_advise(report, claims, so_far)

    first_repetition = 0
    for entry in ledger.declared_runs.values():
        if entry.repetition == 0 and not ledger.is_baseline(entry.cell):
            first_repetition += 1
    in_all = math.ceil(size * first_repetition * ledger.repetitions / so_far)
    if size > (limits.TASKS if over_tasks else limits.REPETITIONS) or in_all > limits.RUNS:
        return "It is too close to call: no matrix may be large enough to settle it. Decide on other grounds."

    has_looks = bool(ledger.stop_rule) and not matrix.uncontrolled  # More runs would void them.
    is_afresh = has_looks or in_a_workflow
    runs = in_all if is_afresh else in_all - first_repetition * ledger.repetitions
    if over_tasks:
        setting = f"add {count(size - so_far, 'task')}"
        flags = overwrite_flags(matrix.cells) if has_looks else ["--resume"]
        if ledger.baseline:
            runs += (size if has_looks else size - so_far) * ledger.baseline.repetitions
    else:
        setting = f"set `repetitions = {size}`" + ("" if in_a_workflow else " in the scenario")
        flags = [] if has_looks else ["--extend"]
    if in_a_workflow:
        setting, start = f"{setting} on the default branch, with a `max_cost` to match,", "push again"
    else:
        larger = None if over_tasks else size
        start = f"run `{matrix_command('run', matrix.path, *timeout_flag(ledger), *flags, size=larger)}`"
    price = priced_runs(runs, expected([row.spent for row in matrix.valid], runs))
    if ledger.has_a_capped_baseline and not over_tasks:
        price += ", and any runs that the baseline then lacks"
    aim = "try to settle it" if is_estimated else "learn more"
    return (
        f"To {aim}, {setting} and {start}. That takes {'at most' if has_looks else 'about'} another {price}."
    )


def _size_to_advise(
    report: Report, claims: Sequence[Comparison | MarkClaim], so_far: int
) -> tuple[int, bool]:
    """The repetitions, or tasks, that the neediest claim takes, and whether each of them could be estimated."""
    fewest = math.ceil(_FEWEST_WORTH_A_TRY / len(report.matrix.tasks))
    if report.design.over == "tasks":
        fewest = _FEWEST_WORTH_A_TRY
    a_try = max(2 * so_far, fewest)
    sizes, are_estimated = [], bool(claims)
    for claim in claims:
        size = _size_for(report, claim, so_far)
        sizes.append(size or a_try)
        if not size:
            are_estimated = False
    return max(sizes, default=a_try), are_estimated


def _size_for(report: Report, claim: Comparison | MarkClaim, so_far: int) -> int | None:
    """The repetitions, or tasks, that would settle a claim if the figures stay. It is None if there is no telling."""
    if report.stops:
        return None
    has_few_runs = isinstance(claim, MarkClaim) and claim.level and claim.level.runs < FEWEST_RUNS
    if has_few_runs or isinstance(claim.bounds, NoBounds):
        size = _size_on_typical_tasks(report, claim)
        return size if size and size > so_far else None
    if isinstance(claim, MarkClaim):
        more, runs = claim.more_to_settle, claim.level.runs if claim.level else 0
    elif claim.settlement:
        more, runs = claim.settlement.more, min(claim.gap.runs)
    else:
        return None
    if more is None:
        return limits.RUNS
    if report.design.over == "tasks":
        return so_far + more
    return so_far + math.ceil(round(so_far * more / runs, 6))


def _size_on_typical_tasks(report: Report, claim: Comparison | MarkClaim) -> int | None:
    """A handful of runs tell nothing of a rate or its spread, so the usual ones are supposed."""
    chance: power.Chance
    if isinstance(claim, MarkClaim):
        chance = partial(power.chance_for_a_mark, [(1 + claim.mark) / 2], claim.mark)
    elif claim.gap.measure.unit != "rate":
        return None
    elif claim.margin:
        chance = partial(
            power.chance_for_a_rate, power.rate_that_varies_by(power.TYPICAL_VARIANCE), claim.margin
        )
    else:
        chance = partial(power.of_rates, power.HARDEST_RATE, _GAP_TO_LOOK_FOR)
    size = power.Size(report.matrix.ledger.repetitions, len(report.matrix.tasks), report.design.over)
    if size.over == "tasks":
        return power.tasks_needed(chance, size, limits.TASKS)
    return power.repetitions_needed(chance, size, limits.REPETITIONS)
