"""A user's project in a temporary folder: a repository, a config, a scenario and a validator."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import tomli_w

from trysquare.cli import main

REPORT = """echo '{"usage": {"input": 100, "output": 10, "turns": 1}, "response": "Done."}'"""
FOLLOW_THE_RULE = "echo 'a = 2' > app.py; if grep -qs RULE AGENTS.md; then echo y > ruled.txt; fi"
VALIDATOR = """\
from trysquare.assay import *

@validator
def score(run):
{body}

raise SystemExit(score.cli())
"""
SCORE = 'return {"ruled": "ruled.txt" in run.touched, "delivered": bool(run.touched), "touched": run.touched}'


@dataclass
class Done:
    status: int
    output: str

    def __contains__(self, text):
        return text in self.output


def git(folder, *words):
    identity = ["-c", "user.name=T", "-c", "user.email=t@example.invalid", "-c", "protocol.file.allow=always"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(
        ["git", *identity, *map(str, words)], cwd=folder, env=env, capture_output=True, errors="replace"
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def write(folder, files):
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if path.read_bytes().startswith(b"#!"):
            path.chmod(0o755)


def make_repository(folder, files, tag="v1"):
    write(folder, files)
    git(folder, "init", "-q", "-b", "main")
    git(folder, "add", "-Af")
    git(folder, "commit", "-q", "--allow-empty", "-m", "A commit")
    if tag:
        git(folder, "tag", "-f", tag)
    return git(folder, "rev-parse", "HEAD")


def snapshot(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def running_under(folder):
    """The live processes whose working folder is under this one, other than the test's own."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd().startswith(str(folder)) and process.pid != os.getpid():
                found.append(process.cmdline())
    return found


def trysquare(*words, status=0):
    """The command line, in this process. `status=None` accepts any."""
    output = io.StringIO()
    with (
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
        pytest.raises(SystemExit) as end,
    ):
        main(list(map(str, words)))
    done = Done(end.value.code, output.getvalue())
    assert status in (None, done.status), done.output
    return done


class Lab:
    """Edit `scenario` and `config`, which are saved before each command."""

    def __init__(self, root):
        self.root, self.repo, self.output, self.workdir = (
            root,
            root / "repo",
            root / "experiments",
            root / "work",
        )
        self.folder = self.output / "scenarios"
        self.path = self.folder / "s.toml"
        self.config = {"repos": {"app": "repo"}, "defaults": {"workdir": "work", "draws": 1000}}
        self.scenario = {
            "task": {"repo": "app", "etalon": "v1", "prompt": "prompt.md"},
            "agent": {
                "name": "command",
                "command": "agent.sh",
                "provider": "p",
                "model": "m",
                "thinking": "off",
            },
            "protocol": {"repetitions": 1, "concurrency": 2, "timeout": 60, "attempts": 1},
            "variants": {"base": {}, "rule": {"context": "rule.md"}},
            "validation": [{"mode": "script", "command": "score.py", "metrics": ["ruled", "delivered"]}],
            "verdict": {"criterion": "ruled", "reference": "base"},
        }
        self.commit({"app.py": "a = 1\n"})
        self.write({"prompt.md": "Do it.\n", "rule.md": "RULE\n"})
        write(root, {"dodo.py": "from trysquare.tasks import tasks\nglobals().update(tasks())\n"})
        self.agent(FOLLOW_THE_RULE)
        self.validator(SCORE)

    def commit(self, files, tag="v1"):
        return make_repository(self.repo, files, tag)

    def write(self, files):
        write(self.folder, files)

    def agent(self, script, report=REPORT):
        """The agent is this shell script. Each start is counted, in `paid`."""
        self.write({"agent.sh": f"#!/bin/bash\necho >> '{self.root}/paid' 2>/dev/null\n{script}\n{report}\n"})

    def validator(self, body, name="score.py"):
        self.write({name: VALIDATOR.format(body="\n".join(f"    {line}" for line in body.splitlines()))})

    def one_cell(self, **delta):
        self.scenario["variants"] = {"base": delta}

    def save(self):
        write(
            self.root, {"trysquare.toml": tomli_w.dumps(self.config), self.path: tomli_w.dumps(self.scenario)}
        )

    def cli(self, *words, status=0):
        self.save()
        return trysquare(*words, status=status)

    def run(self, *flags, status=0):
        return self.cli("run", self.path, "-o", self.output, *flags, status=status)

    def render(self, *flags, status=0):
        return self.cli("render", self.path, "-o", self.output, *flags, status=status)

    def replay(self, *flags, status=0):
        return self.cli("replay", self.matrix, "--scenario", self.path, *flags, status=status)

    def start(self, *flags, **options):
        """`run`, as a process of its own."""
        self.save()
        argv = [sys.executable, "-m", "trysquare", "run", self.path, "-o", self.output, *flags]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen(argv, cwd=self.root, text=True, start_new_session=True, **(pipes | options))

    def doit(self, *words, status=0, cwd=None):
        self.save()
        argv = [sys.executable, "-m", "doit", *words]
        done = subprocess.run(argv, cwd=cwd or self.root, input="", capture_output=True, text=True)
        assert status in (None, done.returncode), done.stdout + done.stderr
        return Done(done.returncode, done.stdout + done.stderr)

    @property
    def paid(self):
        return len((self.root / "paid").read_text()) if (self.root / "paid").exists() else 0

    @property
    def matrix(self):
        """The largest one."""
        return max(self.output.glob("*_n*"), key=lambda path: int(path.name.rpartition("_n")[2]))

    def json(self, name):
        return json.loads((self.matrix / name).read_bytes())

    @property
    def rows(self):
        return self.json("measures.json")

    @property
    def ledger(self):
        return self.json("state.json")

    @property
    def synthesis(self):
        path = self.matrix / "synthesis.md"
        return path.read_text("utf-8") if path.exists() else None

    def row(self, cell="base"):
        return next(row for row in self.rows if row["cell"] == cell)

    def run_folder(self, cell="base"):
        return next((self.matrix / "runs").rglob(self.row(cell)["id"]))

    def configuration(self, cell="base"):
        return json.loads((self.run_folder(cell) / "configuration.json").read_bytes())
