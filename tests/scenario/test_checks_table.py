"""Checks in a scenario: what is refused as it loads, what a digest covers, and what the design keeps."""

import pytest

from trysquare.archive.files import to_json
from trysquare.archive.inputs import design_of
from trysquare.archive.records import Design

RULED = {"ran": ["pnpm", {"regex": "^npx "}], "when": {"added": "x", "in": "*.js"}, "rule": "Use pnpm."}


@pytest.fixture
def checked(draft):
    """Two checks on three tasks, of which `other` replaces one."""
    draft.scenario["validation"] = [
        {"mode": "checks", "checks": {"ruled": dict(RULED), "tests": {"said": "Done"}}}
    ]
    draft.scenario["tasks"] = {"one": {}, "two": {}, "other": {"checks": {"ruled": {"never_ran": "pnpm"}}}}
    return draft


def table(draft):
    return draft.scenario["validation"][0]


def digests(draft, changes=""):
    scenario = draft.load(changes)
    return {name: scenario.validators[0].digest(task) for name, task in scenario.tasks.items()}


def test_the_metrics_are_the_checks_unless_some_are_named(checked):
    assert checked.load().validators[0].metrics == ("ruled", "tests")
    table(checked)["metrics"] = ["tests"]
    scenario = checked.load('verdict.criterion = "tests"')
    assert scenario.validators[0].metrics == ("tests",)
    assert list(design_of(scenario).checks_on("other")) == ["tests"]


def test_a_task_replaces_a_check_whole_and_keeps_its_rule(checked):
    scenario = checked.load()
    assert scenario.checks_on("one")["ruled"].model_dump(exclude_none=True) == RULED
    replaced = scenario.checks_on("other")["ruled"].model_dump(exclude_none=True)
    assert replaced == {"never_ran": "pnpm", "rule": "Use pnpm."}


def test_the_stored_design_gives_the_checks_back(checked):
    scenario = checked.load()
    design = Design.model_validate_json(to_json(design_of(scenario)))
    assert design.checks == scenario.checks_on()
    assert design.checks_on("one") == scenario.checks_on("one")
    assert design.checks_on("other") == scenario.checks_on("other")


def test_the_rules_with_no_check_are_stored_and_outdate_nothing(checked):
    before = digests(checked)
    table(checked)["unchecked"] = ["Be kind."]
    assert digests(checked) == before
    assert design_of(checked.load()).unchecked == ["Be kind."]


def test_a_stored_check_of_a_later_version_is_known_by_its_rule(checked):
    stored = to_json(design_of(checked.load())).replace(b'"ran"', b'"sang"')
    assert Design.model_validate_json(stored).checks["ruled"].rule == "Use pnpm."


def test_a_design_without_checks_does_not_mention_them(draft):
    assert b"checks" not in to_json(design_of(draft.load()))


@pytest.mark.parametrize(
    ("edit", "outdated"),
    [
        ({"ruled": RULED | {"rule": "Always use pnpm."}}, []),
        ({"ruled": RULED | {"ok": True}}, ["one", "two"]),
        ({"ruled": RULED | {"when": {"added": "x", "in": "*.ts"}}}, ["one", "two"]),
        ({"tests": {"said": "Finished"}}, ["one", "two", "other"]),
        ('tasks.other.checks.ruled.never_ran = "npm"', ["other"]),
        ('tasks.other.checks.ruled.rule = "Not here."', []),
        ('tasks.two.checks.tests.said = "Finished"', ["two"]),
        ('task.artefacts = ["dist"]', ["one", "two"]),
        ('task.test_command = "pytest"', []),
    ],
)
def test_an_edit_outdates_only_the_tasks_whose_answers_it_can_change(checked, edit, outdated):
    before = digests(checked)
    if isinstance(edit, dict):
        table(checked)["checks"] |= edit
    after = digests(checked, edit if isinstance(edit, str) else "")
    assert [task for task in before if before[task] != after[task]] == outdated
    # Runs whose digests differ before the dot are never published together.
    assert len({digest.partition(".")[0] for digest in (*before.values(), *after.values())}) == 1


def test_the_timeout_outdates_only_checks_that_run_a_command(checked):
    before = digests(checked, 'tasks.two.checks.tests.passes = "make"')
    table(checked)["timeout"] = 5
    after = digests(checked)
    assert [task for task in before if before[task] != after[task]] == ["two"]


def checks(text):
    return f'validation = [{{ mode = "checks", checks = {{ ruled = {text} }} }}]'


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (checks('{ runs = "x" }'), ["validation[1].checks.ruled.runs: unknown key"]),
        (checks('{ added = "(" }'), ["validation[1].checks.ruled.added: not a regular expression"]),
        (checks('{ passes = "a && b" }'), ["validation[1].checks.ruled.passes: '&&' needs a shell", "sh -c"]),
        (checks('{ passes = "pytest {junit}" }'), ["ruled.passes: {junit} is filled in only"]),
        ('validation = [{ mode = "checks" }]', ["validation[1].checks: is missing"]),
        ('validation = [{ mode = "checks", checks = {} }]', ["validation[1].checks:", "at least 1"]),
        ('validation = [{ mode = "script", command = "score.py" }]', ["validation[1].metrics: is missing"]),
        (
            'validation = [{ mode = "checks", metrics = ["ruld"], checks = { ruled = { said = "x" } } }]',
            ['validation[1].metrics: there is no check "ruld"', '"ruled"'],
        ),
        (
            'validation = [{ mode = "form", metrics = ["ruled"] }, { mode = "checks", checks.ruled.said = "x" }]',
            ['validation[2].checks: "ruled" is already declared in validation[1]'],
        ),
        (
            'validation = [{ mode = "form", metrics = ["ruled"], checks.x.said = "x" }]',
            ["validation[1].checks: a form validator does not take this key"],
        ),
        (
            'validation = [{ mode = "form", metrics = ["ruled"], pieces = ["calls"] }]',
            ['only a judge can be given "calls"'],
        ),
        (
            'validation = [{ mode = "form", metrics = ["ruled"] }]',
            ["tasks.other.checks.ruled:", 'mode = "checks"'],
        ),
        ('tasks.one.checks.ruld.said = "x"', ["tasks.one.checks.ruld:", "no such check", '"ruled"']),
        ('tasks.one.checks.ruled.passes = "a | b"', ["tasks.one.checks.ruled.passes: '|' needs a shell"]),
        ('task.checks.ruled.said = "x"', ["task.checks:", "[validation.checks]"]),
    ],
)
def test_a_mistake_is_refused_with_its_place(checked, mistake, said):
    refusal = checked.refusal(mistake)
    for words in said:
        assert words in refusal
