"""As much of GitHub as it takes to run a workflow's own steps on a local repository: a runner, and a loopback API."""

import asyncio
import io
import json
import os
import re
import shutil
import subprocess
import threading
import zipfile
from contextlib import chdir
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import rattler
import yaml
from filelock import FileLock

from tests.conftest import CACHE, installing
from tests.lab import git, snapshot, trysquare, write

KEY = "sk-made-up-0123456789abcdef"
TOKEN = "ghs_madeUp0123456789abcdef"
REPOSITORY = "team/shop"
BOT = "github-actions[bot]"


def actionlint(*files):
    """It comes from conda-forge on first use, with the shellcheck that it runs on each step."""
    prefix = CACHE / "actionlint-1.7"

    async def install():
        wanted, machine = ["actionlint 1.7.*", "shellcheck"], rattler.VirtualPackage.detect()
        found = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
        await rattler.install(found, prefix, show_progress=False)

    with installing(), FileLock(f"{prefix}.lock"):
        if not (prefix / ".installed").exists():
            asyncio.run(install())
            (prefix / ".installed").touch()
    argv = [prefix / "bin/actionlint", "-shellcheck", prefix / "bin/shellcheck", *files]
    return subprocess.run(argv, capture_output=True, text=True)


@dataclass
class WorkflowRun:
    id: int
    event: str
    payload: dict
    branch: str
    head_repository: str = REPOSITORY
    attempt: int = 1
    commit: str = ""
    status: int = 0
    log: str = ""
    summary: str = ""
    artifact: Path | None = None
    steps_with_a_key: list[str] = field(default_factory=list)
    steps_with_the_token: list[str] = field(default_factory=list)


class GitHub:
    """`origin` is the hosted repository. Each pull request and each branch has a cache, and each run a new machine.

    To save time, `trysquare ci` runs in this process and builds no site, until `uses_bash` is set.
    """

    def __init__(self, origin, folder, workflow):
        self.origin, self.workflow, self.uses_bash = origin, workflow, False
        self.api, self.caches = Api(), folder / "caches"
        self._folder, self._numbers = folder, {}
        # The machine already has trysquare and bubblewrap, and a test changes nothing on it.
        write(folder, {"bin/sudo": "#!/bin/sh\n", "bin/npm": "#!/bin/sh\n"})
        write(folder, {"bin/pip": '#!/bin/sh\n[ ! -f "$2" ] || echo "pip installs $(cat "$2")"\n'})

    def pull_request(self, branch, head_repository=REPOSITORY, draft=False, labels=(), **variables):
        number = self._numbers.setdefault((head_repository, branch), len(self._numbers) + 1)
        head = {"ref": branch, "sha": git(self.origin, "rev-parse", branch)}
        pull_request = {
            "number": number,
            "base": {"ref": "main"},
            "head": head | {"repo": {"full_name": head_repository}},
            "draft": draft,
            "labels": [{"name": name} for name in labels],
        }
        payload = {"number": number, "pull_request": pull_request}
        run = WorkflowRun(len(self.api.runs) + 1, "pull_request", payload, branch, head_repository)
        return self._run(run, variables)

    def dispatch(self, branch="main", renew=False):
        payload = {"inputs": {"renew": json.dumps(renew)}}
        return self._run(WorkflowRun(len(self.api.runs) + 1, "workflow_dispatch", payload, branch), {})

    def run_again(self, run):
        self.api.artifacts = [each for each in self.api.artifacts if each["workflow_run"]["id"] != run.id]
        return self._run(WorkflowRun(run.id, run.event, run.payload, run.branch, attempt=run.attempt + 1), {})

    def _run(self, run, variables):
        machine = self._folder / f"run {run.id}.{run.attempt}"
        workspace = machine / "workspace"
        (machine / "temp").mkdir(parents=True)
        git(machine, "clone", "-q", self.origin, "workspace")
        git(workspace, "checkout", "-q", "--detach")
        git(workspace, "branch", "-D", "main")
        run.commit = git(self.origin, "rev-parse", run.branch)
        env = {"GITHUB_BASE_REF": "", "GITHUB_REF": f"refs/heads/{run.branch}"}
        if run.event == "pull_request":
            git(workspace, "merge", "-q", "--no-ff", "-m", "Merge", run.commit)
            env = {"GITHUB_BASE_REF": "main", "GITHUB_REF": f"refs/pull/{run.payload['number']}/merge"}
        else:
            git(workspace, "checkout", "-q", "--detach", run.commit)
        self.api.runs[run.id] = run
        write(machine, {"event.json": json.dumps(run.payload | {"repository": {"default_branch": "main"}})})
        env |= {
            "GITHUB_API_URL": self.api.url,
            "GITHUB_EVENT_NAME": run.event,
            "GITHUB_EVENT_PATH": str(machine / "event.json"),
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_RUN_ID": str(run.id),
            "GITHUB_SERVER_URL": "https://github.invalid",
            "GITHUB_SHA": git(workspace, "rev-parse", "HEAD"),
            "GITHUB_WORKFLOW_REF": f"{REPOSITORY}/{self.workflow}@{env['GITHUB_REF']}",
            "GITHUB_WORKSPACE": str(workspace),
            "PATH": f"{self._folder / 'bin'}:{os.environ['PATH']}",
            "RUNNER_TEMP": str(machine / "temp"),
        }
        workflow = yaml.safe_load((workspace / self.workflow).read_text())
        self.api.permissions = workflow["permissions"]
        env = os.environ | workflow["env"] | {"TRYSQUARE": "a.whl", **variables} | env
        job = _Job(self, run, machine, env)
        (only_job,) = workflow["jobs"].values()
        for step in only_job["steps"]:
            job.take(step)
        return run


