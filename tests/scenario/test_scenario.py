"""Scenarios and configs: what they resolve to, and every refusal."""

import json
import tomllib

import pytest

from tests.lab import git, snapshot, trysquare, write
from trysquare.scenario.load import load_scenario


def merge(table, changes):
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(table.get(key), dict) and value:
            merge(table[key], value)
        elif value == "DROP":
            del table[key]
        else:
            table[key] = value


def load(lab, toml=""):
    merge(lab.scenario, tomllib.loads(toml))
    lab.save()
    return load_scenario(lab.path)


GRID = """
variants = "DROP"
verdict.reference = { rule = "none", think = "off" }
axes.rule = ["none", "strict"]
axes.think = ["off", "deep"]
values.rule.strict.context = "rule.md"
presets.deep.thinking = "high"
presets.terse.system = "Be terse."
"""


def test_cells_come_in_order_grid_includes_variants(lab):
    load(lab, GRID)
    scenario = load(
        lab,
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
    assert scenario.reference == "none / off" and scenario.arms[2].files["context.md"].data == b"RULE\n"


def test_a_cell_settles_what_its_presets_disagree_on_and_bricks_add_up(lab):
    scenario = load(
        lab,
        """
        presets.a = { thinking = "low", harness = ["x"] }
        presets.b = { thinking = "high", harness = ["y", "x"] }
        variants.both = { use = ["a", "b"], thinking = "max" }
        harness.x.files = { x = "rule.md" }
        harness.y.files = { y = "rule.md" }
        """,
    )
    assert (scenario.arms[2].settings.thinking, [*scenario.arms[2].under("files/")]) == ("max", ["x", "y"])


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
def test_a_prompt_is_a_file_or_inline_text(lab, value, text):
    lab.write({"my prompt.md": "spaced"})
    lab.scenario["task"]["prompt"] = value
    assert load(lab).arms[0].files["prompt.md"].data.decode() == text


MISTAKES = {
    'variants.rule.contxt = "x"': ["variants.rule.contxt", 'Did you mean "context"?'],
    'agent.thinking = "hgih"': ["agent.thinking", 'Did you mean "high"?'],
    'protocol.repetitions = "1"': ["protocol.repetitions", "without quotes"],
    "protocol.repetitions = true": ["protocol.repetitions", "whole number"],
    "protocol.repetitions = 0": ["protocol.repetitions", "1"],
    "protocol.repetitions = 1000000000": ["protocol.repetitions", "limit of 10000"],
    "verdict.draws = 1000000000": ["verdict.draws", "limit of 1000000"],
    'agent.model = "DROP"': ["agent.model", "missing"],
    'task.etalon = "DROP"': ["task.etalon", "missing"],
    'task.prompt = "DROP"': ["task.prompt", "no prompt"],
    'task.prompt = "promt.md"': ["task.prompt", 'Did you mean "prompt.md"?'],
    "task.prompt = 3": ["task.prompt", "expected a file name"],
    'task.prompt = { fiel = "x" }': ["task.prompt.fiel", '"file"'],
    'variants.rule.harness = ["nope"]': ["harness", "[harness.nope]"],
    'variants.rule.use = ["nope"]': ["variants.rule.use", "not a preset"],
    'task.etalon = "v11"': ["task.etalon", 'Did you mean "v1"?'],
    'task.etalon = "main"': ["task.etalon", "is a branch"],
    'task.etalon = "v1~0"': ["task.etalon", "no tag"],
    'task.repo = "ap"': ["task.repo", 'Did you mean "app"?'],
    'task.test_command = "make && make test"': ["task.test_command", "'&&' needs a shell"],
    'task.prepare = ["ls > x"]': ["task.prepare", "needs a shell"],
    'task.test_command = "A=1 make"': ["task.test_command", "env A=1 make"],
    'verdict.criterion = "rulled"': ["verdict.criterion", 'Did you mean "ruled"?'],
    'verdict.validity = ["tests"]': ["verdict.validity", "no validator declares"],
    'verdict.reference = "bass"': ["verdict.reference", 'Did you mean "base"?'],
    'verdict.over = "tasks"': ["verdict.over", "at least 10 tasks"],
    "variants.twin = {}": ['"base" and "twin"', "description"],
    'variants.BASE.thinking = "low"': ['"base" and "BASE"', "share a folder"],
    'axes.a = ["x", "y"]': ["axes.a", "[values.a.y]"],
    'axes.a = ["x"]\nvalues.a.z.thinking = "low"': ["values.a.z", "not a value"],
    'axes.a = ["x"]\naxes.exclude = [{ b = "x" }]': ["axes.exclude", "not an axis"],
    'presets.a.thinking = "low"\npresets.b.thinking = "high"\nvariants.c.use = ["a", "b"]': [
        "presets.a.thinking and presets.b.thinking"
    ],
    'axes = { a = ["x"], b = ["y"] }\nvalues.a.x.thinking = "low"\nvalues.b.y.thinking = "high"': [
        "values.a.x.thinking and values.b.y.thinking"
    ],
    "\n".join(f"axes.{axis} = {list('0123456789')}" for axis in "abcdef"): ["1000000 cells", "limit of 500"],
    'validation = [{ mode = "script", command = "score.py", metrics = ["ruled", "tests"] }]': [
        "task.test_command",
        "never guessed",
    ],
    'validation = [{ mode = "script", metrics = ["ruled"] }]': ["validation[1].command", "missing"],
    'validation = [{ mode = "form", metrics = ["ruled"] }, { mode = "form", metrics = ["ruled"] }]': [
        "validation[2].metrics",
        "already declared",
    ],
    'validation = [{ mode = "judge", metrics = ["ruled"], rubric = "x y" }]': [
        "validation[1].provider",
        "missing",
    ],
    'harness.x = { repo = "r", load = "x.js" }': ["harness.x", "`repo` and `tag`"],
    'harness.skills.paths = ["."]': ["harness.skills", "SKILL.md"],
    'tasks.a.prompt = "A b"\ntasks.b.prompt = "C d"\nvariants.rule.prompt = "E f"': [
        "variants.rule.prompt",
        "{{task}}",
    ],
}


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda text: text[:40])
def test_a_mistake_gets_one_message_with_the_file_the_key_and_the_fix(lab, mistake):
    merge(lab.scenario, tomllib.loads(mistake))
    lab.save()
    before = snapshot(lab.root)
    message = lab.cli("validate", lab.path, status=1).output
    assert lab.run(status=1).output == message and message.count("\n") == 1
    assert all(part in message for part in [str(lab.path), *MISTAKES[mistake]]), message
    assert snapshot(lab.root) == before and not list(lab.output.glob("s_*"))


