"""`trysquare preview`: how each cell's first request differs from the reference's. It spends nothing."""

import difflib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from os.path import commonprefix
from pathlib import Path
from typing import ClassVar
from uuid import uuid4

from trysquare.agents.registry import AGENTS, refuse_unknown_agents
from trysquare.analysis.setups import set_up_warnings
from trysquare.errors import Refusal, suggest
from trysquare.events import caution, note
from trysquare.execution.context import JobContext
from trysquare.experiment.pins import pin
from trysquare.experiment.resolve import resolve
from trysquare.experiment.workload import dispatcher_for, make_workload
from trysquare.providers.scripted.server import BYTES_PER_TOKEN
from trysquare.render.figures import number
from trysquare.scenario.arm import (
    AGENT_FILES,
    CONTEXT,
    FOLLOW_UPS,
    GIVEN,
    PROMPT,
    SCRIPT,
    SCRIPTED,
    SKILLS,
    SUBAGENTS,
    SYSTEM,
    Arm,
    Blob,
)
from trysquare.scenario.load import Scenario
from trysquare.scenario.tables import at
from trysquare.text import count, first_few, one_line

_TIMEOUT = 300


@dataclass(frozen=True)
class FirstRequest:
    """What an agent first asks of its model, as the scripted provider receives it."""

    instructions: str
    """All its text but for the skills and the tools. The prompt is part of it."""
    skills: dict[str, str]
    tools: dict[str, str]
    """These two give what the model is told of each, by its name."""
    version: str = field(default="", compare=False)
    """That of the agent which sent it."""

    @property
    def size(self) -> int:
        """The length of all its text, in bytes."""
        text = "".join([self.instructions, *self.skills.values(), *self.tools.values()])
        return len(text.encode(errors="replace"))


@dataclass(frozen=True)
class FirstRequestJob:
    """Its arm must have the scripted provider, and a script that does nothing."""

    arm: str
    tries: ClassVar[int] = 3

    def run(self, context: JobContext) -> FirstRequest:
        arm, run = context.workload.arms[self.arm], uuid4().hex
        agent, heard = AGENTS[arm.settings.agent], context.agents.scripted().listen_to(run)
        with context.machine.job_scratch() as folder, context.etalons.starts[self.arm].tree(folder / "repo"):
            call = context.agents.call(arm, folder, run)
            finished = context.agents.run(call, agent.invoke(call), _TIMEOUT)
            if not heard:
                complaint = one_line(finished.complaint())
                raise Refusal(f'in "{arm.cell}", {arm.settings.agent} sent no request. {complaint}'.strip())
        secrets = context.etalons.secrets(self.arm)

        def clean(text: str) -> str:
            for installed in call.program.folders:  # Each version is installed in a folder of its own.
                if Path(installed).name == "node_modules":
                    text = text.replace(installed, "$AGENT")
            return secrets.mask_text(_without_folder(text, folder))

        # A request with no tool may come first, for a title or a summary.
        request = heard[0]
        for each in heard:
            if each.tools:
                request = each
                break
        tools = {}
        for name, description in request.descriptions.items():
            schema = json.dumps(request.tools[name], ensure_ascii=False)
            tools[name] = clean(f"{description}\n{schema}")
        return FirstRequest(*agent.wording.split(clean(request.instructions)), tools, call.program.version)

    def lost(self, worker: str) -> FirstRequest:
        raise Refusal(f'the worker {worker} was lost while it previewed "{self.arm}".')


def _without_folder(text: str, folder: Path) -> str:
    """Each call has a folder of its own, which agents also spell with dashes to name a project."""
    for path in dict.fromkeys(map(str, (folder.resolve(), folder))):
        text = text.replace(f"{path}/repo/", "").replace(f"{path}/repo", ".").replace(path, "$RUN")
        text = text.replace(re.sub("[^A-Za-z0-9]", "-", path), "$RUN")
    return text


_LINES_SHOWN = 12
_WIDTH = 100
_SETTINGS = ("agent", "provider", "model", "thinking")


def describe(arm: Arm, other: Arm, requests: Mapping[str, FirstRequest], whole: bool) -> Iterator[str]:
    """Says in a few lines how one cell's first request differs from another's.

    For the reference, `other` is the arm itself. `requests` are by cell, for those that were started.
    """
    before, after = requests.get(other.cell), requests.get(arm.cell)
    yield f"{arm.cell} (the reference)" if arm is other else f"{arm.cell}, against {other.cell}"
    settings = _settings(other, arm, before, after)
    if settings:
        yield _row("settings", settings)
    files = _changes(_files(other), _files(arm), whole)
    if files:
        yield _row("files", files)
    if after is None:
        yield _row(
            "not started", 'a command might call its real provider. Set provider = "scripted" to start it.'
        )
    elif arm is other or before is None:
        yield _row("size", _size(after))
        yield _row("instructions", count(len(_lines(after.instructions)), "line"))
        yield _row("skills", _few(list(after.skills), whole) or "none")
        yield _row("tools", _few(list(after.tools), whole) or "none")
    elif after == before:
        yield _row(
            "request", "the same. What loads later, such as a skill's body or a hook, does not show here."
        )
    else:
        change = number(_tokens(after) - _tokens(before), "count", signed=True)
        yield _row("size", f"{_size(after)} ({change})")
        yield from _offered("skills", before.skills, after.skills, whole)
        yield from _offered("tools", before.tools, after.tools, whole)
        yield from _instructions(before, after, whole)


