"""`stop_early` as values: a schedule is played by hand, and its report is read. No process is started."""

import itertools
import random
import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from trysquare.analysis.build import Withheld, build_report
from trysquare.analysis.gate import decide
from trysquare.analysis.looks import Stop
from trysquare.analysis.status import standing_of
from trysquare.analysis.stops import declare_rule, stored_stops
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import BaselineRecord, Design, Entry, Ledger, Row, ValidatorRecord
from trysquare.execution.dispatch import Dispatcher
from trysquare.execution.workload import ETALONS_AT_ONCE
from trysquare.experiment.schedule import Budget, ScheduleWithLooks
from trysquare.process.supervisor import Supervisor
from trysquare.scenario.schema import ProtocolTable
from trysquare.usage import Usage

MARGIN = {"better": "higher", "margin": 0.25}
STATUS = {Stop.PASSED: 0, Stop.WORSE: 3, Stop.FUTILE: 4, Stop.EXHAUSTED: 4}


class World:
    """A matrix whose every run has its scores drawn in advance, at each cell's rate."""

    def __init__(self, path, rates, seed=0, tasks=4, repetitions=12, baseline=None, lost=0.0, **verdict):
        self.path, self.rows, self.stops = path, {}, {}
        reference = next(iter(rates))
        validator = ValidatorRecord(name="script", mode="script", metrics=["ok", "sane", "size"])
        settings = {"criterion": "ok", "validity": ["sane"], "draws": 100, "seed": 1, "stop_early": True}
        cells = dict.fromkeys(rates, "")
        self.design = Design(cells=cells, validators=[validator], reference=reference, **settings | verdict)
        runs = {}
        for repetition, task, cell in itertools.product(
            range(max(repetitions, baseline or 0)), range(tasks), rates
        ):
            if repetition < (baseline if baseline and cell == reference else repetitions):
                runs[f"{cell}-{task}-{repetition}"] = Entry(cell=cell, task=f"t{task}", repetition=repetition)
        record = BaselineRecord(cell=reference, repetitions=baseline, days=30) if baseline else None
        ledger = Ledger(
            scenario="s",
            etalon="v1",
            provider="p",
            model="m",
            repetitions=repetitions,
            baseline=record,
            runs=runs,
        )
        self.ledger = ledger.but(stop_rule=declare_rule(self.design, ledger))

        chance, self.truth = random.Random(seed), {}
        for run, entry in runs.items():
            rate = rates[entry.cell]
            metrics = {"ok": chance.random() < rate, "sane": chance.random() >= lost}
            metrics["size"] = rate + chance.random()
            unjudged = {"ok": "unknown"} if chance.random() < lost else {}
            self.truth[run] = Row(
                id=run,
                **entry.model_dump(include={"cell", "task", "repetition"}),
                state="valid",
                usage=Usage(input=chance.randrange(100, 200), output=10, turns=1, cost=chance.random()),
                metrics={name: value for name, value in metrics.items() if name not in unjudged},
                unjudged=unjudged,
                margin=self.design.declared_margin,
                at_least=self.design.at_least,
                baseline=bool(baseline) and entry.cell == reference,
                launched="2026-01-01T00:00:00.000+00:00",
                stop_rule=self.ledger.stop_rule.digest,
            )

    @property
    def matrix(self):
        ledger = self.ledger.but(stops=self.stops)
        return Matrix(self.path, ledger, ledger.in_plan_order(self.rows)).with_design(self.design, "")

    def record_stops(self):
        self.stops = stored_stops(self.ledger, self.rows)

    def schedule(self, concurrency=1, passes=1, cells=None, paid=(), **limits):
        """The schedule of a resume, which has each task on an etalon of its own."""
        self.record_stops()
        self.ledger = self.ledger.but(concurrency=concurrency)
        matrix, cells, etalon_of = self.matrix, cells or self.design.cells, {}
        for run, entry in self.ledger.runs.items():
            has_a_result = run in self.rows and self.rows[run].is_result
            if entry.cell in cells and not has_a_result and (run in paid or run not in matrix.beyond):
                etalon_of[run] = entry.task
        budget = Budget(ProtocolTable(repetitions=1, **limits), Usage())
        schedule = ScheduleWithLooks(etalon_of, budget, 1, passes, matrix=matrix, cells=cells, paid=paid)
        assert schedule.start_pass()
        return schedule

    def end(self, schedule, run, state="valid"):
        """Ends a run, and gives the etalon that is dropped with it."""
        row = self.truth[run] if state == "valid" else self.truth[run].but(state=state, metrics={})
        self.rows[run] = row
        schedule.record_run(row)
        etalon = schedule.finish(run)
        if etalon:
            schedule.dropped(etalon)
        return etalon

    def launch(self, state_of=lambda run: "valid", **options):
        """One run at a time. It gives the runs in the order that they were made."""
        schedule, made = self.schedule(**options), []
        for run in iter(schedule.next_run, None):
            made.append(run)
            self.end(schedule, run, state_of(run))
        self.record_stops()
        return made

    def launch_wildly(self, chance):
        """Runs end in any order, some give nothing, and the launch may be killed before it records a stop."""
        concurrency = chance.choice([1, 2, 5, 30])
        schedule, running = self.schedule(concurrency, passes=chance.choice([1, 3])), []
        while chance.random() > 0.03:
            running += itertools.islice(iter(schedule.take_run, None), concurrency - len(running))
            if not running:
                self.record_stops()
                return
            run = running.pop(chance.randrange(len(running)))
            assert not (run in self.rows and self.rows[run].is_result), "a result was paid for twice"
            self.end(schedule, run, "empty" if chance.random() < 0.05 else "valid")

    @property
    def report(self):
        return build_report(self.matrix)


