"""What `trysquare mine` tells a person to mend, and what it takes from issues."""

import json
import os
import shutil
import sys

import pytest

from tests.histories import fix, make_minable
from tests.lab import write
from tests.mining.test_mine import mine, suite, tasks
from trysquare.mining.needs import flags_of_check
from trysquare.mining.prompts import closed_by, only_points_elsewhere, references_in
from trysquare.scenario.task import Check

# It answers as `gh issue view NUMBER --json ...` does, from the files beside it.
GH = """\
import json, os, pathlib, sys
here = pathlib.Path(__file__).parent
with open(here / "calls", "a") as calls:
    print(json.dumps([os.getcwd(), *sys.argv[1:]]), file=calls)
if (here / "logged-out").exists():
    print("To get started with GitHub CLI, please run:  gh auth login", file=sys.stderr)
    sys.exit(4)
if not (here / sys.argv[3]).exists():
    sys.exit("GraphQL: Could not resolve to an issue or pull request. (repository.issue)")
print((here / sys.argv[3]).read_text())
"""


@pytest.fixture
def history(lab):
    return make_minable(lab)


@pytest.fixture
def gh(lab, monkeypatch):
    folder = lab.root / "gh"
    write(folder, {"gh": f"#!{sys.executable}\n{GH}"})
    (folder / "gh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return folder


def post(gh, number, title, body, kind="issues"):
    url = f"https://github.com/ada/shop/{kind}/{number}"
    write(gh, {str(number): json.dumps({"title": title, "body": body, "url": url})})


def calls(gh):
    return [json.loads(line) for line in (gh / "calls").read_text().splitlines()]


def test_exact_words_are_flagged_with_lines_that_can_be_pasted_into_the_prompt(lab, history):
    history.commit("Start", {"shop.py": "def check():\n    return ''\n"})
    code = "def check():\n    return 'No basket in C:\\\\shop'\n"
    test = "import shop\n\ndef test_it():\n    assert shop.check() == 'No basket in C:\\\\shop'\n"
    message = "Say what is wrong when the basket cannot be found at all"
    history.commit(message, {"shop.py": code, "tests/test_shop.py": test})

    done = mine(lab)

    (task,) = tasks(lab).values()
    line = "Use these exact words: `No basket in C:\\shop`"
    assert task.get("flags") == [
        'the prompt lacks exact words that the tests expect: "No basket in C:\\shop"'
    ]
    assert line in done
    assert "No basket in" in lab.cli("validate", lab.path)

    offered = suite(lab).read_text().partition("#   ")[2].partition("\n")[0]
    suite(lab).write_text(suite(lab).read_text().replace(message, offered))
    assert [task["prompt"]["text"] for task in tasks(lab).values()] == [f"{line}\n"]


def test_a_short_message_is_a_note_and_a_built_in_is_no_new_name(lab, history):
    history.commit("Start", {"shop.py": "def total():\n    pass\n"})
    code = "import warnings\n\ndef total():\n    warnings.warn('Old', DeprecationWarning)\n"
    test = "import pytest, shop\n\ndef test_it():\n    with pytest.warns(DeprecationWarning):\n        shop.total()\n"
    history.commit("Deprecate total()", {"shop.py": code, "tests/test_shop.py": test})

    done = mine(lab)

    (task,) = tasks(lab).values()
    assert "flags" not in task
    assert "the prompt is thin: 2 words" in done
    assert "Flagged" not in done


def test_a_message_that_only_points_at_an_issue_is_flagged_and_gh_is_not_asked(lab, history, gh):
    history.commit("closes #12", fix("a"))
    mine(lab)
    (task,) = tasks(lab).values()
    assert "With `--issues`, mining takes the issue" in task["flags"][0]
    assert not (gh / "calls").exists()


def test_a_hidden_test_that_the_solution_fails_is_flagged(lab, history):
    out_of_reach = {"tests/test_b.py": "def test_b():\n    import not_installed\n"}
    history.commit("Add a and b", fix("a") | out_of_reach)

    mine(lab)

    (task,) = tasks(lab).values()
    (flag,) = task.get("flags", [])
    assert flag.startswith("hidden tests fail on the solution too")
    assert "test_b" in flag


def test_a_file_that_may_be_code_is_flagged_with_the_line_that_exempts_it():
    (flag,) = flags_of_check(Check("", required=("a",), may_be_code=("ab_test.py",)))
    assert flag.endswith('protected = ["{default}", "!ab_test.py"]')


def test_issues_give_the_prompts(lab, history, gh):
    post(gh, 12, "There is no grand_total", "<!-- Be kind. -->\r\nI need it.\r\n\r\n    a\x1b\r\n")
    post(gh, 13, "I miss b", None)
    post(gh, 14, "Add b", "Return 1 from b. Fixes #13", kind="pull")
    history.commit("closes #12", fix("grand_total"))
    history.commit("Add b (#14)", fix("b"))
    history.commit("Add c, fixes #99", fix("c"))

    mine(lab, "--issues")

    lost, through_a_pull_request, closed = tasks(lab).values()
    assert list(tasks(lab))[-1].startswith("there-is-no-grand-total-")
    assert closed["prompt"]["text"] == "There is no grand_total\n\nI need it.\n\n    a\\x1b\n"
    assert closed["prompt_from"] == "issue"
    assert "flags" not in closed
    assert through_a_pull_request["prompt"]["text"] == "I miss b\n\nAdd b\n"
    assert through_a_pull_request["prompt_from"] == "issue and commit message"
    assert lost["prompt_from"] == "commit message"
    assert lost["flags"][0].startswith("issue #99 could not be read: GraphQL: Could not resolve")
    assert calls(gh)[0] == [str(lab.repo), "issue", "view", "99", "--json", "title,body,url"]


def test_a_gh_that_cannot_be_used_is_named_before_any_test_runs(lab, history, gh, monkeypatch):
    history.commit("closes #12", fix("a"))
    lab.config["repos"]["app"] = f"file://{lab.repo}"
    write(gh, {"logged-out": ""})
    assert "gh auth login" in mine(lab, "--issues", status=1)
    assert calls(gh)[0][-2:] == ["--repo", f"file://{lab.repo}"]

    (gh / "gh").unlink()
    (gh / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(gh))
    assert "--issues needs `gh`" in mine(lab, "--issues", status=1)
    assert not (lab.root / "test-runs").exists()


@pytest.mark.parametrize(
    ("message", "closed", "mentioned"),
    [
        ("Fixes #1, #2 and GH-3 (#4)", ["#1", "#2", "#3"], ["#1", "#2", "#3", "#4"]),
        ("Fix issue #1\n\nRefs #2", ["#1"], ["#1", "#2"]),
        ("Closes: ada/shop#1", ["ada/shop#1"], ["ada/shop#1"]),
        ("Resolves https://github.com/a/b/issues/1.", ["github.com/a/b#1"], ["github.com/a/b#1"]),
        ("Fixes https://example.org/a/b/issues/1 and example.org/a/b#2, &#38;", [], []),
    ],
)
def test_references_to_issues(message, closed, mentioned):
    assert list(map(str, closed_by(message))) == closed
    assert list(map(str, references_in(message))) == mentioned


def test_a_pointer_to_an_issue_is_no_statement():
    assert only_points_elsewhere("Fix for issue #12.")
    assert not only_points_elsewhere("Fix the total of #12")
