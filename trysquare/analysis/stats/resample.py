"""The bootstrap, in NumPy, on the very stream that Python's `random.Random(seed).choices` would use."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Statistic = Literal["mean", "median"]
_Shape = tuple[tuple[int, int], ...]
_NUMBERS_AT_ONCE = 3_000_000


@dataclass(frozen=True)
class Resampling:
    draws: int
    seed: int

    def of(self, samples: Sequence[Floats], statistic: Statistic, fewer: int = 0) -> list[Floats]:
        """Each sample's statistic in every draw. A draw takes from each sample in turn, `fewer` than it has."""
        shape = tuple((len(sample), len(sample) - fewer) for sample in samples)
        if self.draws * sum(map(len, samples)) <= _NUMBERS_AT_ONCE:
            return [
                _remembered_draws(self, shape, place, tuple(sample), statistic).copy()
                for place, sample in enumerate(samples)
            ]
        chunks = [
            [summarise(sample[picks], statistic) for sample, picks in zip(samples, chunk, strict=True)]
            for chunk in _picks(self, shape)
        ]
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def summarise(rows: Floats, statistic: Statistic) -> Floats:
    """The statistic along the last axis. Sorting is several times faster than `np.median` on short rows."""
    size = rows.shape[-1]
    if statistic == "mean":
        return np.asarray(rows.sum(axis=-1) / size)
    ordered = np.sort(rows, axis=-1)
    return np.asarray((ordered[..., (size - 1) // 2] + ordered[..., size // 2]) / 2)


def bounds(draws: Floats) -> tuple[float, float]:
    ordered, count = np.sort(draws), len(draws)
    return float(ordered[int(0.025 * count)]), float(ordered[min(count - 1, int(0.975 * count))])


def _picks(resampling: Resampling, shape: _Shape) -> Iterator[list[NDArray[np.intp]]]:
    *key, position = random.Random(resampling.seed).getstate()[1]
    generator = np.random.RandomState(0)
    generator.set_state(("MT19937", np.array(key, dtype=np.uint32), position, 0, 0.0))
    edges = np.cumsum([0, *(taken for _, taken in shape)])
    step = max(1, _NUMBERS_AT_ONCE // int(edges[-1]))
    for done in range(0, resampling.draws, step):
        uniform = generator.random_sample((min(step, resampling.draws - done), int(edges[-1])))
        yield [
            (uniform[:, start : start + taken] * size).astype(np.intp)
            for start, (size, taken) in zip(edges, shape, strict=False)
        ]


@lru_cache(maxsize=4)
def _remembered_picks(resampling: Resampling, shape: _Shape) -> list[NDArray[np.intp]]:
    """Every interval starts the same stream afresh, so samples of the same sizes share their picks."""
    (all_at_once,) = _picks(resampling, shape)
    return all_at_once


@lru_cache(maxsize=16)
def _remembered_draws(
    resampling: Resampling, shape: _Shape, place: int, sample: tuple[float, ...], statistic: Statistic
) -> Floats:
    """The reference is drawn in the same way for each cell that is compared with it."""
    return summarise(np.array(sample)[_remembered_picks(resampling, shape)[place]], statistic)
