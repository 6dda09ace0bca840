"""What the scripted model does: steps chosen by seeded draws and by what the request really holds."""

import random
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from trysquare.scenario.arm import Blob
from trysquare.scenario.tables import TomlTable, parse_table

Chance = Annotated[float, Field(ge=0, le=1)]


class Step(TomlTable):
    bash: str | None = Field(None, description="Run this command through the agent's shell tool.")
    tool: str | None = Field(None, description="Call this tool.")
    arguments: dict[str, Any] = Field({}, description="The arguments of `tool`.")
    say: str | None = Field(
        None, description="Answer with this text. Alone, it ends the run, or brings the next follow-up."
    )
    fail: Annotated[int, Field(ge=400, le=599)] | None = Field(
        None, description="Answer with this HTTP error."
    )
    when: str = Field("", description="Only if the request holds this text.")
    unless: str | None = Field(None, description="Only if the request does not hold this text.")
    chance: Chance = Field(1.0, description="How likely the step is, when it applies.")

    @model_validator(mode="after")
    def _does_one_thing(self) -> Self:
        actions = sum(each is not None for each in (self.bash, self.tool, self.fail))
        if actions > 1 or (actions == 0 and self.say is None):
            raise ValueError("give a step one of `bash`, `tool`, `say` and `fail`")
        return self


@dataclass(frozen=True)
class ModelRequest:
    """A request to the model, in terms common to all protocols."""

    model: str
    instructions: str
    """What the model was given before its first reply, the tools left out, and any follow-ups."""
    descriptions: dict[str, str]
    """The description of each tool, by name."""
    replies: int
    tools: dict[str, Any]
    """The schema of each tool's arguments, by name."""
    wait: Step | None = None
    """The step that waits for the last command, if the agent came back while it was still running."""

    @cached_property
    def text(self) -> str:
        lines = [self.instructions]
        for name, description in self.descriptions.items():
            lines.append(f"{name}: {description}")
        return "\n".join(lines)

    @property
    def is_from_a_judge(self) -> bool:
        return list(self.tools) == ["verdict"]


class Script(TomlTable):
    seed: int = Field(0, description="Joins the run's id to seed its draws.")
    step: list[Step] = []

    def next_step(self, request: ModelRequest, run: str) -> Step:
        """The step that answers a request. The same run takes the same steps, so the server keeps no state."""
        if request.wait:
            return request.wait
        draws = random.Random(f"{self.seed}/{run}")
        taken = []
        for step in self.step:
            # Every step has its draw, so that one which does not apply leaves the others' as they are.
            is_drawn = draws.random() < step.chance
            if is_drawn and _applies(step, request):
                taken.append(step)
        if request.is_from_a_judge and not taken:
            metrics = request.tools["verdict"].get("required", [])
            verdict = {name: draws.random() < 0.5 for name in metrics}
            taken.append(Step(tool="verdict", arguments=verdict))
        return taken[request.replies] if request.replies < len(taken) else Step(say="Done.")


def _applies(step: Step, request: ModelRequest) -> bool:
    if (step.tool == "verdict") != request.is_from_a_judge:
        return False
    if step.unless is not None and step.unless in request.text:
        return False
    return step.when in request.text


def load_script(blob: Blob | None) -> Script:
    """With no file, a rehearsal that looks around and leaves one new file."""
    if blob is None:
        return Script(step=[Step(bash="ls"), Step(bash="echo 'A simulated change.' > REHEARSAL.md")])
    return parse_table(blob.data.decode(), blob.origin or "agent.script", Script)
