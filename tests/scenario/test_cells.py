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
