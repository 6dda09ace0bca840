"""Which of the operator's keys and logins a launch will spend."""

from collections.abc import Iterator

from trysquare.agents.registry import AGENTS, JUDGE_NAME
from trysquare.runner.plan import Plan
from trysquare.scenario.arm import SCRIPTED


def payers(plan: Plan) -> Iterator[str]:
    """Nothing for a cluster, whose workers use their own."""
    if plan.scenario.config.scheduler:
        return
    measured = {plan.ledger.runs[run].arm for run in plan.to_measure}
    callers: list[tuple[str, str]] = [
        (arm.settings.agent, arm.settings.provider) for key, arm in plan.arms.items() if key in measured
    ]
    callers += [(JUDGE_NAME, judge.provider) for judge in plan.scenario.of_mode("judge")]
    for agent, provider in dict.fromkeys(callers):
        if provider != SCRIPTED and (found := AGENTS[agent].credentials(provider)):
            used, *unused = found
            passed_over = f", not {' or '.join(unused)}" if unused else ""
            yield f"paid by: {used}{passed_over} ({agent}, {provider})"
