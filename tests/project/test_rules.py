"""Splitting an agent's instructions into rules, and the checks that are drafted for them, as values."""

import random
import re

import pytest

from trysquare.project.drafts import Drafter
from trysquare.project.rules import read_rules, split_rules
from trysquare.scenario.arm import Blob
from trysquare.scenario.checks import Check
from trysquare.scenario.file_tree import FileTree

FILES = [
    "src/a.py",
    "web/a.ts",
    "vendor/b.py",
    "CHANGELOG.md",
    "README.md",
    "web/README.md",
    "uv.lock",
    "bin/ci",
]
ANY_CHANGE = {"changed": "*"}
AT_THE_END = {"after_last_edit": True, "when": ANY_CHANGE}
ON_COMMIT = {"when": {"ran": "git commit"}}
PNPM = {"ran": "pnpm", "never_ran": ["npm", "yarn"], "when": {"ran": ["pnpm", "npm", "yarn"]}}


def texts(markdown):
    return [rule.text for rule in split_rules(markdown, "AGENTS.md")]


def drafted(markdown, file="AGENTS.md"):
    found = []
    for rule in split_rules(markdown, file):
        found += [draft.conditions for draft in Drafter(FILES).drafts(rule)]
    return found


@pytest.mark.parametrize(
    ("markdown", "rules"),
    [
        (
            "# Title\n\nOne\nline.\n\n- Two\n1. [ ] Three\n\n> Four\n\n---\n",
            ["One line.", "Two", "Three", "Four"],
        ),
        ("- Be brief.\n  - No emoji\n    - Anywhere\n", ["Be brief.", "No emoji", "Anywhere"]),
        ("Never run:\n- `a`\n- `b`\n\nAfter.", ["Never run: `a`", "Never run: `b`", "After."]),
        ("Be kind. Never say:\n- no\n", ["Be kind. Never say:", "Never say: no"]),
        ("**Be kind.** Say:\n- yes\n", ["**Be kind.** Say:", "Say: yes"]),
        ("Test with:\n\n```sh\n# all\n- make\n```\n", ["Test with: # all\n- make"]),
        ("| a | b |\n|---|---|\n| 1 | 2 |\n", ["| a | b |\n|---|---|\n| 1 | 2 |"]),
        ("## Don't\n- Shout\n## Style\n- Whisper\n", ["Don't: Shout", "Whisper"]),
        ("**Never**\n- Shout\n", ["**Never**: Shout"]),
        ("---\npaths: a\n---\n<!--\n- Old\n-->\n<rules>\n- New\n</rules>\n", ["New"]),
        ("- Ring \x1b[2J the bell\n", [r"Ring \x1b[2J the bell"]),
    ],
)
def test_a_rule_is_an_item_or_a_paragraph_with_what_it_continues(markdown, rules):
    assert texts(markdown) == rules


def test_a_file_as_windows_saves_it_gives_the_same_rules_and_lines():
    markdown = "---\n- b\n---\n# Rules\n\n<!-- a\nb -->\n- One\n\nTwo:\n```\nmake\n```\n"
    rules = split_rules(markdown, "AGENTS.md")
    assert [rule.place for rule in rules] == ["AGENTS.md:8", "AGENTS.md:10"]
    assert split_rules("\ufeff" + markdown.replace("\n", "\r\n"), "AGENTS.md") == rules


def test_links_and_the_imports_that_the_agent_loads_are_followed_once():
    files = {
        "CLAUDE.md": Blob(b"docs/main.md", is_link=True),
        "docs/main.md": Blob(b"@more.md\n\n- One\n- See `@quoted.md` and @unloaded.md\n"),
        "docs/more.md": Blob(b"@main.md\n\n- One\n- Two\n"),
        "docs/quoted.md": Blob(b"Quoted"),
        "docs/unloaded.md": Blob(b"Unloaded"),
    }
    rules = read_rules(FileTree.of(files), "CLAUDE.md", files.keys() - {"docs/unloaded.md"})
    assert [rule.place for rule in rules] == ["docs/main.md:3", "docs/main.md:4", "docs/more.md:4"]


