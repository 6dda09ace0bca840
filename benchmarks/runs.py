"""What the harness adds to the real pi, and how quick scoring again is, on a repository of 2,000 files."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from os import environ
from pathlib import Path

from benchmarks.timing import Figure, command, faster, seconds, slower
from tests.lab import Lab, git
from trysquare.agents.pi.agent import Pi
from trysquare.agents.protocol import Call
from trysquare.providers.scripted.server import ScriptedServer
from trysquare.scenario.load import load_scenario

CONCURRENCY = 5


def figures(folder: Path) -> Iterator[Figure]:
    lab = Lab(folder)
    lab.commit({f"src/p{n // 50}/m{n}.py": f"# Module {n}\n" + "value = 1\n" * 200 for n in range(1999)})
    git(lab.repo, "gc", "-q")
    lab.scenario["agent"] = {"provider": "scripted", "model": "m", "thinking": "off", "version": "1.10.0"}
    lab.scenario["protocol"] |= {"repetitions": 50, "concurrency": CONCURRENCY}
    lab.config["defaults"]["draws"] = 10_000
    lab.save()
    run = (sys.executable, "-m", "trysquare", "run", lab.path, "-o", lab.output)
    rescore = (sys.executable, "-m", "trysquare", "replay", "--scenario", lab.path, "--rescore")

    command(folder, *run, "--repetitions", 10)  # It also warms pi's compile cache, for both sides.
    ours, alone = command(folder, *run), _pi_alone(lab, 100)
    work = "100 runs of the real pi on `scripted`, repository of 2,000 files"
    yield work, "the same pi calls alone, same concurrency", "at most 1.3x", slower(ours, alone)

    _change_scores(lab, "True")
    ours, naive = command(folder, *rescore, lab.matrix), seconds(lambda: _clone_apply_validate(lab))
    baseline = "a serial clone, apply and validate per run"
    yield "re-scoring those 100 with a trivial validator", baseline, "at least 5x faster", faster(ours, naive)

    ours, alone = command(folder, *rescore, next(lab.output.glob("*_n10"))), _pi_alone(lab, 20)
    work = "the whole `replay --rescore` command on 20 such runs"
    yield work, "the 20 pi calls alone", "at most 0.35x", slower(ours, alone)


def _change_scores(lab: Lab, value: str) -> None:
    lab.validator(f'return {{"ruled": {value}, "delivered": bool(run.touched)}}')


def _pi_alone(lab: Lab, calls: int) -> float:
    """Everything is made ready beforehand, and all the calls share one tree."""
    arm, program = load_scenario(lab.path).arms[0], Pi().locate(Pi.default_version)
    with closing(ScriptedServer()) as server, ThreadPoolExecutor(CONCURRENCY) as pool:
        rooms = [lab.root / f"alone-{calls}/{number}" for number in range(calls)]
        for room in rooms:
            room.mkdir(parents=True)
        ready = [
            Pi().invoke(Call(arm, program, room, endpoint=server.endpoint(None, room.name))) for room in rooms
        ]

        def call(number: int) -> None:
            each = ready[number]
            env = {**environ, **each.env}
            subprocess.run(
                each.argv, input=each.stdin, env=env, cwd=lab.repo, check=True, capture_output=True
            )

        return seconds(lambda: list(pool.map(call, range(calls))))


def _clone_apply_validate(lab: Lab) -> None:
    tree, context = lab.root / "naive", lab.root / "context.json"
    for patch in lab.matrix.glob("runs/*/*/diff.patch"):
        git(lab.root, "clone", "-q", "--branch", "v1", lab.repo, tree)
        touched = [
            line.split("\t")[2] for line in git(tree, "apply", "--numstat", "--apply", patch).splitlines()
        ]
        context.write_text(json.dumps({"repo": str(tree), "touched": touched}))
        command(lab.root, sys.executable, lab.folder / "score.py", context)
        shutil.rmtree(tree)
