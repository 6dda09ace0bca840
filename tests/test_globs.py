"""The one matcher of globs, and its dialects."""

import pytest

from trysquare.globs import Dialect, is_glob, literally, matches_any


@pytest.mark.parametrize(
    ("glob", "inside", "outside"),
    [
        ("checks", "a/checks/b.py", "checks.py"),
        ("./checks/", "checks/b.py", "a/checks/b.py"),
        ("tests/*.py", "tests/a.py", "tests/a/b.py"),
        ("tests/**/*.py", "tests/a.py", "a/tests/a.py"),
        ("tests/**", "tests/a/b", "tests2/a"),
        ("v[!1-3].txt", "v4.txt", "v2.txt"),
        ("src/**.py", "src/a/b.py", "a/src/b.py"),
        ("#a", "b/#a", "a"),
        ("!a", "!a", "a"),
        ("a[", "a[", "a"),
        ("[^a]", "a", "b"),
        ("a\\b ", "a\\b ", "ab"),
        (literally("app/[id]*.sh"), "app/[id]*.sh", "app/i.sh"),
    ],
)
def test_a_glob_reads_as_in_gitignore(glob, inside, outside):
    assert matches_any(inside, [glob])
    assert not matches_any(outside, [glob])


@pytest.mark.parametrize(
    ("glob", "path", "dialects"),
    [
        ("*.py", "src/a/b.py", set(Dialect)),
        ("src", "src/a.py", {Dialect.GITIGNORE, Dialect.FNMATCH}),
        ("src/a", "src/a/b.py", {Dialect.GITIGNORE}),
        ("src/*.py", "src/a/b.py", {Dialect.FNMATCH}),
        ("src/**/*.py", "src/b.py", {Dialect.GITIGNORE, Dialect.FILES_ONLY}),
        ("build/", "build", {Dialect.FNMATCH}),
        ("a[!x]b", "a/b", {Dialect.GITIGNORE, Dialect.FNMATCH}),
        ("[z-a]", "b", set()),
    ],
)
def test_released_keys_keep_their_own_dialect(glob, path, dialects):
    assert {dialect for dialect in Dialect if matches_any(path, [glob], dialect)} == dialects


def test_only_a_backward_range_is_no_glob():
    assert is_glob("[a-z")
    assert not is_glob("[z-a]")
