"""Which of many differences between two groups of runs are larger than any that chance would give."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

SHUFFLES = 1000
_LEVEL = 0.95


class Excesses(NamedTuple):
    runs: NDArray[np.float64]
    """For each act, how many more runs of the group did it than their tasks' rates would have it."""
    stand_out: NDArray[np.bool_]


def can_stand_out(one: int, other: int) -> bool:
    """Whether groups of these sizes split cleanly, by chance, rarely enough. Three against three do not."""
    clean_splits = 2 if one == other else 1
    return math.comb(one + other, one) > round(clean_splits / (1 - _LEVEL))


def excesses(
    did: NDArray[np.float64], in_group: NDArray[np.bool_], tasks: NDArray[np.intp], seed: int
) -> Excesses:
    """`did` has a row for each run and a column for each act: 1, 0, or NaN where that is unknown.

    The runs of each task are shuffled between the groups. An act stands out if its standardised excess
    passes the largest of all the acts' in 95% of the shuffles (Westfall and Young's max-T).
    """
    random = np.random.default_rng(seed)
    centred = np.zeros_like(did)
    shuffled = np.tile(in_group, (SHUFFLES, 1))
    for task in np.unique(tasks):
        own = tasks == task
        rates = np.nansum(did[own], axis=0) / np.maximum((~np.isnan(did[own])).sum(axis=0), 1)
        centred[own] = np.nan_to_num(did[own] - rates)
        shuffled[:, own] = random.permuted(shuffled[:, own], axis=1)
    spreads = np.linalg.norm(centred, axis=0)
    standardised = centred / np.where(spreads > 0, spreads, 1)
    by_chance = np.quantile(np.abs(shuffled @ standardised).max(axis=1, initial=0), _LEVEL, method="higher")
    # Equal splits must tie, whatever the order in which they were summed.
    return Excesses((in_group @ centred).round(6), np.abs(in_group @ standardised) > by_chance + 1e-9)
