"""Text at the product's edges: read from users' files, shown on terminals, used as folder names."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from trysquare import limits
from trysquare.errors import Refusal

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def read_text(path: Path, limit: int = limits.INPUT) -> str:
    """A user's text file, the same whatever its line ends and byte-order mark."""
    try:
        if path.stat().st_size > limit:
            raise Refusal(limits.exceeded(str(path), limit))
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise Refusal(f"{path} is not UTF-8 (at byte {error.start}). Save it as UTF-8.") from None
    if "\0" in text:
        raise Refusal(f"{path} is not UTF-8 text (it holds NUL bytes). Save it as UTF-8.")
    return text


def printable(text: str) -> str:
    """The text with its control characters spelled out, so that it cannot drive a terminal."""
    if text.isprintable():
        return str(text)
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int = 400) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 3] + "..."


RunsByCount = Mapping[str, Sequence[str]]
_AROUND_A_NAME = "\ufdd0"  # A noncharacter, which Unicode sets aside for a program's own use.


def named(*names: str) -> str:
    """Marks a user's own words in the text of a `Counting`, which takes the marks out again."""
    return ", ".join(f"{_AROUND_A_NAME}{name}{_AROUND_A_NAME}" for name in names)


class Counting(str):
    """A sentence that knows the ids of the runs behind each of its counts, so that a page can link them.

    `runs` and `among` are by the count's words: for `3/4`, the three and the four. `about` says what the runs are,
    which by default is the sentence up to its first colon or full stop. It also knows where its `named` words are.
    """

    runs: RunsByCount
    among: RunsByCount
    about: str
    marked: str

    def __new__(
        cls, text: str, runs: RunsByCount | None = None, about: str = "", among: RunsByCount | None = None
    ) -> "Counting":
        sentence = super().__new__(cls, text.replace(_AROUND_A_NAME, ""))
        sentence.marked = text
        sentence.runs, sentence.among = runs or {}, among or {}
        sentence.about = about or sentence.partition(": ")[0].partition(". ")[0].removesuffix(".")
        return sentence

    def parts(self) -> Iterator["Part"]:
        """The sentence, cut at each count and at each name."""
        longest_first = sorted(self.runs, key=len, reverse=True)
        any_count = "|".join(map(re.escape, longest_first))
        stretches = re.split(rf"(?<!\w)({any_count})", self.marked) if any_count else [self.marked]
        for place, stretch in enumerate(stretches):
            if place % 2:
                # Of `3 in base`, the count is `3`, so that the name can stand apart.
                before_a_name = stretch.partition(_AROUND_A_NAME)[0]
                figure = re.sub(r" \w+ $", "", before_a_name)
                yield Part("count", figure, self.runs[stretch], self.among.get(stretch, ()))
                stretch = stretch.removeprefix(figure)
            for number, words in enumerate(stretch.split(_AROUND_A_NAME)):
                if words:
                    yield Part("name" if number % 2 else "words", words)


def reworded(template: str, sentence: str) -> str:
    """Puts a sentence in the place of a template's first `{}`. One that knows its counts still does."""
    if not isinstance(sentence, Counting):
        return template.replace("{}", sentence, 1)
    return Counting(template.replace("{}", sentence.marked, 1), sentence.runs, sentence.about, sentence.among)


class Part(NamedTuple):
    """A stretch of a `Counting`. Only a count has runs."""

    kind: Literal["words", "name", "count"]
    text: str
    runs: Sequence[str] = ()
    among: Sequence[str] = ()


def both_ends(text: str, width: int = 400) -> str:
    """A text on one line, cut in its middle if need be, since a traceback ends on its exception."""
    line = " ".join(text.split())
    half = (width - 5) // 2
    return line if len(line) <= width else f"{line[:half]} ... {line[-half:]}"


def first_few(names: Sequence[str], shown: int = 5) -> str:
    """Lists names as `a, b, c, d, e and 7 more`."""
    others = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + others


def slug(name: str) -> str:
    """One path component that is safe on any file system."""
    # Many scripts write their vowels as combining marks, which are no word characters to `re`.
    return _slug(name, lambda found: found[0] if unicodedata.category(found[0]) in ("Mn", "Mc") else "-")


def slug_without_marks(name: str) -> str:
    """The name that format 1 gave a folder, in which combining marks became dashes too."""
    return _slug(name, lambda _: "-")


def _slug(name: str, respell: Callable[[re.Match[str]], str]) -> str:
    joined = unicodedata.normalize("NFC", name).replace(" / ", "_")
    return re.sub(r"[^\w+.@-]|^\.|\.$", respell, joined).encode()[:120].decode(errors="ignore")


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def text_of(content: Any) -> str:
    """The text of a message whose content is a string or a list of typed blocks."""
    if isinstance(content, str):
        return content
    texts = []
    for block in content or ():
        if isinstance(block.get("text"), str):
            texts.append(block["text"])
    return "\n".join(texts)
