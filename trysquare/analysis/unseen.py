"""Changes that a cell declares and that its agent cannot see. The plan, the finding and the gate name them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from trysquare.agents.registry import AGENTS
from trysquare.scenario.arm import AGENT_FILES, CONTEXT, GIVEN, Settings
from trysquare.scenario.test_paths import matches_any
from trysquare.text import first_few


class ArmParts(Protocol):
    """An arm, as a scenario has it or as a matrix recorded it."""

    @property
    def cell(self) -> str: ...
    @property
    def task(self) -> str | None: ...
    @property
    def settings(self) -> Settings: ...
    @property
    def parts(self) -> Mapping[str, str]: ...


def set_up_warnings(arms: Iterable[ArmParts], reference: str) -> list[str]:
    """Each is said once, with all the cells that it is about."""
    arms = list(arms)
    unseen = unseen_changes(arms, reference)
    cells: dict[str, dict[str, None]] = {}
    for arm in arms:
        source = arm.settings.agent_files
        cautions = source.cautions if source and not arm.settings.without else ()
        for warning in (*unseen.get(arm.cell, ()), *cautions):
            cells.setdefault(warning, {})[arm.cell] = None
    return [f"In {', '.join(names)}: {warning}." for warning, names in cells.items()]


def unseen_changes(arms: Iterable[ArmParts], reference: str) -> dict[str, list[str]]:
    """For each cell that has some, a clause on each change that its agent does not load or is not given."""
    by_name = {(arm.cell, arm.task): arm for arm in arms}
    tasks = Counter(cell for cell, _ in by_name)
    clauses: dict[str, dict[str, None]] = {}
    tasks_without: dict[str, Counter[str]] = {}
    for arm in by_name.values():
        cut = arm.settings.without
        other = by_name.get((cut.cell if cut else reference, arm.task))
        if other:
            clauses.setdefault(arm.cell, {}).update(dict.fromkeys(_not_loaded(arm, other)))
            tasks_without.setdefault(arm.cell, Counter()).update(_changed_and_withheld(arm, other))
    for cell, counts in tasks_without.items():
        for number in sorted(set(counts.values()), reverse=True):
            names = first_few([name for name in sorted(counts) if counts[name] == number], 10)
            when = "never" if number == tasks[cell] else f"on {number} of {tasks[cell]} tasks not"
            clauses[cell][f"the change to {names} is {when} given to the agent"] = None
    return {cell: list(found) for cell, found in clauses.items() if found}


def _changed_and_withheld(arm: ArmParts, other: ArmParts) -> set[str]:
    """The files that differ between two sources, and that one of them keeps from its agent."""
    own, others = _withheld(arm), _withheld(other)
    own_source, other_source = _digests(arm) | own, _digests(other) | others
    return {name for name in own | others if own_source.get(name) != other_source.get(name)}


def _withheld(arm: ArmParts) -> dict[str, str]:
    source = arm.settings.agent_files
    return source.withheld if source else {}


def _not_loaded(arm: ArmParts, other: ArmParts) -> Iterator[str]:
    agent = arm.settings.agent
    if agent != other.settings.agent:
        return
    own, others = _digests(arm), _digests(other)
    changed = {name for name in own | others if own.get(name) != others.get(name)}
    loaded = (own.keys() - _unread(arm)) | (others.keys() - _unread(other))
    if unseen := sorted(changed - loaded):
        nothing_else = not changed & loaded and _apart_from_files(arm) == _apart_from_files(other)
        outcome = (
            f"nothing else differs from {other.cell}" if nothing_else else "that change may have no effect"
        )
        yield f"{agent} does not load {first_few(unseen)}, {'and' if nothing_else else 'so'} {outcome}"


def _under(arm: ArmParts, prefix: str) -> dict[str, str]:
    return {
        name.removeprefix(prefix): digest for name, digest in arm.parts.items() if name.startswith(prefix)
    }


def _digests(arm: ArmParts) -> dict[str, str]:
    """Of its agent files, taken or left at their source, and of the files that its bricks give."""
    source = arm.settings.agent_files
    return (source.unread if source else {}) | _under(arm, AGENT_FILES) | _under(arm, GIVEN)


def _apart_from_files(arm: ArmParts) -> dict[str, str]:
    return {name: part for name, part in arm.parts.items() if not name.startswith((AGENT_FILES, GIVEN))}


def _unread(arm: ArmParts) -> set[str]:
    source = arm.settings.agent_files
    return {
        *(source.unread if source else ()),
        *(name for name in _under(arm, GIVEN) if _is_ignored(name, arm)),
    }


def _is_ignored(given: str, arm: ArmParts) -> bool:
    """Whether a file is meant to configure an agent, and does not configure this one as the cell starts it."""
    settings = arm.settings
    own = AGENTS[settings.agent].config_files
    if matches_any(given, own.context):
        return not (settings.own_context or CONTEXT in arm.parts)
    if matches_any(given, own.patterns):
        return matches_any(given, own.dormant) and not settings.agent_files
    return any(matches_any(given, agent.config_files.patterns) for agent in AGENTS.values())
