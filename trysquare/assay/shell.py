"""What a shell command line says that it runs, reads and writes. It is read, and never run."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import Flag, auto
from functools import lru_cache
from itertools import dropwhile, pairwise
from pathlib import Path
from typing import NamedTuple

_HEREDOC = re.compile(r"<<-?\s*(['\"]?)(\w+)\1([^\n]*\n)(.*?)^\s*\2$", re.DOTALL | re.MULTILINE)
_IN_A_PATCH = re.compile(
    r"^(?:\+\+\+ b/|--- a/|\*\*\* (?:(?:Add|Update|Delete) File|Move to): )([^\t\n]+)", re.M
)
_COMMENT = re.compile(r"^[ \t]*#[^\n]*", re.MULTILINE)
_OPERATORS = set("();<>|&\n")
_PREFIXES = {"sudo", "env", "command", "time", "if", "elif", "while", "until", "then", "do", "else", "{", "!"}
_VIEWERS = {"cat", "head", "tail", "nl", "less", "more", "bat"}
_SHELLS = {"sh", "bash", "zsh", "dash"}


class Seen(Flag):
    """What is looked for behind a launcher."""

    NAME = auto()
    """The name under which the tables count a command."""
    RUNNER = auto()
    """A test runner, whose summary is then expected. To add a launcher here changes scores."""
    ON_PATH = auto()
    """A program that PATH must hold, since the launcher brings no environment of its own."""


_LAUNCHERS = {
    Seen.NAME | Seen.RUNNER | Seen.ON_PATH: ("timeout", "nice", "exec"),
    Seen.NAME | Seen.ON_PATH: ("nohup", "xargs"),
    Seen.NAME | Seen.RUNNER: (
        *("npx", "bunx", "uvx", "cross-env", "npm exec", "pnpm exec", "yarn exec"),
        *("uv run", "poetry run", "pdm run", "pipenv run", "hatch run"),
    ),
    Seen.NAME: ("pipx run", "bundle exec"),
    Seen.RUNNER: ("env", "time", "xvfb-run", "yarn", "pnpm", "pixi run", "conda run"),
}
"""The programs that only start another. `simple_commands` has already passed over a leading `env` or `time`."""


def launchers(seen: Seen) -> list[str]:
    names: list[str] = []
    for purposes, group in _LAUNCHERS.items():
        if seen in purposes:
            names += group
    return names


class SimpleCommand(NamedTuple):
    """One program with its arguments. Paths start at `folder`, where the line's `cd`s have led."""

    name: str
    arguments: list[str]
    folder: str
    inputs: list[str]
    outputs: list[str]
    is_fallback: bool
    """It follows `||`, so it ran only if the command before it failed."""

    def paths(self, names: Iterable[str]) -> list[str]:
        return [os.path.join(self.folder, name) for name in names]


@lru_cache(maxsize=1024)
def simple_commands(line: str) -> tuple[SimpleCommand, ...]:
    """Cached, since a line is asked what it runs, reads and writes, and splitting it is the slow part."""
    return tuple(_commands(line, ""))


def _commands(line: str, folder: str) -> Iterator[SimpleCommand]:
    for operator, words in _split(_COMMENT.sub("", _HEREDOC.sub(r"\3", line))):
        name, *arguments = list(dropwhile(_is_prefix, _without_redirections(words))) or [""]
        if name == "cd" and arguments:
            folder = os.path.join(folder, arguments[-1])
        if os.path.basename(name) in _SHELLS and arguments[1:] and re.fullmatch(r"-\w*c", arguments[0]):
            yield from _commands(arguments[1], folder)
            name, arguments = "", []
        inputs = words_after(words, "<")
        outputs = words_after(words, ">", ">>", "&>", ">|")
        yield SimpleCommand(name, arguments, folder, inputs, outputs, is_fallback="||" in operator)


def words_after(words: Iterable[str], *markers: str) -> list[str]:
    """The values of some options, or the targets of some redirections."""
    return [after for word, after in pairwise(words) if word in markers]


def written_by(line: str) -> list[str]:
    """Redirections, `tee`, `sed -i`, `cp`, `mv`, `rm`, `touch` and patches. Not what a program decides."""
    written = []
    for command in simple_commands(line):
        is_git = command.name == "git" and command.arguments
        name, *words = command.arguments if is_git else [command.name, *command.arguments]
        is_patch = name in ("apply", "patch", "apply_patch")
        targets = _IN_A_PATCH.findall(line) if is_patch else _written_operands(name, words)
        written += command.paths([*command.outputs, *targets])
    return written