@pytest.mark.parametrize("key", ["provider", "model", "thinking", "etalon", "repetitions"])
def test_a_config_may_not_decide_what_is_measured(lab, key):
    lab.config["defaults"][key] = "x"
    assert f"trysquare.toml: defaults.{key}: a config may not set this" in lab.run(status=1)


def test_a_config_given_by_flag_is_used_and_its_paths_are_its_own(lab):
    lab.config["repos"]["app"] = "nowhere"
    write(lab.root, {"other/machine.toml": '[repos]\napp = "../repo"\n[defaults]\nworkdir = "scratch"\n'})
    lab.run("--config", "other/machine.toml")
    assert lab.paid == 2 and (lab.root / "other/scratch").is_dir() and not lab.workdir.exists()


def test_a_folder_inside_a_repository_is_not_taken_for_that_repository(lab):
    (lab.repo / "src").mkdir()
    lab.config["repos"]["app"] = "repo/src"
    assert "{ folder =" in lab.run(status=1)


def test_a_full_commit_id_and_an_annotated_tag_are_etalons(lab):
    git(lab.repo, "tag", "-am", "A release", "release/1")
    lab.config["repos"]["app"] = f"file://{lab.repo}"
    for etalon in (git(lab.repo, "rev-parse", "HEAD"), "release/1"):
        lab.scenario["task"]["etalon"] = etalon
        lab.run()
    assert (lab.output / "s_release-1_p_m_n1/synthesis.md").exists()


def test_files_saved_with_a_bom_and_crlf_are_the_same_experiment(lab):
    lab.write({"prompt.md": "Corrige ça.\n修复它\n", "setup.sh": "#!/bin/sh\ntrue\n"})
    lab.scenario["task"]["setup"] = "setup.sh"
    lab.run()
    published = snapshot(lab.matrix)
    for path in (lab.path, lab.root / "trysquare.toml", *lab.folder.glob("*.md"), *lab.folder.glob("*.sh")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert "0 runs to perform" in trysquare("run", lab.path, "-o", lab.output, "--resume")
    assert snapshot(lab.matrix) == published


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(
    "name", ["experiments/scenarios/s.toml", "trysquare.toml", "experiments/scenarios/prompt.md"]
)
def test_a_file_that_is_not_utf8_is_refused_by_name(lab, name, encoding):
    lab.save()
    (lab.root / name).write_bytes(("# é\n" + (lab.root / name).read_text()).encode(encoding))
    assert f"{lab.root / name} is not UTF-8" in trysquare("validate", lab.path, status=1)


@pytest.mark.parametrize(
    ("line", "name"), [('repo =\xa0"app"', "no-break space"), ("repo = “app”", "left double quotation mark")]
)
def test_a_pasted_character_that_breaks_the_toml_is_named(lab, line, name):
    lab.write({"s.toml": f"[task]\n{line}\n"})
    assert f"There is a {name} there" in trysquare("validate", lab.path, status=1)


def test_a_project_works_in_a_folder_with_spaces_and_accents_under_the_c_locale(tmp_path, monkeypatch):
    from tests.lab import Lab

    lab = Lab(tmp_path / "mes expériences: 実験")
    lab.scenario["variants"]["règle"] = lab.scenario["variants"].pop("rule")
    monkeypatch.setenv("LC_ALL", "C")
    with lab.start() as launch:
        output = launch.communicate()[0]
    assert launch.returncode == 0, output
    assert lab.row("règle")["metrics"]["ruled"] is True


def test_a_dry_run_writes_nothing_and_fetches_nothing(lab):
    lab.config["repos"]["app"] = f"file://{lab.root}/unreachable"
    lab.scenario["agent"]["image"] = "some/image"
    lab.save()
    before = sorted(lab.root.rglob("*"))
    plan = lab.run("--dry-run", "--repetitions", 10)
    assert sorted(lab.root.rglob("*")) == before
    for line in (
        "20 runs to perform",
        "at most 10 min",
        "OVERRIDE: repetitions is 10",
        "no backend uses it",
        "power:",
    ):
        assert line in plan


def test_the_json_schema_is_closed_and_described():
    schema = json.loads(trysquare("schema").output)
    assert schema["additionalProperties"] is False and "agent" in schema["required"]
    assert "high" in schema["$defs"]["AgentTable"]["properties"]["thinking"]["enum"]
