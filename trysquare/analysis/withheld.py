"""Whether a matrix may be published, and if not, what to do."""

from trysquare.archive.matrix import Matrix
from trysquare.archive.records import State
from trysquare.archive.to_finish import ToFinish
from trysquare.text import count


def withheld(matrix: Matrix) -> str | None:
    """Why no synthesis is published, or None."""
    commands = ToFinish.of(matrix.path)
    if not matrix.complete:
        return _incomplete(matrix, commands)
    if matrix.design is None:
        return "This matrix has no verdict settings. `trysquare render` with its scenario gives it some."
    valid = [row for row in matrix.rows.values() if row.state == "valid"]
    for validator in (each for each in matrix.design.validators if each.mode != "form"):
        fix = f"`{commands.rejudge if validator.mode == 'judge' else commands.rescore}`"
        digests = {(row.task, row.scored_by.get(validator.name, "")) for row in valid}
        if len(digests) > len(dict(digests)) or len({digest.partition(".")[0] for _, digest in digests}) > 1:
            dropped = " A task that the scenario dropped must be restored first, or removed with --overwrite."
            return (
                f"The runs were scored by different versions of the validator {validator.name}. "
                f"No synthesis is published; {fix} scores them alike."
            ) + (dropped if matrix.ledger.stale and matrix.tasks != [None] else "")
        for metric in validator.metrics:
            lacking = [row for row in valid if row.metrics.get(metric) is None and metric not in row.unjudged]
            never_asked = len(lacking) == len(valid)
            if never_asked or any(row.scored_by for row in lacking):
                return (
                    f'The run {lacking[0].id} has no value for the metric "{metric}". '
                    f"No synthesis is published; {fix} scores it."
                )
    if matrix.awaiting_form:
        return (
            f"The form lacks answers for {count(len(matrix.awaiting_form), 'run')}. "
            f"No synthesis is published; fill form.toml, then run `{commands.ingest}` in the project's folder."
        )
    return None


def _incomplete(matrix: Matrix, commands: ToFinish) -> str:
    states = matrix.states
    words: dict[State, str] = {
        "missing": "not run yet",
        "empty": "produced nothing",
        "unscored": "not scored yet",
        "validator_failed": "failed a validator",
    }
    found = ", ".join(f"{states[state]} {word}" for state, word in words.items() if states[state])
    fixes = [f"`{commands.resume}` completes it"] if states["missing"] or states["empty"] else []
    failed = {
        name
        for row in matrix.rows.values()
        if row.state == "validator_failed"
        for name in row.failures or [""]
    }
    awaited = _awaited(matrix)
    if any(not name.startswith("judge") for name in failed | awaited):
        mend = "mend the validator, then " if any(not name.startswith("judge") for name in failed) else ""
        fixes.append(f"{mend}`doit rescore` or `{commands.rescore}` scores again for free")
    if any(name.startswith("judge") for name in failed | awaited):
        fixes.append(f"`{commands.rejudge}` pays for the judge alone")
    stopped = f"Measuring stopped early: {commands.stopped.rstrip('.')}.\n" if commands.stopped else ""
    return (
        f"{stopped}This matrix is incomplete: {found}. No synthesis is published. "
        f"In the project's folder, {'; '.join(fixes)}."
    )


def _awaited(matrix: Matrix) -> set[str]:
    """The validators that some result is waiting for."""
    unscored = [row for row in matrix.rows.values() if row.state == "unscored"]
    automatic = (each for each in (matrix.design.validators if matrix.design else ()) if each.mode != "form")
    return {
        each.name
        for each in automatic
        for row in unscored
        if not set(each.metrics) <= row.metrics.keys() | row.unjudged.keys()
    }
