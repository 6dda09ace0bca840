"""What the harness adds to the real pi, and how quick scoring again is, on a repository of 2,000 files."""

import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from os import environ
from pathlib import Path

from benchmarks.repository import grow
from benchmarks.timing import Figure, command, seconds, slower
from tests.lab import Lab
from trysquare.agents.pi.agent import Pi
from trysquare.agents.protocol import Call
from trysquare.providers.scripted.server import ScriptedServer
from trysquare.scenario.load import load_scenario

CONCURRENCY = 5


def figures(folder: Path) -> Iterator[Figure]:
    lab = Lab(folder)
    grow(lab, files=2_000)
    lab.scenario["agent"] = {"provider": "scripted", "model": "m", "thinking": "off", "version": "1.10.0"}
    lab.scenario["protocol"] |= {"repetitions": 50, "concurrency": CONCURRENCY}
    lab.config["defaults"]["draws"] = 10_000
    lab.save()
    run = (sys.executable, "-m", "trysquare", "run", lab.path, "-o", lab.output)
    rescore = (sys.executable, "-m", "trysquare", "replay", "--scenario", lab.path, "--rescore")

    command(folder, *run, "--repetitions", 1)  # It warms pi's compile cache, for both sides.
    alone = {}
    for runs, goal in ((20, "at most 1.4x"), (100, "at most 1.15x")):
        ours, alone[runs] = command(folder, *run, "--repetitions", runs // 2), _pi_alone(lab, runs)
        work = f"{runs} runs of the real pi on `scripted`, repository of 2,000 files"
        yield work, "the same pi calls alone, same concurrency", goal, slower(ours, alone[runs])

    lab.validator('return {"ruled": True, "delivered": bool(run.touched)}')
    ours = command(folder, *rescore, next(lab.output.glob("*_n10")))
    work = "the whole `replay --rescore` command on 20 such runs"
    yield work, "the 20 pi calls alone", "at most 0.35x", slower(ours, alone[20])


def _pi_alone(lab: Lab, calls: int) -> float:
    """Everything is made ready beforehand, and all the calls share one tree."""
    arm, program = load_scenario(lab.path).arms[0], Pi().locate(Pi.default_version)
    with closing(ScriptedServer()) as server, ThreadPoolExecutor(CONCURRENCY) as pool:
        folders = [lab.root / f"alone-{calls}/{number}" for number in range(calls)]
        for each in folders:
            each.mkdir(parents=True)
        ready = [
            Pi().invoke(Call(arm, program, each, endpoint=server.endpoint(None, each.name)))
            for each in folders
        ]

        def call(number: int) -> None:
            each = ready[number]
            env = {**environ, **each.env}
            subprocess.run(
                each.argv, input=each.stdin, env=env, cwd=lab.repo, check=True, capture_output=True
            )

        return seconds(lambda: list(pool.map(call, range(calls))))
