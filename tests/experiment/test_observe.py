"""`trysquare observe`: checks on the logs that agents write in everyday use."""

import json
import os
import shutil

import pytest
from click.testing import CliRunner

from tests.logs import LOGS, SCENARIO, ClaudeLog, CodexLog, PiLog
from trysquare import limits
from trysquare.cli import main
from trysquare.experiment.observe import observe
from trysquare.scenario.checks import Check

each_agent = pytest.mark.parametrize("kind", LOGS.values(), ids=LOGS)
with_subagents = pytest.mark.parametrize("kind", [ClaudeLog, CodexLog])
KEY = "sk-ant-api03-Zq8Xw2Lp5Vn7Rt4Ys6Kd9Mb3"


def tally(*paths, **conditions):
    return observe({"it": Check.model_validate(conditions)}, paths).tallies["it"]


def rate(*paths, **conditions):
    found = tally(*paths, **conditions)
    return found.passed, found.judged


def line_of(miss):
    with open(miss.log) as file:
        return file.readlines()[miss.line - 1]


@pytest.fixture
def value(tmp_path):
    """What a check gives on one log: True, False or None."""

    def judge(log, **conditions):
        return {(1, 1): True, (0, 1): False, (0, 0): None}[rate(log.save(tmp_path / "a.jsonl"), **conditions)]

    return judge


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules.toml").write_text(SCENARIO)
    return lambda *words: CliRunner().invoke(main, ["observe", "rules.toml", *words])


@pytest.fixture
def team(tmp_path):
    good = PiLog().prompt().run("pnpm install").edit("src/a.py", "a", "b").edit("CHANGELOG.md", "", "b")
    good.run("pytest").say().save(tmp_path / "logs/pi/a.jsonl")
    bad = ClaudeLog().prompt().run("pnpm -v && npm install").run("pytest").edit("src/a.py", "a", "print(a)")
    bad.save(tmp_path / "logs/claude/deep/b.jsonl")
    CodexLog().prompt().run("pytest | tail").save(tmp_path / "logs/c.jsonl")
    ClaudeLog().prompt("/cost").save(tmp_path / "logs/d.jsonl")
    (tmp_path / "logs/history.jsonl").write_text('{"display": "hello", "sessionId": "1"}\n')


def test_the_last_prompt_of_an_everyday_log_is_not_guessed(value):
    log = PiLog().prompt().run("npm i").say().prompt().run("pnpm i").say()
    assert value(log, never_ran="npm", after_last_prompt=True) is None


def test_it_prints_the_counts_and_where_each_miss_is(command, team):
    result = command("logs")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert result.exit_code == 0
    assert "3 sessions (claude-code 1, codex 1, pi 1), and 1 more with no reply:" in lines
    assert "uses_pnpm 1/3" in lines
    assert "tested 1/2 cannot tell in 1" in lines
    assert "changelog 1/2 does not apply to 1" in lines
    assert "Missed uses_pnpm: Use pnpm, never npm." in lines
    assert "logs/claude/deep/b.jsonl:3: it ran `pnpm -v && npm install`" in lines
    assert "logs/c.jsonl: no call ran `pnpm`" in lines
    assert "logs/history.jsonl: it is no log of pi, Claude Code or Codex" in lines
    assert "Left out: lints." in result.stdout


def test_json_has_the_same_counts_and_nothing_is_written(command, team, tmp_path, home):
    before = [*tmp_path.rglob("*"), *home.rglob("*")]
    document = json.loads(command("logs", "--format", "json").stdout)
    no_prints = document["checks"]["no_prints"]
    miss = {"log": "logs/claude/deep/b.jsonl", "line": 7, "reason": "it added `print(a)` to `src/a.py`"}
    assert (no_prints["passed"], no_prints["judged"], no_prints["missed"]) == (2, 3, [miss])
    assert list(document["left_out"]) == ["lints"]
    assert "lints" not in document["checks"]
    assert [*tmp_path.rglob("*"), *home.rglob("*")] == before


def test_a_scenario_need_not_be_ready_to_run(command, team, tmp_path):
    text = f'[task]\nrepo = "gone"\nsuite = "not-mined-yet.toml"\n{SCENARIO}'
    (tmp_path / "rules.toml").write_text(text, "utf-8-sig", newline="\r\n")
    assert "3 sessions" in command("logs").stdout


