"""Seeded faults on real launches: kills, full disks, an overlap, a dying provider and crashing validators.

`--launches 200` runs the long version.
"""

import json
import os
import random
import resource
import shlex
import shutil
import signal
import subprocess
import sys
from collections import Counter

import pytest

from tests.lab import Lab, running_under, trysquare, wait_until
from trysquare.archive.matrix import Matrix

FAULTS = ("kill", "kill", "signal", "disk", "archive", "overlap", "provider", "validator")
CUTS_RUNS_SHORT = ("kill", "signal", "disk")
AT_ONCE = 3
FULL_ARCHIVE = """\
import errno, os, sys
from pathlib import Path
from trysquare.cli import main

root, after, opened = Path.cwd(), int(sys.argv.pop(1)), Path.open

def open(path, mode="r", *rest, **options):
    if "w" in mode and path.is_relative_to(root / "experiments") and (root / "paid").stat().st_size > after:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    return opened(path, mode, *rest, **options)

Path.open = open
main()
"""


def make_lab(folder):
    lab = Lab(folder)
    dying = """echo '{"usage": {"input": 7, "output": 1, "turns": 1}, "error": "503 dying"}'; exit"""
    lab.agent(
        f"setsid sleep 600 & if [ -e {folder}/provider -a $((RANDOM % 3)) != 0 ]; then {dying}; fi; "
        f"echo >> {folder}/served; while [ -e {folder}/overlap ]; do sleep 0.05; done; echo $RANDOM$$ > serial"
    )
    lab.validator(
        f'import os\nassert not os.path.exists("{folder}/validator")\n'
        'return {"ruled": True, "delivered": True, "serial": (run.repo / "serial").read_text()}'
    )
    lab.scenario["protocol"] |= {"repetitions": 6, "concurrency": AT_ONCE}
    for name in ("paid", "served"):
        (folder / name).touch()
    return lab


def served(lab):
    """The agent's starts that the provider answered. Each is paid for, and must end as a result."""
    return (lab.root / "served").stat().st_size


def launch_on_a_filling_archive(lab, draws):
    """The archive's writes fail from some start on. The workdir keeps its room."""
    lab.save()
    argv = [sys.executable, "-c", FULL_ARCHIVE, str(lab.paid + draws.randint(0, 4))]
    argv += ["run", lab.path, "-o", lab.output, "--resume"]
    done = subprocess.run(argv, cwd=lab.root, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr


def extend_during(lab, launch, paid):
    try:
        wait_until(lambda: lab.paid > paid or launch.poll() is not None)
        if lab.paid > paid:
            refusal = lab.run("--extend", "--repetitions", 7, "--timeout", 1, status=1)
            assert f"in use by process {launch.pid}" in refusal
    finally:
        (lab.root / "overlap").unlink()


def launch_with(lab, fault, draws):
    if fault == "archive":
        launch_on_a_filling_archive(lab, draws)
        return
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
        if fault == "overlap":
            extend_during(lab, launch, paid)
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
    (lab.root / fault).unlink(missing_ok=True)
    assert "Traceback" not in output, output


def results(lab):
    """The session of each result, which no later launch may change."""
    matrix = Matrix.find(lab.output / "s_v1_p_m_n6")
    for path in lab.output.rglob("*.json"):
        json.loads(path.read_bytes())
    rows = (matrix.rows | matrix.held).values() if matrix else ()
    return {row.id: (row.attempts, row.duration) for row in rows if row.is_result}


def waiting(lab):
    """The results that the archive had no room for."""
    paths = (path for name in ("held", "done") for path in lab.workdir.glob(f"unarchived/*/*/{name}.json"))
    return {path.parent.name for path in paths if json.loads(path.read_bytes())["state"] != "empty"}


@pytest.mark.slow
def test_no_fault_loses_or_repeats_a_finished_run(tmp_path, request):
    draws, left, seen = random.Random(20260729), request.config.getoption("--launches"), Counter()
    deck = []
    while left:
        lab, known, cut_short = make_lab(tmp_path / str(left)), {}, 0
        deck = deck or draws.sample(FAULTS, len(FAULTS))
        faults, deck = deck[: min(left, 4)], deck[4:]
        for fault in faults:
            before, safe = served(lab), known.keys() | waiting(lab)
            launch_with(lab, fault, draws)
            wait_until(lambda lab=lab: not running_under(lab.workdir))
            now = results(lab)
            assert known.items() <= now.items()
            lost = served(lab) - before - len((now.keys() | waiting(lab)) - safe)
            assert 0 <= lost <= (AT_ONCE if fault in CUTS_RUNS_SHORT else 0), fault
            cut_short += lost
            known, left, seen[fault] = now, left - 1, seen[fault] + 1
        lab.run("--resume")
        assert known.items() <= results(lab).items()
        assert served(lab) == 12 + cut_short
        trysquare("parity", lab.matrix, "--smoke")
        assert not running_under(lab.workdir) and not list((lab.workdir / "launches").iterdir())
    print(dict(seen))


def test_attempts_that_a_really_full_archive_cannot_take_are_adopted_by_the_resume(lab):
    """The archive is a small file system of its own, which the fourth agent fills."""
    (small := lab.root / "small").mkdir()
    mounted = ["bwrap", "--dev-bind", "/", "/", "--size", str(2**20), "--tmpfs", small]
    if not shutil.which("bwrap") or subprocess.run([*mounted, "true"], capture_output=True).returncode:
        pytest.skip("bwrap cannot mount a file system here")
    lab.scenario["protocol"] |= {"repetitions": 4, "concurrency": 4}
    lab.agent(
        f"until [ $(wc -c < {lab.root}/paid) -ge 4 ]; do sleep 0.05; done; "
        f"[ -e {lab.root}/freed ] || head -c 2M /dev/zero >> {small}/filler"
    )
    lab.save()
    run = shlex.join([sys.executable, "-m", "trysquare", "run", str(lab.path), "-o", str(small), "--resume"])
    script = f"{run}; rm small/filler; touch freed; {run}"
    done = subprocess.run([*mounted, "sh", "-c", script], cwd=lab.root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("No space left") == 1
    assert lab.paid == 8
    assert "Recovered 4 runs" in done.stdout
    assert not list(lab.workdir.glob("unarchived/*"))


def test_an_extension_and_a_launch_of_the_smaller_matrix_exclude_each_other(lab):
    lab.agent(
        f"if [ $(wc -c < {lab.root}/paid) -gt 1 ]; then until [ -e {lab.root}/go ]; do sleep 0.05; done; fi"
    )
    lab.scenario["protocol"] |= {"concurrency": 1, "timeout": 20}
    resume, extend = ["--resume"], ["--extend", "--repetitions", "2"]
    lab.run("--only", "base")
    for first, second in ((resume, extend), (extend, resume)):
        paid = lab.paid
        with lab.start(*first) as launch:
            try:
                wait_until(lambda paid=paid: lab.paid > paid)
                assert f"in use by process {launch.pid}" in lab.run(*second, status=1)
            finally:
                (lab.root / "go").touch()
                launch.communicate()
        (lab.root / "go").unlink()
    assert lab.paid == 4
