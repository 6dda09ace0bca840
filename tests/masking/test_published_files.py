"""Keys across a cut, a subscription's account and the measuring machine's paths stay out of what others read."""

import base64
import json
import os
import shutil

import pytest

from tests.agents.bench import LARGE, set_up
from tests.conftest import CACHE
from tests.lab import REPORT, snapshot, trysquare, write
from tests.provider import Provider, bash, in_turn
from trysquare.agents.pages import embedded_session

KEY = "mk-7Hq2Zr9Lw4Xc8Vb1Nm5Tg3Yd6Fs0Ja5Ke2Pu7Ro4Wi9QxT6bE"
EMAIL, ACCOUNT, USER = "ada@acme.io", "0b1c2d3e-4f50-6172-8394-a5b6c7d8e9f0", "user-Hq2Zr9Lw4Xc8"


def everything(folder):
    """With the sessions that pages hold in base64."""
    files = (data for name, data in snapshot(folder).items() if ".doctrees" not in name)
    return b"\n".join(data + embedded_session(data) for data in files).decode(errors="replace")


def pieces_of_the_key(text):
    return [piece for start in range(len(KEY) - 7) if (piece := KEY[start : start + 8]) in text]


def keys(count):
    """Shell words that print the key again and again, so that any cut is likely to fall inside one."""
    return f'$(yes "$SERVICE_KEY" | head -n {count} | tr "\\n" ,)'


CUTS = {
    "the agent's error": (f'echo "{{\\"error\\": \\"{keys(30)}\\"}}"; exit', None),
    "the agent's stderr": (f'echo "{keys(3000)}" >&2; exit 3', None),
    "the agent's stdout": (f'echo "{keys(30)}"; exit 3', None),
    "a long output": (f'echo "{keys(25000)}"', None),
    "a validator's stderr": ("true", "raise SystemExit(f'{key},' * 3000)"),
    "a validator's stdout": ("true", "os.write(1, f'{key},'.encode() * 30); os._exit(0)"),
    "a validator's own cut": (
        "true",
        "return {'ruled': Metric(True, f'{key[20:]} {key[:30]}'), 'delivered': 1}",
    ),
    "a probe's output": ("true", "run.probe(['echo', f'{key},' * 30])"),
}


@pytest.mark.parametrize("cut", CUTS)
def test_a_key_across_a_cut_is_masked_whole(lab, monkeypatch, cut):
    monkeypatch.setenv("SERVICE_KEY", KEY)
    agent, validator = CUTS[cut]
    lab.one_cell()
    lab.agent(agent)
    if validator:
        lab.validator(f"import os; key = os.environ['SERVICE_KEY']\n{validator}")
    said = lab.run(status=None).output
    assert pieces_of_the_key(said + everything(lab.matrix)) == []
    assert lab.row()["masked"]


def test_a_word_that_a_password_ends_with_stays_in_a_reason(lab, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "development-password")
    lab.one_cell()
    lab.validator("return {'ruled': Metric(True, 'no password in development'), 'delivered': True}")
    lab.run()
    assert lab.row()["reasons"] == {"ruled": "no password in development"}
    assert "masked" not in lab.row()


def test_a_setup_that_fails_does_not_print_a_key(lab, monkeypatch):
    monkeypatch.setenv("SERVICE_KEY", KEY)
    lab.write({"setup.sh": f'#!/bin/bash\necho "{keys(100)}" >&2; exit 1\n'})
    lab.scenario["task"]["setup"] = "setup.sh"
    said = lab.run(status=1).output
    assert "MASKED-SECRET" in said
    assert pieces_of_the_key(said) == []


def chatgpt_login():
    claims = {"exp": 4_000_000_000, "email": EMAIL, "https://api.openai.com/auth": {"chatgpt_user_id": USER}}
    token = f"e30.{base64.urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip('=')}.made-up"
    tokens = {
        "id_token": token,
        "access_token": token,
        "refresh_token": "made-up-refresh",
        "account_id": ACCOUNT,
    }
    return {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2100-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    "login",
    [
        {
            ".claude.json": {
                "oauthAccount": {"emailAddress": EMAIL, "accountUuid": ACCOUNT, "organizationUuid": USER}
            }
        },
        {".codex/auth.json": chatgpt_login()},
        {
            ".pi/agent/auth.json": {
                "openai": {"access": chatgpt_login()["tokens"]["id_token"], "accountId": ACCOUNT}
            }
        },
    ],
    ids=["claude-code", "codex", "pi"],
)
def test_a_subscriptions_account_is_masked_in_sessions_and_is_no_secret(lab, home, login):
    write(home, {name: json.dumps(content) for name, content in login.items()})
    lab.agent(f"echo {EMAIL} {ACCOUNT} {USER}; echo {EMAIL} > AUTHORS", REPORT.replace("Done.", EMAIL))
    lab.run()
    assert "MASKED-ACCOUNT MASKED-ACCOUNT MASKED-ACCOUNT" in everything(lab.run_folder() / "session")
    assert (lab.run_folder() / "response.txt").read_text() == "MASKED-ACCOUNT"
    assert f"+{EMAIL}" in (lab.run_folder() / "diff.patch").read_text()
    assert "masked" not in lab.row()
    trysquare("parity", lab.matrix)


