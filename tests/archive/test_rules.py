"""The archive's rules, on values: ids, rows against their folders, changes to an arm, and older formats."""

import hashlib

import pytest

from trysquare.archive import formats, layout
from trysquare.archive.records import AttemptRecord, Configuration, Ledger, MeasuredArm, Row
from trysquare.archive.recovery import first_readable
from trysquare.archive.repair import joined_forms
from trysquare.archive.runs import foreign_sessions, is_row_of
from trysquare.errors import Refusal
from trysquare.scenario.arm import Arm, Blob, Settings

LEDGER = {"scenario": "s", "etalon": "v1", "provider": "p", "model": "m", "repetitions": 1}
ROW = Row(id="r", cell="base", repetition=0, state="valid", ended="finished", duration=2)
TWO_ATTEMPTS = Configuration(
    tries=[
        AttemptRecord(session="first", ended="provider_error", duration=1),
        AttemptRecord(session="kept", ended="finished", duration=2),
    ]
)
SETTINGS = Settings(repo="app", etalon="v1", provider="p", model="m", thinking="off")
ARM = Arm("base", None, SETTINGS, {"context.md": Blob(b"RULE")})


@pytest.mark.parametrize(("task", "name"), [(None, b"s/base/3"), ("fix", b"s/base/fix/3")])
def test_a_runs_id_is_the_hash_of_its_name_and_grows_on_a_collision(task, name):
    usual = layout.run_id("s", "base", task, 3)
    assert usual == hashlib.blake2s(name, digest_size=4).hexdigest()
    assert layout.run_id("s", "base", task, 3, {usual}) == hashlib.blake2s(name, digest_size=8).hexdigest()


@pytest.mark.parametrize(
    ("row", "configuration", "expected"),
    [
        (ROW, TWO_ATTEMPTS, True),
        (ROW.but(duration=1), TWO_ATTEMPTS, False),
        (ROW, Configuration(), False),
        (ROW.but(ended=None), Configuration(), True),
    ],
    ids=["kept", "discarded", "no attempts", "format 0"],
)
def test_a_row_tells_of_the_last_attempt(row, configuration, expected):
    assert is_row_of(row, configuration) is expected


def test_a_session_is_foreign_only_to_a_folder_that_lists_its_attempts():
    assert foreign_sessions(["first", "kept", "theirs"], TWO_ATTEMPTS) == {"theirs"}
    assert foreign_sessions(["theirs"], Configuration()) == set()


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({"generation": 1}, True), ({}, False), ({"generation": 1, "id": "other"}, False)],
)
def test_a_ledger_admits_its_own_runs_since_their_last_overwrite(changes, expected):
    ledger = Ledger(**LEDGER, reset={"base": 1}, runs={"r": {"cell": "base", "repetition": 0}})
    assert ledger.admits(ROW.but(**changes)) is expected


@pytest.mark.parametrize(
    ("files", "model", "expected"),
    [
        (ARM.files, "m", []),
        (ARM.files, "n", ["its model was m and is n"]),
        ({"context.md": Blob(b"Other")}, "m", ["its inline context.md changed"]),
        ({"context.md": Blob(b"RULE", True)}, "m", ["context.md is executable now"]),
        ({}, "m", ["its context.md is gone"]),
    ],
)
def test_a_change_to_an_arm_is_put_in_words(files, model, expected):
    measured = MeasuredArm(ARM.digest, ARM.parts, SETTINGS)
    now = Arm("base", None, SETTINGS, files).with_settings(model=model)
    assert measured.changes_in(now) == expected


def test_what_an_old_format_did_not_record_of_an_arm_counts_as_unchanged():
    assert MeasuredArm(None, {"model": "m"}).changes_in(ARM) == []
    assert MeasuredArm(None, {"model": "old"}).changes_in(ARM) == ["its model was old and is m"]


def test_only_the_ledger_of_format_0_is_converted():
    stored = {"cells": {"base": "1234"}, "layout": "flat"}
    assert formats.converted_ledger(stored) == {"declaration_digests": {"base": "1234"}, "layout": "blind"}
    assert formats.converted_ledger(stored | {"format": 1}) == stored | {"format": 1}


def test_a_later_format_is_refused(tmp_path):
    formats.refuse_later_format(tmp_path, {"format": 4})
    with pytest.raises(Refusal, match="format 5, from a later trysquare"):
        formats.refuse_later_format(tmp_path, {"format": 5})


@pytest.mark.parametrize(("ours", "cell"), [(b'{"cell": "ours"}', "ours"), (b"{", "theirs")])
def test_of_a_file_in_conflict_our_side_is_read_if_it_can_be(ours, cell):
    data = b"<<<<<<< HEAD\n" + ours + b'\n=======\n{"cell": "theirs"}\n>>>>>>> other\n'
    assert first_readable(data, Configuration).cell == cell


def test_two_forms_are_joined_run_by_run():
    ours = b"# Head\n[run.a]\nneat = true\n"
    theirs = b"# Head\n[run.a]\nsize = 7\n[run.b]\nsize = 1\n"
    assert (
        joined_forms([ours, theirs]) == b"# Head\n\n[run.a]\nneat = true\nsize = 7\n\n[run.b]\nsize = 1\n\n"
    )
