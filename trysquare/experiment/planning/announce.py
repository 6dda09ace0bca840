"""The plan in words."""

import math
from collections import Counter
from collections.abc import Callable, Iterator

from trysquare.analysis.gate import verdict_mistakes
from trysquare.analysis.power import Size
from trysquare.analysis.setups import set_up_warnings
from trysquare.analysis.withheld import LATE_RUNS, runs_given_away
from trysquare.archive.inputs import design_of
from trysquare.command_lines import command_line
from trysquare.experiment.planning.plan import Plan
from trysquare.experiment.sizing import HARDEST_RATE, ablation_line, at_a_rate, smallest_gap_line
from trysquare.render.notices import varying_pieces
from trysquare.scenario.arm import PROMPT, SCRIPTED, Arm
from trysquare.scenario.hosts import shared_state_warning
from trysquare.scenario.load import ResolvedScenario, Scenario
from trysquare.scenario.placeholders import DEFAULT_PROTECTED, HIDDEN, JUNIT, runs_only_hidden_tests
from trysquare.scenario.schema import COSTS
from trysquare.scenario.task import CheckedTasks, Task
from trysquare.text import count, first_few
from trysquare.usage import Usage, expected, spend

# MERGED What a plan says of tasks that are scored by their tests.


def about_the_tests(scenario: Scenario, checked: CheckedTasks) -> Iterator[str]:
    tasks = checked.values()
    if scenario.config.isolation.backend == "none" and any(task.solution for task in tasks):
        yield 'note: with no sandbox, an agent that looks can find the solution; isolation.backend = "bwrap" hides it'
    if scenario.config.isolation.network == "open" and any(task.solution for task in tasks):
        yield (
            "! the network is open, so a solution that is public can be looked up. "
            'isolation.network = "provider" closes it.'
        )
    if not scenario.tests_validator:
        return
    if unchecked := sum(task.check is None for task in tasks):
        yield f"{count(unchecked, 'task')} to check before anything is spent"
    if which := _which(scenario, lambda task: not task.has_report):
        yield (
            f"! {which} no test report, so only the exit status is known, and a skipped test goes unseen. "
            f"Put {JUNIT} in test_command, or set `report`."
        )
    if which := _which(scenario, lambda task: runs_only_hidden_tests(task.test_command)):
        yield (
            f"! {which} {HIDDEN} in test_command, so only the hidden test files run, and regressions elsewhere "
            "go unseen."
        )
    if which := _which(scenario, lambda task: DEFAULT_PROTECTED not in task.protected):
        yield (
            f"! {which} a `protected` list of its own, so a conftest.py or a runner's setting that it does not "
            f'name can force a pass. Add "{DEFAULT_PROTECTED}" to the list to keep the usual ones.'
        )


def _which(scenario: Scenario, concerns: Callable[[Task], bool]) -> str:
    names = [name for name, task in scenario.tasks.items() if concerns(task)]
    if len(names) == len(scenario.tasks):
        return "the task has" if len(names) == 1 else "each task has"
    return (
        f"{first_few([str(name) for name in names])} {'has' if len(names) == 1 else 'have'}" if names else ""
    )


# MERGED What a plan says of agent files and of an ablation. It opens no file.


def set_up_lines(scenario: ResolvedScenario, repetitions: int) -> Iterator[str]:
    declared = [arm for arm in scenario.arms if not arm.settings.without]
    sources = [_source(arm, is_fetched=arm.key not in scenario.without_agent_files) for arm in declared]
    yield from dict.fromkeys(filter(None, sources))
    yield from _kept(declared)
    yield from _ablation(scenario, repetitions)
    taken = (arm for arm in scenario.arms if arm.key not in scenario.without_agent_files)
    yield from (f"! {warning}" for warning in set_up_warnings(taken, scenario.reference))


def _source(arm: Arm, is_fetched: bool) -> str | None:
    if not (source := arm.settings.agent_files):
        return None
    if not is_fetched:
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


def _ablation(scenario: ResolvedScenario, repetitions: int) -> Iterator[str]:
    sections = len({arm.cell for arm in scenario.arms if arm.settings.without})
    if not (scenario.ablation and sections):
        return
    yield f"ablation: {count(sections, 'cell')}, each without one section of {scenario.ablation.file}"
    yield ablation_line(Size(repetitions, len(scenario.tasks), scenario.verdict.over), sections)


def announce(plan: Plan) -> Iterator[str]:
    scenario, ledger, runs = plan.scenario, plan.ledger, len(plan.runs.to_measure)
    yield f"cells: {', '.join(scenario.cells)} (reference: {scenario.reference})"
    if None not in scenario.tasks:
        yield f"tasks: {', '.join(map(str, scenario.tasks))}"
    yield f"{count(runs, 'run')} to perform, of {len(plan.runs.asked)}; {ledger.concurrency} at once"
    if runs:
        each = math.ceil(runs / (ledger.concurrency or 1)) * (ledger.timeout or 0)
        worst = each * scenario.attempts
        yield f"time: at most {_span(each)} of agent time, or {_span(worst)} if every attempt is used"
        yield f"spend: {_spend(plan)}"
        yield from _paid_before(plan)
        if len(scenario.cells) > 1:
            yield smallest_gap_line(Size(ledger.repetitions, len(scenario.tasks), scenario.verdict.over))
        yield from _margin(plan)
    if rescored := len(plan.to_score) + len(plan.runs.to_finish) - runs:
        yield f"{count(rescored, 'result')} to score, with no new run of the agent"
    prompts = [(arm.task, arm.files[PROMPT].digest) for arm in scenario.arms]
    to_finish = [ledger.runs[run] for run in plan.runs.to_finish]
    for validator in scenario.validators:
        if not validator.pieces:
            continue
        if varying_pieces(validator.pieces, prompts):
            yield f"! {validator.name} is only partially blind: prompt varies between cells, and shows the treatment"
        elif validator in scenario.forms and runs_given_away(
            plan.runs.kept.values(), validator.metrics, to_finish
        ):
            yield f"! {validator.name} is only partially blind: {LATE_RUNS}"
        else:
            pieces = ", ".join(validator.pieces)
            yield f"{validator.name}: blind over {count(len(scenario.cells), 'cell')} (pieces: {pieces})"
    yield from about_the_tests(scenario, plan.tasks)
    if shared := shared_state_warning(ledger.allow):
        yield f"! {shared}"
    yield from set_up_lines(scenario, ledger.repetitions)
    if scenario.agent.image:
        yield "note: agent.image is accepted, and no backend uses it"
    yield from _departures(plan)


