"""`trysquare observe` on 1,000 logs of 1 MB, against parsing their JSON. Times are of the CPU.

Each log is one of ten with other ids, paths and commands, so that neither copies nor a cache spare any work.
"""

import random
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Figure, slower
from tests.logs import LOGS, SCENARIO, Log

COUNT = 1000
_SIZE = 1_000_000
_PARSE = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    with path.open("rb") as file:
        for line in file:
            json.loads(line)
"""
_COMMANDS = (
    "cd /home/ada/shop && grep -rn 'name_{}' src --include='*.py' | head -20",
    "uv run pytest tests/test_{}.py -x -q 2>&1 | tail -30",
    "uv run pytest tests/test_{}.py",
    "git diff src/part_{}.py",
    "git add -A && git commit -m 'Mend part {}'",
    "ls -la src/part_{} 2>/dev/null || echo none",
    "pnpm --filter part_{} run check",
    "find . -name '*_{}.py' -not -path './.venv/*' | xargs wc -l",
    "python - <<'END'\nimport shop\nprint(shop.part_{}())\nEND",
    "git status --short | grep -v part_{}",
)
_MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


def figures(folder: Path) -> Iterator[Figure]:
    (folder / "scenario.toml").write_text(SCENARIO)
    observe = ("-m", "trysquare", "observe", folder / "scenario.toml")
    for agent, kind in LOGS.items():
        logs = folder / agent
        _write_logs(kind, logs)
        parsing, _ = _cost("-c", _PARSE, logs)
        ours, memory = _cost(*observe, logs)
        _, memory_of_a_tenth = _cost(*observe, logs / "0")
        work = f"`observe` on {COUNT:,} logs of 1 MB from {agent}"
        memories = f"{memory} MiB, and {memory_of_a_tenth} MiB on a tenth"
        yield (
            work,
            "`json.loads` on each line",
            "under 2x, in flat memory",
            f"{slower(ours, parsing)}; {memories}",
        )
        for path in logs.rglob("*.jsonl"):
            path.unlink()


def _cost(*arguments: object) -> tuple[float, int]:
    """The CPU seconds of a Python process, and its peak memory in MiB.

    A small process starts it, since a child's peak begins at that of its parent.
    """
    argv = [sys.executable, "-S", "-c", _MEASURE, sys.executable, *map(str, arguments)]
    seconds, kibibytes = subprocess.check_output(argv).split()
    return float(seconds), int(kibibytes) // 1024


def _write_logs(kind: type[Log], folder: Path) -> None:
    for seed in range(10):
        log = _session(kind, random.Random(seed), folder / "model")
        text = log.save(folder / "model").read_text()
        for number in range(COUNT // 10):
            own = text.replace(log.id, f"{log.id}-{number}").replace("NONCE", f"{number:05}")
            path = folder / str(seed) / f"{number}.jsonl"
            path.parent.mkdir(exist_ok=True)
            path.write_text(own.replace('uid":"', f'uid":"{number}-'))


def _session(kind: type[Log], draw: random.Random, scratch: Path) -> Log:
    """Half of its calls are commands, three in eight are edits and the others are reads, as in real sessions."""

    def code(lines: int) -> str:
        return "".join(f'    total_{draw.randrange(999)} = price("item", count) + 1\n' for _ in range(lines))

    log = kind()
    while log.save(scratch).stat().st_size < _SIZE:
        log.prompt(code(3))
        for _ in range(8):
            path, choice = f"src/part_NONCE_{draw.randrange(25)}.py", draw.random()
            if choice < 0.5:
                command = draw.choice(_COMMANDS).format(f"NONCE_{draw.randrange(999)}")
                log.run(command, code(draw.randrange(25)), fails=draw.random() < 0.1)
            elif choice < 0.875:
                kept = code(4)
                log.edit(path, kept + code(2), kept + code(4) + "print(1)\n" * (draw.random() < 0.005))
            else:
                log.read(path, code(draw.randrange(150)))
        log.say(code(8))
    return log