class _Job:
    def __init__(self, github, run, machine, env):
        self._github, self._run, self._machine, self._env = github, run, machine, env
        self._context = {
            "github": {
                "event": run.payload,
                "repository": REPOSITORY,
                "run_attempt": run.attempt,
                "run_id": run.id,
                "token": TOKEN,
            },
            "runner": {"temp": str(machine / "temp")},
            "secrets": {"ANTHROPIC_API_KEY": KEY},
            "steps": {},
        }

    def take(self, step):
        condition = step.get("if", "success()")
        if not self._evaluate(condition if "()" in condition else f"success() && {condition}"):
            return
        result = self._context["steps"][step.get("id")] = {"outcome": "success", "outputs": {}}
        if "run" in step:
            self._shell(step, result)
            return
        action = step["uses"].partition("@")[0]
        inputs = {name: self._fill(str(value)) for name, value in step["with"].items()}
        path = Path(inputs.get("path", ""))
        if action == "actions/cache/restore":
            result["outputs"]["cache-primary-key"] = inputs["key"]
            self._restore(inputs["restore-keys"], path)
        elif action == "actions/cache/save" and path.exists():
            shutil.copytree(path, self._cache(self._env["GITHUB_REF"]) / inputs["key"])
        elif action == "actions/upload-artifact" and snapshot(path):
            refused = [each for each in path.rglob("*") if set(each.name) & set('":<>|*?\r\n')]
            assert refused == [], "upload-artifact fails on a path that Windows forbids"
            self._run.artifact = path
            self._github.api.upload(inputs["name"], path, self._run)

    def _cache(self, ref):
        return self._github.caches / ref.encode().hex()

    def _restore(self, prefix, path):
        for ref in (self._env["GITHUB_REF"], "refs/heads/main"):
            found = list(self._cache(ref).glob(f"{prefix}*"))
            if found:
                shutil.copytree(max(found, key=lambda each: each.stat().st_ctime_ns), path)
                return

    def _shell(self, step, result):
        assert "${{" not in step["run"], "an expression in a script is code, where a variable is text"
        files = {name: self._machine / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        write(self._machine, dict.fromkeys(files, ""))
        env = self._env | {name: self._fill(value) for name, value in step.get("env", {}).items()}
        env |= {name: str(path) for name, path in files.items()}
        folder = self._machine / "workspace" / self._fill(step.get("working-directory", ""))
        status, output = self._execute(step["run"], folder, env)
        run, name = self._run, step.get("name", step["run"])
        run.status = run.status or status
        run.log += output
        run.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        run.steps_with_a_key += [name] if KEY in env.values() else []
        run.steps_with_the_token += [name] if TOKEN in env.values() else []
        result["outcome"] = "failure" if status else "success"
        result["outputs"] = dict(re.findall(r"([\w-]+)=(.*)", files["GITHUB_OUTPUT"].read_text()))

    def _execute(self, script, folder, env):
        ours = re.fullmatch(r"(?:exec )?trysquare ci (\w+)", script)
        if ours and not self._github.uses_bash:
            with (
                mock.patch.dict(os.environ, env),
                mock.patch("trysquare.site.build.build_site"),
                chdir(folder),
            ):
                done = trysquare("ci", ours[1], status=None)
            return done.status, done.output
        argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", script]
        done = subprocess.run(argv, cwd=folder, env=env, input="", capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    def _fill(self, text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: str(self._evaluate(found[1])), text)

    def _evaluate(self, expression):
        if " || " in expression:
            first, _, rest = expression.partition(" || ")
            return self._evaluate(first) or self._evaluate(rest)
        if " && " in expression:
            return all(map(self._evaluate, expression.split(" && ")))
        match expression.split():
            case [left, "==" | "!=" as sign, right]:
                return (self._evaluate(left) == self._evaluate(right)) == (sign == "==")
        if expression.endswith("()"):
            failed = bool(self._run.status)
            return {"always()": True, "success()": not failed, "failure()": failed}[expression]
        if expression.startswith("'"):
            return expression.strip("'")
        value = self._context
        for name in expression.split("."):
            value = value.get(name, "") if value else ""
        return value


class Api(ThreadingHTTPServer):
    """It heeds the workflow's `permissions`, and fails on any path that holds `fails_on`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.permissions, self.fails_on = {}, {}, None
        self.artifacts, self.comments, self.bodies, self.dispatched, self._zips = [], [], [], [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def upload(self, name, folder, run):
        """As on GitHub, the files lose their modes, and empty folders are lost."""
        data = io.BytesIO()
        with zipfile.ZipFile(data, "w") as archive:
            for path, content in snapshot(folder).items():
                archive.writestr(path, content)
        self._zips.append(data.getvalue())
        origin = {
            "id": run.id,
            "repository_id": 1,
            "head_repository_id": 1 if run.head_repository == REPOSITORY else 2,
            "head_branch": run.branch,
        }
        created = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        about = {"name": name, "expired": False, "created_at": created, "workflow_run": origin}
        self.artifacts.append({"id": len(self._zips), **about})

    def answer(self, method, url, token, body):
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        if path.startswith("/storage/"):
            return (400, "storage was sent the token") if token else (200, self._zips[int(path[9:]) - 1])
        words = path.removeprefix(f"/repos/{REPOSITORY}/").split("/")
        granted = self.permissions.get({"issues": "pull-requests", "actions": "actions"}[words[0]])
        if token != f"Bearer {TOKEN}" or not granted or (method != "GET" and granted != "write"):
            return 403, None
        if self.fails_on and self.fails_on in path:
            return 502, None
        size = int(query.get("per_page", 30))
        page = slice((int(query.get("page", 1)) - 1) * size, int(query.get("page", 1)) * size)
        match method, *words:
            case "GET", "issues", number, "comments":
                return 200, [each for each in self.comments if each["issue"] == int(number)][page]
            case "POST" | "PATCH", "issues", *_ if len(body["body"]) > 65_536:
                return 422, None
            case "POST", "issues", number, "comments":
                self.add_comment(int(number), BOT, body["body"])
                self.bodies.append(body["body"])
                return 201, self.comments[-1]
            case "PATCH", "issues", "comments", number:
                self.comments[int(number) - 1].update(body)
                self.bodies.append(body["body"])
                return 200, self.comments[int(number) - 1]
            case "GET", "actions", "artifacts":
                return 200, {
                    "artifacts": [each for each in self.artifacts if each["name"] == query["name"]][page]
                }
            case "GET", "actions", "artifacts", number, "zip":
                return 302, f"{self.url}/storage/{number}"
            case "GET", "actions", "runs", number:
                run = self.runs[int(number)]
                return 200, {"event": run.event, "head_sha": run.commit}
            case "POST", "actions", "workflows", file, "dispatches":
                self.dispatched.append((file, body["ref"]))
                return 204, b""
        return 404, None

    def add_comment(self, issue, login, body):
        number = len(self.comments) + 1
        self.comments.append({"id": number, "issue": issue, "user": {"login": login}, "body": body})


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        status, answer = self.server.answer(self.command, self.path, self.headers["Authorization"], body)
        data = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
        self.send_response(status)
        if status == 302:
            self.send_header("Location", answer)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = _serve

    def log_message(self, *_):
        pass
