"""Which commits could be tasks, and their prompts. No test suite is run here."""

import pytest

from tests.histories import History, fix
from tests.lab import write
from trysquare.mining.candidates import Candidate, Unfit, single_changes
from trysquare.mining.needs import needs_of
from trysquare.mining.prompts import name_of, prompt_of, without_metadata
from trysquare.workspace.repository import Repository, changes_on


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "repo")


def candidates(history, **options):
    repository = Repository(history.folder)
    line = changes_on(repository, "HEAD")
    return list(single_changes(Candidate(repository, change, **options) for change in line))


def fit(history):
    return [each.solution for each in candidates(history) if not each.why_unfit()]


@pytest.mark.parametrize(
    ("files", "unfit"),
    [
        (fix("a"), None),
        ({"pkg/sum.go": "x", "pkg/sum_test.go": "x"}, None),
        ({"src/sum.ts": "x", "src/sum.test.ts": "x"}, None),
        ({"src/page.js": "x", "src/__snapshots__/page.test.js.snap": "x"}, None),
        ({"parse.go": "x", "testdata/odd\tname é.json": "x"}, None),
        ({"app/templates/mail.md": "x", "tests/test_mail.py": "x"}, None),
        ({"a.py": '"""\n>>> a()\n"""\n', "tests/test_a.py": "x"}, None),
        ({"db.py": "def test_connection():\n", "tests/test_db.py": "x"}, None),
        ({}, Unfit.NO_TEST),
        ({"a.py": "x"}, Unfit.NO_TEST),
        ({"a.py": "x", "tests/test_old.py": None}, Unfit.NO_TEST),
        ({"tests/test_a.py": "x", "CHANGELOG.md": "x", "docs/a.rst": "x", "conftest.py": "x"}, Unfit.NO_CODE),
        ({"src/lib.rs": "fn a() {}\n#[test]\nfn it_works() {}\n"}, Unfit.SHARED_FILE),
        ({"src/lib.rs": "    #[tokio::test]\n", "tests/more.rs": "x"}, Unfit.SHARED_FILE),
        ({"a.py": "def a(): ...\n\ndef test_a():\n    a()\n"}, Unfit.SHARED_FILE),
        ({"a.py": '"""\n>>> a()\n"""\n'}, Unfit.SHARED_FILE),
        ({"a.py": ">>> a()\n", "tests/test_a.py": "x", "pytest.ini": "--doctest-modules"}, Unfit.SHARED_FILE),
        ({"src/a.ts": "if (import.meta.vitest) {\n}\n"}, Unfit.SHARED_FILE),
    ],
)
def test_a_candidate_changes_tests_and_other_code(history, files, unfit):
    history.commit("A change", files)
    newest, root = candidates(history)
    assert newest.why_unfit() is unfit
    assert root.why_unfit() is Unfit.NO_PARENT


def test_an_assertion_added_to_a_rust_test_module_shares_a_file_with_the_fix(history):
    source = "fn one() -> u8 { %d }\n" + "\n" * 9 + "mod tests {\n" + "\n" * 9 + "%s}\n"
    history.commit("Start", {"src/lib.rs": source % (0, "")})
    history.commit("Fix", {"src/lib.rs": source % (1, "    assert_eq!(one(), 1);\n")})
    assert candidates(history)[0].why_unfit() is Unfit.SHARED_FILE


def test_the_scenarios_own_globs_say_what_a_test_is(history):
    history.commit("A change", {"a.py": "x", "checks/a.py": "x"})
    assert candidates(history)[0].why_unfit() is Unfit.NO_TEST
    assert candidates(history, hidden=["checks/"])[0].why_unfit() is None


def test_a_revert_is_dropped_since_the_agent_could_look_it_up(history):
    history.commit("First", fix("a"))
    history.commit("Second", fix("a", 2))
    history.git("revert", "--no-edit", "HEAD")
    assert candidates(history)[0].why_unfit() is Unfit.REVERT


def test_of_a_fix_that_landed_twice_only_the_first_can_be_a_task(history):
    first = history.commit("Add a", fix("a"))
    history.commit("Take it out", dict.fromkeys(fix("a")))
    history.commit("Add a again", fix("a"))
    assert fit(history) == [first]


def module(total, tax=0):
    return f"def total():\n{total}\n" + "\n" * 9 + f"def tax():\n    return {tax}\n"


BUG, FIX = "    return sum(prices[1:])", "    return sum(prices)"


def start_with_a_fix_and_its_revert(history):
    history.commit("Start", {"shop.py": module(BUG)})
    first = history.commit("Count all", {"shop.py": module(FIX), "tests/test_shop.py": "1"})
    history.commit("Back out", {"shop.py": module(BUG), "tests/test_shop.py": None})
    return first


@pytest.mark.parametrize(
    ("path", "again", "unfit"),
    [
        ("shop.py", FIX, Unfit.REVERT),
        ("shop.py", f"    # The first price too.\n{FIX}  # Really.", Unfit.REVERT),
        ("store.py", FIX, Unfit.REVERT),
        ("shop.py", "    return math.fsum(prices)", None),
    ],
)
def test_a_fix_that_was_reverted_is_in_the_log_whatever_came_between(history, path, again, unfit):
    first = start_with_a_fix_and_its_revert(history)
    history.commit("Raise the tax", {"shop.py": None} | {path: module(BUG, tax=1)})
    history.commit("Count all, again", {path: module(again, tax=1), "tests/test_shop.py": "1"})

    assert candidates(history)[0].why_unfit() is unfit
    assert fit(history)[-1] == first


