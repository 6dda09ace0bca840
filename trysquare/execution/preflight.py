"""The checks that a machine passes before anything is spent on it."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal
from trysquare.events import note
from trysquare.execution.attempt import read_call
from trysquare.execution.context import JobContext
from trysquare.execution.identity import mismatch, other_model
from trysquare.execution.outcome import outcome_of
from trysquare.execution.workload import Workload
from trysquare.scenario.arm import PROMPT, SKILLS, Arm, Blob
from trysquare.scenario.tables import at

_PATIENCE = 120
_TINY_PROMPT = Blob(b"Reply with the word ok, and use no tool.")
# A probe starts in an empty folder, so these settings cannot change its answer.
_ABOUT_THE_TREE = {"repo", "etalon", "commit", "own_context", "history", "agent_files", "without"}


@dataclass(frozen=True)
class PrepareJob:
    """A job that only needs its starting point, to learn whether that can be made."""

    arm: str
    tries: ClassVar[int] = 3

    def run(self, context: JobContext) -> None:
        pass

    def lost(self, worker: str) -> None:
        raise Refusal(f'the worker {worker} was lost while it prepared "{self.arm}".')


def check_isolation(context: JobContext) -> None:
    context.isolation.check()
    if not context.isolation.hides_the_machine:
        for agent in {arm.settings.agent for arm in _measured(context.workload) if arm.loads_context}:
            _refuse_context_above(context, agent)


def check_agents(context: JobContext) -> None:
    """Finds or installs each agent, and refuses a provider, model or level that it would not honour."""
    workload = context.workload
    callers = {f'agent, in the cell "{arm.cell}"': arm for arm in _measured(workload)}
    callers |= {f"validation, the {name}": arm for name, arm in workload.judges.items()}
    for agent in sorted({arm.settings.agent for arm in [*_measured(workload), *callers.values()]}):
        context.programs[agent] = AGENTS[agent].locate(workload.versions.get(agent))
    checked = set()
    for name, arm in callers.items():
        settings = arm.settings.model_dump_json(exclude=_ABOUT_THE_TREE)
        if settings not in checked:
            checked.add(settings)
            with at(name):
                _probe(context, _bare(arm))
                if workload.ping:
                    _ping(context, _bare(arm))


def _measured(workload: Workload) -> list[Arm]:
    return [arm for key, arm in workload.arms.items() if key in workload.measured]


def _refuse_context_above(context: JobContext, agent: str) -> None:
    """Agents read context files from every folder above their tree."""
    above = (folder / name for folder in context.scratch.parents for name in AGENTS[agent].context_files)
    if found := next(filter(os.path.isfile, above), None):
        raise Refusal(
            f"{found} is above the workdir, so the agent would read it in every cell that loads a context. "
            "Set defaults.workdir in the config to a folder with no such file above it."
        )


def _bare(arm: Arm) -> Arm:
    files = {name: blob for name, blob in arm.files.items() if not name.startswith(SKILLS)}
    return replace(arm, files=files | {PROMPT: _TINY_PROMPT})


def _probe(context: JobContext, arm: Arm) -> None:
    settings = arm.settings
    with context.job_scratch() as folder:
        call = context.call(arm, folder, "probe")
        call.tree.mkdir()
        model = AGENTS[settings.agent].probe(call, partial(context.start, call, timeout=_PATIENCE))
    if wrong := other_model(model, settings.model, settings.alias):
        raise Refusal(wrong)


def _ping(context: JobContext, arm: Arm) -> None:
    settings = arm.settings
    with context.job_scratch() as folder:
        call = context.call(arm, folder, "ping")
        call.tree.mkdir()
        invocation = AGENTS[settings.agent].invoke(call)
        finished = context.start(call, invocation, min(_PATIENCE, context.workload.timeout))
        _, transcript = read_call(call, finished)
        wrong = mismatch(transcript, settings.model, settings.alias, settings.thinking)
        if problem := wrong or outcome_of(finished, transcript).detail(context.secrets()):
            raise Refusal(f"the ping failed: {context.secrets().mask_message(problem)}")
    note(f"ping: {settings.provider}/{transcript.model or settings.model} answered.")
