"""`ran` and `ok` against real bash, on generated command lines whose programs are stubs that keep a log."""

import random
import shlex
import subprocess
from collections import Counter

import pytest

from trysquare.agents.transcript import ToolUse, Transcript
from trysquare.analysis.checks import Evidence, judge_check
from trysquare.assay.activity import Activity
from trysquare.scenario.checks import Check

PROGRAMS = ("npm", "pnpm", "pytest")
# Its first argument is unique in the line, and tells it whether to fail.
STUB = '#!/bin/sh\necho "${0##*/} $1" >> "$LOG"\ncase $1 in bad*) exit 1;; esac\n'
LAUNCHER_STUBS = {
    "uv": 'shift; while :; do case $1 in --with) shift 2;; -*) shift;; *) exec "$@";; esac; done',
    "npx": '[ "$1" = -y ] && shift; exec "$@"',
    "python3": '[ "$1" = -u ] && shift; [ "$1" = -m ] || exit 0; shift; exec "$@"',
}
LAUNCHERS = (
    *("env", "env A=1 B='x y'", "env -u npm", "timeout 60", "timeout -s KILL -k 1 1m", "nice -n 5", "nohup"),
    *("uv run", "uv run --with pytest --frozen", "npx", "npx -y", "python3 -m", "python3 -u -m"),
)
SPELLINGS = ("{}", "{}", "{}", "'{}'", '"{}"', "\\{}", "bin/{}", '"$PWD"/bin/{}', "''{}")
ARGUMENTS = (
    "-q",
    "'a; b'",
    '"c && d"',
    "e\\;f",
    "g#h",
    "'#'",
    '"it\'s"',
    "\\\n  i",
    "$HOME",
    "${X:-j}",
    "$'k\\'l'",
)
REDIRECTIONS = ("> out", "2>&1", ">/dev/null 2>&1", "< /dev/null", "&> out", "<<< 'npm x'")
MENTIONS = (
    "echo {}",
    "echo 'a && {}'",
    'echo "a; {}"',
    "echo '$({})'",
    'echo "\\$({})"',
    "echo a\\; {}",
    "true # ; {}\n:",
    "grep -c {} /dev/null",
    "command -v {}",
    "python3 script.py {}",
    "X='{}'",
    "Y=({})",
    "[[ a < b && '{}' ]]",
    "for x in {}; do :; done",
    "unused() {{ {}; }}",
    "cat <<EOF\n{}\nEOF\n:",
    "cat <<'EOF' | cat\nit's $({})\nEOF\n:",
    "cat <<-END\n\t{}\n\tEND\n:",
    "echo \"$(cat <<'EOF'\nit's (so\n{}\nEOF\n)\"",
)
ALWAYS = (
    "{}; {}",
    "{}\n{}",
    "{{ {}; }} | {{ {}; }}",
    "( {} ) 2>&1",
    "! {{ {}; }}",
    "{{ {}; }} & wait",
    'echo "a $( {} ) b"',
    "X=$( {} )",
    "echo $(( 1 + (2) ))$( {} )",
    "cat <( {} )",
    'cat <<DOC{n}\nsay "$( {} )\nDOC{n}\n:',
    "for x in a b; do {}; done",
    "f{n}() {{ {}; }}; f{n}",
    "cd . && {{ {}; }}",
    ":; time ( {} )",
)
BY_STATUS = (
    "{{ {}; }} && {{ {}; }}",
    "{{ {}; }} ||\n{{ {}; }}",
    "{{ {}; }} && {{ {}; }} || {{ {}; }}",
    "if {}; then {}; fi",
    "if {}; then {}; elif {}; then :; else {}; fi",
    "while {}; do {}; break; done",
    "( {{ {}; }} || exit 1; {} )",
    "( {{ {}; }} && exit; {} )",
)
"""In these, all that follows the first part depends on an exit status."""


