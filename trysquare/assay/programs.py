"""Which program a command runs, behind the launchers that only start another, such as `uv run` and `timeout`."""

import os
import re
from collections.abc import Collection
from enum import Flag, auto
from functools import lru_cache

from trysquare.assay.bash import Expanded, SimpleCommand


class Seen(Flag):
    """What else is looked for behind a launcher. Checks and tables look behind every one."""

    NOTHING_ELSE = 0
    RUNNER = auto()
    """A test runner, whose summary is then expected. To add a launcher here changes scores."""
    ON_PATH = auto()
    """A program that PATH must hold, since the launcher brings no environment of its own."""


_LAUNCHERS = {
    Seen.RUNNER | Seen.ON_PATH: ("timeout", "nice", "exec"),
    Seen.ON_PATH: ("nohup", "xargs"),
    Seen.RUNNER: (
        *("npx", "bunx", "uvx", "cross-env", "npm exec", "pnpm exec", "yarn exec"),
        *("uv run", "poetry run", "pdm run", "pipenv run", "hatch run"),
        *("env", "time", "xvfb-run", "yarn", "pnpm", "pixi run", "conda run"),
    ),
    Seen.NOTHING_ELSE: (
        *("sudo", "command", "builtin", "stdbuf", "setsid", "corepack"),
        *("pipx run", "bundle exec", "pnpm dlx", "yarn dlx", "bun x", "coverage run"),
    ),
}


def launchers(seen: Seen = Seen.NOTHING_ELSE) -> list[str]:
    names: list[str] = []
    for purposes, group in _LAUNCHERS.items():
        if seen in purposes:
            names += group
    return names


_STARTERS = frozenset(launchers())
MAY_LAUNCH = frozenset({"python", "find", *(launcher.split()[0] for launcher in _STARTERS)})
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
    "go": "-C",
    "cargo": "-C",
    "pip": "--python",
    "make": "-C -f --directory",
    "docker": "-c --context -H --host",
    **dict.fromkeys(("docker compose", "docker-compose"), "-f --file -p --project-name --profile --env-file"),
    "npx": "-p --package -w --workspace",
    "npm": "-C --prefix -w --workspace --package",
    "pnpm": "-C --dir -F --filter --package",
    "bun": "--cwd -F --filter",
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
"""The options whose value is a word of its own, and could be taken for a subcommand or a program."""
_MODULE_OPTION = re.compile(r"-[bBdEiIOPqsSuv]*m(.*)")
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
    if name not in MAY_LAUNCH:
        return []
    if name == "find":
        return _after_any(arguments, "-exec", "-execdir")
    operands = without_options(name, arguments)
    options = arguments[: len(arguments) - len(operands)]
    if name == "python":
        for place, option in enumerate(options):
            if found := _MODULE_OPTION.fullmatch(option):
                return [found[1], *arguments[place + 1 :]] if found[1] else operands
        return []
    if name == "uv" and operands[:2] == ["tool", "run"]:
        return without_options(name, operands[2:])
    if name == "command" and {"-v", "-V"} & set(options):
        return []
    if operands and f"{name} {operands[0]}" in _STARTERS:
        return without_options(name, operands[1:])
    if name not in _STARTERS or (name in ("pnpm", "yarn") and _PACKAGE_COMMANDS & set(operands[:1])):
        return []
    return operands[1:] if name == "timeout" else operands


def _after_any(words: list[str], *markers: str) -> list[str]:
    for place, word in enumerate(words):
        if word in markers:
            return words[place + 1 :]
    return []


def without_options(program: str, arguments: list[str]) -> list[str]:
    """A program's arguments from the first that is neither an option, nor its value, nor an assignment."""
    with_a_value = _TAKES_A_VALUE.get(program, "").split()
    place = 0
    while place < len(arguments) and re.match(r"[-+]|\w+=", arguments[place]):
        option = arguments[place]
        place += 1
        # No program is named by a number, as in `make -j 4`. That of `timeout` is an operand.
        has_a_number = program != "timeout" and "".join(arguments[place : place + 1]).isdecimal()
        if option in with_a_value or has_a_number:
            place += 1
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
    operands = without_options(program, arguments)
    subcommand = " ".join([program, *operands[:1]])
    if operands and subcommand in _STARTERS:
        return [operands[0], *without_options(program, operands[1:])]
    if operands and subcommand in _TAKES_A_VALUE:
        return [operands[0], *without_options(subcommand, operands[1:])]
    return _without_run(program, operands)


def _without_run(program: str, words: list[str]) -> list[str]:
    """`pnpm run lint` is `pnpm lint`."""
    if program in ("npm", "pnpm", "yarn", "bun") and words[:1] == ["run"]:
        return without_options(program, words[1:]) or words
    return words


def _has_prefix(words: list[str], wanted: list[str]) -> bool | None:
    for word, asked in zip(words, wanted, strict=False):
        if isinstance(word, Expanded):
            return None if asked.startswith(re.split(r"[$`*?{]", word)[0]) else False
        if word != asked and os.path.normpath(word) != os.path.normpath(asked):
            return False
    return len(words) >= len(wanted)


_SHELL_WORDS = {
    *("cd", "pushd", "popd", "pwd", "echo", "printf", "export", "set", "unset", "source", "exit", "read"),
    *("true", "false", "test", "for", "done", "fi", "case", "esac", "local", "return", "wait", "trap"),
    *("env", "time", "command"),
}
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


def program_of(command: SimpleCommand) -> str | None:
    """`uv run python -m pytest -q` is `pytest`, `git diff app.py` is `git diff`, `sh ci/lint.sh` is `lint.sh`."""
    if command.runs_script or not command.words:
        return None
    return _name_of(tuple(command.words))


@lru_cache(maxsize=4096)  # The runs of a task type the same commands again and again.
def _name_of(words: tuple[str, ...]) -> str | None:
    for command in launched(list(words)):
        program = _program(command)
        # These keep their name: `find` does work of its own, and `pnpm lint` may be a script of the package.
        if command[0] in ("find", "pnpm", "yarn") and program not in _STARTERS:
            break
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
    """The name under which the tables count a command, without a look at what it launches."""
    name, arguments = unversioned(words[0]), words[1:]
    if name == "node" and "--test" in arguments:
        return "node --test"
    operands = without_options(name, arguments)
    if name in _INTERPRETERS and operands and re.fullmatch(r"[\w./-]+\.\w+", operands[0]):
        name, operands = os.path.basename(operands[0]), without_options("", operands[1:])
    operands = _without_run(name, operands)
    if name in _WITH_SUBCOMMANDS and operands and _NAME.fullmatch(operands[0]):
        return f"{name} {operands[0]}"
    return name