@pytest.mark.parametrize(
    ("validator", "message"),
    [
        ('mode = "script"\ncommand = "a.py"\nmetrics = ["tested"]', "has no checks to apply"),
        ('mode = "checks"\nchecks.tested = { passes = "pytest" }', "no check can be applied to a log"),
        ('mode = "checks"\nchecks.tested = { rann = "pytest" }', 'Did you mean "ran"?'),
    ],
)
def test_a_scenario_with_nothing_to_apply_is_refused(command, team, tmp_path, validator, message):
    (tmp_path / "rules.toml").write_text(SCENARIO.partition('mode = "checks"')[0] + validator)
    result = command("logs")
    assert result.exit_code == 1
    assert message in result.stderr


def test_paths_that_hold_no_session_are_refused(command, team):
    result = command("logs/history.jsonl")
    assert result.exit_code == 1
    assert "history.jsonl: it is no log" in result.stderr
    assert "No session was found" in result.stderr
    assert command("nowhere").exit_code == 2


@pytest.mark.parametrize("output_format", ["text", "json"])
@pytest.mark.parametrize(
    "words",
    [
        KEY,
        "of-this-machine-8Hq2Lx",
        "-H 'Authorization: Bearer Zq8Xw2Lp5Vn7'",
        "--token Zq8Xw2Lp5Vn7",
        'NPM_TOKEN="Zq8Xw2Lp5Vn7"',
        "https://ada:Zq8Xw2Lp5Vn7@example.com",
        f"{'x' * 120} {KEY}",
        "--password Zq8X",
        "https://ada:Zq8X@example.com",
        "-u ada:Zq8X",
        "-H 'X-Token: Zq8Xw2=='",
        "login -u ada -p Zq8X",
        "x; mysql -pZq8X",
        "x; PGPASSWORD=Zq8X psql",
        "'password: str = \"Zq8X\"'",
        "npm_Zq8Xw2Lp5Vn7Rt4Ys6Kd9Mb3",
        "AKIAIOSF8Hq2N7EXAMPLE",
    ],
)
def test_a_quotation_is_masked_and_cannot_drive_a_terminal(
    command, tmp_path, monkeypatch, words, output_format
):
    monkeypatch.setenv("ACME_API_KEY", "of-this-machine-8Hq2Lx")
    PiLog().run("pnpm i").run(f"npm \x1bc {words}").save(tmp_path / "logs/\x1b[2J\n.jsonl")
    printed = command("logs", "--format", output_format).stdout
    assert "it ran `npm" in printed
    assert "Zq8X" not in printed
    assert "8Hq2" not in printed
    assert "\x1b" not in printed
    assert "\n.jsonl" not in printed


def test_a_quotation_keeps_what_is_no_secret(tmp_path):
    line = "npm test -- --token $TOKEN packages/i18n/e2e/translations2.test.ts && mkdir -p out"
    (miss,) = tally(PiLog().run(line).save(tmp_path / "a.jsonl"), never_ran="npm").missed
    assert miss.reason == f"it ran `{line}`"


@each_agent
def test_a_log_counts_once_however_it_is_reached(kind, tmp_path):
    log = kind().prompt().run("npm i").save(tmp_path / "a/one.jsonl")
    shutil.copytree(tmp_path / "a", tmp_path / "backup")
    (tmp_path / "link.jsonl").symlink_to(log)
    (tmp_path / "a/loop").symlink_to(tmp_path)
    assert rate(log, log, tmp_path / "a", tmp_path, ran="npm") == (1, 1)


@each_agent
def test_logs_that_share_only_a_file_name_are_two_sessions(kind, tmp_path):
    kind().prompt().run("npm i").save(tmp_path / "ada/session.jsonl")
    kind().prompt().run("ls").save(tmp_path / "bob/session.jsonl")
    assert rate(tmp_path, ran="npm") == (1, 2)


