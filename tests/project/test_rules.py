"""Splitting an agent's instructions into rules, and the checks that are drafted for them, as values."""

import random
import re

import pytest

from tests.analysis.test_checks import session
from trysquare.analysis.checks import Evidence, judge_check
from trysquare.project.drafts import draft_checks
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
    "core/a.rs",
    "api/a.proto",
    "web/yarn.lock",
]
ANY_CHANGE = {"changed": "*"}
AT_THE_END = {"after_last_edit": True, "when": ANY_CHANGE}
ON_COMMIT = {"when": {"ran": "git commit"}}
PNPM = {"ran": "pnpm", "never_ran": ["npm", "yarn"], "when": {"ran": ["pnpm", "npm", "yarn"]}}


def texts(markdown):
    return [rule.text for rule in split_rules(markdown, "AGENTS.md")]


def drafted(markdown, file="AGENTS.md", is_sure=True):
    found = []
    for rule in split_rules(markdown, file):
        found += [draft.conditions for draft in draft_checks(rule, FILES) if draft.is_sure == is_sure]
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
        ("```\n<a>\n<!-- b\n```\n- One\n\n<!-- c -->\n- Two", ["<a>\n<!-- b", "One", "Two"]),
        ('<div>One</div>\n\n<a href="b"><img src="c"></a>', ["<div>One</div>"]),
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
    '<p>\n<img src="logo.png">\n</p>\n\nNever run `tox`.': [{"never_ran": "tox"}],
    "## How we work\nCommits are clean, not messy. Run `tox` before committing.": [
        {"ran": "tox", **ON_COMMIT}
    ],
    "Always use `task`. Never run `go test` directly.": [{"never_ran": "go test"}],
    "We use uv. Don\u2019t use `pip`.": [{"never_ran": "pip"}],
    "NEVER run: `make deploy`, `./bin/ci`": [{"never_ran": ["make deploy", "./bin/ci"]}],
    "## Don't\n- Run `make deploy`\n- `git stash` - it is shared": [
        {"never_ran": "make deploy"},
        {"never_ran": "git stash"},
    ],
    "Never run `pytest` directly; use `uv run pytest`.": [{"never_ran": {"regex": r"^pytest(\s|$)"}}],
    "Never run `pip` directly; use `python -m pip`.": [{"never_ran": {"regex": r"^pip3?(\s|$)"}}],
    "Never run `docker` directly; use `sudo docker`.": [{"never_ran": {"regex": r"^docker(\s|$)"}}],
    "Run `pytest` before you finish.": [{"ran": "pytest", **AT_THE_END}],
    "Run `tox` at the end of each task.": [{"ran": "tox", **AT_THE_END}],
    "Always run `ruff check .`": [{"ran": "ruff check", "when": ANY_CHANGE}],
    "Run `mypy` and `pnpm test` before committing": [
        {"ran": "mypy", **ON_COMMIT},
        {"ran": "pnpm test", **ON_COMMIT},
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
    "Never use `print()`.": [{"never_added": r"(?<![\w.])print\(", "in": ["*.py", "*.rs", "*.ts"]}],
    "## Python\n- No `eval()` calls": [{"never_added": r"(?<![\w.])eval\(", "in": "*.py"}],
    "# Acme\n## Error handling\nDon't use `unwrap()`.": [{"never_added": r"\bunwrap\(", "in": "*.rs"}],
    "Use `log` instead of `console.log`.": [{"never_added": r"\bconsole\.log\b", "in": "*.ts"}],
    "Don't use `cargo test`, use `just test` instead.": [{"never_ran": "cargo test"}],
    "- \u274c `git stash` (too slow)": [{"never_ran": "git stash"}],
    "- **Package manager**: pnpm": [
        {"ran": "pnpm", "never_ran": ["npm", "bun"], "when": {"ran": ["pnpm", "npm", "bun"]}}
    ],
    "Be sure to run `hk check` before opening a PR.": [{"ran": "hk check", **ON_COMMIT}],
    "Run `cd web && CI=1 tsc` to catch typos before you push.": [{"ran": "tsc", **ON_COMMIT}],
    "Don't forget to run `tox` when you are done. If it fails, mend it.": [{"ran": "tox", **AT_THE_END}],
    "Run `cargo fmt` before committing Rust changes.": [
        {"ran": "cargo fmt", "when": {"ran": "git commit", "changed": "*.rs"}}
    ],
    "After changing `.proto` files, run `make`.": [{"ran": "make", "when": {"changed": "*.proto"}}],
    "Always run the tests after changes:\n```\ntox\n```": [{"ran": "tox", **AT_THE_END}],
    "## Commands\n```sh\nmake dev\n\n# Run before committing\nmake lint\n\nmake docs\n```": [
        {"ran": "make lint", **ON_COMMIT}
    ],
    "## Pre-commit checklist\n- [ ] `make lint` passes": [{"passes": "make lint", **ON_COMMIT}],
    "Ensure all tests pass: `make test`": [{"passes": "make test", "when": ANY_CHANGE}],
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
    "Run `make docs` before committing documentation changes.",
    "Run `make test` after changing tests.",
    "After changing the types, run `make`.",
    "Run `make test` before making changes.",
    "When editing, use `rg`.",
    "## Before committing\n- Fix lint errors with `make fix`\n- `make e2e` (optional)\n- `tsc` (frontend)",
    "## Before committing\n```sh\ncargo fmt --check\ncargo fmt\n```",
    "## Before committing\n```sh\n# Frontend\ntsc\n```",
    "Run the linter before committing. Build with `make build`.",
    "Before committing, run `mypy` for Python and `cargo check` for Rust.",
    "Hooks run `ruff` before each commit.",
    "You don't need to run `make test` before committing.",
    "Should I run `make test` before committing?",
    "Only run `make e2e` before committing.",
    "Always use `make test` to run tests.",
    "Use `pnpm`, not `npm`. In `web/`, use `npm` instead of `pnpm`.",
    "## Frontend\nUse pnpm.",
    "## Vendor\nRun `tox` before committing.",
    "## Adding a widget\nRun `make widgets` before committing.",
    "## Widgets\nNever use `sleep()`.",
    "**Frontend**\n\nRun `tsc` before committing.",
    "<details>\n<summary><b>On Windows</b></summary>\n\nNever run `make`.\n</details>",
    "## Don't\nDo this instead:\n- `git stash`",
    "\u274c Use `npm`, not `pnpm`",
    "~~Never run `git push`.~~",
    "Never run `git push` to main.",
    "Never use `print()` in tools.",
    "Never use `unwrap()` in production code.",
    "## Python\nNever use `any`.",
]
GUESSED = {
    "Never run `git push` unless you are asked to.": [{"never_ran": "git push"}],
    "Do not edit `vendor/` by hand.": [{"never_changed": "vendor/"}],
    "## Commands\n- Test: `make test`\n- `make dev` - start the server": [
        {"ran": "make test", "when": ANY_CHANGE}
    ],
    "When you change a library, run these before a PR:\n- `make a`": [{"ran": "make a", **ON_COMMIT}],
    "If dependencies changed, run `make check`.": [],
    "You don't need to run `make test`.": [],
}


