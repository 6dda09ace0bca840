"""How a supervised command ends."""

from contextlib import closing

import pytest

from tests.lab import running_under
from trysquare.errors import Refusal, Stopped
from trysquare.process.supervisor import Supervisor


@pytest.fixture
def supervisor(tmp_path):
    with closing(Supervisor(tmp_path.name)) as supervisor:
        yield supervisor


@pytest.fixture
def run(supervisor, tmp_path):
    def run(*argv, timeout=60, **options):
        env = {"PATH": "/usr/bin:/bin"}
        return supervisor.run(argv, cwd=tmp_path, env=env, logs=tmp_path, timeout=timeout, **options)

    return run


def test_a_command_reads_its_input_and_tells_its_status(run):
    finished = run("sh", "-c", "cat >&2; exit 3", stdin=b"It broke.")
    assert finished.status == 3
    assert finished.complaint() == "It broke."


def test_what_a_command_leaves_running_is_ended_with_it(run, tmp_path):
    assert run("sh", "-c", "sleep 60 &").status == 0
    assert running_under(tmp_path) == []


def test_too_much_output_is_a_flood_and_no_timeout(run):
    finished = run("sh", "-c", "echo 0123456789; sleep 60", ceiling=5)
    assert finished.flooded
    assert not finished.timed_out


def test_a_missing_program_is_refused(run):
    with pytest.raises(Refusal, match="cannot run no-such-program"):
        run("no-such-program")


def test_nothing_starts_after_a_stop(run, supervisor):
    supervisor.stop()
    with pytest.raises(Stopped):
        run("true")
