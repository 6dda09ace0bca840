"""The `name=value` words of a doit command line."""

import pytest

from trysquare.errors import Refusal
from trysquare.tasks import command_line


@pytest.fixture
def given(monkeypatch):
    def give(*words):
        variables = dict(word.split("=", 1) for word in words if "=" in word)
        monkeypatch.setattr("sys.argv", ["doit", *words])
        monkeypatch.setattr(command_line, "get_var", variables.get)

    return give


@pytest.mark.parametrize("word", ["repetition=3", "Repetitions=3"])
def test_a_near_miss_is_refused(given, word):
    given("run", word)
    with pytest.raises(Refusal, match="Did you mean repetitions=3"):
        command_line.refuse_misspelt_variables()


@pytest.mark.parametrize("word", ["repetitions=3", "colour=red", "--timeouts=3", "timeouts"])
def test_other_words_are_left_to_doit_and_the_project(given, word):
    given("run", word)
    command_line.refuse_misspelt_variables()


@pytest.mark.parametrize("value", ["0", "11", "-1", "1.5", ""])
def test_a_number_is_whole_and_within_its_limit(given, value):
    given(f"repetitions={value}")
    with pytest.raises(Refusal, match="a whole number from 1 to 10"):
        command_line.number("repetitions", 10)


@pytest.mark.parametrize(("word", "answer"), [("push=yes", True), ("push=no", False), ("run", None)])
def test_no_answer_differs_from_no(given, word, answer):
    given(word)
    assert command_line.yes_or_no("push") is answer
