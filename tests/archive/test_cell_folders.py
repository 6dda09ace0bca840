"""Cell names in scripts that write vowels as combining marks."""

import json

import pytest


@pytest.mark.parametrize(("first", "second"), [("कि", "की"), ("ดี", "ดู"), ("كَتب", "كُتب")])
def test_names_that_differ_by_a_mark_have_a_folder_each(lab, first, second):
    lab.scenario["variants"] = {first: {}, second: {"context": "rule.md"}}
    lab.scenario["verdict"]["reference"] = first
    lab.run()
    assert {path.name for path in (lab.matrix / "runs").iterdir()} == {first, second}
    assert {path.name for path in (lab.matrix / "inputs/cells").iterdir()} == {first, second}


@pytest.mark.smoke
def test_a_folder_named_without_its_marks_is_kept_when_a_cell_is_added(lab):
    lab.scenario["variants"] = {"कि": {}}
    lab.scenario["verdict"]["reference"] = "कि"
    lab.run()
    for parent in (lab.matrix / "runs", lab.matrix / "inputs/cells"):
        next(parent.iterdir()).rename(parent / "क-")
    lab.scenario["variants"]["की"] = {"context": "rule.md"}
    lab.run("--resume")
    assert lab.paid == 2
    assert {path.name for path in (lab.matrix / "runs").iterdir()} == {"क-", "की"}
    assert {path.name for path in (lab.matrix / "inputs/cells").iterdir()} == {"क-", "की"}
    assert json.loads((lab.matrix / "inputs/cells/क-/arm.json").read_bytes())["cell"] == "कि"
    lab.replay("--rescore")
    lab.scenario["variants"]["कि"] = {"context": "Edited since."}
    assert "no longer describes" in lab.run("--resume", status=1)