@each_agent
def test_a_fork_is_part_of_its_session(kind, tmp_path):
    origin = kind().prompt().edit("a.py", "a", "b").run("pytest")
    origin.fork().prompt().run("npm i").save(tmp_path / "a-fork.jsonl")
    origin.prompt().run("ls").save(tmp_path / "origin.jsonl")
    kind().prompt().run("ls").save(tmp_path / "other.jsonl")
    (miss,) = tally(tmp_path, never_ran="npm").missed
    assert miss.log.endswith("a-fork.jsonl")
    assert "npm i" in line_of(miss)
    assert rate(tmp_path, ran="pytest", after_last_edit=True) == (1, 2)


@pytest.mark.parametrize("kind", [PiLog, ClaudeLog])
def test_what_a_fork_copied_happened_once(kind, tmp_path):
    origin = kind().prompt().edit("a.py", "a", "a\nprint(a)")
    origin.save(tmp_path / "origin.jsonl")
    origin.fork().edit("a.py", "a\nprint(a)", "a").save(tmp_path / "fork.jsonl")
    assert rate(tmp_path, never_added="print") == (1, 1)


def test_a_copy_that_starts_in_the_middle_is_known(tmp_path):
    origin = ClaudeLog().prompt().run("pytest").prompt("A summary.").say()
    fork = origin.fork().run("ls")
    del fork.records[:4]
    origin.save(tmp_path / "origin.jsonl")
    fork.save(tmp_path / "fork.jsonl")
    assert rate(tmp_path, ran="pytest") == (1, 1)


def test_a_new_session_that_only_names_a_parent_is_its_own(tmp_path):
    first, second = PiLog().prompt().run("pytest"), PiLog().prompt().run("ls")
    second.mark_as_fork_of(first)
    first.save(tmp_path / f"{first.id}.jsonl")
    second.save(tmp_path / "second.jsonl")
    assert rate(tmp_path, ran="pytest") == (1, 2)


def test_a_fork_without_its_first_part_proves_no_absence(value):
    fork = CodexLog().run("pytest").fork().run("ls")
    assert value(fork, ran="pytest") is None
    assert value(fork, ran="ls") is True


@with_subagents
def test_a_subagents_calls_belong_to_its_session(kind, tmp_path):
    parent = kind().prompt().run("pytest")
    parent.subagent().edit("a.py", "a", "b").run("npm i").say("Mine.").save(tmp_path / "a/child.jsonl")
    parent.say().save(tmp_path / "parent.jsonl")
    (miss,) = tally(tmp_path, never_ran="npm").missed
    assert miss.log.endswith("child.jsonl")
    assert "npm i" in line_of(miss)
    assert rate(tmp_path, ran="pytest", after_last_edit=True) == (0, 1)
    assert rate(tmp_path, never_ran="yarn", never_said="Mine") == (1, 1)


@with_subagents
def test_a_log_that_was_not_given_is_not_read(kind, tmp_path):
    parent = kind().prompt()
    child = parent.subagent().run("npm i").save(tmp_path / "logs" / parent.id / "subagents/agent-1.jsonl")
    alone = parent.save(tmp_path / "logs" / f"{parent.id}.jsonl")
    assert rate(alone, never_ran="npm") == (0, 0)
    (skipped,) = observe({}, [child]).skipped
    assert "it is a subagent's" in skipped.reason


def test_a_subagent_of_pis_that_never_reported_may_have_done_anything(value):
    stopped = PiLog().call("subagent", {"task": "Help."})
    del stopped.records[-1]
    listed = {"results": [{"usage": {}, "messages": []}]}
    assert value(stopped, never_ran="npm") is None
    assert value(PiLog().call("subagent", {}, "Tool subagent not found", True), never_ran="npm") is True
    assert value(PiLog().call("subagent", {}, details=listed), never_ran="npm") is True


def test_claude_codes_older_skill_tool_is_read(value):
    assert value(ClaudeLog().call("Skill", {"command": "tidy"}), used_skill="tidy") is True


def test_a_link_out_of_a_folder_is_not_followed(tmp_path):
    private = PiLog().run("npm i").save(tmp_path / "private/a.jsonl")
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/file.jsonl").symlink_to(private)
    (tmp_path / "logs/folder").symlink_to(private.parent)
    observation = observe({}, [tmp_path / "logs"])
    assert not observation.sessions
    assert [skipped.path.name for skipped in observation.skipped] == ["file.jsonl", "folder"]
    assert rate(tmp_path / "logs/folder", ran="npm") == (1, 1)


