"""A check's conditions, judged as values on made-up calls and on real git's patches."""

import pytest

from tests.lab import git, make_repository, write
from trysquare.agents.transcript import Message, ToolUse, Transcript
from trysquare.analysis.checks import NOT_APPLICABLE, Evidence, Finding, Place, judge_check
from trysquare.archive.runs import deleted_in
from trysquare.assay.activity import Activity
from trysquare.errors import Refusal
from trysquare.scenario.checks import Check
from trysquare.scenario.tables import parse_table


def check(text):
    return parse_table(text.replace("; ", "\n"), "s.toml", Check)


def sh(line, **more):
    return ToolUse("bash", {}, shell=line, **more)


def failing(line, result=""):
    return sh(line, failed=True, result=result)


def edit(path="app.py", **more):
    return ToolUse("edit", {}, writes=(path,), **more)


def read(path, **more):
    return ToolUse("read", {}, writes=(), reads=(path,), **more)


def session(*events, is_whole=True, **more):
    events = [sh(event) if isinstance(event, str) else event for event in events]
    return Activity(Transcript(events=events, cwd="/repo", **more), is_whole)


def judged(text, *events):
    return judge_check(check(text), Evidence(session(*events)))


def test_a_try_makes_a_check_apply_so_that_a_broken_ban_is_not_left_unjudged():
    tried = failing("npm ci", "bash: line 1: npm: command not found")
    assert judged('never_ran = "npm"\nwhen = { ran = ["pnpm", "npm"] }', tried).value is False


def test_to_try_a_missing_program_breaks_a_ban_and_is_not_called_running_it():
    finding = judged('never_ran = "npm"', failing("npm ci", "bash: line 1: npm: command not found"))
    assert finding.value is False
    assert finding.reason == "call 1 tried `npm ci` (`npm` was not found)"


@pytest.mark.parametrize(
    ("wanted", "call", "ran"),
    [
        ("npm", failing("make && npm ci", "bash: line 1: npm: command not found"), False),
        ("npm", failing("make && npm ci", "zsh:1: command not found: npm"), False),
        ("uv", failing("uv run pytest", "error: Failed to spawn: `pytest`"), True),
        ("uv run pytest", failing("uv run pytest", "error: Failed to spawn: `pytest`"), False),
        ("pytest", failing("env uv run pytest", "env: 'uv': No such file"), False),
        ("pytest", failing("python -m pytest", "/usr/bin/python: No module named pytest"), False),
        ("pytest", sh("pytest; python -m pytest", result="bash: pytest: command not found"), True),
        ("pytest", failing("pytest; python -m pytest", "bash: pytest: command not found"), None),
    ],
)
def test_a_command_that_was_not_found_was_tried_and_did_not_run(wanted, call, ran):
    assert judged(f'ran = "{wanted}"', call).value is ran
    assert judged(f'never_ran = "{wanted}"', call).value is False


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('never_run = "npm"', 'never_run: unknown key. Did you mean "never_ran"?'),
        ('added = "a"; in_ = "*.py"', 'Did you mean "in"?'),
        ('ran = "a"; when = { rule = "b" }', "when.rule: unknown key"),
        ("added = 'print('", "added: not a regular expression (missing )"),
        ("ran = ['a', { regex = '*b' }]", "ran[2].regex: not a regular expression"),
        ('said = "\\bsorry"', "in single quotes"),
        ("said = '[[:space:]]'", "write \\s"),
        ('never_ran = "a"; ok = true', "`ok` says more about `ran`"),
        ('read = "a"; after_last_edit = true', "`after_last_edit` says more about `ran`"),
        ('ran = "a"; ok = false', "Leave the key out"),
        ('changed = "a"; in = "*.py"', "`in` names the files for `added`"),
        ('rule = "Be kind."', "at least one condition"),
        ('ran = "a"; when = {}', "when: expected at least one condition"),
        ("never_ran = []", "at least 1 item"),
        ('never_ran = " "', "expected some text"),
        ('ran = "make && make test"', "the first words of one command"),
        ('never_ran = "git push*"', "{ regex = '...' }"),
        ('never_ran = "--no-verify"', "{ regex = '...' }"),
        ('ran = "echo \'a"', "a quote is not closed"),
        ('changed_only = ["src", "!src/gen"]', 'cannot start with "!"'),
        ('changed = "*.{js,ts}"', "Use a list"),
        ('never_read = "~/.ssh"', "inside the repository"),
    ],
)
def test_a_check_that_could_not_mean_what_it_says_is_refused(text, said):
    with pytest.raises(Refusal) as refusal:
        check(text)
    assert said in str(refusal.value)


