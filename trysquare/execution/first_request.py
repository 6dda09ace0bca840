"""What an agent first asks of its model, heard for free by the scripted provider."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar
from uuid import uuid4

from trysquare.agents.registry import AGENTS
from trysquare.errors import Refusal
from trysquare.execution.context import JobContext
from trysquare.text import one_line

_PATIENCE = 300


@dataclass(frozen=True)
class FirstRequest:
    instructions: str
    """All its text but for the skills and the tools. The prompt is part of it."""
    skills: dict[str, str]
    tools: dict[str, str]
    """These two give what the model is told of each, by its name."""

    @property
    def size(self) -> int:
        """In bytes."""
        return sum(
            len(text.encode(errors="replace"))
            for text in (self.instructions, *self.skills.values(), *self.tools.values())
        )


@dataclass(frozen=True)
class FirstRequestJob:
    """Its arm must have the scripted provider, and a script that does nothing."""

    arm: str
    tries: ClassVar[int] = 3

    def run(self, context: JobContext) -> FirstRequest:
        arm, run = context.workload.arms[self.arm], uuid4().hex
        agent, heard = AGENTS[arm.settings.agent], context.scripted().listen_to(run)
        with context.job_scratch() as folder, context.starts[self.arm].tree(folder / "repo"):
            call = context.call(arm, folder, run)
            finished = context.start(call, agent.invoke(call), _PATIENCE)
            if not heard:
                complaint = one_line(finished.complaint())
                raise Refusal(f'in "{arm.cell}", {arm.settings.agent} sent no request. {complaint}'.strip())
        secrets = context.secrets(self.arm)

        def clean(text: str) -> str:
            return secrets.mask_text(_without_folder(text, folder))

        # A request with no tool may come first, for a title or a summary.
        request = next((each for each in heard if each.tools), heard[0])
        tools = {
            name: clean(f"{description}\n{json.dumps(request.tools[name], ensure_ascii=False)}")
            for name, description in request.descriptions.items()
        }
        return FirstRequest(*agent.wording.split(clean(request.instructions)), tools)

    def lost(self, worker: str) -> FirstRequest:
        raise Refusal(f'the worker {worker} was lost while it previewed "{self.arm}".')


def _without_folder(text: str, folder: Path) -> str:
    """Each call has a folder of its own, which agents also spell with dashes to name a project."""
    for path in dict.fromkeys(map(str, (folder.resolve(), folder))):
        text = text.replace(f"{path}/repo/", "").replace(f"{path}/repo", ".").replace(path, "$RUN")
        text = text.replace(re.sub("[^A-Za-z0-9]", "-", path), "$RUN")
    return text
