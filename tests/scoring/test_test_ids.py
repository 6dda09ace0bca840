"""A test keeps its id from one run of the tests to the next, whatever the report calls it."""

from trysquare.assay import junit
from trysquare.scoring.tests import runner


def passing(*names):
    return [junit.TestResult(name, junit.TestOutcome.PASSED) for name in names]


def test_a_name_that_changes_each_time_is_known_by_its_beginning():
    ids = runner.TestIds.common_to(passing("a::same", "a::key[17]"), passing("a::same", "a::key[42]"))
    assert list(ids.identify(passing("a::same", "a::key[99]"))) == ["a::same", "a::key[*"]


def test_tests_that_share_a_name_are_numbered_in_order():
    assert list(runner.TestIds().identify(passing("a::x", "a::y", "a::x"))) == ["a::x", "a::y", "a::x (#2)"]


def test_a_test_is_known_after_the_runners_root_has_moved():
    ids = runner.TestIds(known=frozenset({"tests.test_a::x"}))
    assert list(ids.identify(passing("test_a::x", "test_b::x"))) == ["tests.test_a::x", "test_b::x"]


def test_a_namesake_in_a_file_that_failed_to_load_keeps_its_number():
    ids = runner.TestIds(namesakes=["x", "x"])
    unloaded = junit.TestResult("a.test.js", junit.TestOutcome.FAILED)
    assert list(ids.identify([unloaded, *passing("x")])) == ["a.test.js", "x (#2)"]
