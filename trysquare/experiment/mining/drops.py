"""Why commits were dropped, kept in the workdir so that none is checked twice."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from textwrap import indent

from trysquare.text import count


@dataclass(frozen=True)
class Drop:
    commit: str
    subject: str
    reason: str
    detail: str = ""
    output: str = ""
    """The end of what the runner printed."""

    @property
    def explanation(self) -> str:
        return f"For {self.commit[:8]}: {self.detail}\n{indent(self.output, '    ')}".rstrip()


class Drops:
    """One JSON object a line. `met` are those of this call, new or remembered."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.met: list[Drop] = []
        self._remembered: dict[str, Drop] = {}
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError, TypeError):  # A line that a kill cut short.
                drop = Drop(**json.loads(line))
                self._remembered[drop.commit] = drop

    def recall(self, commit: str) -> Drop | None:
        return self._remembered.get(commit)

    def remember(self, drop: Drop) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("a", encoding="ascii") as file:
            file.write(f"\n{json.dumps(asdict(drop))}")

    def summary(self) -> str:
        reasons = Counter(drop.reason for drop in self.met).most_common()
        return "\n".join(
            [
                f"Dropped {count(len(self.met), 'commit')}:",
                *(f"{number:7}  {reason}" for reason, number in reasons),
                f"Each is listed in {self.path}. Delete that file to have them checked again.",
            ]
        )
