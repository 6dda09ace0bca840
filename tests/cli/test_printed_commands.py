"""Every command that a message or a page prints works as printed, in a shell, in the folder where it is read.

Two tests read the package's source. One fails on a command that is written out by hand. The other fails on a call
that spells a command, until a test here says that it `@types` it.
"""

import ast
import html
import json
import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import trysquare as package
from tests.experiment.test_baseline import age
from tests.histories import fix, make_minable
from tests.lab import SCORE, Done, Lab, git, make_repository, trysquare, write
from tests.provider import clarity_judge, in_turn
from tests.site.archives import pi_session
from tests.site.pages import build
from trysquare.agents.pages import InstalledAgents
from trysquare.agents.pi.agent import Pi
from trysquare.cli import main

PACKAGE = Path(package.__file__).parent
SPELLERS = {"command_line", "matrix_command", "doit_command"}
TASKS = ["run", "measure", "rescore", "site", "plan", "gate", "verify", "publish"]
OTHER_PROGRAMS = "git|gh|pi|claude|codex|dask|uv|npm|pnpm|pip"
BY_HAND = re.compile(
    rf"\btrysquare ({'|'.join(main.commands)})\b|\bdoit ({'|'.join(TASKS)})\b|`({OTHER_PROGRAMS}) [a-z]"
)
NOT_TYPED = re.compile(
    r"`(codex login|claude auth login|claude setup-token|pi auth (login|check)|gh auth login"
    r"|dask scheduler|git fetch --unshallow|git log)"
)
"""These commands of other programs hold no path. Most need an account or a server, so no test types them."""
MENTIONS = {
    "mining/mine.py": "Another `trysquare mine` is filling",
    "mining/target.py": "`trysquare mine` only adds to this file",
    "scenario/schema.py": "as `trysquare mine` labels it",
    "scoring/form.py": "# Score each run, then: trysquare form --ingest",
}
"""These name a command, and tell nobody to type it."""
TYPED = Counter()


def types(*places):
    """Declares the calls whose commands a test types, each as `file:function`."""
    TYPED.update(places)
    return lambda test: test


def modules():
    for path in sorted(PACKAGE.rglob("*.py")):
        name = path.relative_to(PACKAGE).as_posix()
        if "templates/" not in name and name != "command_lines.py":
            yield name, ast.parse(path.read_text("utf-8"))


def test_no_command_is_written_out_by_hand():
    found = []
    for name, module in modules():
        docstrings = {node.value for node in ast.walk(module) if isinstance(node, ast.Expr)}
        for node in ast.walk(module):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                text = NOT_TYPED.sub("", node.value.replace(MENTIONS.get(name, "\0"), ""))
                found += [f"{name}:{node.lineno}"] if BY_HAND.search(text) else []
    templates = [*PACKAGE.glob("site/templates/*"), *PACKAGE.glob("render/templates/*")]
    found += [path.name for path in templates if BY_HAND.search(path.read_text("utf-8"))]
    found.remove("front.html")  # Its `doit run` is typed by the last test here.
    assert not found, f"{found}: spell it with command_line, matrix_command or doit_command"


def test_every_call_that_spells_a_command_has_a_test_that_types_it():
    calls = Counter()

    def count_calls(node, name, function):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) in SPELLERS:
            calls[f"{name}:{function}"] += 1
        for child in ast.iter_child_nodes(node):
            count_calls(child, name, node.name if isinstance(node, ast.FunctionDef) else function)

    for name, module in modules():
        count_calls(module, name, "")
    del calls["archive/commands.py:matrix_command"]  # It is one of the spellers.
    assert calls == TYPED


def printed(text, start):
    """The first command that starts so: between backticks, or from there to the end of its line."""
    text = getattr(text, "output", text)
    found = re.search(rf"`({start}[^`]*)`|(?:^ +|: )({start}.*)$", text, re.MULTILINE)
    assert found, text
    return found[1] or found[2]


