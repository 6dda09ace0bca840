"""The warnings that a matrix's rows give rise to."""

import pytest

from tests.render.reports import report_of, two_cells
from trysquare.render.notices import notices, varying_pieces


def notices_of(folder, rows):
    return {notice.kind: notice.text for notice in notices(report_of(folder, rows))}


def test_a_matrix_where_nothing_happened_has_no_notice(tmp_path):
    assert notices_of(tmp_path, two_cells()) == {}


@pytest.mark.parametrize(
    ("change", "kind", "words"),
    [
        ({"usage": {"retries": 3}}, "retries", "6 in 2 runs (1 in base, 1 in new)"),
        ({"waited": 4.2}, "waited", "4 s in base, 4 s in new"),
        ({"discarded_after_work": 2, "attempts": 3}, "discarded", "2 in base, 2 in new"),
        ({"attempts": 2}, "attempts", "1 in base, 1 in new"),
        ({"left_out": ["build/x"]}, "left-out", "1 in base, 1 in new"),
        ({"passed_on_retry": True}, "later-try", "1 in base, 1 in new"),
        ({"missing_packages": ["zod", "ajv"]}, "packages", "(ajv, zod): 1 in base, 1 in new"),
        ({"masked": True}, "masked", "in 2 runs"),
        ({"answered_late": True}, "blindness", "The form is only partially blind"),
        ({"usage": {"cost": 0.5}}, "price", "reported none: 1 in base, 1 in new"),
    ],
)
def test_each_event_gives_its_own_notice_and_no_other(tmp_path, change, kind, words):
    rows = [row | change if row["repetition"] == 0 else row for row in two_cells()]
    found = notices_of(tmp_path, rows)
    assert list(found) == [kind]
    assert words in found[kind]


def test_discarded_attempts_lead_to_their_runs(tmp_path):
    first, *others = two_cells()
    text = notices_of(tmp_path, [first | {"discarded_after_work": 2, "attempts": 3}, *others])["discarded"]
    assert "2 in base" in text
    assert text.runs == {"1 run": [first["id"]]}


@pytest.mark.parametrize(("estimated", "warned"), [(0, False), (1, True), (4, False)])
def test_estimated_prices_are_named_only_beside_reported_ones(tmp_path, estimated, warned):
    rows = two_cells()
    for number, row in enumerate(rows):
        row["usage"] |= {"cost": 1, "estimated": int(number < estimated)}
    assert ("estimated" in notices_of(tmp_path, rows)) is warned


@pytest.mark.parametrize(("later", "warned"), [(1, False), (2, True)])
def test_a_cell_is_not_interleaved_once_half_of_its_runs_were_launched_apart(tmp_path, later, warned):
    rows = two_cells(size=4)
    for row in rows:
        is_later = row["cell"] == "new" and row["repetition"] < later
        row["launched"] = "2026-02-01T00:00:00" if is_later else "2026-01-01T00:00:00"
    text = notices_of(tmp_path, rows).get("interleaving", "")
    assert ("on 2026-01-01, and separately new from 2026-01-01 to 2026-02-01" in text) is warned


def test_only_the_cells_where_several_models_answered_are_named(tmp_path):
    rows = two_cells()
    for row, model in zip(rows, ["m-1", "m-1", "m-1", "m-2"], strict=True):
        row["model_id"] = model
    assert notices_of(tmp_path, rows)["models"].endswith("in: new.")


@pytest.mark.parametrize(
    ("pieces", "prompts", "varying"),
    [
        (["prompt", "diff"], [("a", "1"), ("a", "2")], ["prompt"]),
        (["prompt", "diff"], [("a", "1"), ("a", "1"), ("b", "2")], []),
        (["diff"], [("a", "1"), ("a", "2")], []),
    ],
)
def test_a_prompt_tells_the_cell_only_if_it_varies_within_a_task(pieces, prompts, varying):
    assert varying_pieces(pieces, prompts) == varying


@pytest.mark.parametrize(
    "launches",
    [
        {"base": "AA", "new": "AB"},
        {"base": "AB", "new": "BC"},
        {"base": "A", "new": "AAAA"},
    ],
    ids=["resumed", "resumed twice", "against a cell that has fewer runs"],
)
def test_runs_that_took_turns_are_interleaved(tmp_path, launches):
    rows = []
    for run in two_cells(size=4):
        own = launches[run["cell"]]
        if run["repetition"] < len(own):
            rows.append(run | {"launched": f"2026-01-01T0{'ABC'.index(own[run['repetition']])}:00:00"})
    assert "interleaving" not in notices_of(tmp_path, rows)
