"""Whether a matrix may be published, and if not, what to do."""

from trysquare.archive import layout
from trysquare.archive.files import read_json
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import State
from trysquare.text import count


def withheld(matrix: Matrix) -> str | None:
    """Why no synthesis is published, or None."""
    if not matrix.complete:
        return _incomplete(matrix)
    if matrix.design is None:
        return "This matrix has no verdict settings. `trysquare render` with its scenario gives it some."
    valid = [row for row in matrix.rows.values() if row.state == "valid"]
    for validator in (each for each in matrix.design.validators if each.mode != "form"):
        fix = f"`trysquare replay --{'rejudge' if validator.mode == 'judge' else 'rescore'}`"
        digests = {(row.task, row.scored_by.get(validator.name, "")) for row in valid}
        if len(digests) > len(dict(digests)) or len({digest.partition(".")[0] for _, digest in digests}) > 1:
            dropped = " A task that the scenario dropped must be restored first, or removed with --overwrite."
            return (
                f"The runs were scored by different versions of the validator {validator.name}. "
                f"No synthesis is published; {fix} scores them alike."
            ) + (dropped if matrix.ledger.stale and matrix.tasks != [None] else "")
        for metric in validator.metrics:
            lacking = [row for row in valid if row.metrics.get(metric) is None and metric not in row.unjudged]
            never_asked = len(lacking) == len(valid) and not _left_unjudged(matrix, validator.name, metric)
            if never_asked or any(row.scored_by for row in lacking):
                return (
                    f'The run {lacking[0].id} has no value for the metric "{metric}". '
                    f"No synthesis is published; {fix} scores it."
                )
    if matrix.awaiting_form:
        return (
            f"The form lacks answers for {count(len(matrix.awaiting_form), 'run')}. "
            "No synthesis is published; fill form.toml, then run `trysquare form --ingest`."
        )
    return None


def _left_unjudged(matrix: Matrix, validator: str, metric: str) -> bool:
    """A format-0 row does not say that a metric was left unjudged. Only its validator's answer does."""
    paths = (matrix.run_path(run) / layout.VALIDATION / f"{validator}.json" for run in matrix.rows)
    answers = (read_json(path) for path in paths if path.exists())
    return any(isinstance(each, dict) and metric in (each.get("unjudged") or ()) for each in answers)


def _incomplete(matrix: Matrix) -> str:
    states = matrix.states
    words: dict[State, str] = {
        "missing": "never launched",
        "empty": "produced nothing",
        "validator_failed": "failed a validator",
    }
    found = ", ".join(f"{states[state]} {word}" for state, word in words.items() if states[state])
    fixes = ["`--resume` completes it"] if states["missing"] or states["empty"] else []
    failed = {
        name
        for row in matrix.rows.values()
        if row.state == "validator_failed"
        for name in row.failures or [""]
    }
    if any(not name.startswith("judge") for name in failed):
        fixes.append(
            "mend the validator, then `doit rescore` or `trysquare replay --rescore` scores again for free"
        )
    if any(name.startswith("judge") for name in failed):
        fixes.append("`trysquare replay --rejudge` pays for the judge alone")
    return f"This matrix is incomplete: {found}. No synthesis is published; {'; '.join(fixes)}."
