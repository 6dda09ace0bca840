"""What changed from the set-up of one matrix to that of the next."""

from trysquare.analysis.setups import ArmSetup, MatrixSetup, SetupChange, changes_between
from trysquare.scenario.arm import PROMPT


def setup(conditions=None, cells=("base", "rule"), model="m", prompts=None, validator="1"):
    arms = {}
    for cell in cells:
        for task in ("one", "two"):
            prompt = (prompts or {}).get((cell, task), "same")
            arms[f"{cell}/{task}"] = ArmSetup(cell, task, {"model": model}, {PROMPT: prompt})
    return MatrixSetup(conditions or {}, {"validator script": validator}, list(cells), ["one", "two"], arms)


def test_what_only_one_matrix_recorded_is_no_change():
    assert changes_between(setup({"isolation": "bwrap"}), setup({"network": "open"})) == []


def test_a_change_of_the_whole_matrix_is_not_repeated_for_its_arms():
    changes = changes_between(setup({"model": "m"}), setup({"model": "n"}, model="n"))
    assert changes == [SetupChange("model", "m", "n")]


def test_a_change_names_the_cells_and_tasks_that_it_is_confined_to():
    on_one_task = setup(prompts={("base", "two"): "other", ("rule", "two"): "other"})
    on_one_arm = setup(prompts={("rule", "one"): "other"})
    assert changes_between(setup(), on_one_task) == [SetupChange("prompt", where=("task two",))]
    assert changes_between(setup(), on_one_arm) == [SetupChange("prompt", where=("rule", "task one"))]


def test_cells_that_came_and_went_are_named_before_a_new_validator():
    assert changes_between(setup(), setup(cells=("base", "new"), validator="2")) == [
        SetupChange("cells", "", "new"),
        SetupChange("cells", "rule", ""),
        SetupChange("validator script"),
    ]
