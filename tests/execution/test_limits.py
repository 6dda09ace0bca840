"""What an agent leaves may be huge, cut short or not text."""

import json
import os
import subprocess
import sys

from tests.lab import REPORT, write
from trysquare import limits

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
