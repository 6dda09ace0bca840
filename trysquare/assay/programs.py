"""The programs that a shell command line runs, each under one name however it was started."""

import os
import re
from collections.abc import Iterator

from trysquare.assay.shell import simple_commands

_SHELL_WORDS = {
    *("cd", "pushd", "popd", "pwd", "echo", "printf", "export", "set", "unset", "source", "exit", "read"),
    *("true", "false", "test", "for", "done", "fi", "case", "esac", "local", "return", "wait", "trap"),
}
_LAUNCHER = re.compile(
    r"(?:timeout|nice|nohup|exec|xargs|npx|bunx|uvx|cross-env"
    r"|(?:uv|poetry|pdm|pipenv|hatch|pipx) run|(?:pnpm|npm|yarn|bundle) exec) "
)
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
        if not (launcher := _LAUNCHER.match(" ".join(words))):
            break
        words = words[len(launcher[0].split()) :]
        while words and _LAUNCHER_OPTION.fullmatch(words[0]):
            words = words[2:] if words[0] in _OPTIONS_WITH_A_VALUE else words[1:]
    return words


def _operands(arguments: list[str]) -> list[str]:
    return [
        word
        for before, word in zip(["", *arguments], arguments, strict=False)
        if not word.startswith("-") and before not in _OPTIONS_WITH_A_VALUE
    ]