def test_a_fix_that_a_merged_branch_made_and_undid_is_in_the_log_too(history):
    history.commit("Start", {"shop.py": module(BUG)})
    history.branch("try", ("Try", {"shop.py": module(FIX, tax=2)}), ("No", {"shop.py": module(BUG)}))
    history.merge("try")
    history.commit("Count all", {"shop.py": module(FIX), "tests/test_shop.py": "1"})
    assert candidates(history)[0].why_unfit() is Unfit.REVERT


def test_mending_a_regression_is_a_task(history):
    history.commit("Start", {"shop.py": module(FIX)})
    history.commit("Rework", {"shop.py": module(BUG, tax=1)})
    history.commit("Count all", {"shop.py": module(FIX, tax=1), "tests/test_shop.py": "1"})
    assert candidates(history)[0].why_unfit() is None


def test_a_merged_branch_is_one_candidate_with_all_its_messages(history):
    code, test = ({name: text} for name, text in fix("a").items())
    history.branch("topic", ("Add the code", code), ("Test it\n\nSigned-off-by: Ada <a@example.org>", test))
    before = history.commit("Meanwhile", fix("b"))
    history.git("switch", "-q", "topic")
    history.merge("main", "Merge branch 'main' into topic")
    history.git("switch", "-q", "main")
    merge = history.merge("topic", "Merge pull request #7 from ada/main\n\nSupport a")

    whole = candidates(history)[0]

    assert fit(history) == [merge, before]
    assert whole.etalon == before
    assert prompt_of(whole).text == "Support a\n\nAdd the code\n\nTest it"
    assert name_of(whole, prompt_of(whole)) == f"support-a-{merge[:8]}"


@pytest.mark.parametrize(
    ("message", "suffix"),
    [("Merge branch 'stable'", ""), ("Merge branch 'main' of example.org:a/b", ""), ("Catch up", " (#{})")],
)
def test_a_merge_of_a_long_lived_branch_gives_each_of_its_fixes(history, message, suffix):
    older, newer = history.branch(
        "other", (f"A{suffix.format(1)}", fix("a")), (f"B{suffix.format(2)}", fix("b"))
    )
    history.merge("other", message)
    assert fit(history) == [newer, older]


def test_a_branch_that_pull_requests_were_merged_into_gives_each_of_them(history):
    history.git("switch", "-q", "-c", "next-year")
    history.branch("a", ("Add a", fix("a")))
    older = history.merge("a")
    newer = history.commit("Add b", fix("b"))
    history.git("switch", "-q", "main")
    history.merge("next-year")
    assert fit(history) == [newer, older]


def test_a_long_history_is_read_whole_whatever_the_users_settings(history, home, monkeypatch):
    made = [history.commit(message, fix(f"m{n}m")) for n, message in enumerate(["One", "", "é\n\nx\n", "4"])]
    monkeypatch.setattr("trysquare.workspace.repository._PAGE", 2)
    settings = (
        "[log]\nshowSignature\n[color]\nui=always\n[diff]\nnoprefix\n[i18n]\nlogOutputEncoding=latin1\n"
    )
    write(home, {".gitconfig": f"{settings}[grep]\nlineNumber\n"})

    assert fit(history) == made[::-1]
    assert [prompt_of(each).text for each in candidates(history)][:4] == [
        "4",
        "é\n\nx",
        "Fix the bug.",
        "One",
    ]
    assert needs_of(candidates(history)[0]).names == ("m3m",)


@pytest.mark.parametrize(
    ("message", "prompt"),
    [
        ("fix: keep the slash (#313)", "fix: keep the slash"),
        ("Fix it\r\n\r\nWhy.\r\n\r\nCo-authored-by: A <a@b.c>\r\nChange-Id: I1\r\n", "Fix it\n\nWhy."),
        ("Fix it\n\nFixes #12, #13\nCloses: org/repo#4\n(cherry picked from commit abc1234)", "Fix it"),
        ("Fix it\n\nIt crashed. Fixes #12.", "Fix it\n\nIt crashed."),
        ("Fix it\n\nSee https://github.com/a/b/pull/3\nDetails: <https://a.dev/b>.", "Fix it"),
        ("Follow [the RFC](https://a.dev/rfc) here (https://a.dev/x).", "Follow the RFC here."),
        ("Fix `https://github.com/a/b/commit/1`", "Fix"),
        (
            "Parse 'http://a.dev/?x' and http://example.com/",
            "Parse 'http://a.dev/?x' and http://example.com/",
        ),
        ("Fix it\n\n* One\n\n---------\n\nCo-authored-by: A <a@b.c>", "Fix it\n\n* One"),
        ("bug: colour #123456 is lost\n\nNote: in CSS.\nExpected: red", None),
        ("Fix it\n\nBug: the total is wrong when the basket is empty.", None),
        ("Fix it\n\nContent-Id: is dropped from the mail, and\nso is the subject.", None),
        ("Fix it\n\nTeam: web\nSigned-off-by: A <a@b.c>", "Fix it"),
        ("Merge branch coverage with line coverage", None),
        ("Merged PR 12: Fix it", "Fix it"),
        ("Clear \x1b[2J it", "Clear \\x1b[2J it"),
    ],
)
def test_a_prompt_is_the_message_without_its_trailers_and_links(message, prompt):
    assert without_metadata(message) == (prompt or message)
