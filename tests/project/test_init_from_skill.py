"""`init --from-skill`: what it reads in `evals/`, what it writes, and the report on triggers."""

import json
import tomllib
from pathlib import Path

import pytest

from tests.lab import make_repository, snapshot, trysquare, write
from trysquare.archive.inputs import changed_judges
from trysquare.archive.matrix import Matrix
from trysquare.errors import Refusal
from trysquare.project.from_skill import read_evals
from trysquare.scenario.load import load_scenario

SCENARIOS = Path("experiments/scenarios")
MANIFEST = "---\nname: tidy\ndescription: Tidies a table.\n---\nSort the rows.\n"
AWKWARD = 'Tidy "a|b" <b>@REPO@</b> \\ \x7f é😀\nand more'
QUERIES = [
    {"query": AWKWARD, "should_trigger": True},
    {"query": "README.md", "should_trigger": False},
]
EVAL = {
    "id": 1,
    "prompt": "Tidy the table.",
    "expected_output": "A sorted table",
    "files": ["evals/files/rows.csv"],
    "expectations": ["The header stays first"],
}


def skill(folder="skills/tidy", **evals):
    files = {"SKILL.md": MANIFEST, "evals/files/rows.csv": "b\na\n"}
    for name, content in evals.items():
        files[f"evals/{name}.json"] = content if isinstance(content, str) else json.dumps(content)
    write(folder, files)
    return Path(folder).resolve()


def scenario(name="skill"):
    return tomllib.loads((SCENARIOS / f"{name}.toml").read_text("utf-8"))


def measured(name):
    said = trysquare("run", SCENARIOS / f"{name}.toml", "-o", "experiments", "--repetitions", "1")
    (matrix,) = Path("experiments").glob(f"{name}_*")
    return said, matrix


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


def test_each_kind_of_evals_gets_its_scenario_and_only_the_queries_are_capped():
    trysquare("init", "--from-skill", skill(triggers=QUERIES, evals={"evals": [EVAL]}))
    triggers, judged = load_scenario(SCENARIOS / "skill.toml"), load_scenario(SCENARIOS / "skill-evals.toml")
    assert [arm.files["prompt.md"].data.decode() for arm in triggers.arms] == [AWKWARD, "README.md"]
    assert triggers.checks_on("should-1")["trigger"].stated == ["used_skill"]
    assert triggers.checks_on("should-not-1")["trigger"].stated == ["never_used_skill"]
    assert {arm.settings.max_turns for arm in triggers.arms} == {4}
    assert {arm.settings.max_turns for arm in judged.arms} == {None}
    assert [sorted(arm.under("skills/")) for arm in judged.arms] == [[], ["tidy/SKILL.md"]]
    assert [list(arm.under("files/")) for arm in judged.arms] == [["evals/files/rows.csv"]] * 2


def test_judged_tasks_alone_are_the_skills_scenario():
    trysquare("init", "--from-skill", skill(evals={"evals": [EVAL]}) / "SKILL.md")
    task = scenario()["tasks"]["eval-1"]
    assert task["prompt"]["text"] == "Tidy the table.\n\nInput files: evals/files/rows.csv"
    assert task["expectations"] == ["The outcome is: A sorted table", "The header stays first"]
    assert not (SCENARIOS / "skill-evals.toml").exists()


def test_an_edited_expectation_changes_the_judges_digest_and_not_what_the_agent_gets():
    trysquare("init", "--from-skill", skill(evals={"evals": [EVAL]}))
    path = SCENARIOS / "skill.toml"
    before = load_scenario(path)
    path.write_text(path.read_text().replace("stays first", "stays last"))
    after = load_scenario(path)
    digests = [each.validators[0].digest(each.tasks["eval-1"]) for each in (before, after)]
    assert digests[0] != digests[1]
    assert before.arms[1].digest == after.arms[1].digest


def test_files_as_saved_and_as_split_give_the_same_evals():
    plain = read_evals(skill("a", triggers=QUERIES, evals={"evals": [EVAL]}))
    saved = "\ufeff" + json.dumps(QUERIES, indent=1).replace("\n", "\r\n")
    other = {key: value for key, value in EVAL.items() if key != "expectations"}
    other["assertions"] = [{"name": "header", "text": "The header stays first"}]
    split = read_evals(skill("b", train=saved, validation=QUERIES[:1], evals={"evals": [other]}, notes={}))
    assert split.queries == plain.queries
    assert split.tasks["eval-1"].expectations == plain.tasks["eval-1"].expectations


