"""The copy of a login that sandboxed calls share."""

import json
from types import SimpleNamespace

import pytest

from tests.lab import wait_until
from trysquare.agents.logins import hand_back, lend_login
from trysquare.agents.protocol import Confinement, Invocation


@pytest.fixture
def files(tmp_path, home):
    (theirs := home / "auth.json").write_text('{"token": 1, "other": 0}')
    call = SimpleNamespace(scratch=tmp_path / "call", confinement=Confinement.SANDBOX)
    folder, _ = lend_login(call, theirs, Invocation(["agent"], b""), entries=["token"])
    return theirs, folder / "auth.json"


def test_a_renewal_reaches_the_operator_before_the_run_ends(files):
    theirs, copy = files
    copy.write_text('{"token": 2}')
    wait_until(lambda: "2" in theirs.read_text())
    assert theirs.stat().st_mode & 0o077 == copy.parent.stat().st_mode & 0o077 == 0


def test_the_operators_own_renewal_reaches_the_copy(files):
    theirs, copy = files
    theirs.write_text('{"token": 3}')
    hand_back()
    assert json.loads(copy.read_text()) == {"token": 3}


def test_the_other_entries_are_neither_shown_nor_changed(files):
    theirs, copy = files
    assert json.loads(copy.read_text()) == {"token": 1}
    copy.write_text('{"token": 2, "other": 9, "new": 9}')
    hand_back()
    assert json.loads(theirs.read_text()) == {"token": 2, "other": 0}


@pytest.mark.parametrize("left", ["", '{"tok', "{}", None])
def test_a_copy_that_is_damaged_or_a_link_leaves_the_operators_login_alone(files, home, left):
    theirs, copy = files
    if left is None:
        (home / "other.json").write_text('{"token": 4}')
        copy.unlink()
        copy.symlink_to(home / "other.json")
    else:
        copy.write_text(left)
    hand_back()
    assert theirs.read_text() == '{"token": 1, "other": 0}'
