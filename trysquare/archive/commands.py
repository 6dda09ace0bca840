"""Whole commands about one matrix, for a message that knows only the matrix's folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from trysquare.archive import layout
from trysquare.archive.locate import Origin, origin_of, recorded_origin
from trysquare.archive.records import Ledger
from trysquare.command_lines import command_line
from trysquare.scenario.config import FILE_NAME
from trysquare.scenario.load import Scenario


def matrix_command(
    verb: Literal["run", "render", "form", "replay", "rebuild"],
    matrix: Path,
    *flags: str | Path,
    scenario: Scenario | None = None,
) -> str:
    """Spells `trysquare VERB` with all that leads it to this matrix: scenario, folder, config and size."""
    matrix = matrix.resolve()
    if verb == "rebuild":  # It finds a scenario that is in a usual place.
        recorded = recorded_origin(matrix)
        return command_line("trysquare", verb, matrix, *(_naming(recorded) if recorded else []), *flags)
    origin = Origin.of(scenario) if scenario else origin_of(matrix)
    if verb == "replay":
        return command_line("trysquare", verb, *flags, matrix, *_naming(origin))
    target = [origin.scenario or "SCENARIO", "-o", matrix.parent, *origin.config_flag]
    size = layout.size_of(matrix)
    # A form keeps its command for days, in which the scenario's own size may change.
    goes_without_saying = verb != "form" and scenario and size == scenario.protocol.repetitions
    if size and not goes_without_saying:
        target += ["--repetitions", str(size)]
    return command_line("trysquare", verb, *target, *flags)


def timeout_flag(ledger: Ledger) -> list[str]:
    """A launch that keeps results is refused unless it repeats the timeout that they were given."""
    return ["--timeout", str(ledger.timeout)] if "timeout" in ledger.overrides else []


def overwrite_flags(arms: Iterable[str]) -> list[str]:
    flags = []
    for arm in arms:
        # As a word of its own, a name such as `-rule` would be read as an option.
        flags += [f"--overwrite={arm}"] if arm.startswith("-") else ["--overwrite", arm]
    return flags


def project_folder(matrix: Path) -> Path:
    """The folder where a person who reads about this matrix, on a page or in its form, types its commands."""
    matrix = matrix.resolve()
    recorded = recorded_origin(matrix)
    start = recorded.scenario if recorded and recorded.scenario else matrix
    for marker in ("dodo.py", FILE_NAME):
        for folder in start.parents:
            if (folder / marker).is_file():
                return folder
    return matrix.parent.parent


def _naming(origin: Origin) -> list[str | Path]:
    return ["--scenario", origin.scenario or "SCENARIO", *origin.config_flag]
