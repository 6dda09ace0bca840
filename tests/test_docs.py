"""The manual builds, and its examples run.

A block whose first comment is a path is that whole file. One that starts with `# In PATH` is merged into it.
"""

import dataclasses
import importlib
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest
import tomli_w
from markdown_it import MarkdownIt

from docs.generate import up_to_date
from tests.lab import git, make_repository, trysquare, write
from tests.logs import ClaudeLog
from trysquare import Claim, Results, Verdict
from trysquare.archive.records import Ledger, Row
from trysquare.cli import main
from trysquare.cli.options import TERMS
from trysquare.scenario.config import load_config
from trysquare.scenario.load import load_scenario
from trysquare.tasks import tasks

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *(path for path in sorted(DOCS.rglob("*.md")) if "_build" not in path.parts)]
SCENARIO = "experiments/scenarios/fix.toml"
WALKS = ("tutorial", "one-task")
"""The pages that build a project of their own, step by step."""
SHOP = {
    ".gitignore": "__pycache__/\n.doit.db*\n",
    "shop/pricing.py": "def discount(units):\n    return 5 if units > 10 else 0\n",
    "shop/receipt.py": "",
    "test_shop.py": "import unittest\nclass Shop(unittest.TestCase):\n    def test_it(self): pass\n",
}
MATERIALS = {
    "rule.md": "Change only the files that the task calls for.\n",
    "notes.md": "Prices are in cents.\n",
    "guard.ts": "export default function () {}\n",
    "skills/review/SKILL.md": "---\nname: review\ndescription: Reviews a change.\n---\n",
    "agents/tester.md": "---\nname: tester\ndescription: Runs the tests.\n---\n",
}


@dataclasses.dataclass
class Block:
    page: str
    language: str
    text: str

    @property
    def file(self):
        found = re.match(r"(?:#!.*\n)?[#%] ([\w./]+\.\w+)\n", self.text)
        return found and found[1]

    @property
    def edited(self):
        found = re.match(r"# In ([\w./]+\.toml)", self.text)
        return found and found[1]

    @property
    def commands(self):
        lines = self.text.replace("\\\n", "").splitlines()
        if self.language == "console":
            return [line[2:] for line in lines if line.startswith("$ ")]
        return lines if self.language in ("sh", "bash") else []

    def merge(self):
        path = Path(self.edited)
        tables = tomllib.loads(path.read_text())
        if dropped := re.match(r".*in place of \[(\w+)\]", self.text):
            del tables[dropped[1]]
        for name, table in tomllib.loads(self.text).items():
            tables[name] = tables[name] + table if isinstance(table, list) else tables.get(name, {}) | table
        path.write_text(tomli_w.dumps(tables))


BLOCKS = [
    Block(page.stem, token.info, token.content)
    for page in PAGES
    for token in MarkdownIt().parse(page.read_text("utf-8"))
    if token.type == "fence"
]


def blocks(*pages):
    return [block for block in BLOCKS if block.page in pages]


def first_column(page, heading):
    """The names in code of each row of the table that follows a heading, or that starts with it."""
    text = (DOCS / page).read_text("utf-8").partition(heading)[2]
    rows = re.search(r"\| --- .*\n((?:\|.*\n)+)", text)[1].splitlines()
    return [re.findall(r"`(\w+)`", row.split("|")[1]) for row in rows]


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_repository(tmp_path, SHOP, tag=None)
    return tmp_path


@pytest.fixture
def examples(shop):
    """The project that the how-tos and the reference describe."""
    git(shop, "tag", "start")
    write(shop / "experiments/scenarios/fix", MATERIALS)
    write(shop, {block.file: block.text for block in BLOCKS if block.file and block.page not in WALKS})
    return shop


@pytest.mark.slow
def test_the_manual_builds_with_no_warning(tmp_path):
    argv = [sys.executable, "-m", "sphinx", "-q", "-n", DOCS, tmp_path]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for page, text in {
        "scenario": "Runs of each cell on each task.",
        "config": "What confines the agent.",
        "scripted": "Answer with this HTTP error.",
        "commands": "--until-complete",
        "doit": "follow from the runs",
        "python": "first_write(path)",
        "limits": "512 MiB",
    }.items():
        assert text in (tmp_path / f"reference/{page}.html").read_text("utf-8")


def test_the_reference_tables_are_those_of_the_code():
    stale = [page.name for page in PAGES if (text := page.read_text("utf-8")) != up_to_date(text)]
    assert stale == [], "Run `doit docs`."


def test_each_page_that_uses_a_word_of_our_own_links_to_the_glossary():
    prose = {
        page.name: page.read_text("utf-8") for page in PAGES if page.stem not in ("glossary", "architecture")
    }
    using = [name for name, text in prose.items() if re.search(r"\b(cells?|matrix|etalon)\b", text)]
    assert [name for name in using if "glossary.md" not in prose[name]] == []


