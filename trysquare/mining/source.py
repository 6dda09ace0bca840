"""Reading a file for the names that it defines or uses and the texts that it holds.

Patterns stand in for parsers, since a history holds every language and every past version of its syntax.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

HOLE = "…"
"""It marks the part of a text that is filled in at run time."""

_PYTHON = (".py", ".pyi")
_JAVASCRIPT = (".js", ".jsx", ".cjs", ".mjs", ".ts", ".tsx", ".cts", ".mts", ".vue", ".svelte")
_HASH_COMMENTS = (*_PYTHON, ".rb", ".sh", ".bats", ".ex", ".exs")
_SLASH_COMMENTS = (
    *_JAVASCRIPT,
    *(".go", ".rs", ".java", ".kt", ".scala", ".cs", ".c", ".h", ".cc", ".cpp", ".swift", ".php", ".dart"),
    *(".json", ".zig"),
)
_SNAPSHOT = re.compile(r"(^|/)[._]*(snapshots?|golden)_*/|\.(snap|snapshot|golden|ambr)$")

_QUOTED = r""""(?:\\[\s\S]|[^"\\\n])*"|'(?:\\[\s\S]|[^'\\\n])*'"""
_TRIPLE_QUOTED = r'"""(?:\\[\s\S]|[^\\])*?"""' + r"|'''(?:\\[\s\S]|[^\\])*?'''"
_TEMPLATE = r"`(?:\\[\s\S]|[^`\\])*`"
# A slash starts a regular expression, and not a division, where a value is expected.
_REGEX = r"(?:(?<=[(,=:\[\s]))/(?![\s*/>])(?:\\.|\[(?:\\.|[^\]\\\n])*\]|[^/\\\[\n])+/(?=[a-z]*\s*[,.;)\]\n])"
_AMONG_HASH_COMMENTS = re.compile(rf"#.*|(?:\b[rbfRBF]{{1,2}})?(?P<literal>{_TRIPLE_QUOTED}|{_QUOTED})")
_AMONG_SLASH_COMMENTS = re.compile(rf"//.*|/\*[\s\S]*?\*/|(?P<literal>{_QUOTED}|{_TEMPLATE}|{_REGEX})")

_COMMENT = re.compile(r'(?s:""".*?""")|^[ \t]*(#|//|/\*|\* ).*| (# |//).*', re.M)

# What comes before a literal that no test asserts: a test's title, an assertion's excuse, a module's path.
_BEFORE_PROSE = re.compile(
    r"((?<![\w.])(t\.)?(it|test|describe|suite|context|Run)(\.\w+)*(\(.*\))?\(|[\])`]\)\(|\bid=|\breason="
    r"|^[ \t]*assert [^(\[{\n]*,|\bfrom |\b(import|require)\()\s*\Z",
    re.M,
)
_BEFORE_A_DOCSTRING = re.compile(r"(\A|:[ \t]*\n)\s*\Z")
_JOINS_TEXTS = re.compile(r"[\s\\]*\+?\s*")
_JOINS_A_VALUE = re.compile(r"\s*\+[^,;\n]+\+\s*")
_PLACEHOLDER = re.compile(
    r"\$?\{[\w.!:]*(?:(?<=\w)[^{}\n]*)?\}|%(?:\(\w+\))?[sdrvqfw]"  # Of a format.
    r"|\\[dwDWS][+*]?|\.[*+]\??|\((?:\?:)?[\w ]+(?:\|[\w ]+)+\)"  # Of a regular expression.
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|s[+*]?|[\s\S])")
_ESCAPED = {"n": "\n", "t": " ", "r": "", "b": "", "s": " ", "\n": ""}

