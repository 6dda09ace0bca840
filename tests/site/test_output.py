"""The list of the files that a build wrote, and the stamp of those that it read."""

from tests.lab import snapshot, write
from trysquare.site.output import LISTING, mirror, names_in, stamp_of


def test_a_mirror_deletes_what_it_wrote_before_and_nothing_else(tmp_path):
    write(tmp_path, {"first/old/page": "1", "second/old": "2", "www/CNAME": "mine"})
    mirror(tmp_path / "first", tmp_path / "www")
    mirror(tmp_path / "second", tmp_path / "www")
    assert sorted(snapshot(tmp_path / "www")) == [LISTING, "CNAME", "old"]


def test_a_listing_names_nothing_outside_its_folder():
    assert names_in(b"a/b.html\r\n../c\n/d\n\n") == {"a/b.html"}


def test_a_stamp_follows_files_at_any_depth_but_not_those_left_out(tmp_path):
    write(tmp_path, {"a/b/page": "1"})
    before = stamp_of([tmp_path], without=["_build"])
    write(tmp_path, {"a/_build/page": "1"})
    assert stamp_of([tmp_path], without=["_build"]) == before
    write(tmp_path, {"a/b/page": "22"})
    assert stamp_of([tmp_path], without=["_build"]) != before
