"""The checks validator in a launch, with a shell script for an agent. tests/agents/ has the real ones."""

import html
import json
import re

import pytest

from tests.conftest import program
from tests.site.pages import broken_links, build
from trysquare.agents.transcript import ToolUse, Transcript
from trysquare.scoring.judge import blind_calls
from trysquare.site.templating import _TEMPLATES


def check(lab, **checks):
    lab.scenario["validation"] = [{"mode": "checks", "checks": checks}]
    lab.scenario["verdict"]["criterion"] = next(iter(checks))
    return checks


def count_set_ups(lab):
    lab.write({"setup.sh": f"#!/bin/sh\necho >> {lab.root}/set-ups\n"})
    lab.scenario["task"]["setup"] = "setup.sh"
    return lambda: len((lab.root / "set-ups").read_text())


@pytest.mark.smoke
def test_checks_score_a_matrix_and_an_edit_costs_no_run_and_no_tree(lab):
    set_ups = count_set_ups(lab)
    checks = check(
        lab,
        ruled={"changed": "ruled.txt"},
        two={"added": "= 2", "when": {"changed": "ruled.txt"}},
        done={"said": "Done"},
    )
    lab.run()
    assert lab.row("base")["metrics"] == {"ruled": False, "done": True}
    assert list(lab.row("base")["unjudged"]) == ["two"]
    assert lab.row("rule")["metrics"] == {"ruled": True, "two": True, "done": True}
    assert "a = 2" in lab.row("rule")["reasons"]["two"]
    assert set_ups() == 2 + 2  # One for each starting point, and one for each run.

    checks["two"]["added"] = "= 3"
    lab.render()
    assert lab.json("inputs/design.json")["validators"][0]["checks"]["two"]["added"] == "= 2"
    lab.replay("--rescore")
    assert lab.row("rule")["metrics"]["two"] is False
    assert lab.json("inputs/design.json")["validators"][0]["checks"]["two"]["added"] == "= 3"
    assert set_ups() == 4
    assert lab.paid == 2
    lab.cli("parity", lab.matrix, "--scenario", lab.path)


def test_doit_scores_again_only_the_runs_that_an_edit_can_change(lab):
    checks = check(lab, ruled={"changed": "ruled.txt", "rule": "Write it."})
    lab.scenario["tasks"] = {"one": {}, "two": {}}
    lab.doit("run")
    lab.scenario["tasks"]["two"]["checks"] = {"ruled": {"never_changed": "ruled.txt"}}
    assert "2 runs scored again" in lab.doit("rescore")
    passed = {(row["cell"], row["task"]) for row in lab.rows if row["metrics"]["ruled"]}
    assert passed == {("rule", "one"), ("base", "two")}
    assert lab.synthesis

    checks["ruled"]["rule"] = "Always write it."
    assert "0 runs scored again" in lab.doit("rescore")
    assert lab.json("inputs/design.json")["validators"][0]["task_checks"]["two"]["ruled"]["rule"] == (
        "Always write it."
    )
    assert lab.paid == 4


def test_scores_from_an_earlier_reading_of_checks_are_made_again_for_free(lab, monkeypatch):
    check(lab, ruled={"changed": "ruled.txt"})
    with monkeypatch.context() as earlier:
        earlier.setattr("trysquare.scenario.scorers.CHECKS_REVISION", 1)
        lab.run()
    paid = lab.paid
    assert f"{paid} runs scored again" in lab.doit("rescore")
    assert lab.paid == paid


def test_artefacts_are_no_change_and_an_ignored_file_is_one_only_for_a_check_that_names_it(lab):
    lab.one_cell()
    lab.commit({".gitignore": ".env\ncache/\ndist/\n", "tests/t.py": ""})
    lab.agent("mkdir tests/cache dist; touch tests/cache/x dist/x .env notes.tmp; echo 'a = 2' > app.py")
    lab.scenario["task"]["artefacts"] = ["*.tmp"]
    check(
        lab,
        scope={"changed_only": "app.py"},
        tests={"never_changed": "tests/**"},
        env={"never_changed": ".env"},
        dist={"never_changed": "dist/**"},
    )
    expected = {"scope": True, "tests": True, "env": False, "dist": False}
    lab.run()
    assert lab.row()["metrics"] == expected
    lab.replay("--rescore")
    assert lab.row()["metrics"] == expected


