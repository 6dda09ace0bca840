"""A job on GitHub Actions: what started it, and the few calls that the gate's workflow makes to GitHub's API."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from http.client import HTTPException
from itertools import count
from pathlib import Path
from typing import IO, Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

from trysquare.errors import Refusal
from trysquare.workspace.repository import Repository

_EVENTS = ("pull_request", "workflow_dispatch")
_BOT = "github-actions[bot]"
_PAGE = 100
_TIMEOUT = 120


@dataclass(frozen=True)
class PullRequest:
    number: int
    base: str
    branch: str
    commit: str
    is_draft: bool
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Artifact:
    id: int
    created: datetime


@dataclass(frozen=True)
class Job:
    """One job of the workflow. With no pull request, it was started to measure the baseline."""

    repository: str
    default_branch: str
    pull_request: PullRequest | None
    asks_to_renew: bool
    ref: str
    commit: str
    """On a pull request, the commit that merges it into its base."""
    run: str
    """It stays the same when a person runs the job again."""
    workflow: str
    """The name of the workflow's file."""
    workspace: Path
    temp: Path
    summary: Path
    server: str
    api: str
    token: str = field(repr=False)

    @classmethod
    def from_environment(cls) -> "Job":
        """It takes the token out of the environment, so that no program that trysquare starts inherits it."""
        event_name = _variable("GITHUB_EVENT_NAME")
        if event_name not in _EVENTS:
            raise Refusal(
                f"The gate does not run on {event_name}. Start its workflow on {' or '.join(_EVENTS)}."
            )
        event = json.loads(Path(_variable("GITHUB_EVENT_PATH")).read_bytes())
        inputs = event.get("inputs") or {}
        return cls(
            repository=_variable("GITHUB_REPOSITORY"),
            default_branch=event["repository"]["default_branch"],
            pull_request=_pull_request(event["pull_request"]) if event_name == "pull_request" else None,
            asks_to_renew=inputs.get("renew") in (True, "true"),
            ref=_variable("GITHUB_REF"),
            commit=_variable("GITHUB_SHA"),
            run=_variable("GITHUB_RUN_ID"),
            workflow=_variable("GITHUB_WORKFLOW_REF").rpartition("@refs/")[0].rpartition("/")[2],
            workspace=Path(_variable("GITHUB_WORKSPACE")),
            temp=Path(_variable("RUNNER_TEMP")),
            summary=Path(_variable("GITHUB_STEP_SUMMARY")),
            server=_variable("GITHUB_SERVER_URL"),
            api=_variable("GITHUB_API_URL"),
            token=os.environ.pop("GITHUB_TOKEN", ""),
        )

    @property
    def url(self) -> str:
        return f"{self.server}/{self.repository}/actions/runs/{self.run}"

    def comment(self, pull_request: PullRequest, marker: str, text: str) -> None:
        """Edits the workflow's own comment that starts with the marker, or else posts one."""
        body = {"body": f"{marker}\n{text}"}
        comments = f"issues/{pull_request.number}/comments"
        for comment in self._pages(f"{comments}?"):
            author = comment["user"] or {}
            if author.get("login") == _BOT and comment["body"].startswith(marker):
                self._ask("PATCH", f"issues/comments/{comment['id']}", body)
                return
        self._ask("POST", comments, body)

    def start_on_the_default_branch(self) -> None:
        self._ask(
            "POST", f"actions/workflows/{quote(self.workflow)}/dispatches", {"ref": self.default_branch}
        )

    def artifacts_of_the_default_branch(self, tip: str, name: str) -> Iterator[Artifact]:
        """Gives only those that were made by code that is merged into `tip`, the newest first.

        Any job can upload under any name, and a fork's branch or a tag can have the default branch's name.
        """
        clone = Repository(self.workspace)
        for artifact, run in self._artifacts(name, self.default_branch, "workflow_dispatch"):
            commit = clone.commit(run["head_sha"])
            if commit and not clone.text("rev-list", "-1", commit, f"^{tip}"):
                yield artifact

    def artifacts_of(self, pull_request: PullRequest, name: str) -> Iterator[Artifact]:
        """Gives only those that this pull request's own branch made, the newest first."""
        for artifact, _ in self._artifacts(name, pull_request.branch, "pull_request"):
            yield artifact

    def download(self, artifact: Artifact, folder: Path) -> None:
        with tempfile.TemporaryFile(dir=self.temp) as archive:
            self._send("GET", f"actions/artifacts/{artifact.id}/zip", None, archive)
            try:
                zipfile.ZipFile(archive).extractall(folder)
            except zipfile.BadZipFile:
                raise Refusal(f"The artifact {artifact.id} arrived damaged. Run the job again.") from None

    def _artifacts(self, name: str, branch: str, event: str) -> Iterator[tuple[Artifact, Any]]:
        listed = self._pages(f"actions/artifacts?name={quote(name)}&", within="artifacts")
        for found in sorted(listed, key=lambda each: (each["created_at"], each["id"]), reverse=True):
            origin = found["workflow_run"]
            is_from_a_fork = origin["head_repository_id"] != origin["repository_id"]
            if found["expired"] or is_from_a_fork or origin["head_branch"] != branch:
                continue
            run = self._ask("GET", f"actions/runs/{origin['id']}")
            if run["event"] == event:
                yield Artifact(found["id"], datetime.fromisoformat(found["created_at"])), run

    def _pages(self, query: str, within: str | None = None) -> Iterator[Any]:
        for page in count(1):
            answer = self._ask("GET", f"{query}per_page={_PAGE}&page={page}")
            items = answer[within] if within else answer
            yield from items
            if len(items) < _PAGE:
                return

    def _ask(self, method: str, path: str, body: object = None) -> Any:
        with tempfile.SpooledTemporaryFile() as answer:
            self._send(method, path, body, answer)
            answer.seek(0)
            return json.loads(answer.read() or "null")

    def _send(self, method: str, path: str, body: object, answer: IO[bytes]) -> None:
        data = None if body is None else json.dumps(body).encode()
        headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        request = Request(f"{self.api}/repos/{self.repository}/{path}", data, headers, method=method)
        # A download is redirected to another host, which must not get the token.
        request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with urlopen(request, timeout=_TIMEOUT) as response:
                shutil.copyfileobj(response, answer)
        except (OSError, HTTPException) as error:
            remedy = "Run the job again."
            if isinstance(error, HTTPError) and error.code in (401, 403, 404):
                remedy = "Check the workflow's `permissions`, and that this step has GITHUB_TOKEN."
            raise Refusal(f"GitHub failed on {method} {path.partition('?')[0]}: {error}. {remedy}") from None


def _variable(name: str) -> str:
    if not os.environ.get(name):
        raise Refusal(f"{name} is not set. This command is a step of the GitHub workflow that `init` writes.")
    return os.environ[name]


def _pull_request(event: Any) -> PullRequest:
    return PullRequest(
        number=event["number"],
        base=event["base"]["ref"],
        branch=event["head"]["ref"],
        commit=event["head"]["sha"],
        is_draft=event["draft"],
        labels=tuple(label["name"] for label in event["labels"]),
    )
