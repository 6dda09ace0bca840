"""Bash's grammar: the simple commands in a line, and which of them its exit status shows to have started.

Nothing is run. As the line is read, each construct is summed up as the ways in which it can end, with what is
then known of each command. `a && b` ends well only if both did, while `a | b` ends well whatever `a` did.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import dropwhile
from typing import NamedTuple


class Expanded(str):
    """A word that the shell works out as it runs, from a variable, a substitution or a glob. It is kept as typed."""


class SimpleCommand(NamedTuple):
    """One program with its arguments. Paths start at `folder`, where the line's `cd`s have led."""

    words: list[str]
    """Without the assignments before them, and without redirections."""
    text: str
    """As it was typed."""
    folder: str
    inputs: list[str]
    outputs: list[str]
    stdin: str | None
    """Its here-document or here-string."""
    hides_errors: bool
    is_fallback: bool
    """It follows `||`, so it runs only if the command before it fails."""
    runs_script: bool = False
    """It is `sh -c` or the like, and the commands of its script are listed before it."""

    @property
    def name(self) -> str:
        """Its program, behind `sudo`, `env`, `command` and `time`. It is empty if it only runs a script."""
        return next(iter(self._bare_words()), "")

    @property
    def arguments(self) -> list[str]:
        return self._bare_words()[1:]

    def _bare_words(self) -> list[str]:
        if self.runs_script:
            return []
        return list(dropwhile(lambda word: word in _PREFIXES or "=" in word, self.words))


class _Known(NamedTuple):
    """Sets of commands, with a bit for each by its place in the line."""

    started: int = 0
    may_succeed: int = 0
    may_fail: int = 0


_Ways = dict[str, _Known]
"""The ways in which a piece of a script can end. It may also leave its loop or function, or exit the shell."""
_OK, _FAILED, _LEFT, _EXIT_OK, _EXIT_FAILED = "ok", "failed", "left", "exit ok", "exit failed"
_NOTHING: _Ways = {_OK: _Known()}
_ANY_STATUS: _Ways = {_OK: _Known(), _FAILED: _Known()}
_AS_SUBSHELL = {_EXIT_OK: _OK, _EXIT_FAILED: _FAILED, _LEFT: _OK}
_IGNORED = dict.fromkeys((_FAILED, _LEFT, _EXIT_OK, _EXIT_FAILED), _OK)


def _add(ways: _Ways, end: str, known: _Known) -> None:
    """Where two ways end alike, only what holds on both is known."""
    other = ways.get(end)
    if other:
        started = known.started & other.started
        known = _Known(started, known.may_succeed | other.may_succeed, known.may_fail | other.may_fail)
    ways[end] = known


def _either(one: _Ways, other: _Ways) -> _Ways:
    ways = dict(one)
    for end, known in other.items():
        _add(ways, end, known)
    return ways


def _then(first: _Ways, second: _Ways, after: Collection[str] = (_OK, _FAILED)) -> _Ways:
    """`second` runs if `first` ends in one of the ways `after`."""
    if first is _NOTHING and _OK in after:
        return second
    ways: _Ways = {}
    for end, before in first.items():
        if end not in after:
            _add(ways, end, before)
            continue
        for last, then in second.items():
            started, may_fail = before.started | then.started, before.may_fail | then.may_fail
            _add(ways, last, _Known(started, before.may_succeed | then.may_succeed, may_fail))
    return ways


def _renamed(ways: _Ways, names: dict[str, str]) -> _Ways:
    renamed: _Ways = {}
    for end, known in ways.items():
        _add(renamed, names.get(end, end), known)
    return renamed


def _branch(test: _Ways, if_ok: _Ways, if_failed: _Ways) -> _Ways:
    waiting = _renamed(test, {_FAILED: "else"})
    return _then(_then(waiting, if_ok, [_OK]), if_failed, ["else"])


class Fate(NamedTuple):
    """What became of a command that may have started. None is what the line's status does not tell."""

    started: bool | None
    succeeded: bool | None


