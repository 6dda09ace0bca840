"""`--help` and a `doit run` with nothing to do load only what they need."""

import subprocess
import sys

import pytest

HEAVY = {"numpy", "git", "aiohttp", "jinja2", "sphinx", "rich", "psutil", "trysquare.execution"}


@pytest.mark.parametrize(("front", "unwanted"), [("cli", HEAVY | {"pydantic"}), ("tasks", HEAVY)])
def test_a_front_starts_without_the_heavy_libraries(front, unwanted):
    code = f"import sys, trysquare.{front}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not unwanted.intersection(loaded)
