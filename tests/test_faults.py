"""Seeded faults on real launches: kills, a full disk, a dying provider and crashing validators.

`--launches 200` runs the long version.
"""

import json
import os
import random
import resource
import signal
import subprocess
from collections import Counter

from tests.lab import Lab, running_under, trysquare, wait_until
from trysquare.archive.matrix import Matrix

FAULTS = ("kill", "kill", "signal", "disk", "provider", "validator")


def make_lab(folder):
    lab = Lab(folder)
    dying = """echo '{"usage": {"input": 7, "output": 1, "turns": 1}, "error": "503 dying"}'; exit"""
    lab.agent(
        f"setsid sleep 600 & if [ -e {folder}/provider -a $((RANDOM % 3)) != 0 ]; then {dying}; fi; echo $RANDOM$$ > serial"
    )
    lab.validator(
        f'import os\nassert not os.path.exists("{folder}/validator")\n'
        'return {"ruled": True, "delivered": True, "serial": (run.repo / "serial").read_text()}'
    )
    lab.scenario["protocol"] |= {"repetitions": 6, "concurrency": 3}
    return lab


def launch_with(lab, fault, draws):
    (lab.root / fault).touch()
    # A limit on the size of files fails writes part way, as a full disk does, and needs no privilege.
    room = draws.randint(2000, 6000) if fault == "disk" else resource.RLIM_INFINITY
    paid = lab.paid
    with lab.start(
        "--resume",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        # Under that limit Python would cache truncated bytecode, and fail every later import of it.
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    ) as launch:
        if fault in ("kill", "signal"):
            after = paid + draws.randint(0, 5)
            wait_until(lambda: lab.paid >= after or launch.poll() is not None)
            try:
                launch.wait(draws.uniform(0, 0.8 if after == paid else 0.3))
            except subprocess.TimeoutExpired:
                os.killpg(
                    launch.pid,
                    signal.SIGKILL if fault == "kill" else draws.choice([signal.SIGTERM, signal.SIGHUP]),
                )
        output = launch.communicate()[0]
    (lab.root / fault).unlink()
    assert "Traceback" not in output, output


def results(lab):
    """The session of each result, which no later launch may change."""
    matrix = Matrix.find(lab.output / "s_v1_p_m_n6")
    for path in lab.output.rglob("*.json"):
        json.loads(path.read_bytes())
    rows = (matrix.rows | matrix.held).values() if matrix else ()
    return {row.id: (row.attempts, row.duration) for row in rows if row.is_result}


def test_no_fault_loses_or_repeats_a_finished_run(tmp_path, request):
    draws, left, seen = random.Random(20260729), request.config.getoption("--launches"), Counter()
    while left:
        lab, known = make_lab(tmp_path / str(left)), {}
        for fault in draws.sample(FAULTS, min(left, 4)):
            launch_with(lab, fault, draws)
            wait_until(lambda lab=lab: not running_under(lab.workdir))
            now = results(lab)
            assert known.items() <= now.items()
            known, left, seen[fault] = now, left - 1, seen[fault] + 1
        paid = lab.paid
        lab.run("--resume")
        assert known.items() <= results(lab).items() and lab.paid - paid == 12 - len(known)
        trysquare("parity", lab.matrix, "--smoke")
        assert not running_under(lab.workdir) and not list((lab.workdir / "launches").iterdir())
    print(dict(seen))
