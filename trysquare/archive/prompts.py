"""What a matrix keeps about a task's prompt: who wrote it, and what may make it unfair."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.files import read_record, to_json
from trysquare.archive.inputs import masked_input
from trysquare.archive.records import Record
from trysquare.archive.store import Store
from trysquare.errors import Refusal
from trysquare.masking import Secrets
from trysquare.scenario.task import Task


class PromptLabel(Record):
    """`prompt.json`, for a task that has either key."""

    prompt_from: str | None = None
    flags: tuple[str, ...] = ()


def keep_prompt_labels(store: Store, tasks: Iterable[Task], secrets: Secrets) -> None:
    for task in tasks:
        name = _name(task.name)
        label = to_json(PromptLabel(prompt_from=task.prompt_from, flags=task.flags))
        has_one = task.prompt_from or task.flags
        store.write({name: masked_input(store, name, label, secrets) if has_one else None})


def prompt_label_of(matrix: Path, task: str | None) -> PromptLabel | None:
    with suppress(Refusal):
        return read_record(matrix / _name(task), PromptLabel)
    return None


def _name(task: str | None) -> str:
    return f"{layout.task_folder(task)}/prompt.json"
