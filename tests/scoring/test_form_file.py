"""Which lines of a form are answers, which are notes, and how they are written again."""

import pytest

from trysquare.scoring.form_file import FormEntry, read_form, spell_entry

POINTER = 'diff = "form/a1/diff.patch"'


def entry_of(folder, typed):
    (folder / "form.toml").write_text(f"[run.a1]\n{POINTER}\n{typed}\n", "utf-8")
    return read_form(folder / "form.toml", ["neat"]).entries["a1"]


@pytest.mark.parametrize(
    "line", ["neat = true", "# neat = true", "#neat=true", "  # neat =\ttrue  # Sure.", "# neat =\xa0true"]
)
def test_a_completed_line_is_an_answer(tmp_path, line):
    entry = entry_of(tmp_path, line)
    assert entry.answers == {"neat": True}
    assert entry.typed == [line.strip()]


@pytest.mark.parametrize("typed", ["yes", "True", "7,5", "true, mostly", "true\n# neat = false"])
def test_a_line_with_no_single_value_is_unclear(tmp_path, typed):
    entry = entry_of(tmp_path, f"# neat = {typed}")
    assert entry.answers == {}
    assert list(entry.unclear) == ["neat"]


def test_a_blank_offer_and_a_pointer_are_not_typed_lines(tmp_path):
    assert entry_of(tmp_path, "# neat =\n# A note.").typed == ["# A note."]


def test_an_entry_is_written_with_its_notes_its_answers_and_an_offer_for_the_rest():
    entry = FormEntry({"neat": True}, typed=["# A note."])
    lines = spell_entry("a1", {"diff": "form/a1/diff.patch"}, entry, ["neat", "well named"])
    assert lines == ["[run.a1]", POINTER, "# A note.", "neat = true", '# "well named" =']