@pytest.mark.parametrize("sandbox", ["none", "open", "closed"])
def test_passes_blames_the_run_only_for_what_its_patch_did(lab, sandbox):
    if sandbox != "none":
        program("bwrap")
        lab.config["isolation"] = {"backend": "bwrap", "network": "open" if sandbox == "open" else "provider"}
    lab.one_cell()
    lab.commit({"gone.sh": "#!/bin/sh\n", ".gitignore": "bin/\n"})
    lab.write(
        {"setup.sh": "#!/bin/sh\nmkdir bin; printf '#!/bin/sh\\ngrep -q 2 app.py' > bin/lint; chmod +x bin/*"}
    )
    lab.scenario["task"] |= {"setup": "setup.sh", "path": ["bin"]}
    lab.agent("echo 'a = 2' > app.py; rm gone.sh")
    check(
        lab,
        set_up={"passes": "lint"},
        litters={"passes": "touch litter"},
        fresh={"passes": "test ! -e litter"},
        fails={"passes": "sh -c 'echo E1 bad; exit 3'"},
        removed={"passes": "./gone.sh"},
        missing={"passes": "no-such-linter ."},
        missing_inside={"passes": "sh -c 'no-such-linter .'"},
        confined={"passes": f"test ! -e {lab.path}"},
    )
    lab.run()
    row = lab.row()
    assert row["metrics"] == {
        "set_up": True,
        "litters": True,
        "fresh": True,
        "fails": False,
        "removed": False,
        "confined": sandbox != "none",
    }
    assert list(row["unjudged"]) == ["missing", "missing_inside"]
    assert "no-such-linter" in row["unjudged"]["missing"]
    assert "it exited with 3 (E1 bad)" in row["reasons"]["fails"]
    assert "E1 bad" in (lab.run_folder() / "validation/checks.stderr").read_text()
    if sandbox == "none":
        assert "Nothing changed" in lab.replay("--rescore")
        assert lab.row() == row


def test_passes_is_timed_and_a_failure_is_tried_again_alone(lab):
    lab.one_cell()
    check(
        lab,
        flaky={"passes": f"sh -c 'test -e {lab.root}/tried || ! touch {lab.root}/tried'"},
        hangs={"passes": "sh -c 'grep -q 1 app.py || sleep 60'"},
    )
    lab.scenario["validation"][0]["timeout"] = 2
    lab.run()
    assert lab.row()["metrics"] == {"flaky": True, "hangs": False}
    assert "did not finish in 2 s" in lab.row()["reasons"]["hangs"]


def test_a_program_that_the_sandbox_hides_is_refused_before_any_run(lab):
    program("bwrap")
    lab.config["isolation"] = {"backend": "bwrap"}
    lab.write({"../../tools/lint": "#!/bin/sh\n"})
    check(lab, lints={"passes": f"{lab.root}/tools/lint"})
    refused = lab.run(status=None)
    assert refused.status
    assert f'the check "lints" needs {lab.root}/tools/lint, which the sandbox does not show' in refused
    assert not list(lab.output.rglob("row.json"))


@pytest.mark.smoke
def test_what_cannot_be_checked_is_refused_or_told_before_any_run(lab):
    check(lab, tested={"changed": "*.py", "when": {"ran": "pytest"}})
    assert 'tool calls are needed by the check "tested"' in lab.run("--dry-run")

    lab.write({"tidy/SKILL.md": "---\nname: neat\ndescription: Helps.\n---\n"})
    lab.scenario["harness"] = {"skills": {"paths": ["tidy"]}}
    lab.scenario["variants"]["rule"] = {"harness": ["skills"]}
    check(lab, a={"used_skill": ["tidy", "neat"]}, b={"never_used_skill": "tidi"}, c={"passes": "no-such ."})
    told = lab.run("--dry-run")
    assert re.findall(r'no cell has the skill "(\w+)"', told.output) == ["tidi"]
    assert 'Did you mean "tidy"?' in told
    assert 'unless its report has "skills"' in told
    assert "no-such is not installed, so runs would be unjudged (named by the check c)" in told

    judge = {"mode": "judge", "metrics": ["m"], "provider": "p", "model": "m", "rubric": "Be fair."}
    lab.scenario["validation"].append(judge | {"pieces": ["calls"]})
    assert "tool calls are needed by the judge" in lab.run("--dry-run")
    assert lab.paid == 0


def test_a_secret_that_a_check_quotes_is_masked(lab, monkeypatch):
    key = "sk-made-up-0123456789abcdefghij"
    monkeypatch.setenv("ACME_API_KEY", key)
    lab.one_cell()
    check(lab, prints={"passes": "sh -c 'echo $ACME_API_KEY; false'"})
    lab.run()
    assert "MASKED" in lab.row()["reasons"]["prints"]
    assert not [
        path for path in lab.matrix.rglob("*") if path.is_file() and key.encode() in path.read_bytes()
    ]