class Line:
    """A random command line, and for each command in its text, whether an exit status decides if it starts."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.depends = {}
        self.text = self.piece(3, depends=False)

    def command(self, depends):
        status = self.random.choice(("good", "good", "bad"))
        name = f"{self.random.choice(PROGRAMS)} {status}{len(self.depends)}"
        self.depends[name] = depends
        return name

    def simple(self, depends):
        choose = self.random
        program, label = self.command(depends).split()
        words = choose.choice(([], [], ["CI=1"], ["A='b c'"], ["command"]))
        words += choose.sample(LAUNCHERS, choose.choice((0, 0, 1, 2)))
        words += [choose.choice(SPELLINGS).format(program), label]
        words += choose.sample(ARGUMENTS, choose.randrange(3))
        return " ".join(words + choose.sample(REDIRECTIONS, choose.randrange(2)))

    def piece(self, depth, depends):
        choose = self.random
        kind = choose.randrange(10 if depth else 4)
        if kind == 0:
            return choose.choice(MENTIONS).format(self.command(depends=False))
        if kind == 1:
            operator = choose.choice((" | ", "|", " && ", " || ", " |& "))
            return self.simple(depends) + operator + self.simple(depends or operator.strip() in ("&&", "||"))
        if kind == 2:
            return choose.choice(("{}", "echo `{}`", "echo a | xargs -n 1 {}")).format(self.command(depends))
        if kind == 3:
            return self.simple(depends)
        if kind == 4:
            shell = choose.choice(("bash -c", "timeout 60 bash -c", "bash -o pipefail -c", "eval"))
            return f"{shell} {shlex.quote(self.piece(depth - 1, depends))}"
        if kind == 5:
            end = f"SH{depth}"
            return f"bash <<'{end}'\n{{ {self.piece(depth - 1, depends)}; }} </dev/null\n{end}\n:"
        form = choose.choice(ALWAYS if kind < 9 else BY_STATUS)
        parts = []
        for place in range(form.count("{}")):
            parts.append(self.piece(depth - 1, depends or (form in BY_STATUS and place > 0)))
        if ("$(" in form or "<(" in form) and "<<" in parts[0]:
            # In a substitution, bash 5.2 loses the first `;` that follows a here-document.
            parts[0] = f"eval {shlex.quote(parts[0])}"
        return form.format(*parts, n=len(self.depends) * 10 + depth)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "bin").mkdir()
    scripts = dict.fromkeys(PROGRAMS, STUB) | {
        name: f"#!/bin/sh\n{body}\n" for name, body in LAUNCHER_STUBS.items()
    }
    for name, script in scripts.items():
        (tmp_path / "bin" / name).write_text(script)
        (tmp_path / "bin" / name).chmod(0o755)
    return tmp_path


def under_bash(line, folder):
    """The call as an agent would record it, and the commands that really started."""
    log = folder / "log"
    log.write_text("")
    done = subprocess.run(
        ["bash", "-c", line],
        cwd=folder,
        env={"PATH": f"{folder}/bin:/usr/bin:/bin", "HOME": str(folder), "LOG": str(log)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=120,
        check=False,
    )
    use = ToolUse("bash", {}, shell=line, failed=done.returncode != 0, result=done.stdout)
    return use, set(log.read_text().splitlines())


def compare(seeds, folder):
    seen = Counter()
    for seed in seeds:
        line = Line(seed)
        use, started = under_bash(line.text, folder)
        assert "syntax error" not in use.result, line.text
        evidence = Evidence(Activity(Transcript(events=[use])))
        for command, depends in line.depends.items():
            ran = judge_check(Check(ran=command), evidence).value
            ok = judge_check(Check(ran=command, ok=True), evidence).value
            case = f"seed {seed}, {command}:\n{line.text}"
            assert ran is not None or depends, case
            assert ran in (None, command in started), case
            assert ok in (None, command in started and "good" in command), case
            seen["by status" if depends else "always", ran] += 1
            seen["ok", ok if ran else None] += 1
    return seen


def test_ran_and_ok_agree_with_what_bash_started(folder):
    seen = compare(range(200), folder)
    assert seen["always", True] > 200
    assert seen["always", False] > 30
    assert seen["by status", True] > 5
    assert seen["ok", True] > 30
    assert seen["ok", False] > 15


def test_any_text_is_read_without_an_error():
    """A model may send anything as a command, and a log may be cut anywhere."""
    choose = random.Random(0)
    signs = [
        *"\n\\'\"`(){}<>|&;#$ ",
        "$(",
        "${",
        "$((",
        "<<",
        "[[",
        ";;",
        "case a in ",
        "eval ",
        "exit ",
        "done",
    ]
    answers = Counter()
    for seed in range(1500):
        text = Line(seed).text
        for _ in range(choose.randrange(1, 4)):
            place = choose.randrange(len(text) + 1)
            text = text[:place] + choose.choice(signs) + text[place + choose.choice((0, 1, 9, 999)) :]
        evidence = Evidence(Activity(Transcript(events=[ToolUse("bash", {}, shell=text)])))
        answers[judge_check(Check(ran="npm", after_last_edit=True, never_read="x"), evidence).value] += 1
    assert set(answers) == {True, False, None}
