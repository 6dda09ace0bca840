"""The cells and arms that a scenario expands into."""

import pytest

GRID = """
variants = "DROP"
verdict.reference = { rule = "none", think = "off" }
axes.rule = ["none", "strict"]
axes.think = ["off", "deep"]
values.rule.strict.context = "rule.md"
presets.deep.thinking = "high"
presets.terse.system = "Be terse."
"""


def test_cells_come_in_order_grid_includes_variants(draft):
    draft.load(GRID)
    scenario = draft.load(
        """
        axes.exclude = [{ rule = "none", think = "deep" }]
        axes.include = [["terse", "deep"], { use = ["terse"], name = "own", thinking = "low" }]
        variants.again = { description = "A/A" }
        """,
    )
    assert list(scenario.cells) == [
        "none / off",
        "strict / off",
        "strict / deep",
        "+deep+terse",
        "own",
        "again",
    ]
    assert [arm.settings.thinking for arm in scenario.arms] == ["off", "off", "high", "high", "low", "off"]
    assert scenario.reference == "none / off"
    assert scenario.arms[2].files["context.md"].data == b"RULE\n"


def test_a_cell_settles_what_its_presets_disagree_on_and_bricks_add_up(draft):
    scenario = draft.load(
        """
        presets.a = { thinking = "low", harness = ["x"] }
        presets.b = { thinking = "high", harness = ["y", "x"] }
        variants.both = { use = ["a", "b"], thinking = "max" }
        harness.x.files = { x = "rule.md" }
        harness.y.files = { y = "rule.md" }
        """,
    )
    assert scenario.arms[2].settings.thinking == "max"
    assert list(scenario.arms[2].under("files/")) == ["x", "y"]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("Fix it.", "Fix it."),
        ("Go", "Go"),
        ("See a/b.py now", "See a/b.py now"),
        ({"text": "a.md"}, "a.md"),
        ({"file": "rule.md"}, "RULE\n"),
        ("my prompt.md", "spaced"),
    ],
)
def test_a_prompt_is_a_file_or_inline_text(draft, value, text):
    draft.write({"my prompt.md": "spaced"})
    draft.scenario["task"]["prompt"] = value
    assert draft.load().arms[0].files["prompt.md"].data.decode() == text


def test_a_cells_follow_ups_replace_the_tasks_and_their_order_is_part_of_its_identity(draft):
    scenario = draft.load(
        """
        task.follow_up = ["rule.md", { text = "/compact" }]
        variants.rule = { context = "DROP", follow_up = [{ text = "/compact" }, "rule.md"] }
        variants.none.follow_up = []
        """
    )
    follow_ups = [[prompt.data for prompt in arm.prompts[1:]] for arm in scenario.arms]
    assert follow_ups == [[b"RULE\n", b"/compact"], [b"/compact", b"RULE\n"], []]
    assert len({arm.digest for arm in scenario.arms}) == 3


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ('task.follow_up = ["Go on.", " "]', "task.follow_up[2]: is empty"),
        ('variants.rule.follow_up = ["next.md"]', "variants.rule.follow_up[1]: "),
        ('task.follow_up = "Go on."', "task.follow_up: expected a list"),
        ('task.follow_up = ["Again: {{task}}"]', "only a cell's `prompt` takes {{task}}"),
    ],
)
def test_a_follow_up_that_cannot_be_sent_is_refused_by_its_key(draft, changes, said):
    assert said in draft.refusal(changes)