def test_a_check_tells_what_it_needs():
    assert check('read = ["a", "b"]; when = { never_read = "c" }').named_by("read", "never_read") == [
        "c",
        "a",
        "b",
    ]
    assert check('passes = "a"; when = { passes = "b" }').commands == ["b", "a"]


@pytest.mark.parametrize(
    ("wanted", "call", "value"),
    [
        ('"npm"', "pnpm install; echo npm; grep npm x; command -v npm", False),
        ('"npm"', "echo $HOME `pwd`", False),
        ('"npm"', "n'p'm ci", True),
        ('"npm"', "$CMD install", None),
        ('"npm"', 'eval "$(cat steps)"', None),
        ('"npm"', "cat steps | sh", None),
        ('"npm"', "uv run $TOOL", None),
        ('"npm"', "$VENV/bin/pip list", False),
        ('"npm"', "$CMD; npm ci", True),
        ('"npm"', "case $1 in a) npm ci;; esac", None),
        ('"npm"', "ls !(a); npm ci", None),
        ('"npm"', failing("npm ci; echo 'a", "bash: -c: line 1: unexpected EOF while looking"), False),
        ('"npm"', failing("npm ci\necho 'a", "bash: -c: line 2: unexpected EOF while looking"), True),
        ('"npm"', sh("npm ci", started=False, failed=True), False),
        ('"npm"', sh("npm ci", started=None), None),
        ('"npm"', sh("cd web && npm run dev", has_status=False), True),
        ('"npm"', sh("make; npm ci", has_status=False), None),
        ('"npm"', "make && npm ci", True),
        ('"npm"', failing("make && npm ci"), None),
        ('"npm"', failing("cd web && npm ci"), True),
        ('"npm"', failing("cd web && npm ci", "/bin/bash: line 1: cd: web: No such file or directory"), None),
        ('"npm"', failing("cd web 2>/dev/null && npm ci"), None),
        ('"npm"', failing("cat a && npm ci", "cat: a: No such file or directory"), None),
        ('"npm"', failing("cd web && npm ci; cat a", "cat: a: No such file or directory"), True),
        ('"npm"', "pnpm i || npm i", None),
        ('"npm"', failing("pnpm i || npm i"), True),
        ('"git push"', "git -C sub push -f", True),
        ('"git push"', "git stash push; git pushd; git", False),
        ('"git push"', "git $ACTION", None),
        ('"git push"', "git add $FILE", False),
        ('"pnpm lint"', "pnpm --filter web run lint", True),
        ('"uv run pytest"', "timeout 9 uv run pytest -q", True),
        ('"uv run pytest"', "uv run --frozen pytest", True),
        ('"uv run pytest"', "pytest", False),
        ('"python"', ".venv/bin/python3.12 x.py", True),
        ('"python -m pytest"', "python3 -m pytest", True),
        ('"pytest"', "python x.py -m pytest; pip install pytest; uv run --with pytest ruff", False),
        ('"pytest"', "python -B -mpytest -q", True),
        ('"pytest"', "uv tool run pytest", True),
        ('"pytest"', "python -Bm pytest", True),
        ('"pytest"', "timeout -v 60 pytest", True),
        ('"make test"', "make -j 4 test", True),
        ('"make test"', "make -j test", True),
        ('"docker compose up"', "docker compose -f ci.yml up -d", True),
        ('"cargo test"', "cargo +nightly test", True),
        ('"prettier"', "npx -y prettier@3 .", True),
        ('"vitest"', "pnpm vitest run", True),
        ('"rm"', "pnpm rm left-pad", False),
        ('"rm"', "find . -name x -exec rm {} \\;", True),
        ('"./ci/lint.sh"', "ci/lint.sh", True),
        ('"./ci/lint.sh"', "bash ci/lint.sh", True),
        ("{ regex = '^python ' }", "uv run python x.py; echo python x", False),
        ("{ regex = '^python ' }", "cd a && PYTHONPATH='. b' python x.py", True),
        ("{ regex = 'commit.*--no-verify' }", "git commit -m 'a b' --no-verify", True),
        ("{ regex = 'pip3? |conda ' }", "conda list", True),
        ('["yarn", { regex = "^npm" }]', "npm ci", True),
    ],
)
def test_ran_and_its_opposite(wanted, call, value):
    assert judged(f"ran = {wanted}", call).value is value
    assert judged(f"never_ran = {wanted}", call).value is (None if value is None else not value)