class Script(NamedTuple):
    commands: tuple[SimpleCommand, ...]
    ways: _Ways
    unread: str
    """The text from the first line that is not understood. Its commands are listed, as never started."""

    def can_end(self, succeeded: bool) -> bool:
        return (_OK if succeeded else _FAILED) in _renamed(self.ways, _AS_SUBSHELL)

    def fates(self, succeeded: bool | None) -> list[Fate]:
        """The fate of each command, given whether the whole line succeeded."""
        by_status = _renamed(self.ways, _AS_SUBSHELL)
        known = None if succeeded is None else by_status.get(_OK if succeeded else _FAILED)
        if known is None:
            known = _renamed(self.ways, _IGNORED)[_OK]
        fates = []
        for place in range(len(self.commands)):
            may_succeed, may_fail = bool(known.may_succeed >> place & 1), bool(known.may_fail >> place & 1)
            started = True if known.started >> place & 1 else None
            if not (may_succeed or may_fail):
                started = False
            fates.append(Fate(started, None if may_succeed and may_fail else may_succeed))
        return fates


ScriptOf = Callable[[list[str], str | None], str | None]
"""Gives the script that a command runs, from its words and its here-document."""


def parse(line: str, script_of: ScriptOf, reliable: Collection[str] = ()) -> Script:
    """The programs in `reliable` are taken to succeed, unless their errors are hidden."""
    parser = _Parser(script_of, reliable)
    ways = parser.script(line)
    return Script(tuple(parser.commands), ways, parser.unread)


_PREFIXES = {"sudo", "env", "command", "time"}
_NEVER_FAIL = {"true", ":", "break", "continue"}
_BLANKS = re.compile(r"(?:[ \t\r]+|\\\n)*(?:#[^\n]*)?")
_BLANK_LINES = re.compile(r"(?:\s+|\\\n|#[^\n]*)*")
_WORD_END = r"(?=[\s;&|()<>]|\Z)"
_CLOSER = re.compile(rf"\Z|\)|;[;&]|(?:then|elif|else|fi|do|done|esac|\}}){_WORD_END}")
_OPENER = re.compile(
    rf"\(\(?|(?:if|for|while|until|case|\{{|\[\[){_WORD_END}"
    r"|(?:function +(?=[\w:.-]+\s)|(?=[\w:.-]+ *\( *\)))(?P<function>[\w:.-]+)(?: *\( *\))?"
)
_BEFORE_A_PIPELINE = re.compile(r"!(?=\s)|time +(?=[({!]|(?:if|for|while) )")
_AND_OR = re.compile(r"&&|\|\|")
_PIPE = re.compile(r"\|(?!\|)&?")
_SEPARATOR = re.compile(r";(?![;&])|&")
_REDIRECTION = re.compile(r"(\d*)(<<<|<<-?|&>>?|>[>|&]|<[>&]|[<>](?!\())")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(?:\[[^]\s]*\])?\+?=")
_PLAIN = re.compile(r"[^ \t\r\n|&;()<>'\"\\$`]+")
_PLAIN_WORD = re.compile(
    r"([^ \t\r\n|&;()<>'\"\\$`#*?{][^ \t\r\n|&;()<>'\"\\$`*?{]*+)(?:[ \t]+|(?=[\n|&;)])|\Z)"
)
_GLOB = re.compile(r"[*?]|\{.*(?:,|\.\.).*\}")
_QUOTED = re.compile(r"[^\"\\$`]+")
_SINGLE_QUOTES = re.compile(r"'([^']*)'")
_C_QUOTES = re.compile(r"\$'((?:[^'\\]|\\.)*)'", re.DOTALL)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.DOTALL)
_VARIABLE = re.compile(r"\$(?:\w+|[@*#?$!-])")
_REST_OF_LINE = re.compile(
    r"""(?:[ \t]#[^\n]*|[^\n'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*+"|['"])*+\n""", re.DOTALL
)


class _Unreadable(Exception):
    """Either bash would refuse the text too, or it uses something that is not known here."""


class _Redirections:
    def __init__(self) -> None:
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.stdin: str | None = None
        self.hides_errors = False


