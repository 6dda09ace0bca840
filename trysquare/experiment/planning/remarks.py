"""What this machine adds to a plan: who pays, and what the repositories hold."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from trysquare.agents.config_files import McpServer
from trysquare.agents.registry import AGENTS, JUDGE_NAME
from trysquare.errors import Refusal
from trysquare.execution.attempt import wants_own_context
from trysquare.execution.pricing import declared_names, quote
from trysquare.execution.workload import Workload
from trysquare.experiment.planning.past import Past
from trysquare.experiment.planning.plan import Plan
from trysquare.experiment.planning.programs import ArmFiles, program_warnings
from trysquare.globs import matches_any
from trysquare.scenario.arm import GIVEN, SCRIPTED, Arm
from trysquare.text import count, first_few
from trysquare.workspace.sources import Sources

# MERGED The plan's warning for `context = true` on an etalon that has no context file.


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
    measured = {plan.ledger.runs[run].arm for run in plan.runs.to_measure}
    callers: list[tuple[str, str]] = [
        (arm.settings.agent, arm.settings.provider) for key, arm in plan.arms.items() if key in measured
    ]
    if measured:
        callers += [(JUDGE_NAME, judge.provider) for judge in plan.scenario.judges]
    for agent, provider in dict.fromkeys(callers):
        if provider != SCRIPTED and (found := AGENTS[agent].credentials(provider)):
            used, *unused = found
            passed_over = f", not {' or '.join(unused)}" if unused else ""
            yield f"paid by: {used}{passed_over} ({agent}, {provider})"


def _rates(plan: Plan) -> Iterator[str]:
    """What `max_cost` will count where an agent reports no price."""
    scenario = plan.scenario
    if not (scenario.protocol.max_cost and plan.runs.to_measure):
        return
    measured = [plan.arms[plan.ledger.runs[run].arm].settings for run in plan.runs.to_measure]
    models = [(each.provider, *declared_names(each)) for each in measured]
    models += [(judge.provider, judge.model) for judge in scenario.judges]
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


# MERGED The MCP servers of a plan's arms, and those in which its cells differ.


def with_servers(workload: Workload, plan: Plan) -> Workload:
    """A cell is compared with every other of the plan, whether or not this launch measures that one."""
    files = ArmFiles(plan.scenario.config)
    tasks = {plan.arms[key].task for key in workload.measured}
    arms = [arm for arm in plan.arms.values() if arm.task in tasks]
    servers = {arm.key: files.servers(arm) for arm in arms}
    versions = {arm.key: [_version(files, arm, server) for server in servers[arm.key]] for arm in arms}
    varied: dict[str, set[str]] = {}
    unchecked = _begun_unchecked(plan.past)
    for arm in arms:
        if arm.key in unchecked:
            continue
        for server, version in zip(servers[arm.key], versions[arm.key], strict=True):
            if any(version not in versions[other.key] for other in arms if other.task == arm.task):
                varied.setdefault(arm.key, set()).add(server.name)
    return replace(workload, servers={key: servers[key] for key in workload.measured}, varied_servers=varied)


def _begun_unchecked(past: Past) -> set[str]:
    """The arms whose servers may never have started. To refuse them now would strand the runs that are paid."""
    arms: set[str] = set()
    for matrix in past.binding:
        arms |= matrix.ledger.cells.keys() - matrix.ledger.servers_checked
    return arms - past.reset


def _version(files: ArmFiles, arm: Arm, server: McpServer) -> tuple[McpServer, list[str]]:
    """Its entry, and the text of the tree's files that its command names."""
    tree = files.of(arm)
    return server, [tree.text(word) for word in server.command]
