"""Simulated suites: each task's true rate, and the ways in which a change can harm them."""

from dataclasses import dataclass

import numpy as np

from trysquare.analysis.verdict import Floats

EVENLY, PROPORTIONAL, ONE_IN_TEN = HARMS = ("spread evenly", "proportional", "on one task in ten")
_HALVINGS = 30


@dataclass(frozen=True)
class Law:
    """Where the tasks' rates come from: a Beta law, or one rate for all."""

    name: str
    beta: tuple[float, float] | None = None
    rate: float = 0.0

    @property
    def mean(self) -> float:
        return self.beta[0] / sum(self.beta) if self.beta else self.rate

    def draw(self, random: np.random.Generator, suites: int, tasks: int) -> Floats:
        if self.beta:
            return random.beta(*self.beta, (suites, tasks))
        return np.full((suites, tasks), self.rate)


FITTED = (
    Law("Terminal-Bench", beta=(0.21, 0.47)),
    Law("AGENTS.md study", beta=(0.17, 0.14)),
    Law("Baseten skill", beta=(1.19, 0.35)),
)
"""The Beta laws that were fitted to three public sets of repeated runs."""
LAWS = (*FITTED, *(Law(f"All at {rate:.0%}", rate=rate) for rate in (0.5, 0.2, 0.9, 0.98, 1.0)))


def why_impossible(law: Law, tasks: int, harm: str, amount: float) -> str:
    """Why no suite can lose that much in that way. It is empty if one can."""
    if harm != ONE_IN_TEN:
        return ""
    if tasks < 10:
        return "there are not ten tasks"
    loss = round(amount * 10, 9)
    if loss > 1:
        return "those tasks would lose more than 100 points"
    is_out_of_reach = loss == 1 if law.beta else loss > law.rate
    if is_out_of_reach:
        return f"those tasks would lose {loss * 100:.0f} points, and have less to lose"
    return ""


def harmed_suites(
    law: Law, random: np.random.Generator, suites: int, tasks: int, harm: str, amount: float
) -> tuple[Floats, Floats]:
    """Rates before and after a loss whose mean is `amount` in every suite. A suite with less to lose is redrawn."""
    is_hit = np.arange(tasks) % 10 == 0 if harm == ONE_IN_TEN else np.full(tasks, True)
    before = np.empty((0, tasks))
    while len(before) < suites:
        drawn = law.draw(random, suites, tasks)
        before = np.vstack([before, drawn[(drawn * is_hit).mean(axis=1) >= amount]])
    before = before[:suites]
    if harm == PROPORTIONAL:
        return before, before * (1 - amount / before.mean(axis=1, keepdims=True))
    # A rate stops at zero, so the loss of each task is raised until the mean is reached.
    low, high = np.zeros((suites, 1)), np.ones((suites, 1))
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_short = np.minimum(before, middle * is_hit).mean(axis=1, keepdims=True) < amount
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return before, np.maximum(before - high * is_hit, 0)


def with_mean(rates: Floats, mean: float) -> Floats:
    """Each suite with its rates, or else its failures, scaled down until their mean is this one."""
    own = rates.mean(axis=1, keepdims=True)
    lowered = rates * mean / np.maximum(own, mean)
    raised = 1 - (1 - rates) * (1 - mean) / np.maximum(1 - own, 1 - mean)
    return np.where(own > mean, lowered, raised)