def read_by(line: str) -> list[str]:
    """The files that it prints, as `cat`, `head` and `sed -n` do. Searching a file is not reading it."""
    read = []
    for command in simple_commands(line):
        read += command.paths([*command.inputs, *_read_operands(command.name, command.arguments)])
    return read


def _read_operands(name: str, words: list[str]) -> list[str]:
    files = [word for word in words if not re.fullmatch(r"[-+].*|\d+[a-zA-Z]?", word)]
    if name == "sed" and not _edits_in_place(words):
        scripts = words_after(words, "-e", "-ne") or files[:1]
        return [file for file in files if file not in scripts]
    return files if name in _VIEWERS else []


def _written_operands(name: str, words: list[str]) -> list[str]:
    files = [word for word in words if not word.startswith("-")]
    if name in ("tee", "rm", "touch", "truncate"):
        return files
    if name in ("sed", "perl") and _edits_in_place(words):
        return files[1:]
    if name in ("cp", "mv", "install", "ln") and len(files) > 1:
        inside = [os.path.join(files[-1], os.path.basename(source)) for source in files[:-1]]
        return [*(files if name == "mv" else files[-1:]), *inside]
    return []


def _edits_in_place(words: list[str]) -> bool:
    return any(re.match(r"-\w*i|--in-place", word) for word in words)


def _is_prefix(word: str) -> bool:
    return word in _PREFIXES or "=" in word


def _without_redirections(words: list[str]) -> Iterator[str]:
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        is_descriptor = word.isdigit() and _is_operator(after)
        if not (_is_operator(word) or _is_operator(before) or is_descriptor):
            yield word


def _is_operator(word: str) -> bool:
    return bool(word) and set(word) <= _OPERATORS


def _split(line: str) -> Iterator[tuple[str, list[str]]]:
    """The words of each command, with the operator before it."""
    lexer = shlex.shlex(line.replace("\\\n", ""), posix=True, punctuation_chars="".join(_OPERATORS))
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    operator, words = "", list[str]()
    try:
        for word in lexer:
            if _is_operator(word) and not set(word) & set("<>"):
                yield operator, words
                operator, words = word, []
            else:
                words.append(word)
    except ValueError:  # An unclosed quote: the shell ran nothing from there on either.
        return
    yield operator, words


_SHELL_WORDS = {
    *("cd", "pushd", "popd", "pwd", "echo", "printf", "export", "set", "unset", "source", "exit", "read"),
    *("true", "false", "test", "for", "done", "fi", "case", "esac", "local", "return", "wait", "trap"),
}
_LAUNCHER = re.compile(f"(?:{'|'.join(launchers(Seen.NAME))}) ")
_LAUNCHER_OPTION = re.compile(r"-.*|[\d.]+[smh]?|\w+=.*|\{\}")
_OPTIONS_WITH_A_VALUE = {"-C", "-c", "-W", "-X", "--with", "--group", "--extra", "--python", "--prefix"}
_INTERPRETERS = {"python", "node", "ruby", "sh", "bash", "zsh", "tsx", "ts-node"}
_WITH_SUBCOMMANDS = {
    *("git", "gh", "go", "cargo", "npm", "pnpm", "yarn", "bun", "deno", "pip", "uv", "poetry", "docker"),
    *("make", "just", "mvn", "gradle", "gradlew", "dotnet", "mix", "swift", "bazel", "rake"),
}
_NAME = re.compile(r"\w[\w.+:-]*")
_TEST_RUNNER = re.compile(
    r"(?:\S+ )?(?:py\.?test|unittest|tox|nox|jest|vitest|mocha|ava|rspec|phpunit|ctest|nextest|gotestsum)"
    r"|(?!git )\S+ (?:--)?tests?(?:[:_-]\S+)?"
    r"|(?:run[_-]?)?tests?(?:_\w+)?\.(?:sh|py|js)"
)


def programs_in(line: str) -> Iterator[str]:
    """`uv run python -m pytest -q` is `pytest`, `git diff app.py` is `git diff`, `sh ci/lint.sh` is `lint.sh`."""
    for command in simple_commands(line):
        program = _program([command.name, *command.arguments])
        if _NAME.match(program) and program not in _SHELL_WORDS and not command.is_fallback:
            yield program


def is_test_runner(program: str) -> bool:
    return bool(_TEST_RUNNER.fullmatch(program))