def figures(report):
    """Every figure of a report, and its decision."""
    looks = {
        cell: [(look.gap, look.bounds, look.stop) for look in stop.looks]
        for cell, stop in report.stops.items()
    }
    gaps = [replace(gap, look=None) for gap in report.gaps]
    marks = [(claim.by_task, claim.bounds, claim.decision) for claim in report.marks]
    return looks, gaps, marks, report.cells, report.design.has_a_gate and decide(report).status


DESIGNS = {
    "margin": {"rates": {"base": 0.8, "same": 0.85, "harm": 0.3}, **MARGIN},
    "gap": {"rates": {"base": 0.3, "more": 0.8, "same": 0.3}},
    "lost runs": {"rates": {"base": 0.8, "pr": 0.7}, "lost": 0.15, **MARGIN},
    "mark alone": {"rates": {"only": 0.85}, "at_least": {"ok": 0.6}},
    "margin and mark": {"rates": {"base": 0.8, "a": 0.9, "b": 0.4}, "at_least": {"ok": 0.6}, **MARGIN},
    "baseline": {"rates": {"base": 0.8, "same": 0.8, "harm": 0.4}, "baseline": 15, **MARGIN},
    "number": {"rates": {"base": 1, "less": 0.2}, "criterion": "size", "tasks": 2, **MARGIN},
    "cost": {"rates": {"base": 1, "pr": 1}, "criterion": "in", "better": "lower", "margin": 40},
    "over tasks": {
        "rates": {"base": 0.9, "harm": 0.2},
        "over": "tasks",
        "tasks": 10,
        "repetitions": 4,
        **MARGIN,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
def test_any_order_with_kills_and_resumes_finds_the_same_stops_and_figures(tmp_path, design):
    seed = list(DESIGNS).index(design)
    calm = World(tmp_path, seed=seed, **DESIGNS[design])
    calm.launch()
    expected = figures(calm.report)
    assert calm.report.beyond == []

    everything = World(tmp_path, seed=seed, **DESIGNS[design])
    everything.rows = everything.truth
    assert figures(everything.report) == expected

    for order in range(3):
        world, chance = World(tmp_path, seed=seed, **DESIGNS[design]), random.Random(order)
        while not world.matrix.complete:
            world.launch_wildly(chance)
        world.record_stops()
        assert world.stops == calm.stops
        assert figures(world.report) == expected


@pytest.mark.parametrize("design", DESIGNS)
def test_every_figure_of_a_stopped_cell_and_the_exit_status_are_its_looks(tmp_path, design):
    for seed in range(3):
        world = World(tmp_path, seed=seed, **DESIGNS[design])
        world.rows = world.truth
        report = world.report
        assert report.stops
        for cell, stop in report.stops.items():
            look, comparison = stop.look, report.comparison(cell)
            assert max(row.repetition for row in report.cell(cell).counted) == look.repetitions - 1
            assert report.cell(cell).confidence == look.confidence
            assert {gap.confidence for gap in report.gaps if gap.cell == cell} <= {look.confidence}
            for claim in report.marks_of(cell):
                assert claim.bounds == look.rates[claim.metric].bounds(look.confidence)
            if comparison:
                assert comparison.sides == look.sides
                assert comparison.gap.estimate.value == look.gap
                assert comparison.gap.estimate.low == look.bounds.low
                assert comparison.bounds == look.bounds
            if report.design.has_a_gate:
                assert decide(report, [cell]).status == STATUS[stop.reason]
            else:
                assert comparison.gap.established == (stop.reason is Stop.PASSED)


def two_stops(tmp_path):
    """`harm` never succeeds and stops at the first look. `same` always does, as the reference, and stops later."""
    return World(tmp_path, {"base": 1, "same": 1, "harm": 0}, tasks=10, **MARGIN)


def test_the_reference_runs_until_the_last_stop_and_each_cell_uses_it_as_of_its_own(tmp_path):
    world = two_stops(tmp_path)
    world.launch()
    report, last = world.report, world.stops["same"].repetitions
    assert world.stops["harm"].repetitions == 1
    assert 1 < last < 12
    assert len(world.rows) == 10 * (1 + 2 * last)
    assert {gap.runs for gap in report.gaps if gap.cell == "harm"} == {(10, 10)}
    assert len(report.reference_runs("harm")) == 10
    assert report.cell("base").valid == 10 * last
    assert {tally.to_do for tally in standing_of(world.matrix, None, 0).cells.values()} == {0}


def test_a_run_beyond_a_stop_is_kept_and_holds_nothing_up_even_if_it_failed(tmp_path):
    world = two_stops(tmp_path)
    world.launch()
    world.rows["harm-0-1"] = world.truth["harm-0-1"].but(metrics={"ok": "text"})
    world.rows["harm-1-1"] = world.truth["harm-1-1"].but(state="validator_failed")
    assert world.matrix.complete
    assert world.report.beyond == ["harm-0-1", "harm-1-1"]
    assert world.report.cell("harm").scores["ok"].fraction == "0/10"


def test_a_stop_whose_scores_have_changed_counts_as_none(tmp_path):
    world = two_stops(tmp_path)
    world.launch()
    for task in range(9):
        row = world.rows[f"harm-{task}-0"]
        world.rows[row.id] = row.but(metrics=row.metrics | {"ok": True})
    assert not world.matrix.complete
    assert world.launch()[0] == "harm-0-1"
    assert world.matrix.complete


def test_a_slow_run_holds_its_look_and_the_others_go_only_so_far_ahead(tmp_path):
    world = World(tmp_path, {"base": 1, "harm": 0}, tasks=10, **MARGIN)
    schedule = world.schedule(concurrency=4)
    slow = schedule.take_run()
    for run in iter(schedule.take_run, None):
        world.end(schedule, run)
    assert schedule.stopped == {}
    assert len(world.rows) == 19 + 3
    world.end(schedule, slow)
    assert schedule.stopped == {"harm": 1}
    assert schedule.next_run() is None
    assert len(world.report.beyond) == 3


def test_all_workers_are_busy_even_where_a_look_has_fewer_runs(tmp_path):
    schedule = World(tmp_path, {"base": 1, "pr": 1}, tasks=1, repetitions=30, **MARGIN).schedule(
        concurrency=20
    )
    assert None not in [schedule.take_run() for _ in range(20)]


@pytest.mark.parametrize(("state", "turns"), [("empty", 3), ("validator_failed", 1)])
def test_a_run_that_stays_without_scores_ends_its_cells_launch_at_that_look(tmp_path, state, turns):
    world = World(tmp_path, {"base": 1, "a": 1, "b": 1}, **MARGIN)
    made = world.launch(lambda run: state if run == "a-2-1" else "valid", concurrency=4, passes=3)
    assert made.count("a-2-1") == turns
    assert max(row.repetition for row in world.rows.values() if row.cell == "a") == 1
    assert list(world.stops) == ["b"]
    with pytest.raises(Withheld, match="incomplete"):
        build_report(world.matrix)


def test_a_spent_budget_starts_nothing_and_a_paid_result_is_still_scored(tmp_path):
    world = two_stops(tmp_path)
    schedule = world.schedule(paid={"harm-0-5"}, max_cost=1)
    schedule.budget.add(Usage(cost=1))
    assert list(iter(schedule.take_run, None)) == ["harm-0-5"]
    assert "the budget is spent" in schedule.why_cut_short


def test_only_one_cell_goes_as_far_as_the_reference_has_or_to_the_end_without_any(tmp_path):
    apart = two_stops(tmp_path)
    assert len(apart.launch(cells=["harm"])) == 10 * 12
    apart.launch(cells=["base", "harm"])
    assert sum(row.cell == "base" for row in apart.rows.values()) == 10
    assert len(apart.launch(cells=["same"])) == 10 * 2


def test_a_baseline_is_measured_whole_and_no_look_is_taken_without_it(tmp_path):
    world = World(tmp_path, {"base": 1, "harm": 0}, baseline=15, **MARGIN)
    assert len(world.launch()) == 4 * (15 + 1)
    assert world.report.comparison("harm").gap.runs == (60, 4)
    del world.rows["base-0-14"]
    world.record_stops()
    assert world.stops == {}


def test_etalons_beyond_the_first_few_are_dropped_between_looks(tmp_path):
    world = World(tmp_path, {"base": 1, "pr": 1}, tasks=3 * ETALONS_AT_ONCE, **MARGIN)
    schedule, held, most = world.schedule(), set(), 0
    for run in iter(schedule.next_run, None):
        held.add(world.truth[run].task)
        most = max(most, len(held))
        held.discard(world.end(schedule, run))
    assert schedule.stopped["pr"] > 1
    assert most == ETALONS_AT_ONCE + 1


def test_an_error_in_the_run_that_a_look_waits_for_frees_the_waiting_workers(tmp_path):
    world = World(tmp_path, {"base": 1, "pr": 1}, **MARGIN)
    schedule, others_are_done = world.schedule(concurrency=3), threading.Event()

    def handle(run):
        if run == "base-0-0":
            others_are_done.wait(60)
            raise OSError("full")
        world.rows[run] = world.truth[run]
        schedule.record_run(world.truth[run])
        if len(world.rows) == 7 + 2:
            others_are_done.set()

    with pytest.raises(OSError, match="full"):
        Dispatcher(None, SimpleNamespace(), Supervisor("looks"), None).work_from(schedule, handle, 3)
    assert len(world.rows) == 7 + 2


@pytest.mark.parametrize(
    ("edit", "change"),
    [
        ({"margin": 0.3}, "verdict.margin was changed"),
        ({"better": "lower"}, "verdict.better was changed"),
        ({"criterion": "size"}, "verdict.criterion was changed"),
        ({"validity": []}, "verdict.validity was changed"),
        ({"at_least": {"ok": 0.5}}, "verdict.at_least was changed"),
        ({"over": "tasks"}, "verdict.over was changed"),
        ({"reference": "same"}, "its reference was changed"),
        ({"stop_early": False}, "protocol.stop_early was removed"),
    ],
)
def test_after_an_edit_of_the_rule_it_is_a_fixed_design_and_says_so(tmp_path, edit, change):
    world = two_stops(tmp_path)
    world.launch()
    world.design = world.design.but(**edit)
    with pytest.raises(Withheld, match=f"since {change}.*not controlled.\nUndoing"):
        build_report(world.matrix)
    world.rows = world.truth
    report = world.report
    assert report.uncontrolled == change
    assert report.stops == {}
    assert report.cell("harm").valid == 10 * 12
    assert report.cell("harm").confidence.level == 0.95


def test_an_edit_that_no_look_depends_on_keeps_the_stops(tmp_path):
    world = two_stops(tmp_path)
    world.launch()
    world.design = world.design.but(title="Another", draws=200, seed=2)
    assert list(world.report.stops) == ["same", "harm"]


def test_against_another_reference_the_same_runs_are_shown_without_control(tmp_path):
    world = two_stops(tmp_path)
    world.launch()
    report = build_report(world.matrix, "same")
    assert report.uncontrolled == "its reference was changed"
    assert report.stops == {}
