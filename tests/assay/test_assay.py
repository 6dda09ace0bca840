"""`trysquare.assay`."""

import json
import subprocess
import sys

import pytest

from tests.lab import write
from trysquare.assay import Assay, CannotJudge, Metric, ProbeTimeout, ToolCall, validator

PASSING = "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertTrue({})\n"


def test_importing_it_and_reading_a_session_load_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); import trysquare.assay, trysquare.assay.commands, trysquare.agents.sessions;"
        "print({name.split('.')[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "{'trysquare'}\n"


def test_importing_it_loads_nothing_that_only_some_validators_need():
    code = "import sys; before = set(sys.modules); import trysquare.assay; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert len(loaded) < 10


def test_a_validator_stays_callable_and_prints_one_json_object(tmp_path, capsys):
    @validator
    def score(run):
        print("debugging")
        return {"a": Metric(False, "why"), "b": run.touched, "c": Metric.unjudged("no way")}

    assert not score(Assay.fake(touched=[]))["a"]
    write(tmp_path, {"c.json": '{"touched": ["y", "x"]}', "empty.json": "{}"})
    capsys.readouterr()
    assert score.cli([str(tmp_path / "c.json")]) == 0
    expected = {
        "metrics": {"a": False, "b": ["x", "y"]},
        "reasons": {"a": "why"},
        "unjudged": {"c": "no way"},
    }
    assert json.loads(capsys.readouterr().out) == expected
    assert score.cli([str(tmp_path / "empty.json")]) == 1 and '"touched"' in capsys.readouterr().err


def test_a_fake_answers_only_the_parts_given():
    run = Assay.fake(response="Hi", tests=True, tool_calls=[ToolCall("write", {"path": "a.py"})])
    assert (run.response, run.tests().value, run.first_write("a.py")) == ("Hi", True, 0)
    for part in ("prompt", "touched", "given", "repo", "artefacts"):
        with pytest.raises(CannotJudge):
            getattr(run, part)


def test_an_artefact_pattern_matches_the_whole_path_or_any_component():
    touched = ["a/__pycache__/x.pyc", "out/log.txt", "src/out.py", "b/c.log"]
    run = Assay({"touched": touched, "artefacts": ["__pycache__", "out/*.txt", "*.log"]})
    assert run.touched - run.artefacts == {"src/out.py"}


@pytest.mark.parametrize(
    ("value", "reason"), [(True, "Ran 1 test; OK"), (False, "Ran 1 test; FAILED (failures=1)")]
)
def test_tests_give_a_metric_with_the_runners_summary(tmp_path, value, reason):
    write(tmp_path, {"source": PASSING.format(value)})
    run = Assay(
        {
            "repo": tmp_path,
            "prepare": [["cp", "source", "test_a.py"]],
            "test_command": ["python3", "-m", "unittest"],
        }
    )
    assert run.tests() == Metric(value, reason)


def test_a_test_module_that_the_agent_broke_is_false_not_unjudged(tmp_path):
    write(tmp_path, {"test_a.py": "import missing_module\n"})
    for runner in ("unittest", "pytest"):
        assert Assay({"repo": tmp_path, "test_command": ["python3", "-m", runner]}).tests().value is False


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"test_command": "python3 -m unittest"}, "collected no test"),
        ({"test_command": "python3 -m pytest"}, "collected no test"),
        ({"test_command": "no-such-runner"}, "could not start"),
        ({"test_command": "python3 absent.py"}, "could not start"),
        ({"test_command": "sh absent.sh"}, "could not start"),
        ({"test_command": "python3 -m no_such_runner"}, "could not start"),
        ({"test_command": "true", "prepare": ["false"]}, "failed before the tests"),
        ({"test_command": "sleep 60"}, "did not finish"),
    ],
)
def test_tests_that_could_not_run_are_not_false(tmp_path, context, message):
    with pytest.raises(CannotJudge, match=f"{message}.*Metric.unjudged"):
        Assay({"repo": tmp_path, **context}).tests(timeout=0.2 if "finish" in message else 60)


