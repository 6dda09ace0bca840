"""What this machine adds to a plan: who pays, and what the repositories hold."""

from collections.abc import Iterator

from trysquare.agents.registry import AGENTS, JUDGE_NAME
from trysquare.experiment.planning.plan import Plan
from trysquare.scenario.arm import SCRIPTED
from trysquare.workspace.sources import Sources


def remarks(plan: Plan) -> list[str]:
    return [*_payers(plan), *_unread_context(plan)]


def _payers(plan: Plan) -> Iterator[str]:
    """Nothing for a cluster, whose workers use their own."""
    if plan.scenario.config.scheduler:
        return
    measured = {plan.ledger.runs[run].arm for run in plan.to_measure}
    callers: list[tuple[str, str]] = [
        (arm.settings.agent, arm.settings.provider) for key, arm in plan.arms.items() if key in measured
    ]
    if measured:
        callers += [(JUDGE_NAME, judge.provider) for judge in plan.scenario.of_mode("judge")]
    for agent, provider in dict.fromkeys(callers):
        if provider != SCRIPTED and (found := AGENTS[agent].credentials(provider)):
            used, *unused = found
            passed_over = f", not {' or '.join(unused)}" if unused else ""
            yield f"paid by: {used}{passed_over} ({agent}, {provider})"


def _unread_context(plan: Plan) -> Iterator[str]:
    scenario, sources = plan.scenario, Sources(plan.scenario.config.workdir)
    unread: dict[tuple[str, str, str], dict[str, None]] = {}
    for arm in (arm for arm in plan.arms.values() if not arm.loads_context):
        unread.setdefault((arm.settings.repo, arm.settings.commit, arm.settings.agent), {})[arm.cell] = None
    for (repo, commit, agent), cells in unread.items():
        top = sources.top_level(scenario.config.source("repos", repo), commit)
        if own := [name for name in AGENTS[agent].context_files if name in top]:
            yield f"note: the repository's {own[0]} is not loaded in {', '.join(cells)}; `context = true` loads it"
