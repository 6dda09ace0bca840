"""Whether the launcher's own time per run grows with the matrix."""

from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks.instant import InstantExecutor
from benchmarks.timing import Figure, seconds, slower
from tests.lab import Lab
from trysquare.execution import dispatch


def figures(folder: Path) -> Iterator[Figure]:
    per_run = {}
    with mock.patch.object(
        dispatch, "local_executor", lambda context: nullcontext(InstantExecutor(context.workload))
    ):
        for runs in (20, 1_000, 10_000):  # The first only loads the code.
            lab = Lab(folder / str(runs))
            lab.scenario["protocol"] |= {"repetitions": runs // 2, "concurrency": 5}
            lab.config["defaults"]["draws"] = 10_000
            per_run[runs] = seconds(partial(lab.run)) / runs
    work = "launcher time per run in a 10,000-run matrix, with an instant agent"
    yield work, "in a 1,000-run one", "at most 1.5x", slower(per_run[10_000], per_run[1_000])
