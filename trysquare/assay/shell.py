"""What a shell command line says that it runs, reads and writes. It is read, and never run."""

import json
import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from enum import Flag, auto
from functools import lru_cache
from itertools import pairwise, takewhile
from pathlib import Path

from trysquare.assay.bash import Expanded, Script, SimpleCommand, parse

_IN_A_PATCH = re.compile(
    r"^(?:\+\+\+ b/|--- a/|\*\*\* (?:(?:Add|Update|Delete) File|Move to): )([^\t\n]+)", re.M
)
_VIEWERS = {"cat", "head", "tail", "nl", "less", "more", "bat"}
_SHELLS = {"sh", "bash", "zsh", "dash"}
RELIABLE = frozenset(
    {
        *("cd", "pushd", "popd", "pwd", "echo", "printf", "export", "set", "unset", "source", ".", "sleep"),
        *("ls", "cat", "head", "tail", "nl", "wc", "sed", "tee", "cp", "mv", "rm", "mkdir", "touch", "chmod"),
    }
)
"""The programs that do not fail without a complaint that names them, or the shell."""


class Seen(Flag):
    """What is looked for behind a launcher."""

    NAME = auto()
    """The name under which the tables count a command."""
    RUNNER = auto()
    """A test runner, whose summary is then expected. To add a launcher here changes scores."""
    ON_PATH = auto()
    """A program that PATH must hold, since the launcher brings no environment of its own."""
    STARTED = auto()
    """A program that a check asks about. It is looked for behind every launcher that has a NAME too."""


_LAUNCHERS = {
    Seen.NAME | Seen.RUNNER | Seen.ON_PATH: ("timeout", "nice", "exec"),
    Seen.NAME | Seen.ON_PATH: ("nohup", "xargs"),
    Seen.NAME | Seen.RUNNER: (
        *("npx", "bunx", "uvx", "cross-env", "npm exec", "pnpm exec", "yarn exec"),
        *("uv run", "poetry run", "pdm run", "pipenv run", "hatch run"),
    ),
    Seen.NAME: ("pipx run", "bundle exec"),
    Seen.RUNNER | Seen.STARTED: ("env", "time", "xvfb-run", "yarn", "pnpm", "pixi run", "conda run"),
    Seen.STARTED: (
        *("sudo", "command", "builtin", "stdbuf", "setsid", "corepack"),
        *("pnpm dlx", "yarn dlx", "bun x", "coverage run"),
    ),
}
"""The programs that only start another. `simple_commands` has already passed over a leading `env` or `time`."""


def launchers(seen: Seen) -> list[str]:
    names: list[str] = []
    for purposes, group in _LAUNCHERS.items():
        if seen & purposes:
            names += group
    return names


@lru_cache(maxsize=1024)
def read_line(line: str, reliable: frozenset[str] = frozenset()) -> Script:
    """Cached, since a line is asked what it runs, reads and writes, and parsing it is the slow part."""
    return parse(line, _script_of, reliable)


def simple_commands(line: str) -> tuple[SimpleCommand, ...]:
    """Every command in a line, whether or not it would start."""
    return read_line(line).commands


def _script_of(words: list[str], stdin: str | None) -> str | None:
    """The script that `eval` or a shell is given in the line itself. A script's file is not opened."""
    if words[0] == "eval":
        return " ".join(words[1:])
    name, *arguments = launched(words)[-1]
    if name not in _SHELLS:
        return None
    flags = ""
    while arguments and arguments[0].startswith(("-", "+")):
        option = arguments.pop(0)
        if option in ("--version", "--help"):
            return None
        if not option.startswith("--"):
            flags += option
            if option.endswith("o"):
                del arguments[:1]
    if "n" in flags or (arguments and "c" not in flags and "s" not in flags):
        return None
    if "c" in flags:
        return arguments[0] if arguments else None
    # What comes through a pipe is as unknown as a variable.
    return "$STDIN" if stdin is None else stdin