def _span(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds >= 5400 else f"{math.ceil(seconds / 60)} min"


def _spend(plan: Plan) -> str:
    if all(arm.settings.provider == SCRIPTED for arm in plan.arms.values()):
        return "nothing on the agent: the provider is scripted, and its results are simulated"
    spent: dict[str, list[Usage]] = {}
    results = (row for matrix in plan.past.sizes for row in matrix.results)
    # A carried result is in two matrices, and counts once.
    for row in {(row.id, row.usage, row.duration): row for row in results}.values():
        spent.setdefault(row.arm, []).append(row.spent)
    if not spent:
        return "unknown, since this experiment has no result yet"
    every = [usage for found in spent.values() for usage in found]
    to_measure = Counter(plan.ledger.runs[run].arm for run in plan.runs.to_measure)
    by_arm = [expected(spent.get(arm, every), runs) for arm, runs in to_measure.items()]
    total, unpriced = sum(by_arm, Usage()), ""
    if not all(usage.cost for usage in by_arm):
        unpriced = (
            "; that leaves out the cells with no price" if total.cost else "; the provider reports no price"
        )
    return f"about {spend(total)}, from the {count(len(every), 'result')} of this experiment{unpriced}"


def _paid_before(plan: Plan) -> Iterator[str]:
    """The other matrices that hold results for the very runs that are about to be paid for."""
    wanted, ledger, matrices = set(plan.runs.to_measure), plan.ledger, plan.past.sizes
    fresh = {key for key in plan.arms if key not in ledger.reset}
    smaller = [each for each in matrices if each.ledger.repetitions < ledger.repetitions]
    for matrix in (each for each in matrices if each.ledger.repetitions != ledger.repetitions):
        same = {key for key in fresh if matrix.ledger.cells.get(key) in (None, ledger.cells[key])}
        if held := sum(row.id in wanted and row.arm in same for row in matrix.results):
            hint = "; --extend would reuse them instead" if smaller and matrix is smaller[-1] else ""
            yield f"note: {matrix.path} already holds {count(held, 'result')} of the runs to perform{hint}"


def _margin(plan: Plan) -> Iterator[str]:
    """Whether the criterion is a rate is not known until a run is scored."""
    verdict = plan.scenario.verdict
    if verdict.margin is None:
        return
    for mistake in verdict_mistakes(design_of(plan.scenario)):
        yield f"! the gate will refuse: {mistake.text} {mistake.fix}"
    sizing = command_line("trysquare", "power", "--from", "MATRIX", "--margin", f"{verdict.margin:g}")
    pilot = f"`{sizing}`"
    if verdict.criterion in COSTS:
        yield f"margin: the size that it takes depends on how {verdict.criterion} varies. See {pilot}"
        return
    if verdict.margin >= 1:
        yield (
            f"margin: {verdict.margin:g} suits {verdict.criterion} only if it is a number, since a rate's margin "
            f"is a fraction. {pilot} sizes it from a pilot"
        )
        return
    size = Size(plan.ledger.repetitions, len(plan.scenario.tasks), verdict.over)
    yield f"margin: {at_a_rate(HARDEST_RATE, verdict.margin, size)}"
    yield f"  That rate is the hardest. For another, or for a number, see {pilot}"


def _departures(plan: Plan) -> Iterator[str]:
    scenario, ledger, defaults = plan.scenario, plan.ledger, plan.scenario.config.defaults
    for name, value in plan.request.overrides.items():
        declared = getattr(scenario.protocol, name) or getattr(defaults, name)
        if value != declared:
            yield f"OVERRIDE: {name} is {value}, not {declared}"
    known = {entry.arm for entry in plan.past.matrix.ledger.runs.values()} if plan.past.matrix else plan.arms
    if added := [key for key in plan.arms if key not in known]:
        yield f"ADDED: {', '.join(added)}"
    if ledger.stale:
        yield (
            f"STALE: {', '.join(ledger.stale)}: no longer declared, so no longer measured, but kept in every table. "
            "--overwrite with the cell's name drops it."
        )
    if plan.past.source and plan.runs.to_carry:
        carried = count(len(plan.runs.to_carry), "run")
        yield f"CARRIED: {carried} from {plan.past.source.name}; the synthesis will say so"
    if plan.past.replaced:
        cells = ", ".join(dict.fromkeys(row.cell for row in plan.past.replaced))
        results = count(len(plan.past.replaced), "result")
        yield f"OVERWRITE: {results} of {cells} will be replaced, and set aside in the workdir"
