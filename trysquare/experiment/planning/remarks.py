"""What this machine adds to a plan: who pays, and what the repositories hold."""

from collections import Counter
from collections.abc import Iterator

from trysquare.agents.registry import AGENTS, JUDGE_NAME
from trysquare.execution.pricing.estimate import declared_names, quote
from trysquare.experiment.planning.own_context import missing_contexts
from trysquare.experiment.planning.plan import Plan
from trysquare.experiment.planning.programs import program_warnings
from trysquare.scenario.arm import SCRIPTED
from trysquare.text import count
from trysquare.workspace.sources import Sources

_FLAGGED_SHOWN = 5


def remarks(plan: Plan) -> list[str]:
    return [
        *_another_agents_version(plan),
        *_payers(plan),
        *_unread_context(plan),
        *missing_contexts(plan),
        *program_warnings(plan),
        *_mined_prompts(plan),
        *_rates(plan),
    ]


def _another_agents_version(plan: Plan) -> Iterator[str]:
    """Asks about a `version` that stayed when `name` was changed. Each agent has a major version of its own."""
    agent = plan.scenario.agent
    has_run = plan.ledger.agents.get(agent.name) == agent.version
    if not agent.version or has_run:
        return
    major = agent.version.partition(".")[0]
    owners = [name for name, each in AGENTS.items() if each.default_version.startswith(f"{major}.")]
    if owners and agent.name not in owners:
        default = AGENTS[agent.name].default_version
        remedy = f'write version = "{default}"' if default else "remove it"
        yield f"! agent.version is {agent.version}: is that {owners[0]}'s version? For {agent.name}, {remedy}"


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


def _rates(plan: Plan) -> Iterator[str]:
    """What `max_cost` will count where an agent reports no price."""
    scenario = plan.scenario
    if not (scenario.protocol.max_cost and plan.to_measure):
        return
    measured = [plan.arms[plan.ledger.runs[run].arm].settings for run in plan.to_measure]
    models = [(each.provider, *declared_names(each)) for each in measured]
    models += [(judge.provider, judge.model) for judge in scenario.of_mode("judge")]
    for provider, model, *alias in dict.fromkeys(models):
        if found := quote(scenario.config.prices, provider, model, *alias):
            rates = f"${found.tariff.input:g} in and ${found.tariff.output:g} out for a million tokens"
            yield f"price: {provider}/{model} is estimated at {rates} ({found.source}), unless the agent reports it"
        elif provider != SCRIPTED:
            yield (
                f"price: {provider}/{model} has no known rates, so max_cost counts only what the agent reports. "
                "[prices] in the config can give them"
            )


def _unread_context(plan: Plan) -> Iterator[str]:
    scenario, sources = plan.scenario, Sources(plan.scenario.config.workdir)
    unread: dict[tuple[str, str, str], dict[str, None]] = {}
    for arm in (arm for arm in plan.arms.values() if not (arm.loads_context or arm.settings.agent_files)):
        unread.setdefault((arm.settings.repo, arm.settings.commit, arm.settings.agent), {})[arm.cell] = None
    for (repo, commit, agent), cells in unread.items():
        top = sources.top_level(scenario.config.source("repos", repo), commit)
        if own := [name for name in AGENTS[agent].context_files if name in top]:
            yield f"note: the repository's {own[0]} is not loaded in {', '.join(cells)}; `context = true` loads it"


def _mined_prompts(plan: Plan) -> Iterator[str]:
    tasks = plan.scenario.tasks.values()
    for origin, number in Counter(task.prompt_from for task in tasks if task.prompt_from).items():
        yield f"prompt of {count(number, 'task')}: {origin}"
    flagged = [task for task in tasks if task.flags]
    for task in flagged[:_FLAGGED_SHOWN]:
        yield f"flagged: {task.name or 'the task'}: {'; '.join(task.flags)}"
    if unnamed := flagged[_FLAGGED_SHOWN:]:
        yield f"flagged: {count(len(unnamed), 'more task')}"