_STARTERS = frozenset(launchers(Seen.NAME | Seen.STARTED))
_TAKES_A_VALUE = {
    "env": "-u --unset -C --chdir",
    "timeout": "-s --signal -k --kill-after",
    "nice": "-n --adjustment",
    "time": "-f --format -o --output",
    "exec": "-a",
    "sudo": "-u --user -g --group -D --chdir",
    "stdbuf": "-i -o -e",
    "xargs": "-a -d -E -I -L -n -P -s --max-args --max-procs --delimiter",
    "xvfb-run": "-s -n -e -f --server-args",
    "python": "-W -X",
    "git": "-C -c --git-dir --work-tree",
    "make": "-C -f --directory",
    "npx": "-p --package -w --workspace",
    "npm": "--prefix -w --workspace --package",
    "pnpm": "-C --dir -F --filter --package",
    "yarn": "--cwd -p --package",
    "poetry": "-C --directory -P --project",
    "pipx": "--spec --python",
    "pixi": "-e --environment",
    "conda": "-n --name -p --prefix --cwd",
    "coverage": "--source --rcfile --include --omit --data-file",
    **dict.fromkeys(
        ("uv", "uvx"),
        "-p --python -w --with --with-editable --with-requirements --from --group --only-group --no-group "
        "--extra --package --project --directory --env-file --index --index-url",
    ),
}
_VERSIONED = re.compile(r"(python|pip)[\d.]+")
# `pnpm jest` starts jest, and `pnpm rm` does not start rm.
_PACKAGE_COMMANDS = {
    "run",
    "rm",
    "ls",
    "ln",
    "install",
    "test",
    "patch",
    "link",
    "unlink",
    "env",
    "set",
    "node",
}


def launched(words: list[str]) -> list[list[str]]:
    """A command, then each that it starts in turn: `timeout 9 uv run pytest`, `uv run pytest` and `pytest`.

    A program is given without its folder.
    """
    commands: list[list[str]] = []
    while words:
        name = words[0].rpartition("/")[2]
        if isinstance(words[0], Expanded) and set(name) & set("$`*?{})"):
            name = Expanded(name)
        elif commands and "@" in name[1:]:  # `npx prettier@3`
            name = name.partition("@")[0]
        commands.append([name, *words[1:]])
        words = _behind(unversioned(name), words[1:])
    return commands


def unversioned(name: str) -> str:
    found = _VERSIONED.fullmatch(name)
    return found[1] if found else name


def _behind(name: str, arguments: list[str]) -> list[str]:
    """The command that a program starts, if it is a launcher."""
    if name not in _MAY_LAUNCH:
        return []
    if name == "find":
        return _after_any(arguments, "-exec", "-execdir")
    operands = _without_options(name, arguments)
    options = arguments[: len(arguments) - len(operands)]
    if name == "python":
        for place, option in enumerate(options):
            if option.startswith("-m"):
                return [option[2:], *arguments[place + 1 :]] if option[2:] else operands
        return []
    if name == "uv" and operands[:2] == ["tool", "run"]:
        return _without_options(name, operands[2:])
    if name == "command" and {"-v", "-V"} & set(options):
        return []
    if operands and f"{name} {operands[0]}" in _STARTERS:
        return _without_options(name, operands[1:])
    if name not in _STARTERS or (name in ("pnpm", "yarn") and _PACKAGE_COMMANDS & set(operands[:1])):
        return []
    return operands[1:] if name == "timeout" else operands


_MAY_LAUNCH = {"python", "find", *(launcher.split()[0] for launcher in _STARTERS)}


def _after_any(words: list[str], *markers: str) -> list[str]:
    for place, word in enumerate(words):
        if word in markers:
            return words[place + 1 :]
    return []


def _without_options(program: str, arguments: list[str]) -> list[str]:
    """A program's arguments from the first that is neither an option, nor its value, nor an assignment."""
    with_a_value = _TAKES_A_VALUE.get(program, "").split()
    place = 0
    while place < len(arguments) and re.match(r"[-+]|\w+=", arguments[place]):
        place += 2 if arguments[place] in with_a_value else 1
    return arguments[place:]


def starts_with(command: SimpleCommand, wanted: list[str]) -> bool | None:
    """Whether a command, or one that it launches, has these first words. None if only the shell could tell."""
    answer: bool | None = False
    program, rest = wanted[0].rpartition("/")[2], wanted[1:]
    commands = launched(command.words)
    for name, *arguments in commands + _script_run_by(commands[-1]):
        if isinstance(name, Expanded):
            return None
        # `python` and `python3` stand for `python3.12` too.
        family = unversioned(name)
        if program not in (name, family) and not (family != name and name.startswith(f"{program}.")):
            continue
        matches = [_has_prefix(arguments, rest)]
        if rest and not rest[0].startswith("-"):
            matches.append(_has_prefix(_essentials(family, arguments), _without_run(family, rest)))
        if True in matches:
            return True
        if None in matches:
            answer = None
    return answer


