"""What a shell command line says that it runs, reads and writes. It is read, and never run."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise, takewhile
from pathlib import Path
from typing import NamedTuple

from trysquare.assay.bash import Expanded, Script, SimpleCommand, parse
from trysquare.assay.programs import launched, program_of, without_options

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


@lru_cache(maxsize=1024)
def read_line(line: str, reliable: frozenset[str] = frozenset()) -> Script:
    """Cached, since a line is asked what it runs, reads and writes, and parsing it is the slow part."""
    return parse(line, _script_of, reliable)


def simple_commands(line: str) -> tuple[SimpleCommand, ...]:
    """Every command in a line, whether or not it would start."""
    return read_line(line).commands


def programs_in(line: str) -> Iterator[str]:
    """The programs that a line starts if nothing fails."""
    for command in simple_commands(line):
        program = program_of(command)
        if program and not command.is_fallback:
            yield program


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
_WRITES_ITS_OPERANDS = {"tee", "rm", "touch", "truncate"}
_COPIERS = {"cp", "mv", "install", "ln"}
_EDITORS = {"sed", "perl"}
_PATCHERS = {"apply", "patch", "apply_patch"}
_WRITERS = {*_WRITES_ITS_OPERANDS, *_COPIERS, *_EDITORS, *_PATCHERS, "delete"}
_REDIRECTION = re.compile(r">(?!&\d|\s?/dev/null)")
_WORD = re.compile(r"\w+")
_IN_PLACE = re.compile(r" -\w*i|--in-place")


def written_by(command: SimpleCommand, line: str) -> list[str]:
    """Redirections, `tee`, `sed -i`, `cp`, `mv`, `rm`, `touch` and patches. Not what a program decides."""
    name, words, folder = file_command(command)
    if _LEAVES_THE_TREE.intersection(words):
        targets = []
    elif name in _PATCHERS:
        targets = _IN_A_PATCH.findall(line) or [UNNAMED]
    else:
        targets = _written_operands(name, words)
    if UNNAMED in targets:  # The others may be placeholders, as after `xargs -I %`.
        return [*command.outputs, UNNAMED]
    return [*command.outputs, *(os.path.join(folder, target) for target in targets)]


def restored_by(command: SimpleCommand) -> list[str]:
    """The paths that `git restore`, `git checkout` or `git reset --hard` may put back. One may be a branch."""
    name, words, folder = file_command(command)
    only_unstages = "--staged" in words and "--worktree" not in words
    paths = []
    if name in ("restore", "checkout") and not only_unstages:
        paths = [word for word in words if not word.startswith("-")]
    elif name == "reset" and "--hard" in words:
        paths = ["."]
    return [os.path.join(folder, "*" if path == "." else path) for path in paths]


def may_write(line: str) -> bool:
    """A quick look for what `written_by` could find, which spares most lines the slow reading."""
    if ">" in line and _REDIRECTION.search(line):
        return True
    writers = _WRITERS.intersection(_WORD.findall(line))
    return bool(writers - _EDITORS or (writers and _IN_PLACE.search(line)))


def read_by(command: SimpleCommand) -> list[str]:
    """The files that it prints, as `cat`, `head` and `sed -n` do. Searching a file is not reading it."""
    name, words, _ = file_command(command)
    return [*command.inputs, *_read_operands(name, words)]


def only_removes(command: SimpleCommand) -> bool:
    return file_command(command).name == "rm" and set(command.outputs) <= {"/dev/null"}


class FileCommand(NamedTuple):
    """The program that works on files, and its arguments. That of `git rm a` and of `find -delete` is `rm`."""

    name: str
    words: list[str]
    folder: str = ""
    """Where `git -C` has its paths start."""


def file_command(command: SimpleCommand) -> FileCommand:
    if not command.words:
        return FileCommand("", [])
    *starters, (name, *words) = launched(command.words)
    folder = ""
    if name == "git" and (subcommand := without_options(name, words)):
        folder = os.path.join("", *words_after(words[: -len(subcommand)], "-C"))
        name, *words = subcommand
    if name == "find" and "-delete" in words:
        return FileCommand("rm", [UNNAMED])
    if any(starter[0] in ("find", "xargs") for starter in starters):
        given = takewhile(lambda word: word not in (";", "+"), words)
        words = [*(word for word in given if "{}" not in word), UNNAMED]
    return FileCommand(name, words, folder)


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
    if name in _WRITES_ITS_OPERANDS:
        return files
    if name in _EDITORS and _edits_in_place(words):
        return files if values else files[1:]
    if name in _COPIERS and len(files) > 1:
        target = next(iter(words_after(words, "-t", "--target-directory")), files[-1])
        sources = [file for file in files if file != target]
        inside = [os.path.join(target, os.path.basename(source)) for source in sources]
        return [*(sources if name == "mv" else ()), target, *inside]
    return []


def _edits_in_place(words: list[str]) -> bool:
    return any(re.match(r"-[a-zE\d]*i|--in-place", word) for word in words)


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