_NAME = re.compile(r"(?<![\w$])[A-Za-z_$][\w$]{2,}")
_ATTRIBUTE = re.compile(r"(?<!\.)\.([\w$]+)")
_KEY = re.compile(r"[{,]\s*([\w$]+):")
_KEYWORD_ARGUMENT = re.compile(r"[(,]\s*(\w+)=(?!=)")
_IMPORT = re.compile(r"^[ \t]*(?:from (\S+) )?import (\([^)]*\)|.*)", re.M)
_MODULE_PATH = re.compile(r"""(?:\bfrom |\b(?:import|require|import_module|mock|patch)\(\s*)["'](.*?)["']""")
_TYPE_IMPORT = re.compile(r"\bimport type \{[^}]*\}|\btype [\w$]+")
_BINDING = re.compile(
    r"^[ \t]*(?:const |let |var )?([\w, ]+)(?::[^=\n]+)? :?= |\bfor \(?([\w, ]+) (?:in|of) |\bdef (\w+\([^)]*)"
    r"|\b(?:as |class |function |catch \()(\w+)|(\w+|\([^()]*\)) =>",
    re.M,
)
_PYTHON_DEFINITION = re.compile(
    r"\b(?:def|class) (\w+)|\bimport \w+ as (\w+)|\.(\w+)(?: = |: \S)|\bself\.(\w+)"
)
_PYTHON_VARIABLE = re.compile(r"^[ \t]*(\w+)(?: = |: \S)|^(\w+)=", re.M)
# Its body is what is indented deeper, and may follow a bracket that closes the signature.
_PYTHON_FUNCTION = re.compile(r"^([ \t]*)(?:async )?def .*(?:\n(?:\1[ \t)].*)?$)*", re.M)
_PYTHON_PARAMETERS = re.compile(r"\bdef \w+\(((?:[^()]|\([^()]*\))*)\)")
_PYTHON_DICTIONARY = re.compile(r"\bdict\([^()]*")
_PARAMETER = re.compile(r"(?:\A|,)\s*(\w+)")
_JAVASCRIPT_DEFINITION = re.compile(
    r"\b(?:function\*?|class|enum|as) ([\w$]+)"
    r"|^(?:export )?(?:const|let|var) ([\w$]+)"
    # A field or a key.
    r"|(?:^[ \t]*|[.{]\s*|\b(?:static|readonly|public|private|protected) )([\w$]+)\??(?::| ?=(?![=>]))"
    r"|, ([\w$]+):"
    # A method.
    r"|(?<![\w$.])([\w$]+)(?:<[^()\n]*>)?\((?:[^()]|\([^()]*\))*\)(?::[^;{\n]*)? *\{",
    re.M,
)
_SHORTHAND_KEYS = re.compile(r"(?:\breturn|=>|[=:])\s*\(?\{([^{}();]*)\}")
_ENUM = re.compile(r"\benum \w+ \{([^}]*)")