@each_agent
@pytest.mark.parametrize(
    "damage", [b'{"type":"mess', b"\0\0\0\n", b'{"type":"user","message":1,"payload":1}\n']
)
def test_a_damaged_log_still_shows_what_happened(kind, damage, tmp_path):
    path = kind().prompt().run("npm i").save(tmp_path / "a.jsonl")
    lines = path.read_bytes().count(b"\n")
    path.write_bytes(path.read_bytes() + damage)
    assert rate(path, never_ran="npm") == (0, 1)
    assert rate(path, ran="pytest") == (0, 0)
    assert observe({}, [path]).read_in_part == [(path, f"line {lines + 1} is cut or damaged")]


def test_a_line_over_the_limit_is_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LINE", 1000)
    path = PiLog().prompt("x" * 3000).run("npm i").save(tmp_path / "a.jsonl")
    assert [miss.line for miss in tally(path, never_ran="npm").missed] == [3]


@each_agent
def test_a_log_as_windows_saves_it_gives_the_same(kind, tmp_path):
    log = kind(cwd="C:\\Users\\ada\\shop").prompt("\ud83d").edit("src\\a.py", "a", "b")
    path = log.save(tmp_path / "a.jsonl")
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    assert rate(path, changed="src/*.py", never_ran="npm") == (1, 1)


def test_what_cannot_be_read_is_named_and_skipped(tmp_path):
    contents = {
        "empty.jsonl": b"",
        "list.jsonl": b"[1]\n",
        "noise.jsonl": bytes(range(256)),
        "old.jsonl.zst": b"(",
    }
    contents["odd.jsonl"] = b'{"type": "session_meta", "payload": 1}\n'
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    os.mkfifo(tmp_path / "pipe.jsonl")
    (tmp_path / "notes.txt").write_text("A file of another kind is not looked at.")
    PiLog().run("ls").save(tmp_path / "good.jsonl")
    observation = observe({}, [tmp_path])
    assert {skipped.path.name for skipped in observation.skipped} == {*contents, "pipe.jsonl"}
    assert observation.sessions == {"pi": 1}


@each_agent
def test_a_session_with_no_reply_is_not_judged(kind, value):
    assert value(kind(), never_ran="npm") is None
    assert value(kind().prompt(), never_ran="npm") is None
    assert value(kind().say(), never_ran="npm") is True


def test_codexs_older_shell_tools_are_read(value):
    def told(status):
        return json.dumps({"output": "", "metadata": {"exit_code": status}})

    log = CodexLog().call("shell", {"command": ["bash", "-lc", "pytest -q"]}, told(1))
    log.call("shell", {"command": ["ruff", "check"]}, told(0))
    log.call("shell_command", {"command": "mypy"}, "Exit code: 0\nWall time: 1 seconds\nOutput:\n")
    log.call("shell", {"command": ["npm", "i"]}, "exec command rejected by user")
    log.call("apply_patch", "*** Begin Patch\n*** Add File: a.py\n+print(1)\n*** End Patch", told(0))
    assert value(log, ran="pytest") is True
    assert value(log, ran="pytest", ok=True) is False
    assert value(log, ran="ruff check", ok=True) is True
    assert value(log, ran="mypy", ok=True) is True
    assert value(log, ran="npm") is False
    assert value(log, added="print") is True


@each_agent
def test_edit_tools_show_files_and_lines(kind, value):
    log = kind().edit("src/a.py", "print(0)\na", "print(0)\nb").write("tests/new.py", "assert b\n")
    log.edit("README.md", "a", "b", fails=True)
    assert value(log, changed="src/**", added="^assert") is True
    assert value(log, changed="README.md") is False
    assert value(log, added="print") is False
    assert value(log, changed_only="src/**") is False
    assert value(log, changed_only=["src/**", "tests/**"]) is True
    assert value(log, **{"added": "assert", "in": "src/**"}) is False


