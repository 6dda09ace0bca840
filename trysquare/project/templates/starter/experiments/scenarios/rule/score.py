"""Scores delivery, scope and tests. After an edit here, `doit rescore` scores every run again for free."""

from fnmatch import fnmatch

from trysquare.assay import Assay, CannotJudge, Metric, validator


@validator
def score(run: Assay) -> dict[str, object]:
    changed = run.touched - run.artefacts
    stray = sorted(path for path in changed if not any(fnmatch(path, each) for each in run.data["scope"]))
    try:
        tests = run.tests()
    except CannotJudge as reason:  # The agent may have broken the runner, which must not block the matrix.
        tests = Metric.unjudged(str(reason))
    return {
        "delivered": bool(changed),
        "in_scope": Metric(not stray, f"also changed {', '.join(stray)}" if stray else ""),
        "tests": tests,
        "changed": changed,
    }


if __name__ == "__main__":
    raise SystemExit(score.cli())