def is_interpreter(program: str) -> bool:
    return program in _INTERPRETERS


def _program(words: list[str]) -> str:
    name, *arguments = _without_launchers(words) or [""]
    name = re.sub(r"^(python|pip)[\d.]+$", r"\1", name)
    if name == "python" and "-m" in arguments[:-1]:
        return _program(arguments[arguments.index("-m") + 1 :])
    if name == "node" and "--test" in arguments:
        return "node --test"
    operands = _operands(arguments)
    if name in _INTERPRETERS and operands and re.fullmatch(r"[\w./-]+\.\w+", operands[0]):
        return os.path.basename(operands[0])
    if name in ("npm", "pnpm", "yarn", "bun") and operands[:1] == ["run"]:
        del operands[0]
    if name in _WITH_SUBCOMMANDS and operands and _NAME.fullmatch(operands[0]):
        return f"{name} {operands[0]}"
    return name


def _without_launchers(words: list[str]) -> list[str]:
    """From the program that does the work, whose folder is dropped."""
    while words:
        words = [os.path.basename(words[0]), *words[1:]]
        launcher = _LAUNCHER.match(" ".join(words))
        if not launcher:
            break
        words = words[len(launcher[0].split()) :]
        while words and _LAUNCHER_OPTION.fullmatch(words[0]):
            words = words[2:] if words[0] in _OPTIONS_WITH_A_VALUE else words[1:]
    return words


def _operands(arguments: list[str]) -> list[str]:
    operands = []
    for before, word in pairwise(["", *arguments]):
        if not word.startswith("-") and before not in _OPTIONS_WITH_A_VALUE:
            operands.append(word)
    return operands


# Where a script branches, or moves its output, nothing tells which summaries to expect.
_BRANCHES = re.compile(
    r"(?:^|[;&])[\s@]*(?:[\[({]|(?:if|case|for|while|function|test|command|which)\b|exec +\d?>)"
    r"|\(\) *\{|<<|\|\| *(?!true|:|exit)\S",
    re.M,
)


def command_lines(line: str, folder: Path, depth: int = 3) -> list[tuple[str, Path]]:
    """The commands behind `sh -c`, a shell script, `npm test` or `make`, each with the folder that it runs in.

    They stay text, with their pipes and redirections, which tell whether a command's output is seen.
    """
    script = _script_behind(line, folder) if depth else ""
    if not script or _BRANCHES.search(script):
        return [(line, folder)]
    lines = []
    for part in re.split(r"&&|\|\||[;\n]", script.replace("\\\n", " ")):
        command = part.strip().lstrip("@-")
        if moved := re.fullmatch(r"(?:cd|pushd) +(.+)", command):
            folder = folder / moved[1].strip("'\"")
        elif command and not command.startswith("#"):
            lines += command_lines(command, folder, depth - 1)
    return lines


def _script_behind(line: str, tree: Path) -> str:
    with suppress(ValueError, LookupError, TypeError):
        program, *words = shlex.split(line)
        name = Path(program).name
        operands = [word for word in words if word not in ("-s", "--silent")]
        if name in ("sh", "bash"):
            return words[1] if re.fullmatch(r"-\w*c", words[0]) else text_or_nothing(tree / words[0])
        if name.endswith(".sh"):
            return text_or_nothing(tree / program)
        if name in ("npm", "pnpm", "yarn") and not any(word.startswith("-") for word in operands):
            scripts = json.loads(text_or_nothing(tree / "package.json"))["scripts"]
            if operands[0] == "run":
                del operands[0]
            script, *arguments = operands
            # npm runs `pretest` and `posttest` around `test`.
            steps = [scripts.get(f"pre{script}", ""), f"{scripts[script]} {shlex.join(arguments)}"]
            return "\n".join([*steps, scripts.get(f"post{script}", "")])
        if name == "make" and len(operands) == 1:
            return _recipe(text_or_nothing(tree / "Makefile"), operands[0])
    return ""


def _recipe(makefile: str, target: str) -> str:
    """A target that needs others runs more than its recipe says: `make` then stands for the rest."""
    rule = re.search(rf"^{re.escape(target)} *:(.*)\n((?:\t.*\n?)+)", makefile, re.M)
    if not rule or re.search(r"^if", makefile, re.M):
        return ""
    return rule[2].replace("$(PYTHON)", "python") + ("\nmake" if rule[1].strip() else "")


def text_or_nothing(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            return path.read_text("utf-8-sig", errors="replace")
    return ""