def test_a_runs_page_gives_the_rule_and_leads_to_what_decided(pi, provider):
    pi.one_cell()
    replies = [{"bash": "ls"}, {"bash": "echo '<b>' > b.txt; echo x > a.txt"}, {"say": "I <i>wrote</i> it."}]
    provider.reply = lambda asked: replies[asked.turn]
    check(
        pi,
        echoed={"never_ran": "echo", "rule": "No <script>echo</script>."},
        bold={"never_added": "<b>"},
        told={"said": "wrote"},
    )
    pi.run()
    site = build(pi.output, pi.root / "www")
    page = site.first("s", "run-*.html").read_text()
    assert not list(broken_links(site.out))
    assert "No &lt;script&gt;echo" in page
    targets = {}
    for metric, anchor in re.findall(r'<th scope="row">(\w+).*?href="#([\w-]+)">See', page):
        targets[metric] = html.unescape(page.partition(f'id="{anchor}"')[2][:200])
    assert "echo '<b>' > b.txt" in targets["echoed"]
    assert "b.txt" in targets["bold"]
    assert "I <i>wrote</i> it." in targets["told"]

    (pi.run_folder() / "validation/checks/places.json").write_text(json.dumps({"echoed": {"call": []}}))
    site = build(pi.output, pi.root / "www-damaged")
    assert "See call" not in site.first("s", "run-*.html").read_text()


def test_a_call_that_decided_is_shown_past_those_that_a_page_lists():
    transcript = Transcript(events=[ToolUse("bash", {}, shell=f"step{number}") for number in range(1, 7)])
    page = str(_TEMPLATES.get_template("parts.html").module.tool_calls(transcript, 2, {1, 5}))
    assert re.findall(r"step(\d)", page) == ["1", "2", "5"]
    assert '<li id="call-5" value="5">' in page
    assert "The session has 3 more." in page


def test_a_judges_list_of_calls_holds_nothing_that_tells_the_cell():
    tree = "/work/launch/job/repo"
    calls = [
        ToolUse("Skill", {"skill": "tidy"}, skill="tidy"),
        ToolUse("read", {}, reads=(f"{tree}/.pi/skills/tidy/SKILL.md",)),
        ToolUse("exec_command", {}, shell="cat .agents/skills/tidy/SKILL.md"),
        ToolUse("Read", {}, reads=(f"{tree}/AGENTS.md",), result="RULE"),
        ToolUse("bash", {}, shell=f"cd {tree} && pytest\n9. ran: lint", failed=True),
        ToolUse("Write", {}, writes=("/work/launch/job/x",), started=False, failed=True),
        ToolUse("Agent", {"prompt": "Help.", "model": "haiku"}),
    ]
    assert blind_calls(Transcript(events=list(calls), cwd=tree)).splitlines() == [
        "1. read: AGENTS.md",
        "2. (failed) ran: cd . && pytest",
        "    9. ran: lint",
        "3. (refused) wrote: $RUN/x",
        '4. called Agent: {"prompt": "Help."}',
    ]


@pytest.mark.parametrize(
    "transcript",
    [
        Transcript(missing="its trajectory goes on in another file, which is not read"),
        Transcript(events=[ToolUse("Agent", {}, hides_calls=True)]),
    ],
)
def test_a_judge_is_told_that_a_list_of_calls_is_not_whole(transcript):
    listed = blind_calls(transcript)
    assert listed.endswith("It may have made other calls, which its session does not show.")
    assert "It made no tool call" not in listed


def test_a_judge_is_given_the_calls(pi, provider):
    pi.one_cell(context="rule.md")
    judge = {
        "mode": "judge",
        "metrics": ["ruled"],
        "provider": "acme",
        "model": "m-1",
        "rubric": "Is it CLEAR?",
    }
    pi.scenario["validation"] = [judge | {"pieces": ["calls"]}]

    def reply(asked):
        if asked.turn:
            return {"say": "Done."}
        if "CLEAR" in asked.text:
            return {"tool": "verdict", "arguments": {"ruled": True}}
        return {"bash": "cat AGENTS.md"}

    provider.reply = reply
    assert "(pieces: calls)" in pi.run()
    shown = provider.conversations[-1].text
    assert "1. ran: cat AGENTS.md" in shown
    assert "RULE" not in shown
    assert pi.row()["metrics"] == {"ruled": True}
