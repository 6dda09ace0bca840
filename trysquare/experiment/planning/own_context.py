"""The plan's warning for `context = true` on an etalon that has no context file."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal
from trysquare.execution.own_context import wants_own_context
from trysquare.experiment.planning.arm_files import ArmFiles
from trysquare.experiment.planning.plan import Plan
from trysquare.scenario.arm import GIVEN
from trysquare.scenario.test_paths import matches_any
from trysquare.text import first_few


def missing_contexts(plan: Plan) -> Iterator[str]:
    files, bare = ArmFiles(plan.scenario.config), []
    lacks = cache(partial(_lacks_context, files))
    for arm in (arm for arm in plan.arms.values() if wants_own_context(arm.settings)):
        settings, patterns = arm.settings, AGENTS[arm.settings.agent].config_files.context
        is_given = any(matches_any(name, patterns) for name in arm.under(GIVEN))
        if not is_given and lacks(settings.repo, settings.commit, patterns):
            bare.append(arm)
    if bare:
        unless = ", unless `setup` writes one" if any(arm.has_setup for arm in bare) else ""
        yield f"! `context = true` finds no context file in {first_few([arm.key for arm in bare])}{unless}"


def _lacks_context(files: ArmFiles, repo: str, commit: str, patterns: tuple[str, ...]) -> bool:
    """False where the commit is not at hand, since nothing is known then."""
    with suppress(Refusal):
        if tree := files.etalon(repo, commit):
            contexts = tree.reached_from(name for name in tree.names if matches_any(name, patterns))
            return not any(tree.text(name).strip() for name in contexts)
    return False
