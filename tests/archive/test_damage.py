"""Each reader, fed damaged input, gives a result or a refusal that names the cause."""

import json
import tomllib
from contextlib import suppress

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import trysquare
from tests.scenario.conftest import merge
from tests.scenario.test_cells import GRID
from trysquare.agents.sessions import read_session
from trysquare.archive.files import locked
from trysquare.archive.matrix import Matrix
from trysquare.archive.store import Store
from trysquare.errors import Refusal
from trysquare.scenario.load import load_scenario
from trysquare.scoring.answer import parse_answer
from trysquare.scoring.form import ingest

ODD = st.sampled_from(
    [
        True,
        0,
        -1,
        10**30,
        1.5,
        float("nan"),
        "",
        " ",
        "\0",
        "..",
        "/",
        "~x",
        "a" * 300,
        "x.md",
        "[",
        [],
        [[]],
        [1],
        [""],
        {},
        {"": {}},
    ]
)


def places(value, path=()):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [found for key in keys for found in [(*path, key), *places(value[key], (*path, key))]]


@st.composite
def damaged(draw, original, parse, spell):
    """The file with some bytes cut or spliced in, or with one value replaced or removed."""
    if draw(st.integers(0, 3)) == 0:
        start = draw(st.integers(0, len(original)))
        return (
            original[:start]
            + draw(st.binary(max_size=4))
            + original[start + draw(st.sampled_from([0, 1, 9, 10**6])) :]
        )
    holder = value = parse(original.decode())
    *parents, key = draw(st.sampled_from(places(value)))
    for parent in parents:
        holder = holder[parent]
    if draw(st.integers(0, 5)) == 0:
        del holder[key]
    else:
        holder[key] = draw(ODD if spell is tomli_w.dumps else ODD | st.none())
    return spell(value).encode()


def survives(path, read, parse=json.loads, spell=json.dumps, examples=250):
    original = path.read_bytes()
    read()
    refusals = []

    @settings(max_examples=examples)
    @given(damaged(original, parse, spell))
    def check(data):
        path.write_bytes(data)
        try:
            read()
        except Refusal as refusal:
            refusals.append(str(refusal))

    check()
    assert refusals and all(refusals)


@pytest.mark.parametrize("name", ["experiments/scenarios/s.toml", "trysquare.toml"])
def test_a_damaged_scenario_or_config(lab, name):
    merge(lab.scenario, tomllib.loads(GRID))
    lab.scenario["axes"] |= {"include": [["terse"]], "exclude": [{"rule": "none", "think": "deep"}]}
    lab.scenario["task"] |= {"test_command": "make", "prepare": ["ls"], "setup": "agent.sh"}
    lab.scenario["validation"][0]["depends"] = ["*.md"]
    lab.scenario["harness"] = {"f": {"files": {"a": "rule.md"}}}
    lab.config |= {"isolation": {"bind": ["x"]}, "harness": {"h": "y"}}
    lab.save()
    survives(lab.root / name, lambda: load_scenario(lab.path), tomllib.loads, tomli_w.dumps, 500)


@pytest.mark.parametrize("name", ["state.json", "measures.json", "inputs/design.json"])
def test_a_damaged_ledger_measures_or_design(lab, name):
    lab.run()
    survives(lab.matrix / name, lambda: trysquare.load(lab.matrix))


def test_a_damaged_form(lab):
    lab.scenario["validation"].append({"mode": "form", "metrics": ["neat"]})
    lab.run()
    form, scenario, blank = lab.matrix / "form.toml", load_scenario(lab.path), Matrix.open(lab.matrix)
    form.write_text(form.read_text().replace("# neat =", "neat = true"))
    with locked(lab.matrix):
        survives(form, lambda: ingest(Store(blank), scenario, form), tomllib.loads, tomli_w.dumps, 100)


def test_a_damaged_session(pi):
    pi.one_cell()
    pi.run()
    (path,) = pi.run_folder().glob("session/*")

    def parse(text):
        return [
            record
            for record in map(json.loads, text.splitlines())
            if "sections" not in record.get("message", {})
        ]

    survives(
        path,
        lambda: read_session(path),
        parse,
        lambda records: "".join(json.dumps(r) + "\n" for r in records),
        400,
    )


@settings(max_examples=300)
@given(
    damaged(
        b'{"metrics": {"a": 1.5, "b": [1]}, "reasons": {"a": "x"}, "unjudged": {"c": "y"}}',
        json.loads,
        json.dumps,
    )
)
def test_damaged_validator_output(output):
    answer = parse_answer(output, ["a"])
    assert answer.failure or answer.metrics.get("a") is not None or "a" in answer.unjudged
    with suppress(UnicodeError):
        assert "NaN" not in json.dumps(answer.metrics, allow_nan=False)
