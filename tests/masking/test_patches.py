"""A run's patch holds no secret, and still applies."""

import pytest

from tests.lab import snapshot, trysquare, write

SECRET = 'made-up/"secret"+0123456789'


@pytest.mark.smoke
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