@dataclass(frozen=True)
class SourceFile:
    path: str
    content: str
    before: str = ""
    """What the file held at the etalon."""

    @property
    def is_code(self) -> bool:
        return self._suffix in (*_HASH_COMMENTS, *_SLASH_COMMENTS) and not self.is_a_snapshot

    @property
    def is_a_snapshot(self) -> bool:
        """Whether it is a recorded output, which a test compares whole."""
        return bool(_SNAPSHOT.search(self.path))

    @cached_property
    def code(self) -> str:
        """The file without its comments, and with its literals emptied."""
        if not self.is_code:
            return ""
        return self._scanner.sub(lambda found: '""' if found["literal"] else "", self.content)

    @cached_property
    def names(self) -> set[str]:
        return names_in(self.code)

    @property
    def defined(self) -> set[str]:
        """The names that the file makes up for other code, as against its locals and what it takes from libraries."""
        if self._suffix in _PYTHON:
            variables = _captured(_PYTHON_VARIABLE, _PYTHON_FUNCTION.sub("", self.code))
            keys = _captured(_KEYWORD_ARGUMENT, " ".join(_PYTHON_DICTIONARY.findall(self.code)))
            return _captured(_PYTHON_DEFINITION, self.code) | variables | keys
        if self._suffix in _JAVASCRIPT:
            values = _TYPE_IMPORT.sub("", self.code)
            members = _captured(_ENUM, values) | _captured(_SHORTHAND_KEYS, values)
            return _captured(_JAVASCRIPT_DEFINITION, values) | members
        return self.names

    @property
    def used(self) -> set[str]:
        """The names that the file expects other code to provide."""
        used = self.names - _captured(_BINDING, self.code)
        for pattern in (_ATTRIBUTE, _KEYWORD_ARGUMENT, _IMPORT):
            used |= _captured(pattern, self.code)
        # TypeScript's types are erased before a test runs.
        return used - names_in(" ".join(_TYPE_IMPORT.findall(self.code)))

    @property
    def imports(self) -> list[str]:
        """What names the modules that it loads."""
        imports = _MODULE_PATH.findall(self.content)
        if self._suffix in _PYTHON:
            imports += [" ".join(groups) for groups in _IMPORT.findall(self.code)]
        return imports

    @property
    def options_given(self) -> set[str]:
        """Its keyword arguments, or the keys of its objects."""
        return _captured(_KEY if self._suffix in _JAVASCRIPT else _KEYWORD_ARGUMENT, self.code)

    @property
    def options_taken(self) -> set[str]:
        """The options that it may read. JavaScript declares none, and Python may by a string alone."""
        if self._suffix not in _PYTHON:
            return self.names
        parameters = ",".join(_PYTHON_PARAMETERS.findall(self.code))
        return _captured(_PARAMETER, parameters).union(self.new_texts)

    @cached_property
    def new_texts(self) -> list[str]:
        """The lines of the literals that it did not hold before. A template or a snapshot is all text."""
        return [line for line in self.texts if line not in self.old_texts]

    @cached_property
    def old_texts(self) -> set[str]:
        return set(SourceFile(self.path, self.before).texts)

    @cached_property
    def texts(self) -> list[str]:
        lines = []
        for text in self._literals() if self.is_code else [_as_read(self.content)]:
            for line in text.split("\n"):
                if line.strip():
                    lines.append(line.strip())
        return list(dict.fromkeys(lines))

    def _literals(self) -> list[str]:
        """Literals that the code joins are one text."""
        texts: list[str] = []
        end = None
        for found in self._scanner.finditer(self.content):
            if not found["literal"] or self._is_prose(found):
                continue
            quote = 3 if found["literal"].startswith(('"""', "'''")) else 1
            text = _as_read(found["literal"][quote:-quote])
            if end and _JOINS_TEXTS.fullmatch(self.content, end, found.start()):
                texts[-1] += text
            elif end and _JOINS_A_VALUE.fullmatch(self.content, end, found.start()):
                texts[-1] += HOLE + text
            else:
                texts.append(text)
            end = found.end()
        return texts

    def _is_prose(self, found: re.Match[str]) -> bool:
        lead = self.content[max(0, found.start() - 120) : found.start()]
        if found["literal"].startswith(('"""', "'''")) and _BEFORE_A_DOCSTRING.search(lead):
            return True
        return bool(_BEFORE_PROSE.search(lead))

    @property
    def _suffix(self) -> str:
        return PurePosixPath(self.path).suffix

    @property
    def _scanner(self) -> re.Pattern[str]:
        return _AMONG_HASH_COMMENTS if self._suffix in _HASH_COMMENTS else _AMONG_SLASH_COMMENTS


def names_in(text: str) -> set[str]:
    return set(_NAME.findall(text))


def without_comments(lines: Iterable[str]) -> list[str]:
    """The lines of a diff in any language, less what looks like a comment."""
    return _COMMENT.sub("", "\n".join(lines)).split("\n")


def _captured(pattern: re.Pattern[str], code: str) -> set[str]:
    """The names in what the pattern's groups match."""
    groups: list[str] = []
    for found in pattern.finditer(code):
        groups += found.groups(default="")
    return names_in(" ".join(groups))


def _as_read(literal: str) -> str:
    """A string, a format or a regular expression, as the text that it stands for."""
    return _ESCAPE.sub(_unescaped, _PLACEHOLDER.sub(HOLE, literal))


def _unescaped(found: re.Match[str]) -> str:
    if len(found[1]) == len("u00e9"):
        return chr(int(found[1][1:], 16))
    return _ESCAPED.get(found[1][0], found[1])
