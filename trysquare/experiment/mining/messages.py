"""A commit message without what says who made the fix and where it is: trailers, links and issue numbers."""

import re

from trysquare.text import printable

_MERGE_SUBJECTS = (
    r"Merge (remote-tracking )?(branch(es)?|commit|tag) ['\"].*",
    r"Merge (pull request #|[0-9a-f]{7,} into ).*",
    r"Merged in \S+ \(pull request #\d+\)",
    r"Merged PR \d+: ",
)
_MERGE_SUBJECT = re.compile(rf"\A({'|'.join(_MERGE_SUBJECTS)})")

_TRAILERS = (
    r"([\w-]+-by|cc|change-id|reviewed-on|pr-url|differential revision|git-svn-id): .*",
    # These keys can start a sentence too, so their value must be a reference.
    r"(refs?|link|bug|issue|ticket|jira|pr|fixes|closes|[\w-]+-(id|revid)): \S+(, \S+)*",
    r"\(cherry picked from commit .*|see merge request .*|[^\w\n]*generated with \[.*",
    r"#? ?conflicts:(\n#?\t.*)+",
    r"-{5,}",  # What GitHub puts above the trailers of a squash.
    r"\[[^\]\n]+\]: +https?://\S+",  # The target of a Markdown link.
)
_TRAILER = re.compile(rf"^[ \t]*({'|'.join(_TRAILERS)})[ \t]*$\n?", re.I | re.M)
_KEYS_AND_VALUES = re.compile(r"(\n[\w-]+: .*)+")

_ISSUE = r"(?:[\w./-]*[#!]|gh-)\d+\b"
_ISSUES = rf"{_ISSUE}(?:(?:,| and) +{_ISSUE})*"
_POINTS_AT = r"(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolve[sd]?|refs?|see(?: also)?|related(?: to)?)"
_ISSUE_IN_BRACKETS = re.compile(rf" ?\((?:{_POINTS_AT}:? )?{_ISSUES}\)", re.I)
_ISSUE_AS_A_CLAUSE = re.compile(rf"(?:^|(?<=[.,;] )){_POINTS_AT}:? +{_ISSUES}(?: ?[.,:]|$) ?", re.I | re.M)

_MARKDOWN_LINK = re.compile(r"\[([^\]\n]*)\]\(https?://[^)\s]*\)")
_URL = re.compile(r"(?P<quote>[`'\"]?)<?(?P<url>https?://[^\s<>`'\"]*[^\s<>`'\".,;:)])>?")
_ON_A_FORGE = re.compile(r"/(pulls?|issues|commits?|merge_requests|compare|discussions)/")
_AN_EXAMPLE = re.compile(r"https?://([\w.:@-]*\b(example|localhost)\b|127\.0\.0\.1)")
# A NUL, which no message can hold, marks where a link was.
_LINE_OF_A_LINK = re.compile(rf"^[ \t*-]*(?:{_POINTS_AT}|[\w ]{{1,20}}:)[ \t:]*\0[\0 \t.,]*$\n?", re.I | re.M)
_PLACE_OF_A_LINK = re.compile(r""" ?[(`'"]\0[)`'"]| ?\0""")

_ONLY_A_POINTER = re.compile(
    rf"(?:(?:{_POINTS_AT}|address(?:e[sd])?|for|the|issues?|bug|and)\W+)*{_ISSUES}\W*", re.I
)
_HTML_COMMENT = re.compile(r"^[ \t]*<!--.*?-->", re.S | re.M)
_LINK_TO_A_CHANGE = re.compile(r"https?://[^\s/]+/[\w.-]+/[\w.-]+/(pulls?|commits?|compare)/[^\s<>)]*")


def without_metadata(message: str) -> str:
    text = _MERGE_SUBJECT.sub("", printable(message.replace("\r\n", "\n")).strip())
    text = _without_links(_without_trailers(text))
    text = _ISSUE_AS_A_CLAUSE.sub("", _ISSUE_IN_BRACKETS.sub("", text))
    text = "\n".join(line.rstrip() for line in text.split("\n"))
    return re.sub(r"\n{3,}", "\n\n", text).strip()


def only_points_elsewhere(message: str) -> bool:
    """Whether it says no more than "Fix issue #12"."""
    return bool(_ONLY_A_POINTER.fullmatch(message))


def statement_of_issue(title: str, body: str) -> str:
    """An issue keeps its links and its layout, but not a template's comments or the way to the fix."""
    body = _LINK_TO_A_CHANGE.sub("", _HTML_COMMENT.sub("", body.replace("\r\n", "\n")))
    return printable(f"{title.strip()}\n\n{body.strip()}".strip())


def _without_trailers(text: str) -> str:
    """A last paragraph of keys and values goes whole if one of them is a known trailer, as git reads it."""
    start, _, last = text.rpartition("\n\n")
    if start.strip() and _KEYS_AND_VALUES.fullmatch(f"\n{last}") and _TRAILER.search(last):
        text = start
    subject, newline, body = text.partition("\n")
    return subject + newline + _TRAILER.sub("", body)


def _without_links(text: str) -> str:
    marked = _URL.sub(_mark_unless_it_is_data, _MARKDOWN_LINK.sub(r"\1", text))
    return _PLACE_OF_A_LINK.sub("", _LINE_OF_A_LINK.sub("", marked))


def _mark_unless_it_is_data(found: re.Match[str]) -> str:
    """A URL in quotes, or on an example host, is what the bug is about."""
    is_data = found["quote"] or _AN_EXAMPLE.match(found["url"])
    return found[0] if is_data and not _ON_A_FORGE.search(found["url"]) else f"{found['quote']}\0"
