"""The plan in words: what will be measured, what it costs, and what may not be as the user meant."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

from trysquare.agents.registry import AGENTS, JUDGE_NAME, hides_a_plugin
from trysquare.analysis.gate import verdict_mistakes
from trysquare.analysis.setups import set_up_warnings
from trysquare.analysis.status import LATE_RUNS, runs_given_away
from trysquare.archive.inputs import design_of
from trysquare.errors import Refusal, suggest
from trysquare.execution.attempt import wants_own_context
from trysquare.execution.pricing import declared_names, quote
from trysquare.experiment.planning import money
from trysquare.experiment.planning.baseline import baseline_line
from trysquare.experiment.planning.guards import needing_calls
from trysquare.experiment.planning.plan import Plan
from trysquare.experiment.planning.programs import ArmFiles, program_warnings
from trysquare.experiment.sizing import ablation_line, mark_lines, smallest_gap_line
from trysquare.globs import matches_any
from trysquare.render.notices import prompts_digest, varying_pieces
from trysquare.scenario.arm import AGENT_FILES, GIVEN, SCRIPTED, SERVICES, AgentFiles, Arm
from trysquare.scenario.hosts import shared_state_warning
from trysquare.scenario.load import ResolvedScenario
from trysquare.scenario.schema import LATEST
from trysquare.scenario.test_paths import DEFAULT_PROTECTED, HIDDEN, JUNIT, runs_only_hidden_tests
from trysquare.text import count, first_few
from trysquare.workspace.sources import Sources

_FLAGGED_SHOWN = 5
_SKILL_FILE = re.compile(r"(?:^|/)(?:([^/]+)/SKILL|\.claude/commands/([^/]+))\.md$")
_SKILL_NAME = re.compile(r"^name:\W*([\w.-]+)", re.MULTILINE)


def announce(plan: Plan) -> Iterator[str]:
    """Gives the lines that a launch prints before it spends. It writes and fetches nothing."""
    scenario = plan.scenario
    yield from _work(plan)
    yield from _blindness(plan)
    yield from _tests(plan)
    yield from _checked_calls(plan)
    yield from _checked_skills(plan)
    shared_state = shared_state_warning(plan.ledger.allow)
    if shared_state:
        yield f"! {shared_state}"
    yield from _agent_files(scenario)
    yield from _ablation(plan)
    arms_at_hand = [arm for arm in scenario.arms if arm.key not in scenario.without_agent_files]
    for warning in set_up_warnings(arms_at_hand, scenario.reference):
        yield f"! {warning}"
    if scenario.agent.image and not scenario.config.isolation.engine:
        yield 'note: agent.image is ignored, since isolation.backend is neither "docker" nor "podman"'
    yield from _departures(plan)
    yield from _looks_given_up(plan)
    yield from _hidden_plugins(plan)
    yield from _own_versions(plan)
    yield from _another_agents_version(plan)
    yield from _payers(plan)
    yield from _unread_context(plan)
    yield from _missing_context(plan)
    yield from program_warnings(plan)
    yield from _mined_prompts(plan)
    yield from _rates(plan)


# The size of the work, and its price.


def _runs_in_turn(plan: Plan) -> int:
    """Counts the runs whose servers would have the machine's own ports."""
    if plan.scenario.config.isolation.network == "provider":
        return 0
    return sum(SERVICES in plan.arms[plan.ledger.runs[run].arm].files for run in plan.runs.to_measure)


