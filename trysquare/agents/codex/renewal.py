"""Renewing a ChatGPT login before runs share it.

Its refresh token serves once, and Codex takes no lock on it: runs that start together would each send it.
"""

import base64
import json
import math
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path

import tomli_w
from filelock import FileLock

from trysquare.agents import install
from trysquare.agents.codex.login import CodexAccess
from trysquare.agents.logins import json_object
from trysquare.agents.protocol import Call
from trysquare.agents.relay import hand_back
from trysquare.errors import Refusal

# Codex renews a token five minutes before its end, or after eight days if it cannot tell the end.
_EARLY = 6 * 60
_UNTOLD_LIFE = timedelta(days=8)
_PATIENCE = 60
_QUIET = ("--disable", "apps", "--disable", "plugins", "-c", "analytics.enabled=false")


def renew_if_due(call: Call, access: CodexAccess, login: Path) -> None:
    """Leaves a login that no run will want to renew before this call's deadline."""

    def is_due() -> bool:
        return _expiry(login) < time.time() + call.timeout + _EARLY

    hand_back()
    if not is_due():
        return
    with FileLock(install.cache() / "codex-login.lock"):
        # Another run, of this launch or not, may have renewed it while this one waited.
        if is_due():
            before = _expiry(login)
            with _app_server(call, access, login) as server:
                _ask(server, "initialize", {"clientInfo": {"name": "trysquare", "version": "1"}})
                # A login that has already run out is renewed as the server starts.
                if _expiry(login) == before:
                    _ask(server, "account/read", {"refreshToken": True})
    if _expiry(login) < time.time():
        raise Refusal(
            f"codex could not renew the login in {login}, which has expired. "
            "Check that this machine is online, then run `codex login`."
        )


def _expiry(login: Path) -> float:
    """Infinite for a key, which is never renewed."""
    stored = json_object(login)
    if stored.get("auth_mode") not in (None, "chatgpt") or not stored.get("tokens"):
        return math.inf
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        claims = stored["tokens"]["access_token"].split(".")[1]
        return float(json.loads(base64.urlsafe_b64decode(f"{claims}=="))["exp"])
    with suppress(LookupError, TypeError, ValueError):
        return (datetime.fromisoformat(stored["last_refresh"]) + _UNTOLD_LIFE).timestamp()
    return math.inf


@contextmanager
def _app_server(call: Call, access: CodexAccess, login: Path) -> Iterator["subprocess.Popen[bytes]"]:
    """Codex's own server, on the operator's login. It calls no model."""
    with tempfile.TemporaryDirectory(dir=call.scratch, ignore_cleanup_errors=True) as home:
        Path(home, "auth.json").symlink_to(login)
        Path(home, "config.toml").write_text(tomli_w.dumps(access.config), "utf-8")
        server = subprocess.Popen(
            [*call.program.argv, "app-server", *_QUIET],
            cwd=home,
            env=os.environ | access.env | {"CODEX_HOME": home},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            # A Ctrl-C between the provider's answer and its saving would lose the login.
            start_new_session=True,
        )
        deadline = threading.Timer(_PATIENCE, server.kill)
        deadline.start()
        try:
            with server, suppress(BrokenPipeError):
                yield server
        finally:
            deadline.cancel()


def _ask(server: "subprocess.Popen[bytes]", method: str, params: object) -> None:
    """Waits for the answer. Whether it worked is read from the login itself."""
    assert server.stdin and server.stdout
    server.stdin.write(f"{json.dumps({'id': method, 'method': method, 'params': params})}\n".encode())
    for line in server.stdout:
        with suppress(ValueError):
            if json.loads(line).get("id") == method:
                return
