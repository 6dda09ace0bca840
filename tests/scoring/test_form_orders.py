"""A form stays blind, in whatever order it is added and answered, the matrix is extended, and a cell is added."""

import itertools
import re
import tomllib

import pytest

from tests.lab import snapshot, write
from tests.site.pages import build

FORM = {"mode": "form", "metrics": ["neat"], "pieces": ["diff"]}
PARTIALLY = "only partially blind"


class Study:
    """Each run's diff holds a random mark, by which a scorer could find it on the site."""

    def __init__(self, lab):
        self.lab, self.size, self.asked = lab, 1, []
        lab.agent('echo "mark$(od -An -N8 -tx8 /dev/urandom | tr -d " ")" > app.py')
        lab.run()

    def folder(self, size):
        return next(self.lab.output.glob(f"*_n{size}"))

    def form(self, size, *flags):
        lab = self.lab
        return lab.cli("form", lab.path, "-o", lab.output, "--repetitions", size, *flags)

    def add_form(self):
        self.lab.scenario["validation"].append(dict(FORM))
        return self.form(self.size)

    def extend(self):
        self.size += 1
        return self.lab.run("--extend", "--repetitions", self.size)

    def add_cell(self):
        self.lab.scenario["variants"]["third"] = {"context": "Another rule."}
        return self.lab.run("--resume", "--repetitions", self.size)

    def blanks(self, size):
        """The marks of the runs that a form asks about."""
        form = self.folder(size) / "form.toml"
        entries = tomllib.loads(form.read_text())["run"].values() if form.exists() else []
        diffs = [(form.parent / entry["diff"]).read_text() for entry in entries if "neat" not in entry]
        return [re.search(r"mark\w{16}", diff)[0] for diff in diffs]

    def answer(self, size=None, count=0):
        form = self.folder(size or self.size) / "form.toml"
        self.asked += self.blanks(size or self.size)[: count or None]
        form.write_text(re.sub(r"# neat =", "neat = true", form.read_text(), count=count))
        return self.form(size or self.size, "--ingest", form)

    def marks_beside_a_cell(self):
        site = build(self.lab.output, self.lab.root / "www")
        pages = [page.read_text() for page in site.out.glob("matrices/*/run-*.html")]
        named = [
            page for page in pages if 'href="runs.html#cell-' in page or 'href="index.html#cell-' in page
        ]
        return {mark for page in named for mark in re.findall(r"mark[0-9a-f]{16}", page)}

    def check_that_it_is_blind(self):
        blanks = {mark for size in range(1, self.size + 1) for mark in self.blanks(size)}
        assert not blanks & set(self.asked), "a form asks again"
        assert not blanks & self.marks_beside_a_cell()

    def synthesis(self, size):
        return (self.folder(size) / "synthesis.md").read_text()


@pytest.fixture
def study(lab):
    return Study(lab)


ORDERS = [
    order
    for order in itertools.permutations(["add_form", "answer", "extend", "add_cell"])
    if order.index("add_form") < order.index("answer")
]


@pytest.mark.parametrize("order", ORDERS, ids=" ".join)
def test_every_order_is_blind_or_says_that_it_is_not(study, order):
    for number, step in enumerate(order):
        said = getattr(study, step)()
        if step == "add_cell":
            # An extension that nobody has answered yet leaves blanks of every cell.
            is_given_away = order[number - 1] == "answer" and number > 0
            assert (PARTIALLY in said) == is_given_away
            assert not (is_given_away and "blind over" in said)
        if "add_form" in order[: number + 1]:
            study.check_that_it_is_blind()
    study.answer()

    assert len(study.asked) == len(set(study.asked)) == 6
    assert study.marks_beside_a_cell() == set(study.asked)
    assert (PARTIALLY in study.synthesis(2)) == (order[-2:] == ("answer", "add_cell"))


def test_a_form_on_a_matrix_with_a_verdict_withdraws_the_verdict(study):
    assert len(study.marks_beside_a_cell()) == 2
    said = study.add_form()
    assert study.marks_beside_a_cell() == set()
    assert "Replace it before you hand out the form" in said
    assert study.lab.synthesis is None


def add_form_as_the_release_did(study):
    """It wrote the form, and left the verdict and its settings as they were."""
    before = snapshot(study.folder(study.size))
    study.add_form()
    write(study.folder(study.size), before)


def test_a_form_that_the_release_added_hides_its_runs_in_every_size(study):
    study.extend()
    assert len(study.marks_beside_a_cell()) == 4
    add_form_as_the_release_did(study)
    assert study.marks_beside_a_cell() == set()
    study.answer()
    assert len(study.marks_beside_a_cell()) == 4


def test_a_form_that_the_scenario_no_longer_declares_hides_nothing(study):
    study.add_form()
    study.lab.scenario["validation"].pop()
    study.lab.render()
    assert (study.folder(1) / "form.toml").exists()
    assert len(study.marks_beside_a_cell()) == 2


def test_answers_about_the_smaller_matrix_are_carried_to_its_extension(study):
    study.add_form()
    study.extend()
    study.answer(size=1)

    assert len(study.blanks(2)) == 2
    study.check_that_it_is_blind()
    assert sum("neat" in row["metrics"] for row in study.lab.rows) == 2


def test_a_form_on_the_smaller_matrix_hides_its_runs_in_the_larger(study):
    study.extend()
    study.lab.scenario["validation"].append(FORM)
    study.marks_beside_a_cell()
    study.form(1)
    study.check_that_it_is_blind()
    study.answer(size=1)
    assert len(study.marks_beside_a_cell()) == 4


def test_answers_are_not_carried_to_other_runs_of_the_same_ids(study):
    study.add_form()
    study.lab.run("--repetitions", 2)
    study.answer(size=1)
    assert len(study.blanks(2)) == 4


def test_answers_are_not_carried_to_another_rubric(study):
    study.extend()
    study.lab.scenario["validation"].append(dict(FORM))
    study.form(1)
    study.answer(size=1)
    study.lab.scenario["validation"][-1]["rubric"] = "Be much stricter."
    study.form(2)
    assert len(study.blanks(2)) == 4
    assert study.marks_beside_a_cell() == set()


def test_a_cell_that_is_measured_again_after_the_answers_is_given_away(study):
    study.add_form()
    study.answer()
    assert PARTIALLY in study.lab.run("--overwrite", "rule")


def test_a_form_that_is_answered_a_run_at_a_time_stays_blind(study):
    study.add_form()
    assert PARTIALLY not in study.answer(count=1)
    study.answer()
    assert PARTIALLY not in study.synthesis(1)
