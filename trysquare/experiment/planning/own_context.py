"""The plan's warning for `context = true` on an etalon that has no context file."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal
from trysquare.execution.own_context import wants_own_context
from trysquare.experiment.planning.plan import Plan
from trysquare.scenario.arm import GIVEN
from trysquare.scenario.config import Source
from trysquare.scenario.test_paths import matches_any
from trysquare.text import first_few
from trysquare.workspace.listings import tree_of_commit, tree_of_folder
from trysquare.workspace.sources import Sources


def missing_contexts(plan: Plan) -> Iterator[str]:
    config, lacks = plan.scenario.config, cache(_lacks_context)
    bare = []
    for arm in (arm for arm in plan.arms.values() if wants_own_context(arm.settings)):
        settings, patterns = arm.settings, AGENTS[arm.settings.agent].config_files.context
        is_given = any(matches_any(name, patterns) for name in arm.under(GIVEN))
        source = config.source("repos", settings.repo)
        if not is_given and lacks(config.workdir, source, settings.commit, patterns):
            bare.append(arm)
    if bare:
        unless = ", unless `setup` writes one" if any(arm.has_setup for arm in bare) else ""
        yield f"! `context = true` finds no context file in {first_few([arm.key for arm in bare])}{unless}"


def _lacks_context(workdir: Path, source: Source, commit: str, patterns: tuple[str, ...]) -> bool:
    """False where the commit is not at hand, since nothing is known then."""
    with suppress(Refusal):
        place = Path(source.location) if source.kind == "folder" else Sources(workdir).place(source)
        tree = tree_of_folder(place) if source.kind == "folder" else tree_of_commit(place, commit)
        files = tree.reached_from(name for name in tree.names if matches_any(name, patterns))
        return not any(tree.text(name).strip() for name in files)
    return False
