"""A task's name and prompt, from commit messages. Those are other people's text, and stay text."""

import re
import unicodedata

from trysquare.experiment.mining.candidates import Candidate
from trysquare.experiment.mining.messages import without_metadata

_NAME_WORDS = 5
_NO_MESSAGE = "Fix the bug."


def prompt_of(candidate: Candidate) -> str:
    """The message, and for a merged branch those of its commits too, oldest first."""
    commits = [candidate, *reversed(candidate.parts)]
    paragraphs = (
        each for commit in commits for each in without_metadata(commit.change.message).split("\n\n")
    )
    return "\n\n".join(dict.fromkeys(filter(None, paragraphs))) or _NO_MESSAGE


def name_of(candidate: Candidate) -> str:
    """A few words of the subject, and the start of the commit's id."""
    subject = prompt_of(candidate).partition("\n")[0]
    subject = re.sub(r"^\w+(\(.*?\))?!?: ", "", subject)
    plain = unicodedata.normalize("NFKD", subject).encode("ascii", "ignore").decode().lower()
    words = "-".join(re.findall(r"[a-z0-9]+", plain)[:_NAME_WORDS])[:40].strip("-")
    return f"{words or 'commit'}-{candidate.solution[:8]}"
