"""Each mistake in a scenario gets one line, with the file, the key and the fix."""

import tomllib

import pytest

from tests.lab import snapshot
from tests.scenario.conftest import merge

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
    'variants.rule.agent_files = { folder = ".", ref = "today" }': [
        "variants.rule.agent_files: give exactly one of `ref` and `folder`"
    ],
    'task.agent_files = { ref = "today", also = ["../x"] }': ["is not a pattern inside the source"],
    'task.agent_files = { folder = ".", also = [".git/config"] }': ["is not a pattern inside the source"],
    "task.agent_files = true": ["task.agent_files", "true names no source"],
    "task.agent_files = 3": ["task.agent_files", "expected a ref"],
    'ablation = { cell = "rul", file = "AGENTS.md" }': [
        'ablation.cell: "rul" is not a cell. Did you mean "rule"?'
    ],
    'harness.x = { repo = "r", load = "x.js" }': ["harness.x", "`repo` and `tag`"],
    'harness.skills.paths = ["."]': ["harness.skills", "SKILL.md"],
    'tasks.a.prompt = "A b"\ntasks.b.prompt = "C d"\nvariants.rule.prompt = "E f"': [
        "variants.rule.prompt",
        "{{task}}",
    ],
}


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda text: text[:40])
def test_a_mistake_gets_one_line_with_the_file_the_key_and_the_fix(draft, mistake):
    message = draft.refusal(mistake)
    assert "\n" not in message
    assert message.startswith(f"{draft.path}: ")
    for part in MISTAKES[mistake]:
        assert part in message


# All but the first are found only once the repository has been read.
END_TO_END = {
    'variants.rule.contxt = "x"': ["variants.rule.contxt", 'Did you mean "context"?'],
    'task.etalon = "v11"': ["task.etalon", 'Did you mean "v1"?'],
    'task.etalon = "main"': ["task.etalon", "is a branch"],
    'task.etalon = "v1~0"': ["task.etalon", "no tag"],
    'task.repo = "ap"': ["task.repo", 'Did you mean "app"?'],
}


@pytest.mark.smoke
@pytest.mark.parametrize("mistake", END_TO_END)
def test_validate_and_run_refuse_a_mistake_alike_and_write_nothing(lab, mistake):
    merge(lab.scenario, tomllib.loads(mistake))
    lab.save()
    before = snapshot(lab.root)
    message = lab.cli("validate", lab.path, status=1).output
    assert lab.run(status=1).output == message
    assert message.count("\n") == 1
    for part in [str(lab.path), *END_TO_END[mistake]]:
        assert part in message
    assert snapshot(lab.root) == before
    assert not list(lab.output.glob("s_*"))
