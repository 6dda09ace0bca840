"""The files that a shell command line says it writes."""

import os
import re
import shlex
from collections.abc import Iterator
from itertools import pairwise

_HEREDOC = re.compile(r"<<-?\s*(['\"]?)(\w+)\1([^\n]*\n)(.*?)^\s*\2$", re.DOTALL | re.MULTILINE)
_IN_A_PATCH = re.compile(
    r"^(?:\+\+\+ b/|--- a/|\*\*\* (?:(?:Add|Update|Delete) File|Move to): )([^\t\n]+)", re.M
)
_OPERATORS = set("();<>|&\n")
_PREFIXES = {"sudo", "env", "command", "time", "then", "do", "else", "{", "git"}


def written_by(command: str) -> list[str]:
    """Redirections, `tee`, `sed -i`, `cp`, `mv`, `rm`, `touch` and patches. Not what a program decides."""
    written = []
    folder = ""
    for words in _simple_commands(_HEREDOC.sub(r"\3", command)):
        targets = [after for word, after in pairwise(words) if word in (">", ">>", "&>", ">|")]
        plain = [
            word
            for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False)
            if not _is_operator(word)
            and not _is_operator(before)
            and not (word.isdigit() and _is_operator(after))
        ]
        while plain and (plain[0] in _PREFIXES or "=" in plain[0]):
            del plain[0]
        name, *rest = plain or [""]
        if name == "cd" and rest:
            folder = os.path.join(folder, rest[-1])
        targets += (
            _IN_A_PATCH.findall(command)
            if name in ("apply", "patch", "apply_patch")
            else _operands(name, rest)
        )
        written += [os.path.join(folder, target) for target in targets]
    return written


def _operands(name: str, words: list[str]) -> list[str]:
    files = [word for word in words if not word.startswith("-")]
    if name in ("tee", "rm", "touch", "truncate"):
        return files
    if name in ("sed", "perl") and any(re.match(r"-\w*i|--in-place", word) for word in words):
        return files[1:]
    if name in ("cp", "mv", "install", "ln") and len(files) > 1:
        inside = [os.path.join(files[-1], os.path.basename(source)) for source in files[:-1]]
        return [*(files if name == "mv" else files[-1:]), *inside]
    return []


def _is_operator(word: str) -> bool:
    return bool(word) and set(word) <= _OPERATORS


def _simple_commands(line: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(line.replace("\\\n", ""), posix=True, punctuation_chars="".join(_OPERATORS))
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    words: list[str] = []
    try:
        for word in lexer:
            if _is_operator(word) and not set(word) & set("<>"):
                yield words
                words = []
            else:
                words.append(word)
    except ValueError:  # An unclosed quote: the shell ran nothing from there on either.
        return
    yield words
