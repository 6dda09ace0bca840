"""The earlier names of `resolve.py`, until their callers have moved."""

from collections.abc import Collection, Sequence
from pathlib import Path

from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.experiment.resolve import agent_files_stamp, resolve, resolve_archived
from trysquare.scenario.load import ResolvedScenario, Scenario

as_archived = resolve_archived
stamp = agent_files_stamp
folder_named = Scenario.path_of


def with_its_set_ups(
    scenario: Scenario, online: bool, matrices: Sequence[Path] = (), reset: Collection[str] = ()
) -> ResolvedScenario:
    resolved = resolve(scenario, online=online, matrices=matrices, reset=reset)
    if resolved.cells_from_archive:
        cells = ", ".join(resolved.cells_from_archive)
        note(f"note: the source of {cells} is not at hand, so the archived agent files are used")
    return resolved


def take_set_ups(
    scenario: Scenario, online: bool, matrices: Sequence[Path] = ()
) -> tuple[ResolvedScenario, dict[str, Refusal]]:
    resolved = resolve(scenario, online=online, matrices=matrices)
    return resolved, resolved.missing_sources
