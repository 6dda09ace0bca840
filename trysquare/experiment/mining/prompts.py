"""A task's name and prompt, from commit messages. Those are other people's text, and stay text."""

import re
import unicodedata

from trysquare.experiment.mining.candidates import Candidate
from trysquare.text import printable

_NAME_WORDS = 5
_NO_MESSAGE = "Fix the bug."
_MERGE_SUBJECT = re.compile(r"\AMerge (pull request|(remote-tracking )?branch|commit|tag|[0-9a-f]{7}).*")
_ISSUE = r"(?:[\w./-]*[#!]|\b(?i:gh)-)\d+\b"
_TRAILERS = (
    r"([\w-]+-by|cc|change-id|reviewed-on|pr-url|differential revision|git-svn-id): .*",
    r"(refs?|link|bug|issue|ticket|jira|pr|fixes|closes|[\w-]+-(id|revid)): \S+(, \S+)*",
    r"\(cherry picked from commit .*|see merge request .*|\W*generated with \[.*",
    r"#? ?conflicts:(\n#?\t.*)+",
    r"-{5,}",  # What GitHub puts above the trailers of a squash.
    r"\[[^\]\n]+\]: +https?://\S+",
)
_TRAILER = re.compile(rf"^[ \t]*({'|'.join(_TRAILERS)})[ \t]*$\n?", re.I | re.M)
_POINTS_AT = (
    r"(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolve[sd]?|refs?|see(?: also)?|related(?: to)?|part of)"
)
_REFERENCE = re.compile(
    rf" ?\((?:{_POINTS_AT}:? )?{_ISSUE}(?:, {_ISSUE})*\)"
    rf"|(?:^|(?<=[.,;] )){_POINTS_AT}:? +{_ISSUE}(?:(?:,| and) +{_ISSUE})*(?: ?[.,:]|$) ?",
    re.I | re.M,
)
_EMPTIED_LINE = re.compile(rf"^[ \t*-]*(?:{_POINTS_AT}|[\w ]{{1,20}}:)[ \t:.,]*\0[\0 \t.,]*$\n?", re.I | re.M)
_MARKDOWN_LINK = re.compile(r"\[([^\]\n]*)\]\(https?://[^)\s]*\)")
_URL = re.compile(r"(?P<quote>[`'\"]?)<?(?P<url>https?://[^\s<>`'\"]*[^\s<>`'\".,;:)])>?")
_ON_A_FORGE = re.compile(r"/(pulls?|issues|commits?|merge_requests|compare|discussions)/")
_AN_EXAMPLE = re.compile(r"https?://([\w.:@-]*\b(example|localhost)\b|127\.0\.0\.1)")


def prompt_of(candidate: Candidate) -> str:
    """The message, and for a merged branch those of its commits too, oldest first."""
    commits = [candidate, *reversed(candidate.parts)]
    paragraphs = (
        each for commit in commits for each in without_metadata(commit.change.message).split("\n\n")
    )
    return "\n\n".join(dict.fromkeys(filter(None, paragraphs))) or _NO_MESSAGE


def without_metadata(message: str) -> str:
    """Trailers and links say who made the fix and where it is, not what was wrong."""
    text = _MERGE_SUBJECT.sub("", printable(message.replace("\r\n", "\n")).strip())
    subject, newline, body = text.partition("\n")
    text = _MARKDOWN_LINK.sub(r"\1", subject + newline + _TRAILER.sub("", body))
    # A NUL, which no message can hold, marks where a link was.
    text = _EMPTIED_LINE.sub("", _URL.sub(_unless_it_is_data, text))
    text = _REFERENCE.sub("", re.sub(r""" ?[(`'"]\0[)`'"]| ?\0""", "", text))
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m)[ \t]+$", "", text)).strip()


def name_of(candidate: Candidate) -> str:
    """A few words of the subject, and the start of the commit's id."""
    subject = prompt_of(candidate).partition("\n")[0]
    subject = re.sub(r"^\w+(\(.*?\))?!?: ", "", subject)
    plain = unicodedata.normalize("NFKD", subject).encode("ascii", "ignore").decode().lower()
    words = "-".join(re.findall(r"[a-z0-9]+", plain)[:_NAME_WORDS])[:40].strip("-")
    return f"{words or 'commit'}-{candidate.solution[:8]}"


def _unless_it_is_data(found: re.Match[str]) -> str:
    """A URL in quotes, or on an example host, is what the bug is about."""
    is_data = found["quote"] or _AN_EXAMPLE.match(found["url"])
    return found[0] if is_data and not _ON_A_FORGE.search(found["url"]) else f"{found['quote']}\0"
