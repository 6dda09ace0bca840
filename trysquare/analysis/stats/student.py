"""Student's t law, integrated numerically, since NumPy has none."""

import math
from functools import lru_cache

import numpy as np

from trysquare.analysis.stats.resample import Floats

_FARTHEST_T = 50


def critical_value(freedom: float) -> float:
    """The t that a 95% interval reaches on each side."""
    t, within = _law(freedom)
    return float(np.interp(0.95, within, t))


def p_value(observed: float, freedom: float) -> float:
    """The chance of a t at least this far from zero, on either side."""
    t, within = _law(freedom)
    return 1 - float(np.interp(abs(observed), t, within))


@lru_cache(maxsize=64)
def _law(freedom: float) -> tuple[Floats, Floats]:
    """Rising values of t, and the chance of lying within each of zero."""
    # With t = sqrt(freedom) tan(angle), the density is a power of the angle's cosine.
    widest = math.atan(_FARTHEST_T / math.sqrt(freedom))
    angles = np.append(np.linspace(0, widest, 2000), math.pi / 2)
    masses = np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1) * np.diff(angles)
    return math.sqrt(freedom) * np.tan(angles[1:]), masses.cumsum() / masses.sum()
