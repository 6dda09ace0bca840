"""`trysquare preview`: how each cell's first request differs from the reference's. It spends nothing."""

from dataclasses import replace
from pathlib import Path

from trysquare.agents.registry import AGENTS
from trysquare.analysis.unseen import set_up_warnings
from trysquare.errors import Refusal, suggest
from trysquare.events import caution, note
from trysquare.execution.first_request import FirstRequest, FirstRequestJob
from trysquare.experiment.planning.pins import pin
from trysquare.experiment.set_up.request_changes import describe
from trysquare.experiment.set_up.take import with_its_set_ups
from trysquare.experiment.workload import dispatcher_for, make_workload
from trysquare.scenario.arm import COMMAND, SCRIPT, SCRIPTED, Arm, Blob
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import at


def preview(scenario: Scenario, task: str | None, whole: bool) -> None:
    """`whole` shows every changed line of the instructions, and not just the first few."""
    scenario = with_its_set_ups(_on_one_task(scenario, task), online=True)
    arms = {arm.cell: arm for arm in pin(scenario, [], online=True).values()}
    for arm in arms.values():
        with at(f'{scenario.path}: the cell "{arm.cell}"'):
            AGENTS[arm.settings.agent].check_arm(arm)
    requests = _first_requests(scenario, [_muted(arm) for arm in arms.values() if _is_free(arm)])
    on_task = f" on the task {name}" if (name := scenario.arms[0].task) else ""
    note(f"The first request of each cell{on_task}, as the scripted provider received it. Nothing was spent.")
    for cell in dict.fromkeys([scenario.reference, *arms]):
        cut = arms[cell].settings.without
        other = arms[cut.cell if cut else scenario.reference]
        note("\n".join(["", *describe(arms[cell], other, requests, whole)]))
    for warning in set_up_warnings(arms.values(), scenario.reference):
        caution(warning)


def _on_one_task(scenario: Scenario, task: str | None) -> Scenario:
    if task is None:
        task = next(iter(scenario.tasks))
    elif task not in scenario.tasks:
        raise Refusal(f'--task: "{task}" is not a task. {suggest(task, filter(None, scenario.tasks))}')
    return replace(scenario, arms=tuple(arm for arm in scenario.arms if arm.task == task))


def _is_free(arm: Arm) -> bool:
    """Nothing makes a command of the user's heed the endpoint that it is given, rather than call its provider."""
    return COMMAND not in arm.files or arm.settings.provider == SCRIPTED


def _muted(arm: Arm) -> Arm:
    """With a model that ends the run at once."""
    return replace(arm.with_settings(provider=SCRIPTED, alias=None), files={**arm.files, SCRIPT: Blob(b"")})


def _first_requests(scenario: Scenario, arms: list[Arm]) -> dict[str, FirstRequest]:
    """By cell."""
    requests: dict[str, FirstRequest] = {}
    if not arms:
        return requests
    keys = {arm.cell: arm.key for arm in arms}
    no_matrix: Path = scenario.path.parent / "preview"
    workload = make_workload(scenario, no_matrix, arms, validators=[], measured=keys.values())
    with dispatcher_for(scenario, workload) as dispatcher, at(scenario.path):

        def listen(cell: str) -> None:
            requests[cell] = dispatcher.executor.run(FirstRequestJob(keys[cell]))

        dispatcher.work(keys, listen, at_once=scenario.concurrency)
    return requests
