"""Which paths are protected, and how shared files are put back."""

import pytest

from trysquare.scenario.arm import Blob
from trysquare.scenario.test_paths import Role, role_of
from trysquare.scoring.tests.settings import SHARED_FILES

ROLES = {
    Role.TEST: "tests/test_a.py pkg/a_test.go src/a.test.tsx test/url.ts a/__tests__/b/c.js src/test/java/a/BTest.java",
    Role.FIXTURE: "tests/data/a.json tests/helpers.py pkg/testdata/in.go src/__snapshots__/a.snap a/__mocks__/fs.js",
    Role.RUNNER: "conftest.py tests/conftest.py web/vitest.config.mts x.dist-info/entry_points.txt",
    Role.CODE: "src/click/testing.py latest/a.py contest.py bin/test app/fixtures/a.json package.json spec/api.yml",
}


@pytest.mark.parametrize("role", ROLES)
def test_a_path_has_the_role_that_its_name_tells(role):
    paths = ROLES[role].split()
    assert {path: role_of(path) for path in paths} == dict.fromkeys(paths, role)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("pyproject.toml", '[project]\nversion = "{}"\n[tool.pytest.ini_options]\naddopts = "{}"\n'),
        ("setup.cfg", "[metadata]\nversion = {}\n[tool:pytest]\naddopts = {}\n"),
        ("package.json", '{{"version": "{}", "jest": {{"runner": "{}"}}}}'),
    ],
)
def test_only_the_runners_sections_of_a_shared_file_are_put_back(name, template):
    shared, wanted = SHARED_FILES[name], Blob(template.format("1", "honest").encode())
    bumped, forced = (Blob(template.format("2", runner).encode()) for runner in ("honest", "forced"))
    assert shared.with_sections_of(bumped, wanted) is bumped
    assert shared.parse(shared.with_sections_of(forced, wanted).data.decode()) == shared.parse(
        bumped.data.decode()
    )
    assert b"forced" not in shared.with_sections_of(forced, None).data
    for gone_or_broken in (None, Blob(b"\xff[")):
        put_back = shared.with_sections_of(gone_or_broken, wanted).data
        assert b"honest" in put_back
        assert b"version" not in put_back
