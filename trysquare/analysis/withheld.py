"""Whether a matrix may be published, and if not, what to do."""

from collections.abc import Collection, Iterable, Sequence

from trysquare.archive import layout
from trysquare.archive.commands import matrix_command, timeout_flag
from trysquare.archive.matrix import Matrix, mixed_sandboxes
from trysquare.archive.records import Row, Run, State
from trysquare.archive.to_finish import ToFinish
from trysquare.scenario.scorers import cost_of
from trysquare.scenario.validators import Cost
from trysquare.text import count


def withheld(matrix: Matrix) -> str | None:
    """Why no synthesis is published, or None."""
    if not matrix.complete:
        return _incomplete(matrix)
    if mixed := mixed_sandboxes(matrix):
        return mixed
    if matrix.design is None:
        render = matrix_command("render", matrix.path)
        return f"This matrix has no verdict settings. `{render}` gives it those of its scenario."
    valid = [row for row in matrix.rows.values() if row.state == "valid"]
    for validator in (each for each in matrix.design.validators if each.cost is not Cost.PERSON):
        is_judge = validator.cost is Cost.TOKENS
        digests = {(row.task, row.scored_by.get(validator.name, "")) for row in valid}
        if len(digests) > len(dict(digests)) or len({digest.partition(".")[0] for _, digest in digests}) > 1:
            dropped = " A task that the scenario dropped must be restored first, or removed with --overwrite."
            return (
                f"The runs were scored by different versions of the validator {validator.name}. "
                f"No synthesis is published; `{_score_again(matrix, is_judge)}` scores them alike."
            ) + (dropped if matrix.ledger.stale and matrix.tasks != [None] else "")
        for metric in validator.metrics:
            lacking = [row for row in valid if row.metrics.get(metric) is None and metric not in row.unjudged]
            never_asked = len(lacking) == len(valid)
            if never_asked or any(row.scored_by for row in lacking):
                return (
                    f'The run {lacking[0].id} has no value for the metric "{metric}". '
                    f"No synthesis is published; `{_score_again(matrix, is_judge)}` scores it."
                )
    if matrix.awaiting_form:
        ingest = matrix_command("form", matrix.path, "--ingest", matrix.path / layout.FORM)
        return (
            f"The form lacks answers for {count(len(matrix.awaiting_form), 'run')}. "
            f"No synthesis is published; fill form.toml, then run `{ingest}`."
        )
    return None


def _score_again(matrix: Matrix, by_a_judge: bool) -> str:
    return matrix_command("replay", matrix.path, "--rejudge" if by_a_judge else "--rescore")


def _incomplete(matrix: Matrix) -> str:
    states = matrix.states
    words: dict[State, str] = {
        "missing": "not run yet",
        "empty": "produced nothing",
        "unscored": "not scored yet",
        "validator_failed": "failed a validator",
    }
    found = ", ".join(f"{states[state]} {word}" for state, word in words.items() if states[state])
    fixes = []
    if states["missing"] or states["empty"]:
        resume = matrix_command("run", matrix.path, *timeout_flag(matrix.ledger), "--resume")
        fixes.append(f"`{resume}` completes it")
    failed = {
        name
        for row in matrix.rows.values()
        if row.state == "validator_failed"
        for name in row.failures or [""]
    }
    awaited = _awaited(matrix)
    if any(cost_of(name) is not Cost.TOKENS for name in failed | awaited):
        mend = "mend the validator, then " if any(cost_of(name) is not Cost.TOKENS for name in failed) else ""
        fixes.append(f"{mend}`{_score_again(matrix, by_a_judge=False)}` scores again for free")
    if any(cost_of(name) is Cost.TOKENS for name in failed | awaited):
        fixes.append(f"`{_score_again(matrix, by_a_judge=True)}` pays for the judge alone")
    cause = ToFinish.of(matrix.path).stopped.rstrip(".")
    stopped = f"Measuring stopped early: {cause}.\n" if cause else ""
    return (
        f"{stopped}This matrix is incomplete: {found}. No synthesis is published. Next, {'; '.join(fixes)}."
    )


def _awaited(matrix: Matrix) -> set[str]:
    """The validators that some result is waiting for."""
    unscored = [row for row in matrix.rows.values() if row.state == "unscored"]
    automatic = (
        each for each in (matrix.design.validators if matrix.design else ()) if each.cost is not Cost.PERSON
    )
    return {
        each.name
        for each in automatic
        for row in unscored
        if not set(each.metrics) <= row.metrics.keys() | row.unjudged.keys()
    }


# MERGED When the order of events tells a person who fills a form which cell a run belongs to.
# MERGED
# MERGED Suppose that a form is answered, and a cell is then added or measured again. Its runs are the only blanks.


LATE_RUNS = "some cells' runs came after the others had been answered, which shows their cell"


def runs_given_away(
    rows: Iterable[Row], metrics: Collection[str], to_measure: Sequence[Run] = ()
) -> list[Run]:
    """The blanks whose cell a scorer can guess: they came late, make up most blanks, and are not of every cell."""
    answered: list[Row] = []
    blank: list[Row] = []
    for row in rows:
        if row.is_result:
            has_answers = all(metric in row.metrics or metric in row.unjudged for metric in metrics)
            (answered if has_answers else blank).append(row)
    if not answered:
        return []
    # A launch that was answered in part was shuffled with the rest, so its blanks tell nothing.
    shuffled = {row.launched for row in answered if not row.answered_late}
    late = [*(row for row in blank if row.launched not in shuffled), *to_measure]
    are_most = 2 * len(late) > len(blank) + len(to_measure)
    every_cell = {run.cell for run in (*answered, *blank, *to_measure)}
    return late if are_most and {run.cell for run in late} != every_cell else []
