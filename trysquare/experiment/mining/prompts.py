"""A task's name and prompt, from commit messages and issues. Those are other people's text, and stay text."""

import re
import unicodedata
from dataclasses import dataclass

from trysquare.events import caution
from trysquare.experiment.mining.candidates import Candidate
from trysquare.experiment.mining.issues import IssueTracker, UnreadableIssue, closed_by, references_in
from trysquare.experiment.mining.messages import only_points_elsewhere, statement_of_issue, without_metadata

_NAME_WORDS = 5
_NO_MESSAGE = "Fix the bug."


@dataclass(frozen=True)
class Prompt:
    text: str
    origin: str = "commit message"
    flags: tuple[str, ...] = ()
    """What a person must mend about the way it was come by."""


def prompt_of(candidate: Candidate, tracker: IssueTracker | None = None) -> Prompt:
    """With a tracker, the issues that the commit answers come before its message."""
    messages = [commit.change.message for commit in (candidate, *reversed(candidate.parts))]
    paragraphs = (each for message in messages for each in without_metadata(message).split("\n\n"))
    message = "\n\n".join(dict.fromkeys(filter(None, paragraphs)))
    if only_points_elsewhere(message):
        message = ""

    whole = "\n".join(messages)
    statements, flags = _read_issues(tracker, whole) if tracker else ([], [])
    if statements and message:
        return Prompt("\n\n".join([*statements, message]), "issue and commit message", tuple(flags))
    if statements:
        return Prompt("\n\n".join(statements), "issue", tuple(flags))
    if not message:
        could_ask = references_in(whole) and not tracker
        advice = ". With `--issues`, mining takes the issue that it points at" if could_ask else ""
        flags.append(f"the commit message does not say what to do{advice}")
    return Prompt(message or _NO_MESSAGE, flags=tuple(flags))


def name_of(candidate: Candidate, prompt: Prompt) -> str:
    """A few words of the prompt's first line, and the start of the commit's id."""
    subject = prompt.text.partition("\n")[0]
    subject = re.sub(r"^\w+(\(.*?\))?!?: ", "", subject)
    plain = unicodedata.normalize("NFKD", subject).encode("ascii", "ignore").decode().lower()
    words = "-".join(re.findall(r"[a-z0-9]+", plain)[:_NAME_WORDS])[:40].strip("-")
    return f"{words or 'commit'}-{candidate.solution[:8]}"


def _read_issues(tracker: IssueTracker, message: str) -> tuple[list[str], list[str]]:
    """The statements of the issues that the message closes, or else mentions, and a flag for each that is lost."""
    closed = closed_by(message)
    statements, flags = [], []
    for reference in closed or references_in(message):
        try:
            issues = tracker.issues_at(reference)
        except UnreadableIssue as why:
            problem = f"issue {reference} could not be read: {why}"
            if closed:
                flags.append(problem)
            else:
                caution(problem)  # A number that is only mentioned may be no issue at all.
        else:
            statements += [statement_of_issue(issue.title, issue.body or "") for issue in issues]
    return list(dict.fromkeys(statements)), flags
