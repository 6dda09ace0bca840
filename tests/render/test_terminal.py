"""The lines that a terminal shows while a matrix is measured."""

from dataclasses import replace

import pytest

from trysquare.analysis.status import Sighting, Standing, Tally
from trysquare.archive.records import Row
from trysquare.render.terminal import run_line, say, show_launch
from trysquare.usage import Usage

ROW = Row(id="1a2b", cell="rule", repetition=3, state="valid", ended="finished", metrics={"solved": True})


@pytest.mark.parametrize(
    ("changes", "blind", "start"),
    [
        ({}, False, "1a2b rule #3: valid, 0 s"),
        ({}, True, "a run: valid, 0 s"),
        ({"ended": "length"}, False, "1a2b rule #3: valid (length), 0 s"),
        ({"state": "empty", "ended": "provider_error"}, False, "1a2b rule #3: empty, 0 s"),
    ],
)
def test_a_runs_line_says_how_it_ended_and_gives_no_score(changes, blind, start):
    line = run_line(ROW.but(**changes), blind)
    assert line.startswith(start)
    assert "solved" not in line


def test_a_control_character_is_spelled_out(capsys):
    say("\x1b[2J")
    assert capsys.readouterr().out == "\\x1b[2J\n"


def test_a_pipe_gets_only_the_lines_that_changed(capsys):
    cells = {"base": Tally(1, 0), "rule": Tally(0, 1)}
    first = Standing(cells=cells, failures=(), spent=Usage(), blind=False, complete=False, seconds_left=None)
    last = replace(first, cells=cells | {"rule": Tally(1, 0)}, complete=True)
    show_launch([Sighting(first, None), Sighting(last, None)])
    lines = [line.partition(" ")[2] for line in capsys.readouterr().out.splitlines()]
    assert lines[-3:] == ["Nothing is measuring it.", "rule: 1 done, 0 to do", "The matrix is finished."]
