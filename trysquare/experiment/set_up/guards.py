"""The refusals that only the agent files themselves can bring."""

from collections.abc import Container, Iterable

from trysquare.errors import Refusal
from trysquare.scenario.arm import AGENT_FILES, Arm
from trysquare.scenario.load import Scenario


def refuse_twins(scenario: Scenario, launched: Container[str]) -> None:
    """Sources that differ only in what the agent does not load are let through, with a warning."""
    contents: dict[str, list[object]] = {}
    for arm in (arm for arm in scenario.arms if not arm.settings.without):
        source = arm.settings.agent_files
        unknown = arm.key if arm.awaits_agent_files else None
        contents.setdefault(arm.cell, []).append((arm.identity, source and source.unread, unknown))
    seen: dict[str, str] = {}
    for cell, content in contents.items():
        twin = seen.setdefault(repr(content), cell)
        if twin != cell and cell in launched and not scenario.cells[cell]:
            raise Refusal(
                f'{scenario.path}: the cells "{twin}" and "{cell}" have the same agent files, and nothing else '
                f'differs. Change one, or give "{cell}" a description if it is a deliberate A/A control.'
            )


def refuse_masked_files(to_measure: Iterable[Arm]) -> None:
    """New runs would not get what the earlier ones did."""
    for arm in to_measure:
        masked = [name for name, blob in arm.under(AGENT_FILES).items() if blob.masked_from]
        if masked and (source := arm.settings.agent_files):
            restore = f"Restore it, at the commit {source.commit}." if source.commit else "Restore it."
            raise Refusal(
                f'"{arm.cell}" has runs left, and {source.name} is not at hand. The archived {masked[0]} cannot '
                f"stand in for it, since it was masked or edited. {restore}"
            )
