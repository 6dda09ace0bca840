"""Starting points are made when first needed, and dropped when done with."""

import pytest

from trysquare.execution.workload import ETALONS_AT_ONCE

TASKS = 2 * ETALONS_AT_ONCE + 1


@pytest.fixture
def suite(lab):
    commits = [lab.commit({"task.txt": f"{number}\n"}, tag=None) for number in range(TASKS)]
    lab.scenario["tasks"] = {f"t{number}": {"etalon": commit} for number, commit in enumerate(commits)}
    lab.scenario["protocol"]["concurrency"] = 1
    return lab


def with_a_setup_that_fails_on(lab, task):
    lab.write({"setup.sh": f"#!/bin/sh\nif grep -qx {task} task.txt; then echo broken >&2; exit 1; fi\n"})
    lab.scenario["variants"]["rule"] |= {"setup": "setup.sh", "setup_once": True}


def test_few_etalons_are_held_at_once_and_cells_alternate_within_each_task(suite):
    suite.scenario["protocol"]["repetitions"] = 2
    held = f"$(ls -d {suite.workdir}/launches/*/*/checkout | wc -l)"
    suite.agent(f"echo $(cat task.txt) $(cat AGENTS.md 2>/dev/null || echo base) {held} >> {suite.root}/log")
    suite.run()
    starts = [line.split() for line in (suite.root / "log").read_text().splitlines()]
    assert max(int(held) for _, _, held in starts) <= ETALONS_AT_ONCE + 1
    for number in range(TASKS):
        assert [cell for task, cell, _ in starts if task == str(number)] == ["base", "RULE", "base", "RULE"]
    assert len(list(suite.matrix.glob("inputs/etalons/*.json"))) == TASKS


def test_a_bad_setup_of_one_cell_is_found_before_its_task_costs_a_run(suite):
    with_a_setup_that_fails_on(suite, TASKS - 1)
    assert "exited with 1: broken" in suite.run(status=1)
    assert suite.paid == 2 * (TASKS - 1)

    suite.run("--resume", "--only", "base")
    assert suite.paid == 2 * TASKS - 1


def test_validate_tries_the_setup_of_every_task(suite):
    with_a_setup_that_fails_on(suite, TASKS - 1)
    assert "exited with 1: broken" in suite.cli("validate", suite.path, status=1)
    assert suite.paid == 0