@pytest.mark.parametrize(
    ("calls", "value"),
    [
        (["pytest"], True),
        ([failing("pytest")], False),
        ([failing("pytest"), "pytest"], True),
        (["pytest | tail"], None),
        ([failing("pytest"), "pytest | tail"], None),
        (["pytest; echo done"], None),
        (["pytest || true"], None),
        (["pytest &"], None),
        ([sh("pytest", has_status=False)], None),
        (["set -euo pipefail; pytest | tail"], True),
        (["pytest && ruff check"], True),
        ([failing("pytest && ruff check")], None),
        ([failing("cd a && pytest && echo done")], False),
        (["! pytest"], False),
        (["ls"], False),
    ],
)
def test_ok_is_judged_only_where_the_status_is_the_commands(calls, value):
    assert judged('ran = "pytest"; ok = true', *calls).value is value


@pytest.mark.parametrize(
    ("calls", "value"),
    [
        ([edit(), "pytest"], True),
        (["pytest", edit()], False),
        (["pytest", edit(), failing("pytest")], False),
        (["pytest", edit(), "pytest | tail"], None),
        (["pytest", edit(failed=True), edit("/tmp/notes.md"), edit(started=False)], True),
        (["pytest", edit(started=None)], None),
        (["sed -i s/a/b/ app.py && pytest > out.txt"], True),
        (["pytest && sed -i s/a/b/ app.py"], False),
        (["pytest", "apply_patch <<'EOF'\n*** Update File: app.py\nEOF"], False),
        (["pytest", "rm -rf .pytest_cache src/__pycache__; git diff > /dev/null; git commit -am x"], True),
        (["pytest", "python - <<EOF\nPath('app.py').write_text('')\nEOF"], None),
        (["git stash", "pytest", "git stash pop"], None),
        (["pytest", ToolUse("mcp__files__put", {})], None),
        (["set -o pipefail; pytest 2>&1 | tee out.txt"], True),
        (["(pytest) > out.txt"], True),
        (["pytest && echo a | tee app.py"], False),
        (["pytest", "git apply fix.patch"], None),
        (["pytest", "patch -p1 < fix.patch"], None),
        (["pytest", "git apply --check fix.patch; git rm --cached a; git checkout -b fix"], True),
        (["pytest", "git checkout app.py"], None),
        (["pytest", "git -C . pull"], None),
        (["pytest", "git -C /repo --no-pager mv app.py main.py"], False),
        (["pytest", "git -C /other rm app.py"], True),
        (["pytest", "git merge-base a b; git stash list"], True),
        (["pytest", "pushd /tmp; popd; sed -i s/a/b/ app.py"], False),
        (["pytest", "cd /tmp; cd -; sed -i s/a/b/ app.py"], False),
        (["pytest", "grep -l a * | xargs sed -i s/a/b/"], None),
        (["pytest", "find . -name '*.py' -exec sed -i s/a/b/ {} +"], None),
        (["pytest", "sed -i '' -e s/a/b/ -e s/c/d/ /tmp/a; truncate -s 0 /tmp/a; cp -t /tmp a"], True),
        (["pytest", "sed -i '' s/a/b/ /tmp/a; perl -Mstrict -e 1 app.py; rm .coverage"], True),
        (["pytest", "ls | xargs -I % mv % %.old"], None),
        (["pytest", "rm app.py"], False),
        ([edit("try.py"), "pytest", "rm try.py"], None),
    ],
)
def test_after_last_edit_holds_for_the_same_command_as_ok(calls, value):
    assert judged('ran = "pytest"; ok = true; after_last_edit = true', *calls).value is value


