"""`trysquare explain`, and what it reads in a session."""

import pytest

from tests.lab import trysquare
from tests.logs import PiLog
from tests.site.archives import cut_short, edit, make_matrix, rewrite_sessions
from trysquare.analysis.behaviour import Act, ActKind, read_behaviours
from trysquare.archive.matrix import Matrix
from trysquare.archive.runs import paths_in

SCRIPT = """
step = [
  { bash = "cat app.py" },
  { chance = 0.5, bash = "ls" },
  { chance = 0.5, bash = "git status" },
  { bash = "echo 'a = 2' > app.py" },
  { when = "RULE", bash = "wc -l app.py > ruled.txt" },
]
"""


def scripted(lab, **variants):
    lab.write({"script.toml": SCRIPT})
    lab.scenario["agent"] = {"provider": "scripted", "model": "m", "thinking": "off", "script": "script.toml"}
    lab.scenario["variants"] |= variants


def explained(matrix, *flags):
    """The lines under each cell's heading, less those that list runs."""
    _, *blocks = trysquare("explain", matrix, *flags).output.strip().split("\n\n")
    sections = ([line.strip() for line in block.split("\n")] for block in blocks)
    return {lines[0]: [line for line in lines[1:] if not line.startswith("in ")] for lines in sections}


def test_the_program_that_one_cell_alone_runs_comes_first_and_an_equal_cell_shows_nothing(lab, pinned_pi):
    scripted(lab, again={"context": {"text": "Be kind."}})
    lab.run("--repetitions", 5)
    found = explained(lab.matrix)
    assert found["rule against base"][:2] == ["ran wc: 5/5 against 0/5", "changed ruled.txt: 5/5 against 0/5"]
    assert found["again against base"][0] == "Nothing stands out."
    said = trysquare("explain", lab.matrix).output
    assert said.startswith("Simulated")
    assert "Exploratory, with no verdict" in said
    assert f"in rule: {lab.row('rule')['id']} " in said
    assert explained(lab.matrix, "--reference", "rule")["base against rule"][0] == "ran wc: 0/5 against 5/5"


def test_it_counts_files_skills_and_testing_after_the_last_edit(tmp_path):
    matrix = make_matrix(tmp_path, cells=("base", "rule"), repetitions=6)
    calls = {
        "base": ["pytest", "sed -i s/1/2/ app.py", "cat /etc/hosts"],
        "rule": ["cat .pi/skills/tidy/SKILL.md", "cd docs && head /tree/A.md", "touch a; pytest >/tmp/log"],
    }
    rewrite_sessions(matrix, lambda row: calls[row["cell"]])
    assert [line for line in explained(matrix)["rule against base"] if "6/6 against 0/6" in line] == [
        f"{act}: 6/6 against 0/6"
        for act in (
            "used the skill tidy",
            "ran head",
            "ran touch",
            "ran the tests after its last edit",
            "read A.md",
        )
    ]


def behaviour_of(folder, log):
    matrix = make_matrix(folder, cells=("base",), repetitions=1)
    log.save(next(matrix.rglob("1.jsonl")))
    [behaviour] = read_behaviours(Matrix.open(matrix)).values()
    return behaviour


@pytest.mark.parametrize(
    ("line", "tested", "tested_last"),
    [
        ("pytest; git checkout app.py", True, None),
        ("pytest; touch app.py", True, False),
        ("pytest; rm -rf __pycache__", True, True),
        ("pytest; find . -name __pycache__ -exec rm -rf {} +", True, True),
        ("pytest --version", False, False),
        ("pytest; touch app.py; python -m pytest --collect-only", True, False),
        ("python manage.py test shop", True, True),
        ("coverage run ./manage.py test", True, True),
        ("python manage.py migrate", False, False),
    ],
)
def test_testing_is_read_as_a_check_reads_it(tmp_path, line, tested, tested_last):
    behaviour = behaviour_of(tmp_path, PiLog().prompt().run(line))
    for kind, expected in ((ActKind.TESTING, tested), (ActKind.TESTING_LAST, tested_last)):
        assert (behaviour.did(Act(kind, "")) if behaviour.tells(kind) else None) is expected


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("pytest -q", "bash: line 1: pytest: command not found"),
        (".venv/bin/pytest", "bash: line 1: .venv/bin/pytest: No such file or directory"),
        ("python3 -m pytest", "/usr/bin/python3: No module named pytest"),
        ("timeout 9 pytest", "timeout: failed to run command 'pytest': No such file or directory"),
        ("uv run pytest", "error: Failed to spawn: `pytest`"),
    ],
)
def test_a_program_that_was_not_found_was_tried_and_did_not_run(tmp_path, line, complaint):
    behaviour = behaviour_of(tmp_path, PiLog().prompt().run(line, complaint, fails=True))
    labels = {act.label for act in behaviour.acts}
    assert labels == {"tried pytest, which was not found", "changed app.py", "called the tool bash"}