def _work(plan: Plan) -> Iterator[str]:
    scenario, ledger = plan.scenario, plan.ledger
    runs = len(plan.runs.to_measure)
    yield f"cells: {', '.join(scenario.cells)} (reference: {scenario.reference})"
    if None not in scenario.tasks:
        yield f"tasks: {', '.join(map(str, scenario.tasks))}"
    if plan.baseline:
        yield baseline_line(scenario, plan.baseline)
    yield f"{count(runs, 'run')} to perform, of {len(plan.runs.asked)}; {ledger.concurrency} at once"
    if runs:
        in_turn = _runs_in_turn(plan)
        if in_turn:
            yield "services: with no closed sandbox, the steps that have them go one at a time"
        seconds = (in_turn + math.ceil((runs - in_turn) / (ledger.concurrency or 1))) * (ledger.timeout or 0)
        worst = seconds * scenario.attempts
        yield f"time: at most {_span(seconds)} of agent time, or {_span(worst)} if every attempt is used"
        outlook = money.Outlook.of(plan)
        yield from money.spend_lines(outlook)
        yield from _paid_before(plan)
        # Looks end such a cell once its margin and marks are decided, whatever its gap.
        if len(scenario.cells) > 1 and not (outlook.size.stop_early and scenario.verdict.has_a_gate):
            yield f"power: {smallest_gap_line(outlook.size)}"
        for mistake in verdict_mistakes(design_of(scenario)):
            yield f"! the gate will refuse: {mistake.text} {mistake.fix}"
        yield from money.margin_lines(outlook)
        yield from mark_lines(scenario.verdict.marks, outlook.size)
        yield from money.repaying_lines(outlook)
    only_to_score = len(plan.to_score) + len(plan.runs.to_finish) - runs
    if only_to_score:
        yield f"{count(only_to_score, 'result')} to score, with no new run of the agent"


