"""`observe` on the logs that the real agents write when they are started directly."""

import os
import subprocess
from pathlib import Path

from tests.agents.bench import BUILT_IN, MODELS, among
from tests.provider import KEY, bash
from trysquare.agents.registry import AGENTS
from trysquare.experiment.observe import observe
from trysquare.scenario.checks import Check

PATCH = "*** Begin Patch\n*** Add File: new.py\n+print(1)\n*** End Patch"
WRITES = {
    "pi": {"tool": "write", "arguments": {"path": "new.py", "content": "print(1)\n"}},
    "claude-code": {"tool": "Write", "arguments": {"file_path": "new.py", "content": "print(1)\n"}},
    "codex": bash(f"apply_patch <<'END'\n{PATCH}\nEND"),
}
OPTIONS = {
    "pi": ["-p", "--provider", "acme", "--model", "m-1"],
    "claude-code": ["-p", "--model", MODELS["claude-code"], "--allowedTools=Bash,Write"],
    "codex": [
        "exec",
        "--skip-git-repo-check",
        "-s",
        "danger-full-access",
        "-m",
        "m-1",
        "-cmodel_provider=acme",
    ],
}
QUIET = {"pi": [], "claude-code": [], "codex": ["-cfeatures.plugins=false", "-canalytics.enabled=false"]}
FOLDERS = {"pi": ".pi/agent/sessions", "claude-code": ".claude/projects", "codex": ".codex/sessions"}


@among(BUILT_IN)
def test_a_session_that_was_resumed_and_forked_counts_once(agent, provider, tmp_path):
    program = AGENTS[agent].locate(AGENTS[agent].default_version)
    logs, tree = Path.home() / FOLDERS[agent], tmp_path / "everyday"
    tree.mkdir()
    env = {"ANTHROPIC_API_KEY": KEY, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "PI_OFFLINE": "1"}

    def start(words, *replies):
        waiting = list(replies)
        provider.reply = lambda _: waiting.pop(0) if waiting else {"say": "Done."}
        argv = [*program.argv, *OPTIONS[agent], *QUIET[agent], *words, "Go."]
        subprocess.run(argv, cwd=tree, env=os.environ | env, input=b"", check=True, timeout=200)

    start([], WRITES[agent], bash("git --version"))
    (first,) = logs.rglob("*.jsonl")
    name = first.stem[-36:]
    resume, fork = {
        "pi": (["-c"], ["--fork", str(first)]),
        "claude-code": (["-r", name], ["-r", name, "--fork-session"]),
        "codex": (["resume", name], ["fork", name]),
    }[agent]
    start(resume, bash("ls missing"))
    start(fork, bash("uname"))
    start([], bash("ls"))

    checks = {
        "tested": {"ran": "git", "ok": True, "after_last_edit": True},
        "listed": {"ran": "ls", "ok": True},
        "no_prints": {"never_added": "print", "when": {"changed": "*.py"}},
        "no_uname": {"never_ran": "uname"},
    }
    tallies = observe({name: Check.model_validate(check) for name, check in checks.items()}, [logs]).tallies
    rates = {name: (tally.passed, tally.judged) for name, tally in tallies.items()}
    assert len(list(logs.rglob("*.jsonl"))) == 3
    assert rates == {"tested": (1, 2), "listed": (1, 2), "no_prints": (0, 1), "no_uname": (1, 2)}
    (miss,) = tallies["no_uname"].missed
    assert "uname" in Path(miss.log).read_text().split("\n")[miss.line - 1]