def _script_run_by(words: list[str]) -> list[list[str]]:
    """`bash ci/lint.sh` runs `lint.sh`, as `ci/lint.sh` does."""
    program = unversioned(words[0])
    if (
        program not in _INTERPRETERS
        or not words[1:]
        or not re.fullmatch(r"[\w./][\w./-]*[./][\w-]+", words[1])
    ):
        return []
    return [[words[1].rpartition("/")[2], *words[2:]]]


def _essentials(program: str, arguments: list[str]) -> list[str]:
    """The arguments without the options before a subcommand, or before the command that is launched."""
    operands = _without_options(program, arguments)
    if operands and f"{program} {operands[0]}" in _STARTERS:
        return [operands[0], *_without_options(program, operands[1:])]
    return _without_run(program, operands)


def _without_run(program: str, words: list[str]) -> list[str]:
    """`pnpm run lint` is `pnpm lint`."""
    is_script = program in ("npm", "pnpm", "yarn") and words[:1] == ["run"] and words[1:]
    return words[1:] if is_script else words


def _has_prefix(words: list[str], wanted: list[str]) -> bool | None:
    for word, asked in zip(words, wanted, strict=False):
        if isinstance(word, Expanded):
            return None if asked.startswith(re.split(r"[$`*?{]", word)[0]) else False
        if word != asked and os.path.normpath(word) != os.path.normpath(asked):
            return False
    return len(words) >= len(wanted)


def words_after(words: Iterable[str], *markers: str) -> list[str]:
    """The values of some options, or the targets of some redirections."""
    return [after for word, after in pairwise(words) if word in markers]


UNNAMED = Expanded("$FILES")
"""Stands for the files that a line does not name: those that `find` or `xargs` supply, or a patch's file lists."""
_NOT_A_FILE = {
    "sed": "-e -f --expression --file",
    "perl": "-e -E",
    "truncate": "-s --size -r --reference",
    "touch": "-d --date -t -r --reference",
    "install": "-m --mode -o --owner -g --group",
}
"""The options whose value is no file that the program writes."""
_LEAVES_THE_TREE = {"--cached", "--check", "--stat", "--numstat", "--dry-run"}


def written_by(command: SimpleCommand, line: str) -> list[str]:
    """Redirections, `tee`, `sed -i`, `cp`, `mv`, `rm`, `touch` and patches. Not what a program decides."""
    name, words = _file_command(command)
    if _LEAVES_THE_TREE.intersection(words):
        targets = []
    elif name in ("apply", "patch", "apply_patch"):
        targets = _IN_A_PATCH.findall(line) or [UNNAMED]
    else:
        targets = _written_operands(name, words)
    if UNNAMED in targets:  # The others may be placeholders, as after `xargs -I %`.
        targets = [UNNAMED]
    return [*command.outputs, *targets]


def read_by(command: SimpleCommand) -> list[str]:
    """The files that it prints, as `cat`, `head` and `sed -n` do. Searching a file is not reading it."""
    return [*command.inputs, *_read_operands(*_file_command(command))]


def only_removes(command: SimpleCommand) -> bool:
    return _file_command(command)[0] == "rm" and set(command.outputs) <= {"/dev/null"}


def _file_command(command: SimpleCommand) -> tuple[str, list[str]]:
    """The program that works on files, and its arguments. That of `git rm a` and of `find -delete` is `rm`."""
    if not command.words:
        return "", []
    *starters, (name, *words) = launched(command.words)
    if name == "git" and words:
        name, *words = words
    if name == "find" and "-delete" in words:
        return "rm", [UNNAMED]
    if any(starter[0] in ("find", "xargs") for starter in starters):
        given = takewhile(lambda word: word not in (";", "+"), words)
        words = [*(word for word in given if "{}" not in word), UNNAMED]
    return name, words