def test_an_account_that_only_the_session_names_is_masked(lab):
    said = json.dumps({"type": "credential_org", "organizationUuid": ACCOUNT})
    lab.agent(f"echo '{said}'; echo \"The user's email address is {EMAIL}. Greet {EMAIL}.\"")
    lab.run()
    session = everything(lab.run_folder() / "session")
    assert "is MASKED-ACCOUNT. Greet MASKED-ACCOUNT." in session
    assert ACCOUNT not in session


@pytest.mark.slow
def test_codex_on_a_chatgpt_login_leaves_no_account_id_in_the_archive(lab, home):
    with Provider() as provider:
        lab.one_cell()
        set_up("codex", lab, provider)
        table = f'name = "Acme"\nbase_url = "{provider.url}/v1"\nrequires_openai_auth = true'
        config = f'chatgpt_base_url = "{provider.url}"\n[model_providers.acme]\n{table}\n'
        write(home, {".codex/auth.json": json.dumps(chatgpt_login()), ".codex/config.toml": config})
        provider.keys = {chatgpt_login()["tokens"]["access_token"]}
        lab.run()
    assert lab.row()["state"] == "valid"
    assert [each for each in (EMAIL, ACCOUNT, USER) if each in everything(lab.matrix)] == []


def site_built_elsewhere(lab, tmp_path_factory, monkeypatch):
    """From a copy of the archive, by someone with another home and workdir."""
    project, home = tmp_path_factory.mktemp("clone"), tmp_path_factory.mktemp("teammate")
    shutil.copytree(lab.matrix, project / "experiments" / lab.matrix.name)
    (home / ".cache").symlink_to(os.path.expanduser("~/.cache"))
    monkeypatch.setenv("HOME", str(home))
    shutil.copy(lab.root / "dodo.py", project)
    lab.doit("site", cwd=project)
    return everything(project / "site/_build/html")


def test_pages_show_no_path_of_the_machine_that_measured(pi, provider, home, tmp_path_factory, monkeypatch):
    provider.reply = in_turn(bash("env; pwd | tee where.txt; pwd | tr / -"), {"say": f"See {home}/notes."})
    pi.one_cell()
    pi.validator(
        "import traceback; traceback.print_stack()\nreturn {'ruled': Metric(True, __file__), 'delivered': True}"
    )
    pi.run()
    assert str(pi.workdir) in everything(pi.run_folder() / "session")
    site = site_built_elsewhere(pi, tmp_path_factory, monkeypatch)
    assert "See $HOME/notes." in site
    assert "+$WORKDIR/" in site
    assert [path for path in (home, pi.root, str(pi.root).replace("/", "-")) if str(path) in site] == []


@pytest.mark.parametrize("agent", LARGE)
def test_pages_show_no_path_that_an_agent_writes_unasked(agent, lab, home, tmp_path_factory, monkeypatch):
    with Provider() as provider:
        lab.one_cell()
        set_up(agent, lab, provider)
        lab.run()
    site = site_built_elsewhere(lab, tmp_path_factory, monkeypatch)
    assert "$WORKDIR/" in site
    assert [each for each in (home, CACHE, lab.root.parent.name) if str(each) in site] == []


def test_pages_of_a_run_that_recorded_no_places_hide_its_paths_and_account(
    lab, tmp_path_factory, monkeypatch
):
    lab.one_cell()
    lab.agent("echo PRINTED")
    lab.run()
    printed = (
        "/scratch/ada/work/launches/0123456789/r1/repo /Users/ada/Library/x </root> "
        f"The user's email address is {EMAIL}."
    )
    session = next(lab.run_folder().rglob("*.jsonl"))
    session.write_text(session.read_text().replace("PRINTED", printed))
    site = site_built_elsewhere(lab, tmp_path_factory, monkeypatch)
    assert (
        "$WORKDIR/launches/0123456789/r1/repo $HOME/Library/x </root> The user's email address is MASKED"
        in site
    )
    assert [each for each in ("/scratch/ada", "/Users/ada", EMAIL) if each in site] == []
