"""Wall-clock times, and their ratios in words."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

Figure = tuple[str, str, str, str]
"""The work, its baseline, the goal and what was measured."""


def seconds(work: Callable[[], object], times: int = 1) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return median(once() for _ in range(times))


def command(folder: Path, *argv: object, times: int = 1) -> float:
    words = [*map(str, argv)]
    return seconds(lambda: subprocess.run(words, cwd=folder, check=True, stdout=subprocess.DEVNULL), times)


def slower(ours: float, baseline: float) -> str:
    return f"{ours / baseline:.2f}x ({_span(ours)} against {_span(baseline)})"


def faster(ours: float, baseline: float) -> str:
    return f"{baseline / ours:.1f}x faster ({_span(ours)} against {_span(baseline)})"


def _span(value: float) -> str:
    return f"{value:.1f} s" if value >= 1 else f"{value * 1000:.3g} ms"