class _Parser:
    """A recursive descent. Each method reads one construct at `at`, and returns the ways in which it can end."""

    def __init__(self, script_of: ScriptOf, reliable: Collection[str]) -> None:
        self.script_of, self.reliable = script_of, reliable
        self.commands: list[SimpleCommand] = []
        self.unread = ""
        self.text, self.at = "", 0
        self.folder, self.last_folder = "", "$OLDPWD"
        self.pushed: list[str] = []
        self.options: frozenset[str] = frozenset()
        self.functions: dict[str, _Ways] = {}
        self.is_fallback = False
        self.substitutions: list[_Ways] = []
        """Those in the words that were read last. They run before the command that these words belong to."""

    def script(self, text: str) -> _Ways:
        """Bash runs each line before it reads the next, so a mistake stops only what follows."""
        ways, is_broken = _NOTHING, False
        with self._reading(text):
            while self._skip(_BLANK_LINES) < len(self.text):
                start = self.at
                try:
                    line = self._list(one_line=True)
                    if self.text[self.at : self.at + 1] not in ("", "\n"):
                        raise _Unreadable
                except (_Unreadable, RecursionError):
                    self.unread = self.unread or self.text[start:]
                    self.at = self.text.find("\n", self.at) + 1 or len(self.text)
                    is_broken = True
                if not is_broken:
                    ways = _then(ways, line)
        return _then(ways, _ANY_STATUS) if is_broken else ways

    @contextmanager
    def _reading(self, text: str) -> Iterator[None]:
        outer = self.text, self.at, self.substitutions
        self.text, self.at, self.substitutions = text, 0, []
        try:
            yield
        finally:
            self.text, self.at, self.substitutions = outer

    def _subshell(self, read: Callable[[], _Ways]) -> _Ways:
        outer = self.folder, self.options, self.substitutions
        self.substitutions = []
        ways = read()
        self.folder, self.options, self.substitutions = outer
        return _renamed(ways, _AS_SUBSHELL)

    def _skip(self, blanks: re.Pattern[str] = _BLANKS) -> int:
        self._take(blanks)
        return self.at

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.at)
        if found:
            self.at = found.end()
        return found

    def _need(self, pattern: re.Pattern[str]) -> re.Match[str]:
        found = self._take(pattern)
        if not found:
            raise _Unreadable
        return found

    def _close(self, *expected: str) -> str:
        self._skip(_BLANK_LINES)
        closer = self._need(_CLOSER)[0]
        if closer not in expected:
            raise _Unreadable
        return closer

    def _list(self, one_line: bool = False) -> _Ways:
        ways = _NOTHING
        while not _CLOSER.match(self.text, self._skip(_BLANKS if one_line else _BLANK_LINES)):
            if self.text[self.at] == "\n":
                break
            may_exit = "errexit" in self.options
            item = self._and_or()
            separator = self._take(_SEPARATOR)
            if not (separator or self.text.startswith("\n", self.at) or _CLOSER.match(self.text, self.at)):
                raise _Unreadable
            if separator and separator[0] == "&":
                item = _renamed(item, _IGNORED)
            elif (
                may_exit
            ):  # `set -e` has many exceptions, so a failure is only known to be able to end the shell.
                item = _either(item, _renamed(item, {_FAILED: _EXIT_FAILED}))
            ways = _then(ways, item)
        return ways

    def _enclosed(self, closer: str) -> _Ways:
        ways = self._list()
        self._close(closer)
        return ways

    def _and_or(self) -> _Ways:
        outer = self.is_fallback
        ways = self._pipeline()
        while operator := self._take(_AND_OR):
            self._skip(_BLANK_LINES)
            self.is_fallback = outer or operator[0] == "||"
            ways = _then(ways, self._pipeline(), [_OK if operator[0] == "&&" else _FAILED])
        self.is_fallback = outer
        return ways

    def _pipeline(self) -> _Ways:
        if prefix := self._take(_BEFORE_A_PIPELINE):
            self._skip()
            ways = self._pipeline()
            return _renamed(ways, {_OK: _FAILED, _FAILED: _OK}) if prefix[0] == "!" else ways
        outer = self.folder, self.options
        ways = self._command()
        while self._take(_PIPE):
            self._skip(_BLANK_LINES)
            self.folder, self.options = outer
            ways, last = _renamed(ways, _AS_SUBSHELL), self._subshell(self._command)
            if "pipefail" in self.options:
                ways = _branch(ways, last, _renamed(last, {_OK: _FAILED}))
            else:
                ways = _then(ways, last)
        return ways

    def _command(self) -> _Ways:
        opener = self._take(_OPENER)
        if not opener:
            return self._simple_command()
        if opener["function"]:
            self._skip(_BLANK_LINES)
            outer = self.folder, self.options
            self.functions[opener["function"]] = _renamed(self._command(), {_LEFT: _OK})
            self.folder, self.options = outer
            return _NOTHING
        ways = self._compound(opener[0])
        start, redirections = self._skip(), _Redirections()
        while self._redirection(redirections):
            self._skip()
        if self.at > start:  # A command with no words stands for the files that the whole is redirected to.
            ways = _then(self._substituted(), ways)
            ways = _then(_renamed(self._listed([], self.text[start : self.at], redirections), _IGNORED), ways)
        return ways

    def _compound(self, opener: str) -> _Ways:
        if opener == "(":
            return self._subshell(lambda: self._enclosed(")"))
        if opener == "{":
            return self._enclosed("}")
        if opener == "if":
            return self._if()
        if opener == "for":
            return self._for()
        if opener == "case":
            return self._case()
        if opener in ("while", "until"):
            test = self._enclosed("do")
            again = _then(self._loop_body(), test)
            if opener == "while":
                return _branch(test, _then(again, _ANY_STATUS), _NOTHING)
            return _branch(test, _NOTHING, _then(again, _ANY_STATUS))
        self._scan_to("))" if opener == "((" else "]]")
        return _then(self._substituted(), _ANY_STATUS)

    def _if(self) -> _Ways:
        test, body = self._enclosed("then"), self._list()
        closer = self._close("elif", "else", "fi")
        if closer == "elif":
            return _branch(test, body, self._if())
        return _branch(test, body, self._enclosed("fi") if closer == "else" else _NOTHING)

    def _for(self) -> _Ways:
        if self.text.startswith("((", self._skip()):
            self.at += 2
            self._scan_to("))")
        items = self._words()[2:]
        self._take(_SEPARATOR)
        before = self._substituted()
        self._close("do")
        body = self._loop_body()
        # A glob that matches nothing stays as it is, but a variable may give no item at all.
        if not any("$" not in item and "`" not in item for item in items):
            body = _either(body, _NOTHING)
        return _then(before, body)

    def _loop_body(self) -> _Ways:
        """The status is that of the last round, and tells nothing of the rounds before it."""
        once = _renamed(self._enclosed("done"), {_LEFT: _OK})
        return _then(_either(once, _NOTHING), once)

    def _case(self) -> _Ways:
        self._skip()
        self._word()
        self._skip(_BLANK_LINES)
        if self._word() != "in":
            raise _Unreadable
        before, ways = self._substituted(), _NOTHING
        while not self.text.startswith("esac", self._skip(_BLANK_LINES)):
            self.at += self.text.startswith("(", self.at)
            self._scan_to(")")
            ways = _either(ways, self._list())
            if self._close(";;", "esac") == "esac":
                return _then(before, ways)
        self._close("esac")
        return _then(before, ways)

    def _simple_command(self) -> _Ways:
        start = self.at
        words: list[str] = []
        redirections = _Redirections()
        while True:
            # Most words are plain, and this is by far the quickest way to read them.
            while words and (plain := _PLAIN_WORD.match(self.text, self.at)):
                words.append(plain[1])
                self.at = plain.end()
            end = self.at
            self._skip()
            if self._redirection(redirections):
                continue
            is_assignment = not words and _ASSIGNMENT.match(self.text, self.at)
            word = self._word()
            if word is None:
                break
            if word.endswith("=") and self.text.startswith("(", self.at):
                self.at += 1
                self._scan_to(")")
            if not is_assignment:
                words.append(word)
        if end == start:
            raise _Unreadable
        text = self.text[start:end].rstrip()
        if not words and self.substitutions:  # `x=$(a)` has the status of `a`.
            last = self.substitutions.pop()
            before = self._substituted()
            return _then(_then(before, _renamed(self._listed(words, text, redirections), _IGNORED)), last)
        return _then(self._substituted(), self._started(words, text, redirections))

    def _started(self, words: list[str], text: str, redirections: _Redirections) -> _Ways:
        """The ways of a simple command, which may also change the state of the shell."""
        name = words[0] if words else ""
        script = self.script_of(words, redirections.stdin) if words else None
        if name in self.functions:
            ways = self.functions[name]
        elif script is None:
            ways = self._listed(words, text, redirections)
        else:
            inner = self.script(script) if name == "eval" else self._other_shell(words, script)
            own = self._listed(words, text, redirections, runs_script=True)
            ways = _branch(inner, {_OK: own[_OK]}, {_FAILED: own[_FAILED]})
        if name in ("cd", "pushd", "popd"):
            self._change_folder(words)
        elif name == "set":
            self.options = _options(self.options, words)
        elif name in ("break", "continue", "return"):
            ways = _renamed(ways, {_OK: _LEFT, _FAILED: _LEFT})
        elif name == "exit" and words[1:] and words[1].isdecimal():
            ways = _renamed(ways, dict.fromkeys(ways, _EXIT_FAILED if words[1].strip("0") else _EXIT_OK))
        elif name == "exit" or (name == "exec" and words[1:]):
            ways = _renamed(ways, {_OK: _EXIT_OK, _FAILED: _EXIT_FAILED})
        return ways

    def _change_folder(self, words: list[str]) -> None:
        """A folder that the line returns to, and was not in before, is as unknown as a variable."""
        left = self.folder
        if words[0] == "popd":
            self.folder = self.pushed.pop() if self.pushed else "$OLDPWD"
        elif words[-1] == "-":
            self.folder = self.last_folder
        else:
            self.folder = os.path.join(left, words[-1] if words[1:] else "~")
        if words[0] == "pushd":
            self.pushed.append(left)
        self.last_folder = left

    def _other_shell(self, words: list[str], script: str) -> _Ways:
        def read() -> _Ways:
            self.options = _options(frozenset(), words)
            return self.script(script)

        return self._subshell(read)

    def _listed(self, words: list[str], text: str, files: _Redirections, runs_script: bool = False) -> _Ways:
        """Adds a command to the list."""
        bit = 1 << len(self.commands)
        self.commands.append(
            SimpleCommand(
                words=words,
                text=text,
                folder=self.folder,
                inputs=files.inputs,
                outputs=files.outputs,
                stdin=files.stdin,
                hides_errors=files.hides_errors,
                is_fallback=self.is_fallback,
                runs_script=runs_script,
            )
        )
        ways = {_OK: _Known(bit, bit, 0), _FAILED: _Known(bit, 0, bit)}
        name = words[0] if words else ":"
        if name == "false":
            del ways[_OK]
        elif name in _NEVER_FAIL or (name in self.reliable and not files.hides_errors):
            del ways[_FAILED]
        return ways

    def _substituted(self) -> _Ways:
        ways = _NOTHING
        for each in self.substitutions:
            ways = _then(ways, _renamed(each, _IGNORED))
        self.substitutions = []
        return ways

    def _redirection(self, redirections: _Redirections) -> bool:
        found = self._take(_REDIRECTION)
        if not found:
            return False
        descriptor, operator = found.groups()
        start = self._skip()
        target = self._word()
        if target is None:  # A manual writes `npm install <name>`, and its program is still of use.
            return True
        if operator == "<<<":
            redirections.stdin = target
        elif operator.startswith("<<"):
            redirections.stdin = self._here_document(target, indented=operator == "<<-")
            if not set(self.text[start : self.at]) & set("'\"\\"):
                self._expand(redirections.stdin)
        elif operator == "<":
            redirections.inputs.append(target)
        elif operator.endswith("&"):
            redirections.hides_errors |= descriptor == "2" and bool(redirections.outputs or target != "1")
        else:
            redirections.outputs.append(target)
            redirections.hides_errors |= descriptor == "2" or operator.startswith("&")
        return True

    def _here_document(self, delimiter: str, indented: bool) -> str:
        """Cuts the document out of the text, in which it starts after the current line."""
        rest = _REST_OF_LINE.match(self.text, self.at)
        if not rest:
            return ""
        indent = r"\t*" if indented else ""
        start = rest.end()
        closing = re.compile(rf"\n{indent}{re.escape(delimiter)}(?:\r?\n|\Z|(?=\)))").search(
            self.text, start - 1
        )
        end, after = (closing.start() + 1, closing.end()) if closing else (len(self.text), len(self.text))
        document = self.text[start:end]
        self.text = self.text[:start] + self.text[after:]
        return document

    def _expand(self, document: str) -> None:
        """Takes the substitutions of a here-document whose delimiter is not quoted."""
        with self._reading(document):
            while self.at < len(self.text):
                self._double_quoted(closed=False)
            found = self.substitutions
        self.substitutions += found

    def _words(self) -> list[str]:
        words = []
        while self._skip() < len(self.text) and (word := self._word()) is not None:
            words.append(word)
        return words

    def _word(self) -> str | None:
        """One word without its quotes, or None if no word starts here."""
        parts = []
        while (part := self._part()) is not None:
            parts.append(part)
        return _joined(parts) if parts else None

    def _part(self) -> str | None:
        if plain := self._take(_PLAIN):
            return Expanded(plain[0]) if _GLOB.search(plain[0]) else plain[0]
        sign = self.text[self.at : self.at + 2]
        if sign in ("<(", ">("):
            return self._expansion()
        if sign == "$'":
            escaped = self._need(_C_QUOTES)[1].encode("latin-1", "backslashreplace")
            return re.sub(rb"\\(?![\\'\"nrtuUx0-7])", rb"\\\\", escaped).decode("unicode_escape", "replace")
        if sign.startswith("'"):
            return self._need(_SINGLE_QUOTES)[1]
        if sign.startswith('"'):
            self.at += 1
            return self._double_quoted()
        if sign.startswith("\\"):
            self.at += len(sign)
            return sign[1:].strip("\n")
        return self._expansion() if sign.startswith(("$", "`")) else None

    def _double_quoted(self, closed: bool = True) -> str:
        parts = []
        while self.at < len(self.text):
            sign = self.text[self.at : self.at + 2]
            if plain := self._take(_QUOTED):
                parts.append(plain[0])
            elif sign.startswith('"'):
                self.at += 1
                return _joined(parts)
            elif sign.startswith("\\"):
                self.at += len(sign)
                parts.append(sign[1:].strip("\n") if sign[1:] in '"\\$`\n' else sign)
            else:
                parts.append(self._expansion())
        if closed:
            raise _Unreadable
        return _joined(parts)

    def _expansion(self) -> str:
        start = self.at
        if self.text.startswith("$((", start):
            self.at += 3
            self._scan_to("))")
        elif self.text.startswith(("$(", "<(", ">("), start):
            self.at += 2
            inner = self._subshell(lambda: self._enclosed(")"))
            self.substitutions.append(inner)
        elif self.text.startswith("${", start):
            self.at += 2
            certain = len(self.substitutions)
            self._scan_to("}")
            for place in range(certain, len(self.substitutions)):  # A default value may not be needed.
                self.substitutions[place] = _either(self.substitutions[place], _NOTHING)
        elif self.text.startswith("`", start):
            script = re.sub(r"\\([`$\\])", r"\1", self._need(_BACKTICKS)[1])
            inner = self._subshell(lambda: self.script(script))
            self.substitutions.append(inner)
        elif not self._take(_VARIABLE):
            self.at += 1
            return "$"
        return Expanded(self.text[start : self.at])

    def _scan_to(self, closer: str) -> None:
        """Passes over text that holds no command but in its substitutions, such as arithmetic."""
        depth = 0
        while depth or not self.text.startswith(closer, self.at):
            sign = self.text[self.at : self.at + 1]
            if not sign:
                raise _Unreadable
            if sign in "'\"\\$`":
                self._part()
                continue
            if closer.startswith(")") and sign in "()":
                depth += 1 if sign == "(" else -1
            self.at += 1
        self.at += len(closer)


def _joined(parts: list[str]) -> str:
    word = "".join(parts)
    return Expanded(word) if any(isinstance(part, Expanded) for part in parts) else word


def _options(options: frozenset[str], words: list[str]) -> frozenset[str]:
    """The options that bear on exit statuses, after `set` or a shell has been given these words."""
    sign = "-"
    for word in words[1:]:
        named = {word} & {"errexit", "pipefail"}
        if re.fullmatch(r"[-+][a-zA-Z]+", word):
            sign = word[0]
            named = {"errexit"} if "e" in word else set()
        options = options | named if sign == "-" else options - named
    return options
