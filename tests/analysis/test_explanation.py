"""Which differences of behaviour are larger than chance would give."""

import random

import numpy as np

from tests.render.stopped import MARGIN, all_but_one_in, always, never, stopped_matrix
from trysquare.analysis.behaviour import ActKind, Behaviour
from trysquare.analysis.build import build_report
from trysquare.analysis.explanation import can_stand_out, excesses, explain
from trysquare.analysis.verdict import CONFIDENCE
from trysquare.archive.matrix import Matrix


def test_among_many_acts_chance_rarely_makes_one_stand_out():
    draw, in_group = np.random.default_rng(1), np.arange(20) < 10
    trials = (draw.random((20, 60)) < draw.random(60) for _ in range(200))
    false_alarms = [
        excesses(did * 1.0, in_group, np.zeros(20, int), 1, CONFIDENCE).stand_out.any() for did in trials
    ]
    assert sum(false_alarms) <= 14


def test_nine_against_one_stands_out_among_many_acts():
    draw = random.Random(1)
    did = np.array([[draw.random() < 0.5 for _ in range(30)] for _ in range(20)], dtype=float)
    did[:, 7] = [1] * 9 + [0] * 10 + [1]
    found = excesses(did, np.arange(20) < 10, np.zeros(20, int), 1, CONFIDENCE)
    assert list(np.flatnonzero(found.stand_out)) == [7]
    assert found.runs[7] == 4


def test_early_ends_are_counted_in_the_references_runs_as_of_the_cells_look(tmp_path):
    path = stopped_matrix(tmp_path, {"main": always, "bad": never, "close": all_but_one_in(8)}, **MARGIN)
    report = build_report(Matrix.open(path))
    timed_out = Behaviour({ActKind.ENDING: frozenset(["timed out"])})
    bad, close = explain(report, dict.fromkeys(report.matrix.rows, timed_out))
    assert bad.runs < close.runs
    assert len(bad.endings[0].in_reference.judged) == bad.runs[1]


def test_four_runs_a_side_are_the_fewest_that_can_stand_out():
    assert [can_stand_out(runs, runs, CONFIDENCE) for runs in (1, 3, 4, 5000)] == [False, False, True, True]
