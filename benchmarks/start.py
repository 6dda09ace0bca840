"""What is paid on every `doit run` and by every validator."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Figure, command, slower
from tests.lab import Lab, write


def figures(folder: Path) -> Iterator[Figure]:
    lab, doit = Lab(folder / "project"), (sys.executable, "-m", "doit", "run")
    lab.scenario["protocol"]["repetitions"] = 5
    lab.save()
    lab.write({f"s{number}.toml": lab.path.read_text() for number in range(19)})
    write(folder / "empty", {"dodo.py": ""})
    command(lab.root, *doit)
    ours, empty = command(lab.root, *doit, times=9), command(folder / "empty", *doit, times=9)
    yield (
        "`doit run` with nothing to do, 20 matrices",
        "an empty `dodo.py`",
        "at most 6x",
        slower(ours, empty),
    )

    ours, bare = (
        command(folder, sys.executable, "-c", code, times=41) for code in ("import trysquare.assay", "")
    )
    yield "`import trysquare.assay`", "bare Python start-up", "at most 3x", slower(ours, bare)