def shell(command, folder=".", status=0):
    done = subprocess.run(["bash", "-c", command], cwd=folder, input="", capture_output=True, text=True)
    assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
    return Done(done.returncode, done.stdout + done.stderr)


def read_page(path):
    """A page's text, a block to a line, with its code between backticks."""
    article = re.search(r"<article.*</article>", path.read_text("utf-8"), re.DOTALL)[0]
    return html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</?code>", "`", article)))


class AwkwardLab(Lab):
    """Nothing is where a command would look by itself, the paths need quotes, and the shell is in another folder."""

    def __init__(self, root):
        super().__init__(root)
        moved = root / "my studies/$first"
        moved.parent.mkdir()
        self.folder = Path(shutil.move(self.folder, moved))
        self.path, self.config_file = self.folder / "s.toml", root / "my ci.toml"
        self.scenario["protocol"]["repetitions"] = 5

    def save(self):
        super().save()
        (self.root / "trysquare.toml").rename(self.config_file)

    def cli(self, *words, status=0):
        return super().cli(*words, "--config", self.config_file, status=status)

    def run(self, *flags, status=0):
        return super().run("--repetitions", 1, "--timeout", 50, *flags, status=status)

    def render(self, *flags, status=0):
        return super().render("--repetitions", 1, *flags, status=status)

    def gate(self, status):
        return self.cli("gate", self.matrix, "--scenario", self.path, "--allow", "undecided", status=status)

    def page(self, name="index.html", status=0):
        return read_page(build(self.output, self.root / "www", status=status).first("s", name))


@pytest.fixture
def awkward(tmp_path, monkeypatch):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return AwkwardLab(tmp_path / "my project (2)")


@pytest.fixture(params=["terminal", "page"])
def follow(request, awkward):
    """Types a command that both a message and the matrix's page give: the one here, the other in the project."""

    def follow(said, start, site_status=0):
        awkward.save()
        if request.param == "terminal":
            return shell(printed(said, start))
        page = awkward.page(status=site_status)
        assert "in the project's folder" in page
        assert str(awkward.root.parent) not in page
        return shell(printed(page, start), awkward.root)

    return follow


@types("render/settling.py:advice")
def test_an_open_question_is_measured_further(awkward, follow):
    awkward.scenario["verdict"] |= {"criterion": "delivered", "better": "higher", "margin": 0.9}
    follow(awkward.run(), "trysquare run")
    larger = max(awkward.output.glob("*_n*"))
    assert (larger / "synthesis.md").exists()
    assert awkward.paid == len(json.loads((larger / "measures.json").read_text())) > 2


@types("analysis/status.py:how_to_complete")
def test_an_unfinished_matrix_is_resumed(awkward, follow):
    follow(awkward.run("--only", "base"), "trysquare run")
    assert awkward.synthesis
    assert awkward.paid == 2


@types("analysis/status.py:_score_again")
def test_a_validator_that_crashed_on_a_finished_matrix_scores_again(awkward, follow):
    awkward.run()
    awkward.validator("raise ValueError")
    said = awkward.replay("--rescore", status=1)
    awkward.validator(SCORE)
    follow(said, "trysquare replay")
    assert awkward.synthesis


@types("archive/files.py:damaged")
def test_a_damaged_matrix_is_rebuilt(awkward, follow):
    awkward.run()
    (awkward.matrix / "state.json").write_text("<<<<<<< HEAD\n")
    follow(awkward.render(status=1), "trysquare rebuild", site_status=1)
    assert awkward.ledger["complete"]


@types("site/build.py:_damage")
def test_a_damaged_matrix_is_rebuilt_from_the_shell_that_built_the_site(awkward):
    awkward.run()
    (awkward.matrix / "state.json").write_text("<<<<<<< HEAD\n")
    said = build(awkward.output, awkward.root / "www", status=1).output
    shell(said.partition("for free: ")[2].splitlines()[0])
    assert awkward.ledger["complete"]


def test_the_pages_of_a_usual_project_need_no_record_of_where_its_scenario_is(lab):
    lab.run()
    assert not (lab.matrix / "inputs/origin.json").exists()
    lab.validator("raise ValueError")
    lab.replay("--rescore", status=1)
    lab.validator(SCORE)
    lab.doit("site")
    page = lab.root / "site/_build/html/matrices" / lab.matrix.name / "index.html"
    shell(printed(read_page(page), "trysquare replay"))
    assert lab.synthesis

    (lab.matrix / "measures.json").write_text("[")
    lab.doit("site", status=1)
    shell(printed(read_page(page), "trysquare rebuild"))
    assert len(lab.rows) == 2


@types("archive/commands.py:scenario_of")
def test_a_scenario_that_is_not_found_is_asked_for(lab):
    lab.run()
    moved = shutil.move(lab.folder, lab.root / "moved")
    said = trysquare("rebuild", lab.matrix, status=1)
    shell(printed(said, "trysquare rebuild").replace("FILE", f"{moved}/s.toml"))


@types("analysis/build.py:build_report")
def test_a_verdict_that_did_not_suit_the_runs_is_rendered_once_it_is_mended(awkward, follow):
    awkward.scenario["verdict"]["criterion"] = "price"
    said = awkward.run(status=1)
    awkward.scenario["verdict"]["criterion"] = "ruled"
    follow(said, "trysquare render")
    assert awkward.synthesis


@types("analysis/status.py:withheld")
def test_a_matrix_with_no_verdict_settings_is_rendered(awkward):
    awkward.run()
    (awkward.matrix / "inputs/design.json").unlink()
    shell(printed(awkward.page(), "trysquare render"), awkward.root)
    assert (awkward.matrix / "inputs/design.json").exists()


def measure_for_a_form(lab):
    lab.scenario["validation"].append({"mode": "form", "metrics": ["neat"]})
    said, form = lab.run(), lab.matrix / "form.toml"
    form.write_text(form.read_text().replace("# neat =", "neat = true"))
    return said, form


@types("analysis/status.py:withheld")
def test_a_form_is_ingested(awkward, follow):
    said, _ = measure_for_a_form(awkward)
    follow(said, "trysquare form")
    assert awkward.synthesis


@types("scoring/form.py:_instructions")
def test_a_form_is_ingested_as_its_own_text_says(awkward):
    _, form = measure_for_a_form(awkward)
    shell(printed(form.read_text().replace("#|", ""), "trysquare form"), awkward.root)
    assert awkward.synthesis


@types("experiment/parity.py:_tables")
def test_a_missing_table_is_written_again(awkward):
    awkward.run()
    (awkward.matrix / "runs.csv").unlink()
    shell(printed(trysquare("parity", awkward.matrix, status=1), "trysquare render"))
    assert (awkward.matrix / "runs.csv").exists()


@types("experiment/planning/guards.py:refuse_changed_arms")
def test_a_cell_that_changed_is_measured_again(awkward):
    awkward.scenario["variants"] = {"base": {}, "-my rule": {"context": "rule.md"}}
    awkward.run()
    awkward.write({"rule.md": "Another RULE\n"})
    shell(printed(awkward.run("--resume", status=1), "trysquare run"))
    assert awkward.paid == 3
    assert awkward.synthesis


@types("experiment/planning/past.py:_to_extend")
def test_a_smaller_matrix_is_finished_before_it_is_extended(awkward):
    awkward.run()
    awkward.agent("exit 1", report="")
    awkward.run("--overwrite", status=1)
    awkward.agent("true")
    shell(printed(awkward.run("--extend", "--repetitions", 2, status=1), "trysquare run"))
    assert awkward.synthesis


@types("experiment/sizing.py:smallest_gap_line", "experiment/planning/money.py:margin_lines")
def test_the_plan_leads_to_the_sizing_of_an_experiment(awkward):
    awkward.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    said = awkward.run("--repetitions", 2)
    pilot = printed(said, "trysquare power --from")
    assert "repetitions" in shell(pilot.replace("MATRIX", f'"{awkward.matrix}"'))
    assert "repetitions" in shell(printed(awkward.run("--dry-run"), "trysquare power"))


@types("experiment/conclude.py:conclude")
def test_a_judge_that_changed_is_asked_again(awkward, provider, acme):
    judge = clarity_judge()
    awkward.scenario["validation"].append(judge)
    awkward.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    provider.reply = in_turn({"tool": "verdict", "arguments": {"clear": True}})
    awkward.run()
    judge["rubric"] = "Is it very clear?"
    command = printed(awkward.render(), "trysquare replay")
    assert command == printed(awkward.gate(status=1), "trysquare replay")
    shell(command)
    assert len(provider.requests) == 4


@types(
    "experiment/launch.py:_after_the_baseline",
    "experiment/planning/baseline.py:refuse_void_baseline",
    "experiment/planning/baseline.py:refuse_outlived_cells",
    "experiment/planning/baseline.py:refuse_undeclared_baseline",
)
def test_a_baseline_is_compared_with_renewed_and_dropped(awkward):
    awkward.scenario["protocol"]["reference_repetitions"] = 3
    shell(printed(awkward.run("--only", "base"), "trysquare run"))
    assert awkward.paid == 2
    age(awkward, "base", 40)
    shell(printed(awkward.run("--resume", "--only", "base", status=1), "trysquare run"))
    assert awkward.paid == 3
    age(awkward, "rule", 40)
    shell(printed(awkward.run("--resume", status=1), "trysquare run"))
    assert awkward.paid == 4
    del awkward.scenario["protocol"]["reference_repetitions"]
    shell(printed(awkward.run("--resume", status=1), "trysquare run"))
    assert awkward.paid == 5
    assert "baseline" not in awkward.ledger


@types("analysis/baseline.py:misplaced_runs", "analysis/baseline.py:misplaced_runs")
def test_a_cells_runs_are_taken_out_of_the_baselines_place(awkward):
    awkward.scenario["protocol"]["reference_repetitions"] = 1
    awkward.run()
    rows = [row | {"baseline": False} for row in awkward.rows]
    (awkward.matrix / "measures.json").write_text(json.dumps(rows))
    shell(printed(awkward.render(status=1), "trysquare run"))
    assert awkward.paid == 3
    awkward.scenario["verdict"]["reference"] = "rule"
    said = awkward.render(status=1)
    assert "never become the baseline" in said
    awkward.scenario["verdict"]["reference"] = "base"
    awkward.save()
    shell(printed(said, "trysquare render"))


@types("experiment/planning/baseline.py:refuse_changed_judges")
def test_a_baseline_is_judged_again_before_a_cell_is_paid_for(awkward, provider, acme):
    judge = clarity_judge()
    awkward.scenario["validation"].append(judge)
    awkward.scenario["protocol"]["reference_repetitions"] = 1
    provider.reply = in_turn({"tool": "verdict", "arguments": {"clear": True}})
    awkward.run("--only", "base")
    judge["rubric"] = "Is it very clear?"
    shell(printed(awkward.run("--resume", status=1), "trysquare replay"))
    assert awkward.paid == 1
    awkward.run("--resume")
    assert awkward.synthesis


@types("experiment/conclude.py:gate", "experiment/staleness.py:_command")
def test_each_refusal_of_the_gate_gives_the_command_that_ends_it(awkward):
    def mend(verb):
        shell(printed(awkward.gate(status=1), f"trysquare {verb}"))
        assert "is stale" not in awkward.gate(status=None)

    awkward.run()
    render = printed(awkward.gate(status=1), "trysquare render")
    awkward.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    awkward.save()
    shell(render)
    assert "has no margin" not in awkward.gate(status=None)

    awkward.scenario["verdict"]["margin"] = 0.3
    mend("render")
    awkward.validator(f"pass\n{SCORE}")
    mend("replay")
    awkward.scenario["variants"]["third"] = {"context": "A third RULE."}
    mend("run")
    awkward.write({"rule.md": "Another RULE\n"})
    mend("run")
    assert awkward.paid == 4


@types("experiment/staleness.py:_moved_remote_branches")
def test_the_gate_gives_the_command_that_makes_a_remote_branch_local(awkward):
    awkward.commit({"AGENTS.md": "RULE\n"}, tag=None)
    git(awkward.repo, "branch", "pr(1)")
    awkward.scenario["variants"]["rule"] = {"agent_files": "pr(1)"}
    awkward.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    awkward.run()
    awkward.commit({"AGENTS.md": "HARM\n"}, tag=None)
    git(awkward.repo, "update-ref", "refs/remotes/origin/pr(1)", "HEAD")
    git(awkward.repo, "branch", "-D", "pr(1)")

    shell(printed(awkward.gate(status=1), "git branch"), awkward.repo)
    assert "the agent file AGENTS.md changed" in awkward.gate(status=1)


def test_the_gate_has_another_version_of_the_agent_measured(pi):
    pi.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    pi.run()
    write(pi.matrix, {"state.json": json.dumps(pi.ledger | {"agents": {"pi": "0.1.0"}})})
    shell(printed(pi.cli("gate", pi.matrix, status=1), "trysquare run"))
    assert pi.ledger["agents"] == {"pi": pi.scenario["agent"]["version"]}


def test_a_page_that_is_stale_gives_a_command_that_measures_again(awkward):
    awkward.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    awkward.run()
    awkward.write({"rule.md": "Another RULE\n"})
    shell(printed(awkward.page(), "trysquare run"), awkward.root)
    assert awkward.paid == 3


@types("analysis/status.py:mixed_sandboxes")
def test_runs_from_another_sandbox_are_measured_again(awkward, follow):
    awkward.run()
    merged = awkward.configuration("rule") | {"isolation": "bwrap"}
    write(awkward.run_folder("rule"), {"configuration.json": json.dumps(merged)})
    follow(awkward.render(status=1), "trysquare run")
    assert awkward.paid == 3
    assert awkward.synthesis


@types("analysis/status.py:_cell_of_two_versions")
def test_a_cell_whose_runs_mix_two_versions_is_measured_again(awkward, follow):
    awkward.run("--repetitions", 2)
    for number, path in enumerate(awkward.run_folder("rule").parent.glob("*/configuration.json")):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"agent_version": f"1.{number}.0"}))
    refused = awkward.render("--repetitions", 2, status=1)
    assert '"rule": 1.0.0 and 1.1.0' in refused
    follow(refused, "trysquare run")
    assert awkward.paid == 4 + 2
    assert awkward.synthesis


@types("site/session_pages.py:_export")
def test_a_session_that_the_site_could_not_render_gets_its_page(awkward, monkeypatch):
    awkward.one_cell()
    awkward.run()
    (session,) = awkward.run_folder().glob("session/*.jsonl")
    session.write_text(pi_session("run", "Done."))
    write(awkward.matrix, {"state.json": json.dumps(awkward.ledger | {"agents": {"pi": Pi.default_version}})})
    monkeypatch.setattr(InstalledAgents, "find", lambda *_: None)
    shell(printed(awkward.page("session-*.html"), "trysquare render"), awkward.root)
    assert session.with_suffix(".html").exists()


@types("scenario/load.py:_with_suite_tasks", *["mining/mine.py:_say_what_is_next"] * 2)
def test_an_empty_suite_is_mined_and_then_measured(tmp_path, monkeypatch, provider, acme):
    monkeypatch.chdir(tmp_path)
    lab = Lab(tmp_path / "project")
    lab.path = lab.folder / "Ana's study.toml"
    history = make_minable(lab)
    history.commit("wip", fix("unguessable_name"))
    said = shell(printed(lab.run(status=1), "trysquare mine"))
    assert "2 runs to perform" in shell(printed(said, "trysquare run"))

    lab.scenario["agent"] = {"provider": "acme", "model": "m-1", "thinking": "off"}
    lab.save()
    (lab.folder / "mined/suite.toml").unlink()
    shell(printed(said, "trysquare mine"))
    assert provider.requests


@pytest.mark.slow
@types("tasks/__init__.py:_gate", "site/publish.py:_publish_command", "site/publish.py:publish")
@types("workspace/branch.py:around")
def test_doits_commands_work_from_the_folder_that_doit_was_started_in(tmp_path, monkeypatch):
    lab = Lab(tmp_path / "my project (2)")
    lab.scenario["verdict"] |= {"better": "higher", "margin": 0.2}
    lab.save()
    git(tmp_path, "init", "-q", "--bare", "remote.git")
    monkeypatch.chdir(lab.folder)

    shell(printed(shell("doit -f ../../dodo.py gate repetitions=2", status=1), "doit"))
    assert lab.paid == 4

    monkeypatch.chdir(lab.root)
    shell(printed(shell("doit publish", status=1), "git init"))
    monkeypatch.chdir(lab.folder)
    push = printed(shell("doit -f ../../dodo.py publish"), "doit")
    shell(printed(shell(push, status=1), "git remote").replace("URL", str(tmp_path / "remote.git")))
    assert "Pushed to origin" in shell(push)

    shutil.rmtree(lab.matrix)
    git(lab.root, "reflog", "expire", "--expire=all", "--all")  # Now a teammate might have published it.
    assert "No longer on the site: s_v1" in shell(printed(shell(push, status=1), "doit"))


@types("project/init.py:_write", *["project/init.py:_invite_to_rehearse"] * 3)
def test_a_new_project_in_another_folder_is_rehearsed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = tmp_path / "my project"
    make_repository(project, {".gitignore": "/site\n"})
    said = trysquare("init", "--demo", project)
    assert "/site" in shell(printed(said, "git check-ignore"), project)

    # What matters here is which dodo.py they reach. The demo's own is run by the tests of `init`.
    write(project, {"dodo.py": "def task_mine():\n    return {'actions': ['true']}\n"})
    commands = re.findall("`(cd [^`]*)`", said.output)
    assert [shell(command).output for command in commands] == [".  mine\n"] * 2


@types("project/init.py:write_from_history")
def test_a_new_project_in_another_folder_is_mined(tmp_path, monkeypatch):
    make_repository(tmp_path, {"README.md": "No test yet.\n"})
    monkeypatch.chdir(tmp_path)
    said = trysquare("init", "--from-history", "my studies")
    assert "history" in shell(printed(said, "trysquare mine"), status=1).output.partition("has no more")[0]


@types("project/init.py:invite_to_rehearse", "project/from_rules.py:_write_scenario")
def test_a_project_of_rules_in_another_folder_is_rehearsed_and_described(tmp_path, monkeypatch, pinned_pi):
    make_repository(tmp_path, {"AGENTS.md": "Be brief.\n"})
    monkeypatch.chdir(tmp_path)
    said = trysquare("init", "my studies", "--from-rules")
    assert "4 runs to perform" in shell(printed(said, "trysquare run") + " --dry-run")
    assert "A scripted model drafts no check" in shell(printed(said, "trysquare init"))


def test_an_empty_site_says_how_to_fill_it(lab):
    lab.doit("site")
    shell(printed(read_page(lab.root / "site/_build/html/index.html"), "doit"))
    assert lab.synthesis