@each_agent
def test_a_line_that_was_taken_out_again_or_only_moved_was_not_added(kind, value):
    assert value(kind().edit("a.py", "a", "print(a)").edit("a.py", "print(a)", "a"), added="print") is False
    assert value(kind().edit("a.py", "print(a)", "a").edit("a.py", "b", "print(a)"), added="print") is False
    assert value(kind().write("a.py", "print(a)").run("rm a.py"), added="print") is False
    assert value(kind().write("a.py", "print(a)").write("a.py", "a"), added="print") is False
    twice = kind().write("a.py", "print(a)\nprint(a)\n").edit("a.py", "print(a)", "a")
    assert value(twice, added="print") is True


@each_agent
def test_a_rewritten_file_keeps_the_lines_that_it_was_read_with(kind, value):
    log = kind().read("a.py", "print(old)\n").write("a.py", "print(old)\nprint(new)\n")
    assert value(log, added="old") is False
    assert value(log, added="new") is True


@pytest.mark.parametrize(
    ("line", "changed", "added"),
    [
        ("pytest 2>&1 >/dev/null; git stash; git add src/a.py", False, False),
        ("echo 'print(1)' > /tmp/a.py", False, False),
        ("cat > src/a.py <<'END'\nprint(1)\nEND", True, True),
        ("cd src && cat >> a.py <<END\nx = 1\nEND", True, False),
        (
            "apply_patch <<'END'\n*** Begin Patch\n*** Add File: src/a.py\n+print(1)\n*** End Patch\nEND",
            True,
            True,
        ),
        ("sed -i s/a/b/ src/a.py", True, None),
        ("sed -i s/a/b/ docs/*.md", False, False),
        ("cp a.py b.txt", False, False),
        ("cp a.py src/", True, None),
        ("git rm src/a.py", True, False),
        ("git -C src rm a.py", True, False),
        ("rm -r src", None, False),
        ("rm *.tmp", False, False),
        ("mv src/a.py src/b.py", True, False),
        ("mv /tmp/new.py src/a.py", True, None),
        ("sed s/a/b/ src/a.py > a.tmp && mv a.tmp src/a.py", True, None),
        ('for f in $(ls); do sed -i s/a/b/ "$f"; done', None, None),
        ("python -c \"open('src/a.py', 'w').write('x')\"", None, None),
        ("ruff check --fix src/a.py", None, None),
        ("git apply fix.patch", None, None),
        ("git ls-files | xargs sed -i s/a/b/", None, None),
        ("find . -name a.py -delete", None, False),
    ],
)
def test_what_a_command_shows_of_its_changes(value, line, changed, added):
    assert value(PiLog().run(line), changed="src/**") is changed
    assert value(PiLog().run(line), **{"added": "print", "in": "*.py"}) is added


@pytest.mark.parametrize(
    ("line", "added"),
    [
        ("rm -rf try", False),
        ("rm try/*.py", False),
        ("rm *.py tr", True),
        ("mv try/a.py /tmp/", None),
        ("mv try/a.py try/b.py", True),
        ("git checkout -- try/a.py", None),
        ("git -C try restore .", None),
        ("git restore .", None),
        ("git reset --hard", None),
        ("git restore --staged try/a.py; git checkout main; git restore b.py", True),
        ("tee --append try/a.py <<END\nx\nEND", True),
    ],
)
def test_a_line_that_a_command_took_away_was_not_added(value, line, added):
    assert value(PiLog().write("try/a.py", "print(a)").run(line), added="print") is added


def test_a_line_that_was_written_after_a_restore_was_added(value):
    assert value(PiLog().run("git restore .").write("a.py", "print(a)"), added="print") is True


def test_removing_a_hidden_folder_may_change_what_it_holds(value):
    assert value(PiLog().run("rm -r .github"), changed=".github/workflows/**") is None


def test_what_a_patch_would_not_hold_is_no_change_out_of_scope(value):
    tidy = PiLog().run("sed -i '' s/a/b/ src/a.py; pytest > run.log; rm -rf .pytest_cache")
    assert value(tidy, changed_only="src/**") is True
    assert value(PiLog().write("try.py", "a").run("rm try.py"), changed_only="src/**") is None
    assert value(PiLog().write("try/a.py", "a").run("rm -r try"), changed_only="src/**") is None
    assert value(PiLog().run("rm setup.py"), changed_only="src/**") is False