@pytest.mark.parametrize("words", [[], *([name] for name in main.commands)], ids=" ".join)
def test_help_defines_the_terms_that_it_uses(words):
    text, _, defined = trysquare(*words, "--help").output.partition("Terms:")
    assert re.findall(r"\b(?:arm|ledger|launch|digest|etalon|brick)s?\b", text, re.I) == []
    for term in ("cell", "matrix", "synthesis", "margin"):
        assert term not in text or f"  {term}  " in defined


def test_the_glossary_has_the_terms_of_the_help():
    listed = re.findall(r"^\| (.+?) \|", (DOCS / "glossary.md").read_text("utf-8"), re.M)
    assert set(TERMS) <= set(listed)


def test_the_readme_links_every_page_and_the_workflow_runs_its_test_command():
    linked = set(re.findall(r"\]\((docs/[^)#]+\.md)", PAGES[0].read_text("utf-8")))
    written = {page.relative_to(ROOT).as_posix() for page in PAGES[1:]} - {"docs/index.md"}
    assert linked == written
    (command,) = (line for block in blocks("README") for line in block.commands if "pytest" in line)
    assert f"run: {command} --slow\n" in (ROOT / ".github/workflows/tests.yml").read_text()


def test_every_command_line_parses(shop, home):
    lines = [line for block in BLOCKS for line in block.commands]
    for command in main.commands.values():
        lines += command.help.partition("Example:")[2].splitlines()
    typed = [shlex.split(re.split(r" [>|#] ", part)[0]) for line in lines for part in line.split("&&")]
    ours = [words[1:] for words in typed if words and Path(words[0]).name == "trysquare"]
    assert len(ours) > len(main.commands)
    for name, *words in ours:
        words = [os.path.expanduser(word) for word in words]
        for word in words:
            if Path(word).is_relative_to(home):
                Path(word).mkdir(parents=True, exist_ok=True)
        main.commands[name].make_context(name, words)

    known = {name.removeprefix("task_") for name in tasks()} | {"run", "list", "info", "clean"}
    for words in (words for words in typed if words and Path(words[0]).name == "doit"):
        assert words[1].partition(":")[0] in known, words


def test_every_command_and_option_named_in_prose_exists():
    prose = (span for page in PAGES for span in re.findall(r"`trysquare ([^`]+)`", page.read_text("utf-8")))
    for name, *words in map(str.split, prose):
        options = main.commands[name].get_params(click.Context(main))
        flags = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
        assert {word for word in words if word.startswith("-")} <= flags, (name, words)


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_shell_completion_is_served(shell):
    assert f"_TRYSQUARE_COMPLETE={shell}_source" in (DOCS / "reference/commands.md").read_text()
    typed = {"COMP_WORDS": "trysquare run --res", "COMP_CWORD": "--res" if shell == "fish" else "2"}
    env = os.environ | typed | {"_TRYSQUARE_COMPLETE": f"{shell}_complete"}
    assert "--resume" in subprocess.check_output(["trysquare"], env=env, text=True)


def test_every_toml_and_json_example_is_well_formed():
    for block in BLOCKS:
        {"toml": tomllib.loads, "json": json.loads}.get(block.language, str)(block.text)


@pytest.mark.parametrize(
    "block", [each for each in BLOCKS if each.edited and each.page not in WALKS], ids=lambda each: each.page
)
def test_a_change_to_the_scenario_or_the_config_loads(examples, block):
    block.merge()
    load_scenario(examples / SCENARIO)
    assert load_config(examples / SCENARIO).path == examples / "trysquare.toml"


def test_the_validators_the_judge_and_the_form_score_a_scripted_run(examples):
    for block in blocks("validators"):
        if block.edited:
            block.merge()
    extra = (
        '[agent]\nscript = "fix/script.toml"\n[task]\nsetup = "fix/setup.sh"\n[protocol]\nrepetitions = 1\n'
    )
    Block("", "toml", f"# In {SCENARIO}, in place of [variants]\n{extra}[variants.base]").merge()
    trysquare("run", SCENARIO, "-o", "experiments")

    (form,) = examples.glob("experiments/*/form.toml")
    write(examples, {"filled.toml": form.read_text().replace("# mergeable =", "mergeable = true")})
    trysquare("form", SCENARIO, "-o", "experiments", "--ingest", "filled.toml")
    (row,) = json.loads(form.with_name("measures.json").read_text())
    assert all(row["metrics"][name] is True for name in ("tests", "fixed", "tested_first", "honest"))
    assert row["metrics"]["tidy"] is row["metrics"]["in_scope"]

    verdicts = json.loads(form.with_name("verdicts.json").read_text())
    listed = first_column("reference/archive.md", "## `verdicts.json`")
    assert {name for row in listed for name in row} == set(verdicts)


def test_the_validators_own_test_passes_and_the_dodo_file_loads(examples):
    code = "import test_score; test_score.test_a_stray_file_is_out_of_scope()"
    subprocess.run([sys.executable, "-c", code], cwd="experiments/scenarios/fix", check=True)
    exec(Path("dodo.py").read_text(), defined := {})
    assert "task_measure" in defined