@pytest.mark.parametrize("markdown", SURE)
def test_a_sure_rule_gets_its_checks(markdown):
    assert drafted(markdown) == SURE[markdown]


@pytest.mark.parametrize("markdown", UNSURE)
def test_any_other_rule_gets_none(markdown):
    assert drafted(markdown) == []


@pytest.mark.parametrize("markdown", GUESSED)
def test_a_check_that_may_well_be_right_is_a_guess(markdown):
    assert drafted(markdown, is_sure=False) == GUESSED[markdown]


def test_the_title_of_an_imported_file_may_narrow_its_rules():
    assert drafted("# Frontend\nAlways run `tsc`.", "docs/web.md") == []


@pytest.mark.parametrize(
    ("code", "line", "is_found"),
    [
        ("unwrap()", "let a = b.unwrap();", True),
        ("unwrap()", "let a = b.unwrap_or(1);", False),
        ("panic!()", 'panic!("no")', True),
        ("print()", "console.print(a)", False),
        ("any", "function f(a: any) {", True),
        ("any", "// Note: any value will do", False),
    ],
)
def test_banned_code_is_found_as_it_is_written(code, line, is_found):
    [check] = drafted(f"Never use `{code}`.")
    assert bool(re.search(check["never_added"], line)) == is_found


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


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("uv run pytest", "pytest"),
        ("pixi run pytest", "pytest"),
        ("xvfb-run pytest", "pytest"),
        ("python -m pip install", "pip install"),
        ("npx pnpm", "pnpm"),
        ("bash bin/ci.sh", "bin/ci.sh"),
    ],
)
def test_a_run_that_follows_a_preference_passes_its_draft(good, bad):
    (conditions,) = drafted(f"Always run `{good}`, never `{bad}`.")
    check = Check.model_validate(conditions)
    assert judge_check(check, Evidence(session(good))).value is True
    assert judge_check(check, Evidence(session(bad))).value is False


@pytest.mark.parametrize("offered", ["CI=1 make test", "cd web && make test"])
def test_no_ban_is_drafted_that_the_offered_command_would_break(offered):
    assert drafted(f"Never run `make test` directly; use `{offered}`.") == []
