"""The simulation of looks, which the plan and the benchmarks rest on."""

import numpy as np
import pytest

from benchmarks.suites import FITTED, HARMS, harmed_suites
from trysquare.analysis.bounds import Margin
from trysquare.analysis.forecast import forecast, stops_of_counts
from trysquare.analysis.looks import Question, Stop, StoppingRule, take_looks
from trysquare.analysis.power import Size, chance_for_a_rate

QUESTIONS = [
    Question(),
    Question(margin=Margin(0.2)),
    Question(margin=Margin(0.2, "lower")),
    Question(margin=Margin(0.2), against_baseline=True),
    Question(margin=Margin(0.4), over="tasks"),
    Question(margin=Margin(0.2), marks={"ok": 0.5}, against_baseline=True),
    Question(marks={"ok": 0.4}, over="tasks"),
]


@pytest.mark.parametrize("question", QUESTIONS)
def test_many_matrices_at_once_stop_as_each_does_alone(question):
    random, rule = np.random.default_rng(1), StoppingRule.declare(6, 12)
    rates = random.beta(0.8, 0.4, (25, 12, 1))
    before = random.random((25, 12, 9)) < rates
    after = random.random((25, 12, 6)) < rates * random.uniform(0.3, 1.3, (25, 1, 1))
    baseline = 9 if question.against_baseline else 0
    at_once = []
    for index, size in enumerate(rule.repetitions):
        counts = before[..., : baseline or size].sum(axis=-1), after[..., :size].sum(axis=-1)
        at_once.append(stops_of_counts(rule, index, question, *counts, baseline))
    seen = set()
    for matrix, (reference, cell) in enumerate(zip(before.tolist(), after.tolist(), strict=True)):
        for look in take_looks(rule, question, reference, cell, dict.fromkeys(question.marks, cell)):
            assert look.stop == at_once[look.index][matrix]
            seen.add(look.stop)
    assert len(seen) >= 3


def test_a_rule_of_one_look_has_the_power_of_the_fixed_design():
    found = forecast(StoppingRule((100,), (0.95,)), Question(margin=Margin(0.15)), [0.7], [0.7])
    assert found.power == pytest.approx(chance_for_a_rate(0.7, Margin(0.15), Size(100)), abs=0.02)
    assert found.expected_repetitions == 100


def test_runs_that_always_agree_stop_at_the_look_that_a_real_matrix_does():
    rates = [1.0] * 10 + [0.0] * 10
    found = forecast(StoppingRule.declare(12, 20), Question(margin=Margin(0.15)), rates, rates)
    assert (found.power, found.expected_repetitions) == (1, 3)


def test_a_design_too_small_for_an_interval_decides_nothing():
    found = forecast(StoppingRule.declare(3, 1), Question(margin=Margin(0.15)), [1.0], [0.0])
    assert found.chance_of(Stop.EXHAUSTED) == 1


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("baseline", [0, 20])
def test_a_cell_at_the_margin_seldom_passes(harm, baseline):
    before, after = harmed_suites(FITTED[0], np.random.default_rng(1), 1000, 10, harm, 0.05)
    question = Question(margin=Margin(0.05), against_baseline=bool(baseline))
    assert (before - after).mean(axis=1) == pytest.approx(0.05)
    assert forecast(StoppingRule.declare(12, 10), question, before, after, baseline).power <= 0.05
