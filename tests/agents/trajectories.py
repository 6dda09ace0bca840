"""Exports, as Harbor's validator and a command agent take them."""

import asyncio
import json
import subprocess
from functools import cache

import rattler

from tests.conftest import CACHE, installing
from trysquare.agents import install

HARBOR = "0.26.0"
REPORT = (
    """echo '{"usage": {"input": 100, "output": 10, "turns": 1}, "response": "Done.", "trajectory": "%s"}'"""
)


def _install_harbor(prefix):
    """Of Harbor's dependencies, its validator imports only pydantic."""

    async def install_python():
        machine = rattler.VirtualPackage.detect()
        found = await rattler.solve(["conda-forge"], ["python 3.12.*", "pip"], virtual_packages=machine)
        await rattler.install(found, prefix, show_progress=False)

    asyncio.run(install_python())
    pip = [prefix / "bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, "pydantic>=2.14,<3"], check=True)
    subprocess.run([*pip, "--no-deps", f"harbor=={HARBOR}"], check=True)


@cache
def _harbors_python():
    with installing():
        CACHE.mkdir(parents=True, exist_ok=True)
        return install._once(CACHE / f"harbor-{HARBOR}", _install_harbor) / "bin/python"


def harbors_complaint(path):
    """It is empty for a valid trajectory."""
    argv = [_harbors_python(), "-m", "harbor.utils.trajectory_validator", path]
    done = subprocess.run(argv, capture_output=True, text=True)
    return "" if done.returncode == 0 else done.stderr or "It failed."


def export(lab, cell="base"):
    """Exports the matrix, and gives the file of a cell's run."""
    lab.cli("export", lab.matrix, "--format", "atif", "--out", lab.root / "exported")
    return lab.root / "exported" / f"{lab.row(cell)['id']}.json"


def assert_exports_whole(lab):
    """Harbor accepts the run's trajectory, whose totals are the archive's."""
    path = export(lab)
    assert harbors_complaint(path) == ""
    totals, usage = json.loads(path.read_bytes())["final_metrics"], lab.row()["usage"]
    assert totals["total_prompt_tokens"] == usage["input"] + usage["cacheRead"] + usage["cacheWrite"]
    assert totals["total_cached_tokens"] == usage["cacheRead"]
    assert totals["total_completion_tokens"] == usage["output"]
    assert str(lab.root) not in path.read_text()


def assert_same_checks_when_handed_back(lab):
    """Measures a command agent that applies the run's patch, and hands back the run's export."""
    original, trajectory = lab.row(), export(lab)
    (lab.root / "patch").write_bytes((lab.run_folder() / "diff.patch").read_bytes())
    lab.agent(f"git apply {lab.root}/patch; cp {trajectory} $TMPDIR/t.json", REPORT % "'$TMPDIR'/t.json")
    lab.scenario["agent"] = {
        "name": "command",
        "command": "agent.sh",
        "provider": "p",
        "model": "m",
        "thinking": "off",
    }
    lab.scenario["variants"]["base"].pop("harness", None)
    lab.output = lab.root / "handed-back"
    lab.run()
    for field in ("metrics", "unjudged", "reasons"):
        assert lab.row().get(field) == original.get(field)