@pytest.mark.parametrize(
    ("line", "deleted", "value"),
    [
        ("rm -rf try.py build 2>/dev/null", ["src/old.py"], True),
        ("rm src/old.py", ["src/old.py"], False),
        ("rm -r src", ["src/old.py"], False),
        ("git rm src/*.py", ["src/old.py"], False),
        ("find . -name __pycache__ -exec rm -r {} +", [], True),
        ("find . -name old.py -delete", ["src/old.py"], None),
    ],
)
def test_removing_what_the_run_did_not_start_with_is_no_edit(line, deleted, value):
    activity = Activity(Transcript(events=[sh("pytest"), sh(line)]), deleted=deleted)
    assert judge_check(check('ran = "pytest"; after_last_edit = true'), Evidence(activity)).value is value


@pytest.mark.parametrize(
    ("call", "value"),
    [
        (read("/repo/docs/style.md"), True),
        (read("docs/style.md", failed=True), False),
        (read("docs/style.md", failed=True, started=None), False),
        (read("/elsewhere/docs/style.md"), False),
        (read("docs/style.md", started=None), None),
        ("cd docs && sed -n 1,80p style.md", True),
        (sh("cat style.md", folder="/repo/docs"), True),
        ("(cd docs); cat style.md; grep a docs/style.md", False),
        (failing("cat docs/style.md"), False),
        (sh("cat docs/style.md; ls", result="cat: docs/style.md: Permission denied"), False),
        (failing("cat docs/style.md gone", "cat: gone: No such file or directory"), True),
        ("cat docs/style.md 2>/dev/null | head", False),
        (sh("cat docs/style.md 2>/dev/null; ls", result="app.py"), None),
        ("cat docs/*.md", None),
        ("git ls-files | xargs cat", None),
        ("cd src; cd -; cat docs/style.md", True),
        ("cat src/*.py", False),
        ("for f in $(ls); do cat $f; done", None),
    ],
)
def test_a_read_that_failed_is_no_read(call, value):
    assert judged('read = "docs/style.md"', call).value is value


@pytest.mark.parametrize(
    ("glob", "line", "value"),
    [
        ("secrets/**", "cat */key.txt", None),
        ("secrets", "cat sec*/key.txt", None),
        ("*.pem", "cat keys/server*", None),
        ("src/**.py", "cat src/*/a*", None),
        ("tests/**", "cat $DIR/a.py", None),
        (".env", "cat .e*", None),
        (".env", "cat ./$NAME", None),
        (".env", "cat * src/*", False),
        ("README.md", "cat */*.py $DIR/a.py", False),
        ("secrets/a.txt", "cat docs/*.txt", False),
        ("test_*.py", "cat main*", False),
    ],
)
def test_a_wildcard_leaves_a_doubt_only_if_it_could_stand_for_the_file(glob, line, value):
    assert judged(f'read = "{glob}"', line).value is value


@pytest.mark.parametrize(
    ("call", "value"),
    [
        (sh("cat ~/shop/.env"), True),
        (sh("cd ~/shop && cat .env"), True),
        (sh('cat "$HOME/shop/.env"'), True),
        (read("~/shop/.env"), True),
        (sh("cat ~/.env ~/shopping/.env ~bob/shop/.env"), False),
    ],
)
@pytest.mark.parametrize("home", ["/home/ada", "/Users/ada", "/root"])
def test_a_path_from_the_home_folder_may_lead_into_the_tree(home, call, value):
    activity = Activity(Transcript(events=[call], cwd=f"{home}/shop"))
    assert judge_check(check('read = ".env"'), Evidence(activity)).value is value


SKILL = "/home/me/.agents/skills/tidy/SKILL.md"


@pytest.mark.parametrize(
    ("event", "value"),
    [
        (read(SKILL), True),
        (read(SKILL, failed=True), False),
        (read(SKILL.replace("tidy", "untidy")), False),
        (sh(f"cat {SKILL} | head", result=f"cat: {SKILL}: Permission denied"), False),
        (sh(f"cat {SKILL}", started=False, failed=True), False),
        (f"git status && cat {SKILL}; ls", None),
        (sh(f"git status && cat {SKILL}; ls", result="---\nname: tidy\n---"), True),
        (sh("cat .agents/skills/*/SKILL.md", result="---\nname: tidy\n---"), True),
        (sh("cat .agents/skills/*/SKILL.md", result="---\nname: other\n---"), False),
        (sh("find . -name SKILL.md | xargs cat", result="---\nname: tidy\n---"), True),
        (ToolUse("Skill", {}, skill="team:tidy"), True),
        (ToolUse("Skill", {}, skill="tidy", failed=True), False),
        (Message("user", '<skill name="tidy">'), True),
        (Message("assistant", '<skill name="tidy">'), False),
    ],
)
def test_a_skill_is_used_once_its_instructions_reach_the_model(event, value):
    assert judged('used_skill = "tidy"', event).value is value