@pytest.mark.parametrize(
    "content, words",
    [
        ("[{", "is not valid JSON"),
        ([], "holds no evals"),
        (
            [QUERIES[0], {"query": "q", "should_trigger": "false"}],
            'entry 2: "should_trigger" must be true or',
        ),
        ([{"query": " ", "should_trigger": True}], '"query" must hold some text'),
        ([{"query": "\ud83d", "should_trigger": True}], "half a character"),
        ([QUERIES[1], QUERIES[1] | {"should_trigger": True}], "both should and should not"),
        ({"evals": [EVAL, EVAL]}, 'eval 2: another eval is the task "eval-1"'),
        ({"evals": [{"prompt": "p"}]}, "a judge has nothing to go by"),
        ({"evals": [EVAL | {"expectations": "one"}]}, '"expectations" must be a list'),
        ({"evals": [EVAL | {"files": ["gone.csv"]}]}, "gone.csv does not exist"),
        ({"evals": [EVAL | {"files": ["../tidy/SKILL.md"]}]}, "not a file inside the skill"),
    ],
)
def test_a_mistake_in_the_evals_is_named(content, words):
    with pytest.raises(Refusal, match=words):
        read_evals(skill(evals=content))


@pytest.mark.parametrize("mine", ["skill.toml", "skill-evals.toml", "skill/setup.sh"])
def test_nothing_is_written_beside_a_file_that_would_be_overwritten(mine):
    folder = skill(triggers=QUERIES, evals={"evals": [EVAL]})
    write(SCENARIOS, {mine: "# Mine.\n"})
    before = snapshot(".")
    assert "was not overwritten" in trysquare("init", "--from-skill", folder, status=None)
    assert snapshot(".") == before


def test_a_repository_that_is_the_skill_runs_unedited_and_keeps_its_results_out_of_it(pinned_pi):
    skill(".", triggers=QUERIES[:1])
    make_repository(".", {})
    trysquare("init", "--from-skill", ".")
    said, _ = measured("skill")
    assert "In skill: missed in" in said
    assert list(load_scenario(SCENARIOS / "skill.toml").arms[0].under("skills/")) == ["project/SKILL.md"]


def test_the_judge_is_told_the_expectations_and_the_agent_finds_the_input_and_no_answer(pinned_pi):
    folder = skill(evals={"evals": [EVAL]})
    make_repository(".", {})
    trysquare("init", "--from-skill", folder)
    look = "cat evals/files/rows.csv > seen.txt; (grep -rl 'stays firs[t]' .; git log --all -p | grep 'stays firs[t]') >> seen.txt"
    write(SCENARIOS, {"skill/rehearsal.toml": f"[[step]]\nbash = {json.dumps(look)}\n"})
    said, matrix = measured("skill")
    patches = [path.read_text() for path in matrix.glob("runs/**/*.patch")]
    assert [patch.partition(" @@\n")[2] for patch in patches] == ["+b\n+a\n"] * 2
    told = [path.read_text() for path in matrix.glob("runs/**/validation/**/session.jsonl")]
    assert ["- The header stays first" in session for session in told] == [True, True]
    assert "has changed" not in said
    assert (matrix / "inputs/validators/judge/rubric.md").is_file()
    path = SCENARIOS / "skill.toml"
    path.write_text(path.read_text().replace("stays first", "stays last"))
    assert changed_judges(Matrix.open(matrix), load_scenario(path)) == ["judge"]


@pytest.mark.smoke
def test_the_report_lists_the_missed_and_the_false_triggers_of_the_cell_that_has_the_skill(lab):
    skill(lab.folder / "tidy")
    used = """$(grep -q table && echo '"tidy"')"""
    lab.agent(
        "", report=f"""echo '{{"usage": {{"input": 9, "output": 1, "turns": 1}}, "skills": ['{used}']}}'"""
    )
    never = {"checks": {"trigger": {"never_used_skill": "tidy"}}}
    lab.scenario |= {
        "tasks": {
            "false": {"prompt": "Book a table <b>now</b>"} | never,
            "hit": {"prompt": "Tidy this table"},
            "miss": {"prompt": "Sort a|b"},
            "quiet": {"prompt": "Say hello"} | never,
            "still": {"prompt": "Say goodbye"} | never,
        },
        "harness": {"skills": {"paths": ["tidy"]}},
        "variants": {"base": {}, "skill": {"harness": ["skills"]}},
        "validation": [{"mode": "checks", "checks": {"trigger": {"used_skill": "tidy"}}}],
        "verdict": {"criterion": "trigger", "reference": "base"},
    }
    said = lab.run()
    totals = "In skill: missed in 1 of 2 runs that should load the skill; triggered in 1 of 3 runs that should not."
    section = lab.synthesis.partition("## Missed and false triggers\n\n")[2].partition("\n\n##")[0]
    assert [" ".join(line.split()) for line in section.splitlines()[2:]] == [
        r"| Sort a\|b | missed | 1/1 | skill | miss |",
        r"| Book a table \<b\>now\</b\> | false trigger | 1/1 | skill | false |",
        "",
        totals,
    ]
    assert "| Book a table <b>now</b> | false trigger | 1/1" in said
    assert totals in said
    lab.cli("site", lab.output, "--out", "public")
    page = next(Path("public").rglob(f"{lab.matrix.name}/index.html")).read_text("utf-8")
    table = page.partition('data-table="triggers"')[2].partition("</table>")[0]
    assert "Book a table &lt;b&gt;now&lt;/b&gt;" in table
