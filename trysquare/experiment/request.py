"""What a command line or a doit task asks of a launch."""

from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from trysquare.scenario.load import Scenario
from trysquare.scenario.schema import ProtocolTable

UNATTENDED_PASSES = 3
"""How often doit and the workflow go over the runs that gave no result."""


class Mode(Enum):
    """What becomes of the results that exist."""

    RESUME = "resume"
    EXTEND = "extend"
    OVERWRITE = "overwrite"


def price_of_extending(protocol: ProtocolTable) -> str:
    """A sentence to append to an offer to extend, with its leading space. It is empty for a fixed design."""
    if not protocol.stop_early:
        return ""
    return " An extension cannot stop early, and its error rate is not controlled."


@dataclass(frozen=True)
class LaunchRequest:
    output: Path
    mode: Mode = Mode.RESUME
    overwrite: tuple[str, ...] = ()
    """The cells to measure again. With none, an overwrite takes all that are asked for."""
    only: tuple[str, ...] = ()
    repetitions: int | None = None
    concurrency: int | None = None
    timeout: int | None = None
    group_by_cell: bool | None = None
    passes: int = 1
    progress: bool = True
    strict: bool = True
    """Whether another timeout, sandbox or agent version is refused even with nothing left to measure."""

    @property
    def overrides(self) -> dict[str, int]:
        asked = {"repetitions": self.repetitions, "concurrency": self.concurrency, "timeout": self.timeout}
        return {name: value for name, value in asked.items() if value}

    def size(self, scenario: Scenario) -> int:
        return self.repetitions or scenario.protocol.repetitions

    def names_the_reference(self, scenario: Scenario) -> bool:
        """Whether it asks for the reference by name, as it must to pay for a baseline again."""
        return scenario.reference in self.overwrite or self.only == (scenario.reference,)