def _read_operands(name: str, words: list[str]) -> list[str]:
    if name != "sed" and name not in _VIEWERS:
        return []
    files = [word for word in words if not re.fullmatch(r"[-+].*|\d+[a-zA-Z]?", word)]
    if name == "sed" and not _edits_in_place(words):
        scripts = words_after(words, "-e", "-ne") or files[:1]
        return [file for file in files if file not in scripts]
    return files if name in _VIEWERS else []


def _written_operands(name: str, words: list[str]) -> list[str]:
    values = words_after(words, *_NOT_A_FILE.get(name, "").split())
    # On macOS, `sed -i` is followed by an empty word.
    files = [word for word in words if word and not word.startswith("-") and word not in values]
    if name in ("tee", "rm", "touch", "truncate"):
        return files
    if name in ("sed", "perl") and _edits_in_place(words):
        return files if values else files[1:]
    if name in ("cp", "mv", "install", "ln") and len(files) > 1:
        target = next(iter(words_after(words, "-t", "--target-directory")), files[-1])
        sources = [file for file in files if file != target]
        inside = [os.path.join(target, os.path.basename(source)) for source in sources]
        return [*(sources if name == "mv" else ()), target, *inside]
    return []


def _edits_in_place(words: list[str]) -> bool:
    return any(re.match(r"-[a-zE\d]*i|--in-place", word) for word in words)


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
    *("manage.py", "django-admin", "setup.py", "rails"),
}
_NAME = re.compile(r"\w[\w.+:-]*")
_TEST_RUNNER = re.compile(
    r"(?:\S+ )?(?:py\.?test|unittest|tox|nox|jest|vitest|mocha|ava|rspec|phpunit|ctest|nextest|gotestsum)"
    r"|(?!git )\S+ (?:--)?tests?(?:[:_-]\S+)?"
    r"|(?:run[_-]?)?tests?(?:_\w+)?\.(?:sh|py|js)"
)
_ONLY_DESCRIBES = {
    *("--version", "-V", "--help", "-h", "--collect-only", "--co", "--fixtures", "--markers"),
    *("--list", "-list", "--listTests", "--list-tests", "--showConfig", "--no-run", "--dry-run"),
}


def programs_in(line: str) -> Iterator[str]:
    """The programs that a line starts if nothing fails."""
    for command in simple_commands(line):
        program = program_of(command)
        if program and not command.is_fallback:
            yield program


def program_of(command: SimpleCommand) -> str | None:
    """`uv run python -m pytest -q` is `pytest`, `git diff app.py` is `git diff`, `sh ci/lint.sh` is `lint.sh`."""
    return _name_of((command.name, *command.arguments))


@lru_cache(maxsize=4096)  # The runs of a task type the same commands again and again.
def _name_of(words: tuple[str, ...]) -> str | None:
    program = _program(list(words))
    return program if _NAME.match(program) and program not in _SHELL_WORDS else None


def runs_tests(command: SimpleCommand, declared: Collection[str] = ()) -> bool:
    """Whether it starts a common test runner or a `declared` program, and asks it for more than a description."""
    return _runs_tests(tuple(command.words), frozenset(declared))


@lru_cache(maxsize=4096)
def _runs_tests(words: tuple[str, ...], declared: frozenset[str]) -> bool:
    if _ONLY_DESCRIBES.intersection(words):
        return False
    for each in launched(list(words)):
        program = _program(each)
        if program in declared or _TEST_RUNNER.fullmatch(program):
            return True
    return False


def is_interpreter(program: str) -> bool:
    return program in _INTERPRETERS


def _program(words: list[str]) -> str:
    name, *arguments = _without_launchers(words) or [""]
    name = unversioned(name)
    if name == "python" and "-m" in arguments[:-1]:
        return _program(arguments[arguments.index("-m") + 1 :])
    if name not in _INTERPRETERS and name not in _WITH_SUBCOMMANDS:
        return name
    if name == "node" and "--test" in arguments:
        return "node --test"
    operands = _operands(arguments)
    if name in _INTERPRETERS and operands and re.fullmatch(r"[\w./-]+\.\w+", operands[0]):
        name, operands = os.path.basename(operands[0]), operands[1:]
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
        with_a_value = {*_OPTIONS_WITH_A_VALUE, *_TAKES_A_VALUE.get(words[0], "").split()}
        words = words[len(launcher[0].split()) :]
        while words and _LAUNCHER_OPTION.fullmatch(words[0]):
            words = words[2:] if words[0] in with_a_value else words[1:]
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
