"""A sentence in pieces, so that each format can set its names apart, and a page can link its counts."""

from collections.abc import Iterable
from dataclasses import dataclass

from trysquare.archive.records import Row
from trysquare.text import Counting


@dataclass(frozen=True)
class Name:
    """A user's own word, such as a cell's name, which each format sets apart from the sentence."""

    name: str
    is_quoted: bool = True
    """Whether plain text puts it in quotes. A note does not, since it must read as it does in the archive's files."""


@dataclass(frozen=True)
class Count:
    """A count, with the ids of the runs that it counts, and of all those that they are `among`."""

    text: str
    about: str
    runs: tuple[str, ...]
    among: tuple[str, ...] = ()


Sentence = list[str | Name | Count]


def plain(sentence: Sentence) -> str:
    text = ""
    for piece in sentence:
        if isinstance(piece, Name):
            text += f'"{piece.name}"' if piece.is_quoted else piece.name
        else:
            text += piece.text if isinstance(piece, Count) else piece
    return text


def say(template: str, *values: str | Name | Count | Sentence) -> Sentence:
    """Puts each value in the place of a `{}`. A user's text is always a value, never a part of the template."""
    first, *rest = template.split("{}")
    sentence: Sentence = [first]
    for value, words in zip(values, rest, strict=True):
        sentence += value if isinstance(value, list) else [value]
        sentence.append(words)
    return sentence


def in_pieces(text: str) -> Sentence:
    """A sentence that was worded elsewhere, with the counts and the names that it knows of."""
    if not isinstance(text, Counting):
        return [text]
    sentence: Sentence = []
    for part in text.parts():
        if part.kind == "count":
            sentence.append(Count(part.text, text.about, tuple(part.runs), tuple(part.among)))
        elif part.kind == "name":
            sentence.append(Name(part.text, is_quoted=False))
        else:
            sentence.append(part.text)
    return sentence


def capitalised(sentence: Sentence) -> Sentence:
    first, *rest = sentence
    if first == "":
        return capitalised(rest)
    return [first[0].upper() + first[1:], *rest] if isinstance(first, str) else sentence


def ids(rows: Iterable[Row]) -> tuple[str, ...]:
    return tuple(row.id for row in rows)