def _span(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{math.ceil(seconds / 60)} min"


def _paid_before(plan: Plan) -> Iterator[str]:
    """Names the other matrices that hold results for the very runs that are about to be paid for."""
    ledger = plan.ledger
    wanted = set(plan.runs.to_measure)
    smaller = [matrix for matrix in plan.past.sizes if matrix.ledger.repetitions < ledger.repetitions]
    for matrix in plan.past.sizes:
        if matrix.ledger.repetitions == ledger.repetitions:
            continue
        reusable = 0
        for row in matrix.results:
            if row.id not in wanted or row.arm not in plan.arms or row.arm in ledger.reset:
                continue
            if matrix.ledger.cells.get(row.arm) in (None, ledger.cells[row.arm]):
                reusable += 1
        if reusable:
            may_extend = smaller and matrix is smaller[-1] and not plan.scenario.protocol.stop_early
            hint = "; --extend would reuse them instead" if may_extend else ""
            yield f"note: {matrix.path} already holds {count(reusable, 'result')} of the runs to perform{hint}"


def _payers(plan: Plan) -> Iterator[str]:
    """Names the credentials that will be used. It says nothing for a cluster, whose workers use their own."""
    if plan.scenario.config.scheduler or not plan.runs.to_measure:
        return
    measured = {arm.key for arm in plan.arms_to_measure}
    callers: list[tuple[str, str]] = []
    for key, arm in plan.arms.items():
        if key in measured:
            callers.append((arm.settings.agent, arm.settings.provider))
    for judge in plan.scenario.judges:
        callers.append((JUDGE_NAME, judge.provider))
    for agent, provider in dict.fromkeys(callers):
        if provider == SCRIPTED:
            continue
        credentials = AGENTS[agent].credentials(provider)
        if credentials:
            used, *unused = credentials
            passed_over = f", not {' or '.join(unused)}" if unused else ""
            yield f"paid by: {used}{passed_over} ({agent}, {provider})"


def _rates(plan: Plan) -> Iterator[str]:
    """Says what `max_cost` will count where an agent reports no price."""
    scenario = plan.scenario
    if not (scenario.protocol.max_cost and plan.runs.to_measure):
        return
    models = [(arm.settings.provider, *declared_names(arm.settings)) for arm in plan.arms_to_measure]
    for judge in scenario.judges:
        models.append((judge.provider, judge.model))
    for provider, model, *alias in dict.fromkeys(models):
        found = quote(scenario.config.prices, provider, model, *alias)
        if found:
            rates = f"${found.tariff.input:g} in and ${found.tariff.output:g} out for a million tokens"
            yield f"price: {provider}/{model} is estimated at {rates} ({found.source}), unless the agent reports it"
        elif provider != SCRIPTED:
            yield (
                f"price: {provider}/{model} has no known rates, so max_cost counts only what the agent reports. "
                "[prices] in the config can give them"
            )


def _looks_given_up(plan: Plan) -> Iterator[str]:
    """Says why a matrix that was to stop early will not."""
    if plan.uncontrolled:
        yield (
            f"! the looks of stop_early no longer hold, since {plan.uncontrolled}. It is judged as a fixed design: "
            "every repetition is measured, and its error rate is not controlled."
        )
    elif plan.ledger.stop_rule and plan.runs.to_measure and not plan.has_reference:
        yield f"! no look can be taken without {plan.scenario.reference}, so every repetition is measured."


def _departures(plan: Plan) -> Iterator[str]:
    """Says where the launch departs from the scenario, or from the matrix as it was."""
    scenario, ledger, past = plan.scenario, plan.ledger, plan.past
    for name, value in plan.request.overrides.items():
        declared = getattr(scenario.protocol, name) or getattr(scenario.config.defaults, name)
        if value != declared:
            yield f"OVERRIDE: {name} is {value}, not {declared}"
    if past.matrix:
        known = past.matrix.ledger.arms
        added = [key for key in plan.arms if key not in known]
        if added:
            yield f"ADDED: {', '.join(added)}"
    if ledger.stale:
        yield (
            f"STALE: {', '.join(ledger.stale)}: no longer declared, so no longer measured, but kept in every table. "
            "--overwrite with the cell's name drops it."
        )
    if past.source and plan.runs.to_carry:
        carried = count(len(plan.runs.to_carry), "run")
        if all(row.baseline for row in plan.runs.to_carry.values()):
            yield f"CARRIED: {carried} of the baseline, from {past.source.name}"
        else:
            yield f"CARRIED: {carried} from {past.source.name}; the synthesis will say so"
    if past.replaced:
        cells = dict.fromkeys(row.cell for row in past.replaced)
        results = count(len(past.replaced), "result")
        yield f"OVERWRITE: {results} of {', '.join(cells)} will be replaced, and set aside in the workdir"


# The tasks, and how they are scored.


def _blindness(plan: Plan) -> Iterator[str]:
    """Says of each judge and form whether it could tell a run's cell."""
    scenario = plan.scenario
    prompts = [(arm.task, prompts_digest(arm.parts)) for arm in scenario.arms]
    to_finish = [plan.ledger.runs[run] for run in plan.runs.to_finish]
    kept = plan.runs.kept.values()
    for validator in scenario.validators:
        if not validator.pieces:
            continue
        if varying_pieces(validator.pieces, prompts):
            yield f"! {validator.name} is only partially blind: prompt varies between cells, and shows the treatment"
        elif validator in scenario.forms and runs_given_away(kept, validator.metrics, to_finish):
            yield f"! {validator.name} is only partially blind: {LATE_RUNS}"
        else:
            pieces = ", ".join(validator.pieces)
            yield f"{validator.name}: blind over {count(len(scenario.cells), 'cell')} (pieces: {pieces})"


def _tests(plan: Plan) -> Iterator[str]:
    """Says how a task with a solution, or one that is scored by its tests, could be passed unfairly."""
    isolation, tasks = plan.scenario.config.isolation, plan.tasks
    has_a_solution = any(task.solution for task in tasks.values())
    if has_a_solution and isolation.backend == "none":
        yield 'note: with no sandbox, an agent that looks can find the solution; isolation.backend = "bwrap" hides it'
    if has_a_solution and isolation.network == "open":
        yield (
            "! the network is open, so a solution that is public can be looked up. "
            'isolation.network = "provider" closes it.'
        )
    if not plan.scenario.tests_validator:
        return

    unchecked = 0
    with_no_report, with_only_hidden_tests, with_own_protected = [], [], []
    for name, task in tasks.items():
        if task.check is None:
            unchecked += 1
        if not task.has_report:
            with_no_report.append(str(name))
        if runs_only_hidden_tests(task.test_command):
            with_only_hidden_tests.append(str(name))
        if DEFAULT_PROTECTED not in task.protected:
            with_own_protected.append(str(name))
    if unchecked:
        yield f"{count(unchecked, 'task')} to check before anything is spent"
    if with_no_report:
        yield (
            f"! {_tasks_have(with_no_report, len(tasks))} no test report, so only the exit status is known, "
            f"and a skipped test goes unseen. Put {JUNIT} in test_command, or set `report`."
        )
    if with_only_hidden_tests:
        yield (
            f"! {_tasks_have(with_only_hidden_tests, len(tasks))} {HIDDEN} in test_command, so only the hidden "
            "test files run, and regressions elsewhere go unseen."
        )
    if with_own_protected:
        yield (
            f"! {_tasks_have(with_own_protected, len(tasks))} a `protected` list of its own, so a conftest.py or "
            "a runner's setting that it does not name can force a pass. "
            f'Add "{DEFAULT_PROTECTED}" to the list to keep the usual ones.'
        )


def _tasks_have(names: list[str], total: int) -> str:
    """Starts a sentence about some of the tasks, as in `t1, t2 have`."""
    if len(names) == total:
        return "the task has" if total == 1 else "each task has"
    verb = "has" if len(names) == 1 else "have"
    return f"{first_few(names)} {verb}"


def _checked_calls(plan: Plan) -> Iterator[str]:
    """Only its report tells whether a command gives its tool calls, so what needs them cannot be refused."""
    needs: list[str] = []
    for arm in plan.arms.values():
        if plan.runs.to_measure and AGENTS[arm.settings.agent].session_format.lists_tools is None:
            needs += needing_calls(plan.scenario, arm)
    if needs:
        yield (
            f"! tool calls are needed by {first_few(list(dict.fromkeys(needs)))}. A command gives them only if its "
            'report has "trajectory". The launch stops if its first result has none'
        )


def _checked_skills(plan: Plan) -> Iterator[str]:
    """Warns of a check on a skill that no run could use, or be seen to use.

    It is no refusal, since `setup`, an extension or the agent itself may bring a skill that no file shows.
    """
    scenario = plan.scenario
    checks_by_skill: dict[str, str] = {}
    for task in scenario.tasks:
        for name, check in scenario.checks_on(task).items():
            checks_by_skill |= dict.fromkeys(check.named_by("used_skill", "never_used_skill"), name)
    if not checks_by_skill or not plan.runs.to_measure:
        return
    for agent in dict.fromkeys(arm.settings.agent for arm in plan.arms.values()):
        if not AGENTS[agent].session_format.lists_tools:
            remedy = 'unless its report has "skills" or "trajectory"'
            yield f'! a check on a skill leaves a run of the agent "{agent}" unjudged, {remedy}'
    if scenario.without_agent_files:
        return

    files = ArmFiles(scenario.config)
    offered: set[str] = set()
    for arm in plan.arms.values():
        offered.update(_skills_of(arm, files))
        if offered >= checks_by_skill.keys():
            return
    for skill, name in checks_by_skill.items():
        if skill not in offered:
            fix = suggest(skill, sorted(offered)) if offered else "Give it with `harness` or `agent_files`."
            yield f'! no cell has the skill "{skill}", which the check "{name}" names, so no run can use it. {fix}'


def _skills_of(arm: Arm, files: ArmFiles) -> Iterator[str]:
    """Gives each skill of an arm by its folder's name, and by the name in its front matter."""
    tree = files.of(arm)
    paths = set(AGENTS[arm.settings.agent].injects(arm))
    if arm.settings.agent_files:  # Without them, the repository's own skills are switched off.
        paths.update(arm.under(AGENT_FILES))
    for path in paths:
        found = _SKILL_FILE.search(path)
        if found and path in tree.names:
            yield found[1] or found[2]
            yield from _SKILL_NAME.findall(tree.text(path))[:1]


def _mined_prompts(plan: Plan) -> Iterator[str]:
    tasks = plan.scenario.tasks.values()
    origins = Counter(task.prompt_from for task in tasks if task.prompt_from)
    for origin, number in origins.items():
        yield f"prompt of {count(number, 'task')}: {origin}"
    flagged = [task for task in tasks if task.flags]
    for task in flagged[:_FLAGGED_SHOWN]:
        yield f"flagged: {task.name or 'the task'}: {'; '.join(task.flags)}"
    if len(flagged) > _FLAGGED_SHOWN:
        yield f"flagged: {count(len(flagged) - _FLAGGED_SHOWN, 'more task')}"


# The agent, and what it is given.


def _agent_files(scenario: ResolvedScenario) -> Iterator[str]:
    """Says where each cell's agent files come from, and which of them stay as the starting commit has them."""
    origins = []
    tasks_by_kept_files: dict[str, list[str]] = {}
    for arm in scenario.arms:
        source = arm.settings.agent_files
        if not source or arm.settings.without:
            continue
        origin = _origin(source, is_fetched=arm.key not in scenario.without_agent_files)
        origins.append(f"agent files of {arm.cell}: {origin}")
        if source.kept:
            tasks_by_kept_files.setdefault(first_few(source.kept), []).append(arm.task or "the task")
    yield from dict.fromkeys(origins)
    for files, tasks in tasks_by_kept_files.items():
        yield (
            f"note: in {first_few(list(dict.fromkeys(tasks)))}, the starting commit's version of {files} stays, "
            "since a later one could give the solution or its tests away"
        )


def _origin(source: AgentFiles, is_fetched: bool) -> str:
    if not is_fetched:
        return f"from {source.name}, which a dry run does not fetch"
    if not (source.ref or source.folder):
        return "none from the repository"
    if source.commit and source.commit != source.ref:
        return f"from {source.name} at {source.commit[:10]}"
    return f"from {source.name}"


def _ablation(plan: Plan) -> Iterator[str]:
    scenario = plan.scenario
    cells = {arm.cell for arm in scenario.arms if arm.settings.without}
    if scenario.ablation and cells:
        yield f"ablation: {count(len(cells), 'cell')}, each without one section of {scenario.ablation.file}"
        yield ablation_line(money.Outlook.of(plan).size, len(cells))


def _hidden_plugins(plan: Plan) -> Iterator[str]:
    for agent in dict.fromkeys(arm.settings.agent for arm in plan.arms.values()):
        if hides_a_plugin(agent):
            yield f'! the built-in "{agent}" runs, and not the plug-in of that name. Rename its entry point to run it'


def _own_versions(plan: Plan) -> Iterator[str]:
    """Says which version each cell that names one will run."""
    cells: dict[str, list[str]] = {}
    for cell, settings in {arm.cell: arm.settings for arm in plan.arms.values()}.items():
        if not settings.version:
            continue
        program = f"{settings.agent} {settings.version}"
        if settings.version == LATEST:
            program = f"the latest {settings.agent}, which the first launch looks up,"
        elif settings.was_latest:
            program += ", the latest at the first launch,"
        cells.setdefault(program, []).append(cell)
    for program, names in cells.items():
        yield f"version: {program} in {first_few(names)}"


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


def _unread_context(plan: Plan) -> Iterator[str]:
    """Notes a context file of the repository's, such as AGENTS.md, that some cells do not load."""
    config = plan.scenario.config
    unread: dict[tuple[str, str, str], list[str]] = {}
    for arm in plan.arms.values():
        settings = arm.settings
        if not (arm.loads_context or settings.agent_files):
            unread.setdefault((settings.repo, settings.commit, settings.agent), []).append(arm.cell)
    sources = Sources(config.workdir)
    for (repo, commit, agent), cells in unread.items():
        top_level = sources.top_level(config.source("repos", repo), commit)
        for name in AGENTS[agent].context_files:
            if name in top_level:
                where = ", ".join(dict.fromkeys(cells))
                yield f"note: the repository's {name} is not loaded in {where}; `context = true` loads it"
                break


def _missing_context(plan: Plan) -> Iterator[str]:
    """Warns of `context = true` on an etalon that has no context file."""
    lacks_context = cache(partial(_lacks_context, ArmFiles(plan.scenario.config)))
    keys = []
    unless = ""
    for key, arm in plan.arms.items():
        settings = arm.settings
        if not wants_own_context(settings):
            continue
        patterns = AGENTS[settings.agent].config_files.context
        is_given = any(matches_any(name, patterns) for name in arm.under(GIVEN))
        if not is_given and lacks_context(settings.repo, settings.commit, patterns):
            keys.append(key)
            if arm.has_setup:
                unless = ", unless `setup` writes one"
    if keys:
        yield f"! `context = true` finds no context file in {first_few(keys)}{unless}"


def _lacks_context(files: ArmFiles, repo: str, commit: str, patterns: tuple[str, ...]) -> bool:
    """It is False where the commit is not at hand, since nothing is known then."""
    with suppress(Refusal):
        tree = files.etalon(repo, commit)
        if tree:
            contexts = [name for name in tree.names if matches_any(name, patterns)]
            return not any(tree.text(name).strip() for name in tree.reached_from(contexts))
    return False