SURE = {
    "Use `pnpm`, not `npm` or `yarn`.": [PNPM],
    "**Always** use pnpm (never npm/yarn)": [PNPM],
    "Never run `git push`: we review first.": [{"never_ran": "git push"}],
    "## Frontend\nNever use `npx`.": [{"never_ran": "npx"}],
    "# Shop development guide\nNever run `tox`.": [{"never_ran": "tox"}],
    "We use uv. Don\u2019t use `pip`.": [{"never_ran": ["pip", "pip3"]}],
    "NEVER run: `make deploy`, `./bin/ci`": [{"never_ran": ["make deploy", "./bin/ci"]}],
    "## Don't\n- Run `make deploy`\n- `git stash` - it is shared": [
        {"never_ran": "make deploy"},
        {"never_ran": "git stash"},
    ],
    "Never run `pytest` directly; use `uv run pytest`.": [{"never_ran": {"regex": r"^pytest(\s|$)"}}],
    "Run `pytest` before you finish.": [{"ran": "pytest", **AT_THE_END}],
    "Run `tox` at the end of each task.": [{"ran": "tox", **AT_THE_END}],
    "Always run `ruff check .`": [{"ran": "ruff check", "when": ANY_CHANGE}],
    "Run `mypy` and `pnpm test` before committing": [
        {"ran": "mypy", **ON_COMMIT},
        {"ran": ["pnpm test", "pnpm run test"], **ON_COMMIT},
    ],
    "Before finishing, run:\n```sh\n$ make lint && make test  # all\n```": [
        {"ran": "make lint", **AT_THE_END},
        {"ran": "make test", **AT_THE_END},
    ],
    "## Before committing\n1. Format: `cargo fmt`": [{"ran": "cargo fmt", **ON_COMMIT}],
    "After changing Python code, run `mypy`.": [{"ran": "mypy", "when": {"changed": "*.py"}}],
    "If you edit files in `web/`, run `tsc`.": [{"ran": "tsc", "when": {"changed": "web/"}}],
    "Make sure `make test` passes before you finish.": [{"passes": "make test", "when": ANY_CHANGE}],
    "Update `CHANGELOG.md` when you change `src/`.": [
        {"changed": "CHANGELOG.md", "when": {"changed": "src/"}}
    ],
    "Do not edit files under `vendor/` or `README.md`.": [{"never_changed": ["vendor/", "/README.md"]}],
    "Read `CHANGELOG.md` before making changes.": [{"read": "CHANGELOG.md", "when": ANY_CHANGE}],
    "Never use `print()`.": [{"never_added": r"(?<![\w.])print\(", "in": ["*.py", "*.ts"]}],
}
UNSURE = [
    "Write clear code.",
    "## Commands\n- `make test` - run the tests\n- Lint: `make lint`\n- Run `make docs`",
    "Run the tests with:\n```sh\npytest\n```",
    "## Commands\n```sh\nmake test\n```",
    "Before finishing, run one of:\n- `make test`\n- `make quick`",
    "Before finishing, run:\n```sh\nmake test  # or make quick\n```",
    "Before finishing, run:\n```python\nmake\n```",
    "Run `make test` or `make quick` before you finish.",
    "Run `pytest path/to/test.py` before you finish.",
    "If dependencies changed, run `make sync`.",
    "Run `make docs` before you finish (if you changed the docs).",
    "The docs are special and slow. Always run `make docs`.",
    "## Frontend\n- Run `pnpm lint` before you finish.\n- Never run `make`.",
    "## Frontend rules\n- Always run `tsc`.",
    "## Releasing\n- Always run `make dist`.\n- Never run `git push`.",
    "When reviewing:\n- Never run `git push`.",
    '<important if="you are on a fork">\n- Never run `git push`.\n</important>',
    "Never run `git push` unless you are asked to.",
    "Never run `git push`. On a fork it is fine.",
    "- Never run `git push`.\n  - Except to your fork",
    "Never run `pytest` without `-x`.",
    "Don't run `cargo test`; run `cargo test -p core`.",
    "Never use `any`.",
    "Never commit:\n- `./bin/ci`",
    "Don't forget to run `make test`.",
    "## Don't\n- Use `npm` instead of `pnpm`\n- Run `make test` before you finish",
    "## Common mistakes\n- Use `npm`, not `pnpm`",
    "## Tests\n- Never use `sleep()`.",
    "Do not edit `vendor/` by hand.",
    "Never edit `vendor/`. It is generated.",
    "Never edit `uv.lock`.",
    "Never edit `missing/`.",
    "Update `CHANGELOG.md` for changes that users see.",
]


@pytest.mark.parametrize("markdown", SURE)
def test_a_sure_rule_gets_its_checks(markdown):
    assert drafted(markdown) == SURE[markdown]


@pytest.mark.parametrize("markdown", UNSURE)
def test_any_other_rule_gets_none(markdown):
    assert drafted(markdown) == []


def test_a_nested_file_gets_none_since_its_rules_hold_for_its_folder():
    assert drafted("Never run `make`.", "web/AGENTS.md") == []


def test_a_banned_flag_is_found_wherever_it_stands():
    [check] = drafted("Never use `git commit --no-verify`.")
    assert re.search(check["never_ran"]["regex"], "git commit -m 'a' --no-verify")
    assert not re.search(check["never_ran"]["regex"], "git commit --no-verify-signatures")


def test_any_shuffle_of_rules_gives_only_checks_that_load():
    pieces = re.findall(r"`[^`\n]+`|\S+|\n", " \n ".join([*SURE, *UNSURE, "`[z-a]` `§9` `'` `&&` ` ` §7"]))
    draw = random.Random(0)
    checks = []
    for _ in range(1000):
        words = re.findall(r"`[^`\n]+`|\S+|\n", draw.choice(list(SURE)))
        words[draw.randrange(len(words))] = draw.choice(pieces)
        checks += [Check.model_validate(each) for each in drafted(" ".join(words))]
    assert len(checks) > 50
