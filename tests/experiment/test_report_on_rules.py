"""The report on rules, from a launch."""

import json

import pytest


@pytest.mark.smoke
def test_a_launch_ends_with_a_row_for_each_rule(lab):
    lab.commit({"AGENTS.md": "RULE\n"}, tag="v2")
    lab.scenario["task"]["etalon"] = "v2"
    lab.scenario["protocol"]["repetitions"] = 4
    lab.scenario["variants"] = {"a": {"agent_files": False}, "b": {"agent_files": "v2"}}
    checks = {
        "notes": {"changed": "ruled.txt", "rule": "Write `ruled.txt`."},
        "docs": {"changed": "README.md", "rule": "Update the README."},
        "styles": {"changed": "*.css", "when": {"changed": "*.html"}, "rule": "Style each page."},
    }
    lab.scenario["validation"] = [{"mode": "checks", "checks": checks, "unchecked": ["Be kind."]}]
    lab.scenario["verdict"] = {"criterion": "docs", "reference": "a"}

    output = lab.run().output

    assert "| Write `ruled.txt`. | 4/4  | 0/4     | the file changes this: followed more |" in output
    assert (
        "Of 3 rules checked, the file changes 1 (followed more); 1 is not followed; 1 never applied. "
        "1 other rule has no check."
    ) in output
    rules = json.loads((lab.matrix / "verdicts.json").read_text())["rules"]
    assert rules["with"] == "b"
    assert rules["checks"]["styles"]["findings"] == ["never_applied"]
