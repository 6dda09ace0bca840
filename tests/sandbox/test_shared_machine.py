"""What runs share on one machine: its services, its processes and its file system."""

import subprocess
import threading
import time

import psutil
import pytest

from trysquare.process.supervisor import end_marked
from trysquare.scenario.arm import Blob
from trysquare.workspace import overlay


def test_the_plan_and_the_report_warn_of_a_service_that_runs_share(sandboxed):
    sandboxed.config["isolation"]["allow"] = [
        "localhost:5432",
        "db.example.org:6379",
        "packages.example.org:443",
    ]
    del sandboxed.config["isolation"]["toolchain"]
    warning = "All runs and their tests share the state of db.example.org:6379, localhost:5432:"

    assert f"! {warning}" in sandboxed.run()
    assert warning in sandboxed.synthesis


@pytest.mark.slow
def test_a_program_starts_though_other_threads_start_processes_as_it_is_written(tmp_path):
    program = Blob(b"#!/bin/sh\nexit 0\n" + b"#" * 4_000_000, executable=True)
    done = threading.Event()

    def start_slow_processes():
        while not done.is_set():
            subprocess.run(["true"], preexec_fn=lambda: time.sleep(0.05))

    threads = [threading.Thread(target=start_slow_processes) for _ in range(4)]
    for thread in threads:
        thread.start()
    try:
        statuses = [subprocess.call(program.install(tmp_path / f"agent{number}")) for number in range(60)]
    finally:
        done.set()
        for thread in threads:
            thread.join()

    assert statuses == [0] * 60


@pytest.mark.parametrize("answer", [SystemError("environ"), OSError(22, "environ"), {}])
def test_a_process_whose_variables_cannot_be_read_is_known_by_its_folder(tmp_path, monkeypatch, answer):
    """As on macOS."""

    def environ(process):
        if isinstance(answer, Exception):
            raise answer
        return answer

    (tmp_path / "run").mkdir()
    left = subprocess.Popen(["sleep", "600"], cwd=tmp_path / "run", start_new_session=True)
    other = subprocess.Popen(["sleep", "600"], cwd=tmp_path, start_new_session=True)
    monkeypatch.setattr(psutil, "process_iter", lambda: map(psutil.Process, (left.pid, other.pid)))
    monkeypatch.setattr(psutil.Process, "environ", environ)
    try:
        end_marked("a mark")
        assert left.poll() is None

        end_marked("a mark", tmp_path / "run")
        assert left.wait(60) == -9
        assert other.poll() is None
    finally:
        for process in (left, other):
            process.kill()
            process.wait()


@pytest.mark.parametrize("ignores_case", [True, False])
def test_a_context_file_in_another_case_is_removed_where_the_agent_would_find_it(
    lab, monkeypatch, ignores_case
):
    monkeypatch.setattr(overlay, "_ignores_case", lambda checkout: ignores_case, raising=False)
    lab.commit({"Agents.md": "RULE\n"})
    lab.one_cell(agent_files=False)
    lab.agent("echo 'a = 2' > app.py; if [ -e Agents.md ]; then echo y > ruled.txt; fi")

    lab.run()

    assert lab.row()["metrics"]["ruled"] is not ignores_case