def test_a_probe_runs_in_a_copy(tmp_path):
    write(tmp_path, {"lib.py": "x = 1\n", "old_test.py": ""})
    run, code = (
        Assay({"repo": tmp_path}),
        "import lib, os, json; print('noise'); print(json.dumps([lib.x, os.path.exists('old_test.py')]))",
    )
    assert run.probe(
        ["python3", "p.py"], write={"p.py": code}, append={"lib.py": "x += 1\n"}, drop="*_test.py"
    ) == [2, False]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["lib.py", "old_test.py"]
    with pytest.raises(ProbeTimeout):
        run.probe(["sleep", "60"], timeout=0.1)
    (tmp_path / "out").symlink_to(tmp_path.parent)
    with pytest.raises(CannotJudge, match="leads out"):
        run.probe(["true"], write={"out/x": ""})


def test_sources_at_the_etalon_are_sorted_and_filtered(tmp_path):
    write(tmp_path, files := {"b.py": "B", "a/a.py": "A", "a/test_a.py": "T", "c.txt": "C"})
    run = Assay({"etalon": {"tag": "v1", "checkout": tmp_path}, "files": list(files)})
    assert run.sources_at_etalon("**/*.py", exclude="test_*") == "A\nB"


@pytest.mark.parametrize(
    ("command", "wrote"),
    [
        ("echo x >src/a.py", True),
        ("cd src && cat <<'E' >> a.py\nit's > b\nE", True),
        ("sed -i 's/a/b/' ./src/a.py", True),
        ("ls | tee src/a.py", True),
        ("cp a.py src/", True),
        ("git apply <<E\n+++ b/src/a.py\nE", True),
        ("cat src/a.py > b 2>&1", False),
        ("sed -n 1p src/a.py; cp src/a.py b", False),
        ("grep '> src/a.py' b", False),
        ("cat > b <<E\necho > src/a.py\nE", False),
        ("echo > src/a.pyc", False),
    ],
)
def test_a_shell_command_is_read_for_what_it_writes(command, wrote):
    assert ToolCall("bash", {"command": command}).wrote("src/a.py") is wrote


def test_a_failed_edit_wrote_nothing_and_an_unknown_tool_cannot_be_judged():
    assert not ToolCall("edit", {"path": "a"}, failed=True).wrote("a") and not ToolCall(
        "read", {"path": "a"}
    ).wrote("a")
    with pytest.raises(CannotJudge, match="mystery"):
        ToolCall("mystery", {}).wrote("a")


@pytest.mark.parametrize(
    ("drop", "left"),
    [
        ("*.test.js", ["game/sub/b.js"]),
        ("b.test.js", ["a.test.js", "game/a.test.js", "game/sub/b.js"]),
        ("sub", ["a.test.js", "game/a.test.js"]),
        ("game/*.test.js", ["a.test.js", "game/sub/b.js", "game/sub/b.test.js"]),
    ],
)
def test_a_probe_drops_a_bare_name_at_any_depth(tmp_path, drop, left):
    write(tmp_path, dict.fromkeys(["a.test.js", "game/a.test.js", "game/sub/b.js", "game/sub/b.test.js"], ""))
    code = "import glob, json; print(json.dumps(sorted(glob.glob('**/*.js', recursive=True))))"
    assert Assay({"repo": tmp_path}).probe(["python3", "-c", code], drop=drop) == left


@pytest.mark.parametrize(
    ("pattern", "exclude", "text"),
    [
        ("game/*.js", None, "A"),
        ("game/**/*.js", None, "A\nB"),
        ("game/**", None, "A\nB"),
        ("*/sub/?.js", None, "B"),
        ("*.js", "game/*", "B\nC"),
    ],
)
def test_a_star_in_the_sources_pattern_stays_inside_one_folder(tmp_path, pattern, exclude, text):
    write(tmp_path, files := {"game/a.js": "A", "game/sub/b.js": "B", "top.js": "C"})
    run = Assay({"etalon": {"tag": "v1", "checkout": tmp_path}, "files": list(files)})
    assert run.sources_at_etalon(pattern, exclude) == text
