"""A fix that adds a dependency has it installed by `setup`, inside the sandbox."""

import pytest

from tests.conftest import program
from tests.solved_lab import BUGGY, FIX, SolvedLab

USES_A_PACKAGE = "import adder\n" + BUGGY.replace("a - b", "adder.add(a, b)")
# It installs each line of requirements.txt from a folder, and runs it, as pip runs a package's build.
SETUP = """\
#!/bin/sh -e
mkdir -p site
for package in $(cat requirements.txt); do
  cp {index}/$package.py site/
  touch {outside}/$package || true
done
"""


def lab_with_an_index(root, index, after={}):  # noqa: B006
    before = {"requirements.txt": "", ".gitignore": "__pycache__\nsite\n"}
    lab = SolvedLab(root, before, after)
    (index / "adder.py").write_text("from operator import add\n")
    (root / "outside").mkdir()
    lab.write({"setup.sh": SETUP.format(index=index, outside=root / "outside")})
    lab.task |= {"setup": "setup.sh", "setup_once": True}
    lab.task["test_command"] = lab.task["test_command"].replace("env ", "env PYTHONPATH=site ")
    lab.agent(f"echo adder >> requirements.txt; cat > calc.py <<'END'\n{USES_A_PACKAGE}END")
    return lab


@pytest.fixture
def index(tmp_path_factory):
    return tmp_path_factory.mktemp("index")


def test_a_package_that_the_sandbox_can_get_is_installed_there_and_nowhere_else(root, index):
    program("bwrap")
    lab = lab_with_an_index(root, index)
    lab.config["isolation"] = {"backend": "bwrap", "bind": [str(index)]}
    lab.run()
    assert lab.row()["metrics"]["solved"] is True
    assert "passed_on_retry" not in lab.row()
    assert list((root / "outside").iterdir()) == []


def test_a_package_that_it_cannot_get_is_named_and_the_run_is_counted(root, index):
    program("bwrap")
    lab = lab_with_an_index(root, index)
    lab.config["isolation"] = {"backend": "bwrap"}
    lab.run()
    assert lab.row()["metrics"]["solved"] is False
    assert "it adds adder, which could not be installed" in lab.row()["reasons"]["solved"]
    assert "could not be installed (adder): 1 in base" in lab.synthesis
    assert list((root / "outside").iterdir()) == []


def test_a_fix_that_does_not_need_the_package_that_it_adds_is_solved(root, index):
    lab = lab_with_an_index(root, index)
    lab.agent(f"{FIX}; echo absent >> requirements.txt")
    lab.run()
    assert lab.row()["metrics"]["solved"] is True


def test_a_wrong_fix_whose_package_was_installed_is_not_counted_as_lacking_it(root, index):
    lab = lab_with_an_index(root, index)
    lab.write({"setup.sh": (lab.folder / "setup.sh").read_text() + "test ! -s requirements.txt\n"})
    lab.agent("echo adder >> requirements.txt; echo 'import adder' >> calc.py")
    lab.run()
    assert lab.row()["reasons"]["solved"].startswith("2 of 3 required tests did not pass")
    assert "missing_packages" not in lab.row()


def test_a_solution_that_adds_a_package_passes_its_check_and_gives_it_to_no_run(root, index):
    lab = lab_with_an_index(root, index, {"calc.py": USES_A_PACKAGE, "requirements.txt": "adder\n"})
    lab.agent(f"cat > calc.py <<'END'\n{USES_A_PACKAGE}END")
    lab.run()
    assert lab.row()["metrics"]["solved"] is False


@pytest.mark.parametrize(
    ("name", "before", "after", "added"),
    [
        ("requirements-dev.txt", "a\r\n", "\ufeff# why\r\na\r\nb>=2  # new\r\n", ["b>=2"]),
        ("pyproject.toml", "[project]\nversion='1'", "[project]\nversion='2'\ndependencies=['b']", ["b"]),
        ("pyproject.toml", "", "[dependency-groups]\ndev=['b']", ["b"]),
        ("pyproject.toml", "", "[project]\nrequires-python='>=3'", []),
        ("pyproject.toml", "", "[[", []),
        ("web/package.json", '{"dependencies": {"a": "1"}}', '{"dependencies": {"a": "2"}}', ["a 2"]),
        ("setup.cfg", "", "[options]\ninstall_requires =\n  a\n  b\n", ["a", "b"]),
        ("setup.py", "setup(name='x')", "setup(name='y', install_requires=['a[b]', \"c\"])", ["a[b]", "c"]),
        ("go.mod", "go 1.19\n", "go 1.21\nrequire a.test/b v1.0.0\n", ["a.test/b v1.0.0"]),
        ("go.mod", "", "module m\nrequire (\n\ta.test/b v1.0.0 // indirect\n)\n", ["a.test/b v1.0.0"]),
        ("notes.txt", "", "b", []),
    ],
)
def test_added_dependencies_are_read_from_the_usual_files(name, before, after, added):
    from trysquare.scenario.arm import Blob
    from trysquare.scoring.tests.settings import added_dependencies

    assert added_dependencies({name: Blob(before.encode())}, {name: Blob(after.encode())}) == added
