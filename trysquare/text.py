"""Text at the product's edges: read from users' files, shown on terminals, used as folder names."""

import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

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
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int = 400) -> str:
    line = " ".join(text.split())
    return line if len(line) <= width else line[: width - 3] + "..."


RunsByCount = Mapping[str, Sequence[str]]


class Counting(str):
    """A sentence that knows the ids of the runs behind each of its counts, so that a page can link them.

    `runs` and `among` are by the count's words: for `3/4`, the three and the four. `about` says what the runs are,
    which by default is the sentence up to its first colon or full stop.
    """

    runs: RunsByCount
    among: RunsByCount
    about: str

    def __new__(
        cls, text: str, runs: RunsByCount | None = None, about: str = "", among: RunsByCount | None = None
    ) -> "Counting":
        sentence = super().__new__(cls, text)
        sentence.runs, sentence.among = runs or {}, among or {}
        sentence.about = about or text.partition(": ")[0].partition(". ")[0].removesuffix(".")
        return sentence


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