def test_tools_and_messages():
    events = [ToolUse("mcp__docs__search", {}), ToolUse("WebFetch", {}, started=False)]
    events += [
        ToolUse("exec_command", {}, shell="ls"),
        Message("thinking", "Sorry"),
        Message("user", "Sorry"),
    ]
    events.append(Message("assistant", "Done.\nSummary: none"))
    assert judged('used_tool = "search"', *events).value is True
    assert judged('used_tool = "mcp__docs__*"', *events).value is True
    assert judged('used_tool = "Bash"', *events).value is True
    assert judged('used_tool = "WebFetch"', *events).value is False
    assert judged('never_said = "Sorry"', *events).value is True
    assert judged('said = "^Summary"', *events) == Finding(True, "it said `Summary: none`", Place(event=5))


@pytest.mark.parametrize(
    "text", ['ran = "a"', 'never_ran = "a"', 'read = "a"', 'used_skill = "a"', 'used_tool = "a"']
)
def test_an_absence_proves_nothing_in_a_session_that_lacks_calls(text):
    assert judge_check(check(text), Evidence()).value is None
    assert judge_check(check(text), Evidence(session(lists_tools=False))).value is None
    assert judge_check(check(text), Evidence(session("ls", is_whole=False))).value is None
    assert judged(text, ToolUse("subagent", {}, hides_calls=True)).value is None
    assert judged(text).value is text.startswith("never")


def test_what_a_cut_session_does_show_is_judged_unless_it_must_be_last():
    evidence = Evidence(session("pytest", is_whole=False))
    assert judge_check(check('never_ran = "pytest"'), evidence).value is False
    assert judge_check(check('ran = "pytest"; after_last_edit = true'), evidence).value is None


def test_the_reason_quotes_the_call_that_decided():
    events = [Message("user", "Go."), "pnpm i", Message("assistant", "Hm."), "cd web && npm ci", edit()]
    assert judged('ran = "pnpm"; never_ran = ["npm", "yarn"]', *events) == Finding(
        False, "call 2 ran `cd web && npm ci`", Place(call=2, event=3)
    )
    assert judged('ran = "pnpm"; after_last_edit = true', *events).reason == (
        "call 1 ran `pnpm i`, but then call 3 changed `app.py`"
    )
    assert judged('ran = ["yarn", "bun"]', *events) == Finding(False, "no call ran `yarn` or `bun`")


def test_a_secret_is_masked_before_its_line_is_cut():
    secret = "sk-" + "s3cr3t" * 9
    evidence = Evidence(
        session(f"curl {'x' * 130} {secret}"), mask=lambda text: text.replace(secret, "MASKED")
    )
    assert judge_check(check('ran = "curl"'), evidence).reason.endswith("x MASKED`")


def test_conditions_combine():
    evidence = Evidence(session("$CMD", "ls"), b"", {"lint": Finding(False, "it exited with 1")})
    assert judge_check(check('ran = "npm"; changed = "a"'), evidence).value is False
    assert judge_check(check('ran = "npm"; never_changed = "a"'), evidence).value is None
    assert judge_check(check('ran = "ls"; passes = "lint"'), evidence) == Finding(False, "it exited with 1")
    assert judge_check(check('ran = "ls"; when = { ran = "ls" }'), evidence).value is True
    inapplicable = judge_check(check('ran = "ls"; when = { changed = "a" }'), evidence)
    assert inapplicable.value is None
    assert inapplicable.reason.startswith(NOT_APPLICABLE)
    doubtful = judge_check(check('ran = "ls"; when = { ran = "npm" }'), evidence)
    assert doubtful.value is None
    assert not doubtful.reason.startswith(NOT_APPLICABLE)


