"""How much of a file or a patch a page shows."""

import pytest

from tests.site.archives import PATCH, put
from trysquare.site.excerpts import coloured, cut, excerpt, plain_text, shown_diff
from trysquare.site.output import rewriting


@pytest.fixture
def output(tmp_path):
    with rewriting(tmp_path / "www") as opened:
        yield opened


def test_a_short_file_is_shown_whole_and_not_copied(tmp_path, output):
    put(tmp_path / "a", "short\n")
    assert excerpt(tmp_path / "a", output, "a.txt").text == "short\n"
    assert output.names == set()


def test_a_long_file_shows_whole_lines_from_both_ends_and_is_copied(tmp_path, output):
    lines = [f"{number:05} {'x' * 91}" for number in range(5000)]
    put(tmp_path / "a", "\n".join(lines))
    shown = excerpt(tmp_path / "a", output, "a.txt")
    kept = shown.text.split("\n")
    assert (kept[0], kept[-1]) == (lines[0], lines[-1])
    assert set(kept) - set(lines) == {"[cut: 290.1 kB]"}
    assert output.names == {shown.whole}


def test_a_link_is_never_read(tmp_path, output):
    put(tmp_path / "elsewhere", "private")
    (tmp_path / "a").symlink_to(tmp_path / "elsewhere")
    assert excerpt(tmp_path / "a", output, "a.txt") is None


def test_a_long_file_of_a_patch_leaves_a_short_one_whole(tmp_path, output):
    put(tmp_path / "p", "diff --git a/lock b/lock\n@@ -0,0 +1 @@\n" + "+x\n" * 10_000 + PATCH)
    lock, source = shown_diff(tmp_path / "p", output, "p.patch").patch.files
    assert (lock.name, lock.cut) == ("lock", True)
    assert (source.name, source.text) == ("app.py", PATCH)


@pytest.mark.parametrize(("files", "more"), [(300, 0), (301, 1), (305, 5)])
def test_a_patch_lists_300_files_and_counts_the_rest(tmp_path, output, files, more):
    put(tmp_path / "p", PATCH * files)
    patch = shown_diff(tmp_path / "p", output, "p.patch").patch
    assert (len(patch.files), patch.more) == (300, more)
    assert patch.files[-1].text == PATCH


def test_a_text_is_cut_in_its_middle():
    assert cut("abcdefghij", 4) == "ab\n[cut: 6 characters]\nij"


def test_output_loses_its_colours_and_keeps_each_state_of_a_progress_bar():
    assert plain_text("\x1b[31m10%\r20%\x1b[0m\r\n") == "10%\n20%"


def test_a_diff_is_escaped_and_shows_neither_headers_nor_binary_content():
    html = coloured(PATCH + "+<b>\ndiff --git a/i b/i\nGIT binary patch\nliteral 3\nzzzz\n")
    assert '<span class="file">app.py</span><span class="hunk">@@' in html
    assert '<span class="added">+&lt;b&gt;</span>' in html
    assert html.endswith('<span class="hunk">binary content</span></code></pre>')
