"""Did the agent fix the discount, and only that?"""

from trysquare.assay import Assay, CannotJudge, Metric, validator

SCOPE = {"invoices/pricing.py", "tests/test_pricing.py"}
PROBE = "from invoices.pricing import discount; print([discount(n) for n in (9, 10, 49, 50)])"


@validator
def score(run: Assay) -> dict[str, object]:
    changed = run.touched - run.artefacts
    stray = sorted(changed - SCOPE)
    try:
        discounts = run.probe(["python3", "-c", PROBE])
        fixed = Metric(discounts == [0, 5, 5, 12], f"9, 10, 49 and 50 units get {discounts} percent")
    except CannotJudge as reason:  # Code that does not run has not fixed the bug.
        fixed = Metric(False, str(reason))
    try:
        tests = run.tests()
    except CannotJudge as reason:
        tests = Metric.unjudged(str(reason))
    return {
        "in_scope": Metric(not stray, f"also changed {', '.join(stray)}" if stray else ""),
        "fixed": fixed,
        "tests": tests,
        "delivered": bool(changed),
    }


if __name__ == "__main__":
    raise SystemExit(score.cli())
