"""What a plan says of agent files and of an ablation. It opens no file."""

from collections.abc import Iterator
from statistics import NormalDist

from trysquare.analysis.stats.power import LIKELY, Size, smallest_likely_gap
from trysquare.analysis.unseen import set_up_warnings
from trysquare.scenario.arm import Arm
from trysquare.scenario.load import Scenario
from trysquare.text import count, first_few

_FALSE_ALARM = 0.05


def set_up_lines(scenario: Scenario, repetitions: int) -> Iterator[str]:
    declared = [arm for arm in scenario.arms if not arm.settings.without]
    yield from dict.fromkeys(filter(None, map(_source, declared)))
    yield from _kept(declared)
    yield from _ablation(scenario, repetitions)
    taken = (arm for arm in scenario.arms if not arm.awaits_agent_files)
    yield from (f"! {warning}" for warning in set_up_warnings(taken, scenario.reference))


def _source(arm: Arm) -> str | None:
    if not (source := arm.settings.agent_files):
        return None
    if arm.awaits_agent_files:
        return f"agent files of {arm.cell}: from {source.name}, which a dry run does not fetch"
    if not (source.ref or source.folder):
        return f"agent files of {arm.cell}: none from the repository"
    commit = f" at {source.commit[:10]}" if source.commit and source.commit != source.ref else ""
    return f"agent files of {arm.cell}: from {source.name}{commit}"


def _kept(arms: list[Arm]) -> Iterator[str]:
    tasks: dict[str, dict[str, None]] = {}
    for arm in arms:
        if (source := arm.settings.agent_files) and source.kept:
            tasks.setdefault(first_few(source.kept), {})[arm.task or "the task"] = None
    for files, names in tasks.items():
        yield (
            f"note: in {first_few(list(names))}, the starting commit's version of {files} stays, "
            "since a later one could give the solution or its tests away"
        )


def _ablation(scenario: Scenario, repetitions: int) -> Iterator[str]:
    sections = len({arm.cell for arm in scenario.arms if arm.settings.without})
    if not (scenario.ablation and sections):
        return
    yield f"ablation: {count(sections, 'cell')}, each without one section of {scenario.ablation.file}"
    gap = smallest_likely_gap(Size(repetitions, len(scenario.tasks), scenario.verdict.over))
    adjusted = gap and gap * _widening(sections)
    if adjusted and adjusted <= 1:
        needed = f"a section must move a rate by about {adjusted * 100:.0f} pts to be likely to stand out"
    else:
        needed = "no section is likely to stand out, whatever it does"
    by_chance = 1 - (1 - _FALSE_ALARM) ** sections
    yield (
        f"power: among {count(sections, 'comparison')}, {needed}. If none matters, there is still up to a "
        f"{by_chance:.0%} chance that one is marked established. An inconclusive section is not a useless one."
    )


def _widening(comparisons: int) -> float:
    """How much larger a gap must be, for the same power, once its p is adjusted for that many comparisons."""
    z = NormalDist().inv_cdf
    return (z(1 - _FALSE_ALARM / 2 / comparisons) + z(LIKELY)) / (z(1 - _FALSE_ALARM / 2) + z(LIKELY))
