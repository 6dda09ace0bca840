"""What a shell command line runs and reads."""

import pytest

from trysquare.agents.transcript import ToolUse, Transcript
from trysquare.assay.activity import Activity
from trysquare.assay.programs import runs_tests
from trysquare.assay.shell import programs_in, simple_commands


@pytest.mark.parametrize(
    ("line", "programs", "tests"),
    [
        (
            "cd app && CI=1 timeout 60 uv run --with x python3.12 -m pytest -q 2>&1 | tail",
            ["pytest", "tail"],
            True,
        ),
        ("/usr/bin/git -C sub diff --stat; echo done", ["git diff"], False),
        ("bash -lc 'npm run test:unit'", ["npm test:unit"], True),
        ("pytest || git checkout app.py; ls", ["pytest", "ls"], True),
        ("npx -y vitest run", ["vitest"], True),
        ("if go test ./...; then sh ci/lint.sh; fi", ["go test", "lint.sh"], True),
        ("python tests/test_app.py", ["test_app.py"], True),
        ("node --test", ["node --test"], True),
        ("python - <<'EOF'\nimport pytest\nEOF", ["python"], False),
        ("# don't run pytest\ntest -f a && grep -r pytest .", ["grep"], False),
        ("pip install pytest", ["pip install"], False),
        ("for f in *.py; do wc $f; done", ["wc"], False),
        ("echo 'unclosed", [], False),
        ("xvfb-run -a pytest; pixi run pytest; coverage run -m pytest", ["pytest"] * 3, True),
        ("sudo -u ci pytest; env -u CI pytest; /usr/bin/env python -Bm pytest", ["pytest"] * 3, True),
        ("python tool.py -m fast", ["tool.py"], False),
        ("make -f ci.mk -j 4 test", ["make test"], True),
        ("pnpm -F web run --silent test", ["pnpm test"], True),
        ("pnpm jest; yarn add a; pnpm exec tsc", ["pnpm jest", "yarn add", "tsc"], True),
        ("find . -exec cat {} +; env | sort; command -v pytest", ["find", "sort"], False),
    ],
)
def test_a_program_has_one_name_however_it_is_started(line, programs, tests):
    assert list(programs_in(line)) == programs
    assert any(map(runs_tests, simple_commands(line))) == tests


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("cd src; sed -n '1,80p' a.py | head -n 5", ["src/a.py"]),
        ("nl -ba a.py; tail -n +3 'b c.py'; wc < e", ["a.py", "b c.py", "e"]),
        ("cat > new.py <<EOF\nx\nEOF\nsed -i s/a/b/ a.py; grep x a.py", []),
        ("cd src; cat a.py gone.py begone.py", ["src/a.py", "src/begone.py"]),
    ],
)
def test_the_files_that_a_shell_line_reads(line, read):
    use = ToolUse(
        "bash", {}, shell=line, failed="gone" in line, result="cat: gone.py: No such file or directory"
    )
    assert [file.name for file in Activity(Transcript(events=[use])).reads()] == read
