"""What a matrix keeps of its tasks' solutions, of their checks, and of the required tests that a run failed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from trysquare.archive import layout
from trysquare.archive.files import as_record, read_json, read_record, to_json
from trysquare.archive.inputs import masked_input
from trysquare.archive.records import Record
from trysquare.archive.store import Store
from trysquare.errors import Refusal
from trysquare.masking import Secrets
from trysquare.scenario.task import Check, Task

_PATCH, _SOLUTION, _CHECK = "solution.patch", "solution.json", "check.json"
_CHECKS = TypeAdapter(Check)


class SolutionRecord(Record):
    """`solution.json`, beside the patch."""

    name: str
    commit: str | None = None


class FailedTest(Record):
    """A required test that a run did not pass."""

    test: str
    outcome: str
    """`failed`, `skipped` or `missing`."""
    shows_the_fix: bool
    message: str = ""


def keep_solutions(store: Store, tasks: Iterable[Task], secrets: Secrets) -> None:
    """A task whose patch or check is not at hand keeps the one that it has."""
    for task in tasks:
        folder, files = layout.task_folder(task.name), dict[str, bytes | None]()
        if task.solution is None:
            files |= {_PATCH: None, _SOLUTION: None}
        elif task.solution.patch:
            files[_PATCH] = masked_input(store, f"{folder}/{_PATCH}", task.solution.patch.data, secrets)
            files[_SOLUTION] = to_json(SolutionRecord(name=task.solution.name, commit=task.solution.commit))
        if task.check:
            files[_CHECK] = spell_check(task.check)
        store.write({f"{folder}/{name}": data for name, data in files.items()})


def solution_patch(matrix: Path, task: str | None) -> bytes | None:
    """From the etalon to the solution, tests included."""
    path = solution_path(matrix, task)
    return path.read_bytes() if path.is_file() else None


def solution_path(matrix: Path, task: str | None) -> Path:
    return matrix / layout.task_folder(task) / _PATCH


def solution_of(matrix: Path, task: str | None) -> SolutionRecord | None:
    with suppress(Refusal):
        return read_record(matrix / layout.task_folder(task) / _SOLUTION, SolutionRecord)
    return None


def check_of(matrix: Path, task: str | None) -> Check | None:
    return read_check(matrix / layout.task_folder(task) / _CHECK)


def read_check(path: Path) -> Check | None:
    """One that is damaged counts as absent, since it can be worked out again for free."""
    with suppress(Refusal, ValidationError):
        return _CHECKS.validate_python(read_json(path))
    return None


def spell_check(check: Check) -> bytes:
    return to_json(asdict(check))


def failed_tests(run: Path) -> list[FailedTest]:
    path = run / layout.FAILED_TESTS
    return [as_record(each, FailedTest, path) for each in read_json(path)] if path.is_file() else []


# MERGED The files that an archived patch names.


HEADER = re.compile(rb"^diff --git (.{0,8192})", re.MULTILINE)
_SAME_NAME = re.compile(rb'("?)a/(.+?)"? "?b/\2"?\r?')


def paths_in(patch: bytes) -> list[str]:
    return [path_in(header) for header in HEADER.findall(patch)]


def path_in(header: bytes) -> str:
    """From what follows `diff --git`. A rename keeps both of its names."""
    if not (same := _SAME_NAME.fullmatch(header)):
        return header.decode(errors="replace").removeprefix("a/").replace(" b/", " → ")
    is_quoted, name = same.groups()
    if is_quoted:  # Git spells odd bytes as C does.
        name = name.decode("unicode_escape", "replace").encode("latin-1", "replace")
    return name.decode(errors="replace")
