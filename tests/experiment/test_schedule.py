"""The schedule, as values: which run is next, when to stop, and what is still needed."""

import pytest

from trysquare.archive.records import Row
from trysquare.execution.workload import ETALONS_AT_ONCE
from trysquare.experiment.schedule import Budget, Schedule
from trysquare.scenario.schema import ProtocolTable
from trysquare.usage import Usage

PAID = Usage(input=90, output=10, turns=1, cost=0.5)


def schedule_of(runs, passes=1, attempts=1, spent=None, **limits):
    """`runs` maps each run to its etalon, or else lists runs of one etalon."""
    etalon_of = runs if isinstance(runs, dict) else dict.fromkeys(runs, "etalon")
    budget = Budget(ProtocolTable(repetitions=1, **limits), spent or Usage())
    return Schedule(etalon_of, budget, attempts, passes)


def row(run, state, **more):
    return Row(id=f"{run:0>8}", cell="base", repetition=0, state=state, **more)


def ids(letters):
    return [f"{letter:0>8}" for letter in letters]


def one_pass(schedule):
    assert schedule.start_pass()
    return list(iter(schedule.next_run, None))


def test_runs_come_once_each_in_the_order_of_the_plan():
    schedule = schedule_of("cab")
    assert one_pass(schedule) == ["c", "a", "b"]
    assert not schedule.start_pass()


def test_a_batch_of_etalons_is_finished_before_the_next_begins():
    etalons = "abcdefgh"[: ETALONS_AT_ONCE + 1]
    *first_batch, last = etalons
    runs = {f"{etalon}{repetition}": etalon for repetition in (0, 1) for etalon in etalons}
    order = one_pass(schedule_of(runs))
    assert [run[0] for run in order] == [*first_batch, *first_batch, last, last]


def test_an_etalon_is_dropped_after_its_last_run_unless_it_is_one_of_the_last_few():
    schedule = schedule_of({"a0": "a", "a1": "a"} | {str(n): str(n) for n in range(ETALONS_AT_ONCE)})
    dropped = [schedule.finish(run) for run in one_pass(schedule)]
    assert dropped == [None, "a"] + [None] * ETALONS_AT_ONCE


def test_a_later_pass_has_only_the_runs_with_no_result():
    schedule = schedule_of(ids("abc"), passes=3)
    one_pass(schedule)
    schedule.record_run(row("a", "valid"))
    schedule.record_run(row("b", "empty"))
    schedule.record_run(row("c", "unscored"))
    assert one_pass(schedule) == ids("b")
    schedule.record_run(row("b", "valid"))
    assert not schedule.start_pass()


def test_the_passes_run_out():
    schedule = schedule_of("a", passes=2)
    assert [schedule.start_pass() for _ in range(3)] == [True, True, False]
    assert schedule.why_cut_short is None


@pytest.mark.parametrize(("attempts", "most"), [(1, 3), (5, 5)])
def test_passes_do_not_multiply_the_paid_attempts_of_a_run(attempts, most):
    schedule = schedule_of("a", passes=9, attempts=attempts)
    while schedule.start_pass():
        schedule.record_attempt("a", PAID, is_result=False)
    assert schedule.pass_number == most
    assert schedule.discarded_usage.tokens == 100 * most


def test_a_failure_that_cost_nothing_is_not_counted_as_paid():
    schedule = schedule_of("a", passes=9)
    while schedule.start_pass():
        schedule.record_attempt("a", Usage(), is_result=False)
    assert schedule.pass_number == 9


@pytest.mark.parametrize("limit", [{"max_cost": 1.0}, {"max_tokens": 200}])
def test_the_budget_counts_earlier_launches_and_stops_the_passes(limit):
    schedule = schedule_of("ab", passes=2, spent=PAID, **limit)
    one_pass(schedule)
    assert schedule.stop_reason is None
    schedule.record_attempt("a", PAID, is_result=True)
    assert schedule.why_cut_short.startswith("the budget is spent (200 tokens, $1.00;")
    assert not schedule.start_pass()


def test_a_spent_budget_still_hands_out_runs_since_one_may_only_need_its_score():
    assert one_pass(schedule_of("ab", spent=PAID, max_tokens=1)) == ["a", "b"]


def test_a_stop_after_the_last_result_cuts_nothing_short():
    schedule = schedule_of(ids("a"), spent=PAID, max_tokens=1)
    schedule.record_run(row("a", "valid"))
    assert schedule.stop_reason
    assert schedule.why_cut_short is None


def test_the_first_fatal_error_is_the_reason():
    schedule = schedule_of("ab")
    schedule.record_attempt("a", Usage(), is_result=False, fatal="the key was rejected")
    schedule.record_attempt("b", Usage(), is_result=False, fatal="another")
    assert schedule.stop_reason == "the key was rejected"


def test_eight_failures_in_a_row_stop_it_and_a_result_starts_the_count_again():
    schedule = schedule_of(ids("ab"))
    for state in ["empty"] * 7 + ["valid"] + ["empty"] * 7:
        schedule.record_run(row("a", state))
    assert schedule.stop_reason is None
    schedule.record_run(row("b", "empty", detail="503"))
    assert schedule.stop_reason == "8 runs in a row got no answer: 503"


def test_a_run_that_was_asked_for_is_needed_until_it_is_valid():
    rows = {"a": row("a", "valid"), "b": row("b", "unscored"), "d": row("d", "empty")}
    assert schedule_of("").still_needed(["a", "b", "c"], rows) == ["b", "c"]