def _row(label: str, text: str) -> str:
    return f"  {label:<14}{text}"


def _few(names: list[str], whole: bool) -> str:
    return first_few(names, len(names) if whole else 6)


def _tokens(request: FirstRequest) -> int:
    return request.size // BYTES_PER_TOKEN


def _size(request: FirstRequest) -> str:
    return f"about {number(_tokens(request), 'count')} tokens"


def _settings(before: Arm, after: Arm, old: FirstRequest | None, new: FirstRequest | None) -> str:
    changes = []
    for name in _SETTINGS:
        if before.parts[name] != after.parts[name]:
            changes.append(f"{name} {after.parts[name]}, not {before.parts[name]}")
    if old and new and old.version != new.version and before.settings.agent == after.settings.agent:
        changes.append(f"version {new.version}, not {old.version}")
    return ", ".join(changes)


def _files(arm: Arm) -> dict[str, str]:
    """Gives the digest of each file that the agent is given, by the name that the user knows."""
    digests = {}
    for name, blob in arm.files.items():
        if name.startswith((AGENT_FILES, GIVEN, SKILLS, SUBAGENTS, CONTEXT, SYSTEM, PROMPT, FOLLOW_UPS)):
            digests[name.removeprefix(AGENT_FILES).removeprefix(GIVEN)] = blob.digest
    return digests


def _changes(before: Mapping[str, str], after: Mapping[str, str], whole: bool) -> str:
    added = [name for name in after if name not in before]
    removed = [name for name in before if name not in after]
    changed = [name for name in after if name in before and before[name] != after[name]]
    parts = []
    for kind, names in (("added", added), ("removed", removed), ("changed", changed)):
        if names:
            parts.append(f"{kind} {_few(names, whole)}")
    return "; ".join(parts)


def _offered(label: str, before: Mapping[str, str], after: Mapping[str, str], whole: bool) -> Iterator[str]:
    """Names the skills or tools that differ. `whole` adds how the description of each has changed."""
    yield _row(label, _changes(before, after, whole) or "the same")
    if whole:
        for name in after:
            for line in _changed_lines(before.get(name, after[name]), after[name]):
                yield f"    {name}: {line[0]} {line[1:]}"


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.splitlines() if line.strip()]


def _changed_lines(before: str, after: str) -> list[str]:
    """The lines that were removed or added, each after its sign."""
    diff = list(difflib.unified_diff(_lines(before), _lines(after), n=0))
    return [line for line in diff[2:] if not line.startswith("@@")]  # The first two lines name files.


def _where_it_differs(line: str, changed: Iterable[str]) -> str:
    """Shortens a changed line. If a line of the other side starts the same way, it shows where they part."""
    text, shared = line[1:], 0
    for other in changed:
        if other[0] != line[0]:
            shared = max(shared, len(commonprefix([text, other[1:]])))  # noqa: RUF071 (these are no paths)
    if len(text) > _WIDTH and shared > _WIDTH // 2:
        text = f"...{text[shared - _WIDTH // 4 :]}"
    return one_line(text, _WIDTH)


def _instructions(before: FirstRequest, after: FirstRequest, whole: bool) -> Iterator[str]:
    changed = _changed_lines(before.instructions, after.instructions)
    if not changed:
        yield _row("instructions", "the same")
        return
    added = sum(line.startswith("+") for line in changed)
    yield _row("instructions", f"{count(added, 'line')} added, {len(changed) - added} removed")
    shown = changed if whole else changed[:_LINES_SHOWN]
    for line in shown:
        sign, text = line[0], line[1:]
        yield f"    {sign} {text if whole else _where_it_differs(line, changed)}"
    if len(shown) < len(changed):
        yield f"    and {count(len(changed) - len(shown), 'more line')}, which --full shows"


def preview(scenario: Scenario, task: str | None, whole: bool) -> None:
    """`whole` shows every changed line of the instructions, and not just the first few."""
    refuse_unknown_agents(scenario)
    scenario = resolve(_on_one_task(scenario, task), online=True)
    arms = {arm.cell: arm for arm in pin(scenario, [], online=True).values()}
    for arm in arms.values():
        with at(f'{scenario.path}: the cell "{arm.cell}"'):
            AGENTS[arm.settings.agent].check_arm(arm)
    requests = _first_requests(scenario, arms.values())
    task = scenario.arms[0].task
    on_task = f" on the task {task}" if task else ""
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
    arms = tuple(arm for arm in scenario.arms if arm.task == task)
    return replace(scenario, arms=arms)


def _first_requests(scenario: Scenario, declared: Iterable[Arm]) -> dict[str, FirstRequest]:
    """Starts each arm on a scripted model that ends the run at once, and gives the requests by cell."""
    arms = []
    for arm in declared:
        # Nothing makes a command of the user's heed the endpoint that it is given, rather than call its provider.
        if AGENTS[arm.settings.agent].session_format.self_reported and arm.settings.provider != SCRIPTED:
            continue
        scripted = arm.with_settings(provider=SCRIPTED, alias=None)
        arms.append(replace(scripted, files={**arm.files, SCRIPT: Blob(b"")}))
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
