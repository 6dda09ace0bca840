"""Secrets, the sandbox and the limits."""

import json
import os
import subprocess
import sys

import pytest

from tests.conftest import program
from tests.lab import REPORT, snapshot, trysquare, write
from tests.provider import KEY, bash, in_turn, text_of
from trysquare import limits

SECRET = 'made-up/"secret"+0123456789'


def test_a_masked_patch_still_applies_and_the_run_says_so(lab, monkeypatch):
    monkeypatch.setenv("SERVICE_API_KEY", SECRET)
    lab.agent('echo "k=$SERVICE_API_KEY" | tee -a app.py; printf "\\0%s" "$SERVICE_API_KEY" > blob.bin')
    lab.validator(
        'import os, sys; key = os.environ["SERVICE_API_KEY"]; print(key, file=sys.stderr)\n'
        'return {"ruled": Metric(True, key), "delivered": True, "seen": [(run.repo / n).read_text() for n in sorted(run.touched)]}'
    )
    lab.write({"prompt.md": f"Use {SECRET}"})
    lab.run()
    assert lab.row()["metrics"]["seen"] == ["a = 1\nk=MASKED-SECRET\n", "\0MASKED-SECRET"]
    assert b"0123456789" not in b"".join(snapshot(lab.matrix).values())
    assert lab.configuration()["masked"] and "Secrets were masked in 2 runs" in lab.synthesis
    lab.cli("parity", lab.matrix, "--scenario", lab.path)


def test_a_short_value_and_one_in_the_starting_point_are_no_secret(lab, monkeypatch):
    monkeypatch.setenv("OLLAMA_API_KEY", "ollama")
    monkeypatch.setenv("TEST_TOKEN", "checked-in-long-ago")
    lab.commit({"app.py": "checked-in-long-ago\n"})
    lab.agent("echo ollama >> app.py")
    lab.run()
    assert b" checked-in-long-ago\n+ollama" in (lab.run_folder() / "diff.patch").read_bytes()
    assert "masked" not in lab.row()
    trysquare("parity", lab.matrix)


def test_parity_refuses_a_secret_that_became_known_later(lab, home):
    lab.agent("echo refresh-made-up-0123456789 > notes")
    lab.run()
    write(
        home, {".pi/agent/auth.json": '{"acme": {"type": "oauth", "refresh": "refresh-made-up-0123456789"}}'}
    )
    done = trysquare("parity", lab.matrix, status=1)
    assert "diff.patch holds a secret" in done and "0123456789" not in done


@pytest.fixture
def sandboxed(lab):
    if subprocess.run([program("bwrap"), "--ro-bind", "/", "/", "--unshare-pid", "true"]).returncode:
        pytest.skip("this machine does not let bwrap make a sandbox")
    lab.config["isolation"] = {"backend": "bwrap", "env": ["LET_IN"], "bind": ["tools"]}
    write(lab.root, {"tools/tool": "shown"})
    return lab


def visible(*paths):
    return "; ".join(f"test -e {path} && echo SEES {path}" for path in paths) + "; true"


def test_a_sandboxed_agent_sees_its_tree_and_the_toolchain_and_nothing_else(
    sandboxed, pi, provider, home, monkeypatch
):
    monkeypatch.setenv("LET_IN", "welcome")
    monkeypatch.setenv("KEPT_OUT", "unwelcome")
    other = (
        '{"other": {"type": "api_key", "key": "$KEPT_OUT"}, "acme": {"type": "api_key", "key": "$ACCESS"}}'
    )
    monkeypatch.setenv("ACCESS", KEY)
    write(home, {"diary": "", ".pi/agent/auth.json": other})
    private = [
        pi.path,
        pi.folder / "score.py",
        pi.repo,
        pi.output,
        home / "diary",
        "../../supplies",
        "../../starts",
    ]
    look = f"{visible(*private)}; cat {pi.root}/tools/tool; echo $LET_IN$KEPT_OUT; ls ~ | wc -l; python3 -c 'print(6*7)'"
    provider.reply = in_turn(bash(f"{look}; git commit -qm x --allow-empty && echo y > ruled.txt"))
    pi.run("--only", "base")
    assert text_of(provider.requests[1], "tool").split() == ["shownwelcome", "0", "42"]
    assert (
        pi.row()["metrics"]["ruled"] and pi.configuration()["isolation"] == pi.ledger["isolation"] == "bwrap"
    )
    assert KEY.encode() not in b"".join(snapshot(pi.matrix).values())
    pi.config["isolation"] = {}
    assert 'backend "bwrap"' in pi.run("--resume", status=1)
    assert 'backend "bwrap"' in pi.run("--extend", "--repetitions", 2, status=1)