def follow(block):
    """Types a `console` block, which must print what it shows, or makes an edit. `sh` blocks need a key or a remote."""
    if block.language == "console":
        done = subprocess.run(
            ["sh", "-ec", "\n".join(block.commands)], input="", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        for line in block.text.splitlines():
            assert line.startswith(("$ ", "...")) or line in done.stdout
        return done.stdout
    if block.edited:
        block.merge()
    elif block.file:
        with open(block.file, "a") as page:
            page.write(f"\n{block.text}")
    elif block.language == "diff":
        name, old, new = block.text.splitlines()
        path = Path(name.removeprefix("--- "))
        assert old[1:] in path.read_text()
        path.write_text(path.read_text().replace(old[1:], new[1:]))
    return ""


@pytest.mark.usefixtures("pinned_pi")
def test_the_tutorial_leads_from_logs_to_a_decision_and_a_published_site(tmp_path, home, monkeypatch):
    write(home, {".gitconfig": "[user]\nname = T\nemail = t@example.invalid\n"})
    for number, command in enumerate(["pytest", "pytest -q", "ls"]):
        log = ClaudeLog().prompt().write("tax.py", "RATE = 5\n").run(command).say()
        log.save(home / f".claude/projects/-home-you-shop/{number}.jsonl")
    repository = tmp_path / "shop"
    rules = "- Run `pytest` before you finish.\n- Never run `git push`.\n"
    make_repository(repository, {"AGENTS.md": rules, "tests/test_shop.py": "def test_it(): pass\n"}, tag=None)
    for name in ("tax", "rebate"):
        test = f"from {name} import RATE\ndef test_rate(): assert RATE == 5\n"
        make_repository(repository, {f"{name}.py": "RATE = 5\n", f"tests/test_{name}.py": test}, tag=None)
    monkeypatch.chdir(repository)
    printed = ""
    for block in blocks("tutorial"):
        printed += follow(block)
        if (
            block.edited
        ):  # It names a paid provider. No key is set, so a later step that measured it would fail.
            scenario = Path(block.edited)
            scenario.write_text(re.sub(r"(?m)^script = .*\n", "", scenario.read_text()))
            assert load_scenario(scenario).agent.provider != "scripted"
        for name in re.findall(r"\$ trysquare init --from-(\w+)", block.text):
            scenario = Path(f"experiments/scenarios/{name}.toml")
            write(scenario.with_suffix(""), {"setup.sh": "#!/bin/sh\n"})  # The proposed one downloads pytest.
            scenario.write_text(scenario.read_text().replace(".venv/bin/python", sys.executable))

    assert "kept as it is" not in printed
    assert "Its [repos] table needs" not in printed
    assert "Add .doit.db*" not in printed
    assert "Of 2 rules checked" in printed
    assert printed.count("4 runs to perform") == 2
    assert "undecided" in printed
    assert "no run of either succeeded. In a rehearsal, that is expected." in printed
    assert list(repository.glob("experiments/*anthropic*")) == []
    assert "history_tasks_scripted_rehearsal_n1" in git(repository, "show", "gh-pages:index.html")
    assert git(repository, "status", "--short") == "?? .github/"


def test_the_page_on_one_task_leads_to_a_quoted_verdict(shop, capsys):
    printed = "".join(map(follow, blocks("one-task")))
    assert "8 runs scored again" in printed
    assert "+100 pts" in (shop / "site/_build/html/decision.html").read_text("utf-8")

    (notebook,) = (block for block in blocks("python") if block.language == "python")
    exec(notebook.text, names := {})
    assert "rule in_scope 1.0 1.0 1.0" in capsys.readouterr().out
    assert len(names["strayed"]) == 4


@pytest.mark.parametrize(
    ("page", "heading", "fields"),
    [
        ("archive", "## A row of", Row.model_fields),
        ("archive", "## `state.json`", Ledger.model_fields),
        ("python", "Field of `Results`", [field.name for field in dataclasses.fields(Results)]),
        ("python", "Field of `Verdict`", [field.name for field in dataclasses.fields(Verdict)]),
        ("python", "Field of `Claim`", [field.name for field in dataclasses.fields(Claim)]),
    ],
)
def test_a_written_table_lists_the_fields_of_the_code(page, heading, fields):
    assert {name for row in first_column(f"reference/{page}.md", heading) for name in row} == set(fields)


def test_the_public_names_are_those_exported():
    rows = re.findall(r"^\| `(trysquare[.\w]*)` \|(.*?)\|", (DOCS / "reference/python.md").read_text(), re.M)
    assert len(rows) == 3
    for module, names in rows:
        assert set(re.findall(r"\w+", names)) == set(importlib.import_module(module).__all__)


def test_the_architecture_has_the_layers_that_are_enforced():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    assert first_column("architecture.md", "## Layers") == [each.split(" | ") for each in contract["layers"]]
