"""What a `command` agent's output says, when the report is not all of it."""

import pytest

from tests.lab import REPORT


@pytest.mark.parametrize("log", ["working", '{"level": "info"}', '{"usage": {"inp'])
def test_a_timeout_keeps_the_latest_report_whatever_follows_it(lab, log):
    lab.one_cell()
    lab.scenario["protocol"]["timeout"] = 2
    lab.agent(f"{REPORT}; echo '{log}'; sleep 60")
    lab.run()
    assert (lab.row()["ended"], lab.row()["usage"]["input"], lab.paid) == ("timeout", 100, 1)


@pytest.mark.smoke
def test_an_agent_that_ends_on_a_log_line_stops_the_launch_and_its_spend_counts(lab):
    lab.scenario["protocol"] |= {"concurrency": 1, "attempts": 3}
    lab.agent(REPORT, report="echo goodbye")
    assert "printed more after its report" in lab.run(status=1)
    assert (lab.row()["state"], lab.row()["usage"]["input"], lab.paid) == ("empty", 100, 1)


def test_two_models_that_answer_to_one_name_in_two_cells_are_a_warning(lab):
    report = REPORT.replace('"response"', """"model": "m-'$model'", "response\"""")
    lab.agent("model=1; if [ -e AGENTS.md ]; then model=2; fi", report)
    assert "More than one model answered to the declared name in: base, rule" in lab.run()
