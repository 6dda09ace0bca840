"""How fast the website builds, each figure against its baseline in the same run.

Run it with `python -m benchmarks.site`. Archives are made up, with a pi session for each run. Each build is a
whole command, timed on the wall clock.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.site.archives import edit, make_matrix, pi_session, put
from trysquare.agents import install, pages
from trysquare.agents.pi.agent import Pi
from trysquare.site.session_pages import Exports

Figure = tuple[str, str, str, str]
CELLS = ("base", "rule", "skill", "prompt", "thinking")
TEXT = "\n".join(f"Line {number} of what the agent read, ran and answered." for number in range(40))
_MYST_PAGES = 300
_EXPORTS_TIMED = 10


class Cost(NamedTuple):
    seconds: float
    memory: int
    """The peak, in bytes, of the command and its children together."""


def figures(folder: Path) -> Iterator[Figure]:
    """The work, its baseline, the goal and what was measured."""
    program = Pi().locate(Pi.default_version)
    home = folder / "site-home"
    (home / ".cache").mkdir(parents=True)
    (home / ".cache" / install.cache().name).symlink_to(install.cache())
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "PI_OFFLINE": "1"}

    def build(archive: Path) -> Cost:
        return _run([sys.executable, "-m", "trysquare", "site", archive, "--out", f"{archive}-html"], env)

    thousand = _archive(folder / "site-1000", matrices=1, runs=1_000)
    sessions = sorted(thousand.rglob("*.jsonl"))[:100]
    commands = ([*program.argv, "--export", each, folder / "page.html"] for each in sessions[:_EXPORTS_TIMED])
    one_each = sum(_run(command, env).seconds for command in commands) * len(sessions) / _EXPORTS_TIMED
    start, exports = time.perf_counter(), Exports(folder / "site-blocks")
    for number, (_, page) in enumerate(pages.exported("pi", program, sessions, for_site=True)):
        put(folder / f"site-sessions/{number}.html", exports.slim("pi", page))
    together = time.perf_counter() - start
    yield (
        "100 session pages",
        f"one `pi --export` each (from {_EXPORTS_TIMED})",
        "at least 20x faster",
        f"{one_each / together:.0f}x faster ({together:.1f} s against {one_each:.0f} s)",
    )

    source = _myst_project(thousand, folder / "site-myst")
    # Scaled in proportion, which flatters the baseline: Furo's sidebar makes it grow faster than that.
    myst = _run([sys.executable, "-m", "sphinx", "-q", source, source / "_build"], env).seconds
    myst *= 1_000 / _MYST_PAGES
    small = build(thousand)
    yield (
        "the site for 1,000 runs, cold",
        f"a MyST page per run in Furo's toctree (in proportion from {_MYST_PAGES})",
        "at least 10x faster",
        f"{myst / small.seconds:.0f}x faster ({small.seconds:.1f} s against {myst:.0f} s)",
    )

    large = build(_archive(folder / "site-10000", matrices=1, runs=10_000))
    yield (
        "the site for 10,000 runs",
        "1,000 runs",
        "at most 12x the time, under 1 GB",
        f"{large.seconds / small.seconds:.1f}x ({large.seconds:.0f} s), {large.memory / 1e6:.0f} MB",
    )
    for name in ("site-10000", "site-10000-html", ".site-10000-html-cache"):
        shutil.rmtree(folder / name)

    twenty = _archive(folder / "site-20", matrices=20, runs=50)
    cold = build(twenty)
    edit(min(twenty.glob("*/measures.json")), lambda rows: rows[0]["metrics"].update(ruled=True))
    again = build(twenty)
    yield (
        "the site after one of 20 matrices (50 runs each) changed",
        "cold",
        "at most 0.2x",
        f"{again.seconds / cold.seconds:.2f}x ({again.seconds:.1f} s against {cold.seconds:.1f} s)",
    )


def _archive(folder: Path, matrices: int, runs: int) -> Path:
    for number in range(matrices):
        matrix = make_matrix(folder, f"s{number}", CELLS, runs // len(CELLS), session=pi_session, text=TEXT)
        edit(matrix / "inputs/design.json", lambda design: design.update(draws=10_000))
    return folder


def _myst_project(archive: Path, folder: Path) -> Path:
    put(folder / "conf.py", 'extensions = ["myst_parser"]\nhtml_theme = "furo"\n')
    put(folder / "index.md", "# Runs\n\n```{toctree}\n:glob:\n\nruns/*\n```\n")
    shown = {"prompt.txt": "text", "response.txt": "text", "diff.patch": "diff", "configuration.json": "json"}
    for run in sorted(archive.glob("*/runs/*/*"))[:_MYST_PAGES]:
        parts = (f"## {name}\n\n```{kind}\n{(run / name).read_text()}\n```\n" for name, kind in shown.items())
        put(folder / f"runs/{run.name}.md", "\n".join([f"# Run {run.name}\n", *parts]))
    return folder


def _run(argv: list[str | Path], env: dict[str, str]) -> Cost:
    start, peak = time.perf_counter(), 0
    with psutil.Popen(argv, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        while True:
            with suppress(psutil.TimeoutExpired):
                if status := process.wait(0.1):
                    raise subprocess.CalledProcessError(status, argv)
                return Cost(time.perf_counter() - start, peak)
            with suppress(psutil.Error):
                family = (process, *process.children(recursive=True))
                peak = max(peak, sum(each.memory_info().rss for each in family))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for figure in figures(Path(scratch)):
            print(" | ".join(figure), flush=True)
