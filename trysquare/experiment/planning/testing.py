"""What a plan says of tasks that are scored by their tests."""

from collections.abc import Callable, Iterator

from trysquare.scenario.load import Scenario
from trysquare.scenario.placeholders import DEFAULT_PROTECTED, HIDDEN, JUNIT, runs_only_hidden_tests
from trysquare.scenario.task import Task
from trysquare.text import count, first_few


def about_the_tests(scenario: Scenario) -> Iterator[str]:
    tasks = scenario.tasks.values()
    if scenario.config.isolation.backend == "none" and any(task.solution for task in tasks):
        yield 'note: with no sandbox, an agent that looks can find the solution; isolation.backend = "bwrap" hides it'
    if scenario.config.isolation.network == "open" and any(task.solution for task in tasks):
        yield (
            "! the network is open, so a solution that is public can be looked up. "
            'isolation.network = "provider" closes it.'
        )
    if not scenario.of_mode("tests"):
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
