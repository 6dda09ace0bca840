"""A state machine over a matrix's whole life, with an instant agent in this process."""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from benchmarks.instant import InstantExecutor
from tests.lab import Lab
from trysquare.archive.matrix import Matrix
from trysquare.errors import Stopped
from trysquare.execution import dispatch
from trysquare.scoring.answer import Answer

FATES = st.lists(st.sampled_from(["ok", "ok", "ok", "empty", "stop", "crash", "stop-scoring"]), max_size=5)


class Fated(InstantExecutor):
    """Each result is a serial number, with the text of the rule that it was given."""

    def __init__(self, life, context):
        super().__init__(context.workload)
        self.life, self.supervisor, self.fate = life, context.machine.supervisor, "ok"

    def stop(self):
        self.supervisor.stop()
        raise Stopped

    def attempt(self, job):
        life = self.life
        self.fate = life.fates.pop() if life.fates else "ok"
        if self.fate == "stop":
            self.stop()
        if self.fate == "empty":
            return self.attempted(None)
        assert job.run_id not in life.paid, "a result was measured twice"
        life.serial += 1
        life.paid[job.run_id] = (job.arm, life.serial)
        return self.attempted(
            json.dumps([life.serial, self.workload.arms[job.arm].files["context.md"].data.decode()]).encode()
        )

    def score(self, job):
        if self.fate == "stop-scoring":
            self.stop()
        serial, given = json.loads(job.submission.evidence.diff)
        metrics = {
            "ruled": True,
            "delivered": True,
            "serial": serial,
            "given": given,
            "scorer": self.life.scorer,
        }
        return {"script": Answer(failure="crashed") if self.fate == "crash" else Answer(metrics)}


class Life(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.lab = Lab(Path(self.folder.name))
        self.lab.scenario["variants"] = {"base": {"context": "base 0"}, "rule": {"context": "rule 0"}}
        self.lab.scenario["protocol"]["concurrency"] = 1
        self.cells, self.size = self.lab.scenario["variants"], 1
        self.paid, self.serial, self.scorer, self.fates = {}, 0, 0, []

    def teardown(self):
        self.folder.cleanup()

    def command(self, call, fates, *flags, on_start=lambda: None):
        @contextmanager
        def executor(context):
            on_start()
            yield Fated(self, context)

        self.fates = list(fates)
        with mock.patch.object(dispatch, "local_executor", executor), mock.patch("os.fsync"):
            return call(*flags, status=None)

    @property
    def matrix(self):
        return Matrix.find(self.lab.output / f"s_v1_p_m_n{self.size}")

    @rule(fates=FATES)
    def resume(self, fates):
        done = self.command(self.lab.run, fates, "--resume", "--repetitions", self.size)
        assert done.status == 0 or fates or "no longer describes" in done, done.output

    @rule(fates=FATES, cell=st.sampled_from([None, "base", "rule"]))
    def overwrite(self, fates, cell):
        def forget():
            self.paid = {run: kept for run, kept in self.paid.items() if cell not in (None, kept[0])}

        self.command(
            self.lab.run,
            fates,
            "--repetitions",
            self.size,
            "--overwrite",
            *filter(None, [cell]),
            on_start=forget,
        )

    @precondition(lambda self: self.size < 3 and self.matrix)
    @rule(fates=FATES)
    def extend(self, fates):
        self.command(self.lab.run, fates, "--extend", "--repetitions", self.size + 1)
        self.size += (self.lab.output / f"s_v1_p_m_n{self.size + 1}").exists()

    @precondition(lambda self: "new" not in self.cells)
    @rule()
    def add_a_cell(self):
        self.cells["new"] = {"context": "new 0"}

    @rule(cell=st.sampled_from(["base", "rule"]), version=st.integers(0, 1))
    def edit_a_cell(self, cell, version):
        self.cells[cell]["context"] = f"{cell} {version}"

    @rule()
    def edit_the_validator(self):
        self.scorer += 1
        self.lab.validator(f"return {self.scorer}")

    @precondition(lambda self: self.matrix)
    @rule()
    def rescore(self):
        self.command(self.lab.replay, [], "--rescore")

    @invariant()
    def no_result_is_lost(self):
        matrix = self.matrix
        rows = matrix.rows | matrix.held if matrix else {}
        assert {run for run, row in rows.items() if row.is_result} == set(self.paid)
        assert all(
            row.metrics["serial"] == self.paid[run][1] for run, row in rows.items() if row.state == "valid"
        )

    @invariant()
    def what_is_published_is_complete_and_unmixed(self):
        for path in self.lab.output.glob("*/synthesis.md"):
            matrix = Matrix.open(path.parent)
            rows = list(matrix.rows.values())
            assert len(rows) == len(matrix.ledger.runs)
            assert {row.state for row in rows} == {"valid"}
            assert len({(row.cell, row.metrics["given"]) for row in rows}) == len(matrix.cells)
            assert len({row.metrics["scorer"] for row in rows}) == 1


TestLife = Life.TestCase
TestLife.settings = settings(max_examples=30, stateful_step_count=14, phases=[Phase.generate])
