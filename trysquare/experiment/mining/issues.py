"""The issues that a commit's message points at, read through the user's `gh` command."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache

from pydantic import BaseModel, ValidationError

from trysquare.errors import Refusal
from trysquare.scenario.config import Source
from trysquare.text import one_line, printable
from trysquare.workspace.git import stray_variables

_SECONDS = 60
_NEEDS_A_LOGIN = 4
"""The exit status by which `gh` says so."""
_REPOSITORY = r"\w[\w-]*/[\w.-]+"
# Only links to github.com are followed: a message must not choose the host that gets the user's token.
_REFERENCE = (
    rf"(?:(?<![\w/&])(?P<repository>{_REPOSITORY})?#|\bgh-|https://github\.com/(?P<linked>{_REPOSITORY})/issues/)"
    r"(?P<number>\d+)\b"
)
_ONE_REFERENCE = re.compile(_REFERENCE, re.I)
_CLOSES = re.compile(
    r"\b(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolve[sd]?):?(?: for)?(?: issue| bug)?"
    r"(?P<references>(?:(?:,| and)? +[\w:/.-]*(?:#|gh-|/issues/)\d+)+)",
    re.I,
)


@dataclass(frozen=True)
class Reference:
    number: int
    repository: str = ""
    """As `gh --repo` takes it. It is empty for the project's own."""

    def __str__(self) -> str:
        return f"{self.repository}#{self.number}"


class Issue(BaseModel):
    title: str
    body: str | None = None
    url: str = ""

    @property
    def is_a_pull_request(self) -> bool:
        return bool(re.search(r"/pull/\d+$", self.url))


class UnreadableIssue(Exception):
    """One issue cannot be had, though others may."""


class IssueTracker:
    def __init__(self, source: Source) -> None:
        if not shutil.which("gh"):
            raise Refusal(
                "--issues needs `gh`, GitHub's command, which is not on PATH. "
                "Install it and run `gh auth login`, or leave out --issues."
            )
        self._source = source
        self._view = cache(self._ask_gh)

    def issues_at(self, reference: Reference) -> list[Issue]:
        """A pull request tells how the fix was made, so it stands for the issues that it closes."""
        found = self._view(reference)
        if not found.is_a_pull_request:
            return [found]
        closed = [
            self._view(Reference(each.number, each.repository or reference.repository))
            for each in closed_by(found.body or "")
        ]
        return [issue for issue in closed if not issue.is_a_pull_request]

    def _ask_gh(self, reference: Reference) -> Issue:
        command = ["gh", "issue", "view", str(reference.number), "--json", "title,body,url"]
        is_local = os.path.isdir(self._source.location)
        if reference.repository:
            command += ["--repo", reference.repository]
        elif not is_local:
            command += ["--repo", re.sub(r"(?<=://)[^/]*@", "", self._source.location)]
        # These would have `gh` read another repository, or colour its JSON.
        unset = (*stray_variables(), "CLICOLOR_FORCE", "GH_FORCE_TTY")
        try:
            done = subprocess.run(
                command,
                cwd=self._source.location if is_local else None,
                env={name: value for name, value in os.environ.items() if name not in unset},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise Refusal(f"`gh` gave no answer on issue {reference} in {_SECONDS} s. Try again.") from None

        complaint = printable(one_line(done.stderr.decode(errors="replace"), 200)).rstrip(".")
        if done.returncode == _NEEDS_A_LOGIN or "gh auth login" in complaint:
            raise Refusal(
                f"`gh` cannot read issue {reference}: {complaint}. Mend that, or leave out --issues."
            )
        if done.returncode:
            raise UnreadableIssue(complaint or f"gh exited with {done.returncode}")
        try:
            return Issue.model_validate_json(done.stdout)
        except ValidationError:
            raise UnreadableIssue("gh did not print its title and body as JSON") from None


def references_in(message: str) -> list[Reference]:
    references = []
    for found in _ONE_REFERENCE.finditer(message):
        repository = f"github.com/{found['linked']}" if found["linked"] else found["repository"]
        references.append(Reference(int(found["number"]), repository or ""))
    return list(dict.fromkeys(references))


def closed_by(message: str) -> list[Reference]:
    """The references that follow a word such as "closes" or "fixes"."""
    return references_in(" ".join(_CLOSES.findall(message)))