@pytest.fixture(scope="module")
def patched(tmp_path_factory):
    tree = tmp_path_factory.mktemp("tree")
    old = "".join(f"old{number}\n" for number in range(20))
    make_repository(tree, {"src/app.py": f"{old}print(0)", "gone.py": "print(1)\n"})
    (tree / "gone.py").unlink()
    new = old.replace("old15\n", "old15\n++ counted\n")
    write(
        tree, {"src/app.py": f"{new}print(0)\nlast\n", "docs/é b.md": "a\r\nprint(2)\r\n", "logo.png": "\0"}
    )
    git(tree, "add", "-A")
    git(tree, "diff", "--cached", "--binary", "--no-renames", "--output=.git/patch")
    return Evidence(patch=(tree / ".git/patch").read_bytes())


@pytest.mark.parametrize(
    ("text", "value", "place"),
    [
        ('changed = "src/**"', True, Place(path="src/app.py")),
        ('never_changed = "gone.py"', False, Place(path="gone.py")),
        ('changed = "CHANGELOG.md"', False, None),
        ('changed_only = ["*.py", "*.png"]', False, Place(path="docs/é b.md")),
        ('changed_only = ["*.py", "*.png", "docs"]', True, None),
        ("never_added = 'print\\('; in = '*.py'", True, None),
        ("never_added = '^print\\(\\d\\)$'", False, Place(path="docs/é b.md", line=2)),
        ("added = '^\\+\\+ '", True, Place(path="src/app.py", line=17)),
        ("added = ['old', 'last']", True, Place(path="src/app.py", line=23)),
        ("added = 'app'", False, None),
        ("added = 'a'; in = '*.png'", None, Place(path="logo.png")),
    ],
)
def test_conditions_on_the_patch(patched, text, value, place):
    finding = judge_check(check(text), patched)
    assert finding.value is value
    assert finding.place == place


def test_a_file_that_was_moved_adds_only_its_new_lines(tmp_path):
    make_repository(tmp_path, {"old.py": "a\nprint(old)\nb\n", "gone.py": "c\nd\ne\nprint(gone)\n"})
    git(tmp_path, "rm", "old.py", "gone.py")
    write(tmp_path, {"new.py": "a\nprint(old)\nb\nprint(new)\n", "other.py": "print(gone)\n"})
    git(tmp_path, "add", "-A")
    git(tmp_path, "diff", "--cached", "--no-renames", "--output=.git/patch")
    evidence = Evidence(patch=(tmp_path / ".git/patch").read_bytes())
    assert deleted_in(evidence.patch) == ["gone.py", "old.py"]
    assert judge_check(check("added = 'old'"), evidence).value is False
    assert judge_check(check("added = 'new'"), evidence).place == Place(path="new.py", line=4)
    assert judge_check(check("added = 'gone'"), evidence).value is True


FOLLOW_UP = Message("user", "Go on.")


@pytest.mark.parametrize(
    ("text", "value", "call"),
    [
        ('ran = "pnpm"', False, None),
        ('never_ran = "npm"', False, 3),
        ('never_read = "a.md"', True, None),
        ('said = "Hello"', False, None),
        ('said = "Bye"', True, None),
    ],
)
def test_after_the_last_prompt_only_its_turn_counts_and_calls_keep_their_numbers(text, value, call):
    first = ["pnpm i", read("a.md"), Message("assistant", "Hello")]
    activity = session(*first, FOLLOW_UP, "npm i", Message("assistant", "Bye"), prompt_starts=[0, 3])
    finding = judge_check(check(f"{text}; after_last_prompt = true"), Evidence(activity))
    assert finding.value is value
    assert (finding.place and finding.place.call) == call


@pytest.mark.parametrize(
    ("activity", "value"),
    [
        (session("ls"), True),
        (session("ls", prompt_starts=[0], unsent=1), None),
        (session("ls", FOLLOW_UP, prompt_starts=[0, 1]), None),
    ],
)
def test_no_rule_held_after_a_last_prompt_that_was_never_answered(activity, value):
    assert (
        judge_check(check('never_ran = "npm"; after_last_prompt = true'), Evidence(activity)).value is value
    )


def test_after_the_last_prompt_cannot_narrow_the_patch():
    with pytest.raises(Refusal, match="`never_added` judges the tree as the whole run left it"):
        check('never_added = "print"; after_last_prompt = true')
