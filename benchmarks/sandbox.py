"""What closing the sandbox adds to a launch of the real pi, whose provider and key go through the proxy."""

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Figure, command, slower
from tests.agents.bench import set_up
from tests.lab import Lab
from tests.provider import Provider


def figures(folder: Path, runs: int = 100) -> Iterator[Figure]:
    lab = Lab(folder)
    lab.scenario["protocol"] |= {"repetitions": runs // 2, "concurrency": 5}

    def launch(network: str, *flags: object) -> float:
        lab.config["isolation"] = {"backend": "bwrap", "network": network}
        lab.save()
        run = (sys.executable, "-m", "trysquare", "run", lab.path, "-o", lab.output)
        return command(folder, *run, "--overwrite", *flags)

    with Provider() as provider:
        set_up("pi", lab, provider)
        launch("provider", "--repetitions", 1)  # It warms the disk's cache, for both sides.
        closed, plain = launch("provider"), launch("open")
    work = f"{runs} runs of the real pi in a closed sandbox, on a loopback provider"
    yield work, "the same launch under plain `bwrap`", "at most 1.1x", slower(closed, plain)
