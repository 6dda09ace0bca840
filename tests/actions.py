"""As much of a GitHub runner as it takes to run a pull-request workflow's shell steps on a local repository."""

import asyncio
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import rattler
import yaml
from filelock import FileLock

from tests.conftest import CACHE, installing
from tests.lab import git, write

KEY = "sk-made-up-0123456789abcdef"
REPOSITORY = "team/shop"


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
    status: int = 0
    log: str = ""
    summary: str = ""
    artifact: Path | None = None
    steps_with_a_key: list[str] = field(default_factory=list)


class GitHub:
    """`origin` is the hosted repository. Each pull request has a cache, and each run a new machine."""

    def __init__(self, origin, folder, workflow):
        self.origin, self._folder, self._workflow, self._runs = origin, folder, workflow, 0
        # The machine already has trysquare and bubblewrap, and a test changes nothing on it.
        write(folder, {f"bin/{name}": "#!/bin/sh\n" for name in ("pip", "sudo")})

    def pull_request(self, branch, head_repository=REPOSITORY, **variables):
        self._runs += 1
        machine = self._folder / f"run {self._runs}"
        (machine / "temp").mkdir(parents=True)
        git(machine, "clone", "-q", self.origin, "workspace")
        base = git(machine / "workspace", "branch", "--show-current")
        git(machine / "workspace", "checkout", "-q", "--detach")
        git(machine / "workspace", "branch", "-D", base)
        git(machine / "workspace", "merge", "-q", "--no-ff", "-m", "Merge", f"origin/{branch}")
        job = _Job(machine, self._folder / "cache" / branch.encode().hex(), head_repository)
        workflow = yaml.safe_load((machine / "workspace" / self._workflow).read_text())
        env = os.environ | workflow["env"] | {"TRYSQUARE": "a.whl", **variables}
        env |= {"GITHUB_BASE_REF": base, "GITHUB_HEAD_REF": branch}
        env["PATH"] = f"{self._folder / 'bin'}:{env['PATH']}"
        (only_job,) = workflow["jobs"].values()
        for step in only_job["steps"]:
            job.take(step, env)
        return job.run


class _Job:
    def __init__(self, machine, cache, head_repository):
        self.run, self._machine, self._cache = WorkflowRun(), machine, cache
        self._context = {
            "github.repository": REPOSITORY,
            "github.event.pull_request.head.repo.full_name": head_repository,
            "runner.temp": str(machine / "temp"),
            "secrets.ANTHROPIC_API_KEY": KEY,
        }

    def take(self, step, env):
        if not self._holds(step.get("if", "success()")):
            return
        if "run" in step:
            self._shell(step, env)
            return
        action, path = step["uses"].partition("@")[0], Path(self._fill(step["with"].get("path", "")))
        if action == "actions/cache/restore" and self._cache.exists():
            shutil.copytree(self._cache, path)
        elif action == "actions/cache/save":
            shutil.rmtree(self._cache, ignore_errors=True)
            shutil.copytree(path, self._cache)
        elif action == "actions/upload-artifact":
            refused = [each for each in path.rglob("*") if set(each.name) & set('":<>|*?\r\n')]
            assert refused == [], "upload-artifact fails on a path that Windows forbids"
            self.run.artifact = path

    def _shell(self, step, env):
        assert "${{" not in step["run"], "an expression in a script is code, where a variable is text"
        files = {name: self._machine / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        write(self._machine, dict.fromkeys(files, ""))
        places = files | {
            "GITHUB_WORKSPACE": self._machine / "workspace",
            "RUNNER_TEMP": self._machine / "temp",
        }
        env = env | {name: self._fill(value) for name, value in step.get("env", {}).items()} | places
        done = subprocess.run(
            ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]],
            cwd=self._machine / "workspace" / self._fill(step.get("working-directory", "")),
            env=env,
            input="",
            capture_output=True,
            text=True,
        )
        self.run.status = self.run.status or done.returncode
        self.run.log += done.stdout + done.stderr
        self.run.summary += files["GITHUB_STEP_SUMMARY"].read_text()
        self.run.steps_with_a_key += [step["name"]] if KEY in env.values() else []
        self._context[f"steps.{step.get('id')}.outcome"] = "failure" if done.returncode else "success"
        for name, value in re.findall(r"(\w+)=(.*)", files["GITHUB_OUTPUT"].read_text()):
            self._context[f"steps.{step['id']}.outputs.{name}"] = value

    def _fill(self, text):
        return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: self._context.get(found[1], ""), text)

    def _holds(self, condition):
        """Terms joined by `&&`. As on GitHub, one that asks for no status asks for success."""
        terms = condition.split(" && ") + ([] if "()" in condition else ["success()"])
        return all(map(self._term, terms))

    def _term(self, term):
        statuses = {"always()": True, "success()": not self.run.status, "failure()": bool(self.run.status)}
        match term.split():
            case [left, "==" | "!=" as sign, right]:
                return (self._value(left) == self._value(right)) == (sign == "==")
            case _:
                return statuses.get(term, self._value(term))

    def _value(self, word):
        return word.strip("'") if word.startswith("'") else self._context.get(word, "")