@pytest.mark.parametrize("line", ["timeout -s KILL 5 pytest", "uv run --project api pytest"])
def test_the_value_of_an_option_is_not_taken_for_the_program(tmp_path, line):
    behaviour = behaviour_of(tmp_path, PiLog().prompt().run(line, "1 passed"))
    assert behaviour.subjects[ActKind.PROGRAM] == {"pytest"}


def test_how_runs_ended_comes_first_even_for_one_run_that_validity_removed(tmp_path):
    matrix = make_matrix(tmp_path, cells=("base", "rule"), repetitions=6)
    rewrite_sessions(matrix, lambda row: ["ruff"] if row["cell"] == "rule" else [])
    edit(matrix / "inputs/design.json", lambda design: design.update(validity=["delivered"]))

    def end_early(rows):
        for row, ended in zip(rows, ("refusal", "timeout", "finished", "timeout", "limit"), strict=False):
            row["ended"] = ended
        rows[1]["metrics"]["delivered"] = False

    edit(matrix / "measures.json", end_early)
    assert explained(matrix)["rule against base"][:4] == [
        "timed out: 2/6 against 0/6",
        "ended on the model's refusal: 0/6 against 1/6",
        "reached a limit, such as max_turns: 0/6 against 1/6",
        "ran ruff: 5/5 against 0/6",
    ]


def test_the_scenarios_own_test_command_counts_as_testing(tmp_path):
    matrix = make_matrix(tmp_path, cells=("base", "rule"))
    (matrix / "inputs/scenario.toml").write_text('[task]\ntest_command = "make verify"\n')
    rewrite_sessions(matrix, lambda row: ["make -s verify" if row["cell"] == "rule" else "make"])
    assert "ran the tests: 4/4 against 0/4" in explained(matrix)["rule against base"]


def test_an_act_seen_on_one_task_is_counted_over_that_task(tmp_path):
    matrix = make_matrix(tmp_path, cells=("base", "rule"), repetitions=5, tasks=("parse", "cache"))
    rewrite_sessions(matrix, lambda row: ["ruff"] if (row["cell"], row["task"]) == ("rule", "cache") else [])
    assert explained(matrix)["rule against base"][0] == "ran ruff, on cache: 5/5 against 0/5"


def test_runs_that_validity_removed_from_one_task_make_no_difference_of_that_task(tmp_path):
    matrix = make_matrix(tmp_path, cells=("base", "rule"), repetitions=8, tasks=("parse", "cache"))
    rewrite_sessions(matrix, lambda row: [f"cat {row['task']}.py"])
    edit(matrix / "inputs/design.json", lambda design: design.update(validity=["delivered"]))

    def remove_most(rows):
        for row in rows:
            is_spared = row["repetition"] == 0 or (row["cell"] == "rule") == (row["task"] == "cache")
            row["metrics"]["delivered"] = is_spared

    edit(matrix / "measures.json", remove_most)
    assert explained(matrix)["rule against base"] == ["Nothing stands out."]


def test_with_too_few_runs_the_widest_difference_is_still_named(tmp_path):
    matrix = make_matrix(tmp_path, cells=("base", "rule"), repetitions=2)
    rewrite_sessions(matrix, lambda row: ["ls", "ruff"] if row["cell"] == "rule" else ["ls"])
    assert explained(matrix)["rule against base"] == [
        "Nothing stands out. With so few runs, nothing could.",
        "The largest differences that chance alone could give:",
        "ran ruff: 2/2 against 0/2",
    ]


def test_a_run_with_no_list_of_calls_is_not_counted_as_doing_nothing(tmp_path):
    matrix = make_matrix(tmp_path, cells=("base", "rule"), repetitions=6)
    rewrite_sessions(matrix, lambda row: ["pytest"] if row["cell"] == "rule" else None)
    nothing, unlisted = explained(matrix)["rule against base"]
    assert nothing == "Nothing stands out."
    assert "no tool calls for 6 of the 12 runs" in unlisted


def test_a_blind_or_incomplete_matrix_is_refused_and_no_cell_is_named(tmp_path):
    cells = ("plainarm", "treatedarm")
    blind, partial = (
        make_matrix(tmp_path, "blind", cells, form=["good"]),
        make_matrix(tmp_path, "part", cells),
    )
    cut_short(partial)
    for matrix, reason in ((blind, "The form lacks answers"), (partial, "incomplete")):
        said = trysquare("explain", matrix, status=1).output
        assert reason in said
        assert "arm" not in said


def test_a_patch_names_its_files_however_git_spells_them():
    patch = (
        b'diff --git a/a b.py b/a b.py\n+diff --git a/x b/x\ndiff --git "a/caf\\303\\251" "b/caf\\303\\251"\n'
    )
    assert paths_in(patch) == ["a b.py", "café"]