def test_a_bound_folder_does_not_uncover_the_experiment_inside_it(sandboxed):
    lab = sandboxed
    lab.config["isolation"]["bind"] = ["."]
    lab.agent(f"({visible(lab.path, lab.repo / 'app.py', '../../supplies', lab.root / 'tools/tool')}) > seen")
    lab.run()
    assert (lab.run_folder() / "diff.patch").read_text().count("SEES") == 1


def test_the_agents_code_is_confined_when_a_validator_runs_it(sandboxed, monkeypatch):
    lab = sandboxed
    monkeypatch.setenv("KEPT_OUT", "unwelcome")
    check = f"import os, sys; seen = [os.path.exists('{lab.path}'), 'KEPT_OUT' in os.environ]; print(str(seen).lower()); sys.exit(any(seen))"
    lab.commit({"check.py": check})
    lab.scenario["task"]["test_command"] = "python3 check.py"
    lab.validator(
        'return {"ruled": run.tests(), "delivered": run.probe(["python3", "check.py"]) == [False, False]}'
    )
    lab.run()
    assert lab.row()["metrics"] == {"ruled": True, "delivered": True} and "No sandbox" not in lab.synthesis


def test_a_backend_that_is_missing_is_refused_never_dropped(lab, monkeypatch, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(program("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    lab.config["isolation"] = {"backend": "bwrap"}
    assert "bwrap is not installed" in lab.run(status=1) and lab.paid == 0


PEAK = """
import resource, sys
from trysquare.cli import main
try:
    main(sys.argv[1:])
finally:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (1024 if sys.platform == "linux" else 2**20))
"""


def peak_megabytes(lab):
    lab.save()
    done = subprocess.run(
        [sys.executable, "-c", PEAK, "run", lab.path, "-o", lab.output], capture_output=True, text=True
    )
    return int(done.stdout.split()[-1])


def test_a_huge_stream_or_line_is_stopped_in_bounded_memory(lab):
    lab.one_cell()
    usual = peak_megabytes(lab)
    lab.agent('yes \'{"type": "delta"}\' | head -c 1000000000')
    assert peak_megabytes(lab) - usual < 50
    assert lab.row()["state"] == "empty" and "limit of 512 MiB" in lab.row()["detail"]
    lab.agent("head -c 100000000 /dev/zero | tr '\\0' x", report="")
    assert peak_megabytes(lab) - usual < 50
    assert lab.row()["state"] == "empty" and "limit of 16 MiB" in lab.row()["detail"]


def test_a_patch_past_the_limit_is_no_result_and_names_the_file(lab, monkeypatch):
    monkeypatch.setattr(limits, "PATCH", limits.MIB)
    lab.agent("seq 1 300000 > dump.sql")
    lab.run(status=1)
    assert lab.row()["state"] == "empty" and "dump.sql" in lab.row()["detail"]


def test_odd_bytes_in_what_an_agent_says_are_read_as_text(lab):
    response = r"a\xe2\x80\xa8b \xff \\ud83d"
    lab.agent(
        r"printf '\xff\n'; touch $'\xe9'", report=REPORT.replace("echo", "printf").replace("Done.", response)
    )
    lab.validator('return {"ruled": True, "delivered": True, "said": run.response, "touched": run.touched}')
    lab.run()
    assert lab.row()["metrics"]["said"].startswith("a\u2028b \ufffd")
    assert lab.row()["metrics"]["touched"] == [os.fsdecode(b"\xe9")]
    lab.cli("parity", lab.matrix, "--scenario", lab.path)


def test_a_session_with_a_cut_last_line_keeps_its_whole_turns(tmp_path):
    from trysquare.agents.sessions import read_session

    reply = {
        "role": "assistant",
        "content": [{"type": "text", "text": "a\u2028b"}],
        "usage": {"input": 5, "output": 1},
    }
    line = json.dumps({"type": "message", "message": reply}, ensure_ascii=False)
    write(tmp_path, {"s.jsonl": f'{{"type": "session"}}\n{line}\n{line[:40]}'})
    session = read_session(tmp_path / "s.jsonl")
    assert (session.usage.turns, session.response) == (1, "a\u2028b")
