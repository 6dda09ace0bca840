"""What a run did, read from its folder in the archive."""

import shlex
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import Transcript
from trysquare.analysis.checks import ran_one_of
from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Row
from trysquare.archive.runs import deleted_in, failed_tests, paths_in
from trysquare.assay.activity import Activity, is_outside
from trysquare.assay.programs import is_interpreter, program_of, runs_tests
from trysquare.assay.shell import programs_in
from trysquare.errors import Refusal
from trysquare.text import one_line

EARLY_ENDS = {
    "timeout": "timed out",
    "length": "was cut at the model's output limit",
    "overflow": "overflowed the model's context",
    "refusal": "ended on the model's refusal",
    "malformed": "ended on a malformed tool call",
    "limit": "reached a limit, such as max_turns",
    "provider_error": "ended on an error of the provider",
    "harness_error": "crashed or was stopped",
}
"""What a run did, by each value of `ended` but `finished`."""


class ActKind(Enum):
    """Each value words an act. Between equal differences, the earlier kind is named first."""

    ENDING = "{}"
    SKILL = "used the skill {}"
    NOT_FOUND = "tried {}, which was not found"
    PROGRAM = "ran {}"
    TESTING = "ran the tests"
    TESTING_LAST = "ran the tests after its last edit"
    CHANGE = "changed {}"
    READ = "read {}"
    TOOL = "called the tool {}"
    FAILED_TEST = "failed the test {}"


class Act(NamedTuple):
    """One thing that a run did, such as reading a certain file."""

    kind: ActKind
    subject: str

    @property
    def label(self) -> str:
        return self.kind.value.format(one_line(self.subject, 200))

    @property
    def order(self) -> tuple[int, str]:
        return list(ActKind).index(self.kind), self.subject


@dataclass(frozen=True)
class Behaviour:
    """All that one run did."""

    subjects: dict[ActKind, frozenset[str]]
    """A kind is absent where the archive cannot tell, as for the programs of an agent that lists no calls."""

    @property
    def acts(self) -> set[Act]:
        acts = set()
        for kind, subjects in self.subjects.items():
            for subject in subjects:
                acts.add(Act(kind, subject))
        return acts

    def did(self, act: Act) -> bool:
        return act.subject in self.subjects.get(act.kind, ())

    def tells(self, kind: ActKind) -> bool:
        return kind in self.subjects

    def without(self, other: "Behaviour") -> list[Act]:
        """What this run did, and the other is known not to have done."""
        alone = [act for act in self.acts - other.acts if other.tells(act.kind)]
        return sorted(alone, key=lambda act: act.order)


def read_behaviours(matrix: Matrix) -> dict[str, Behaviour]:
    """Reads the behaviour of each valid run, by id."""
    test_programs = _declared_test_programs(matrix)
    return {row.id: _behaviour(matrix, row, test_programs) for row in matrix.valid}


def _behaviour(matrix: Matrix, row: Row, test_programs: Collection[str]) -> Behaviour:
    folder = matrix.run_path(row.id)
    subjects: dict[ActKind, frozenset[str]] = {}
    if row.ended:
        subjects[ActKind.ENDING] = frozenset([EARLY_ENDS[row.ended]] if row.ended in EARLY_ENDS else [])
    patch = folder / layout.PATCH
    deleted = None
    if patch.is_file():
        diff = patch.read_bytes()
        subjects[ActKind.CHANGE], deleted = frozenset(paths_in(diff)), deleted_in(diff)
    if (folder / layout.VALIDATION / "tests.json").is_file():
        subjects[ActKind.FAILED_TEST] = frozenset(failed.test for failed in failed_tests(folder))
    transcript = _kept_session(matrix, row.id)
    if transcript:
        subjects |= _in_session(Activity(transcript, deleted=deleted), test_programs)
    return Behaviour(subjects)


def _kept_session(matrix: Matrix, run: str) -> Transcript | None:
    """A session that is absent or cannot be read tells nothing, which is not the same as doing nothing."""
    with suppress(Refusal):
        sessions = matrix.sessions(run)
        if sessions and not sessions[-1].is_symlink():
            return read_session(sessions[-1])
    return None


def _in_session(activity: Activity, test_programs: Collection[str]) -> dict[ActKind, frozenset[str]]:
    subjects = {}
    skills = activity.skills_used()
    if skills is not None:
        subjects[ActKind.SKILL] = frozenset(skills)
    if not activity.transcript.lists_tools:
        return subjects

    programs, not_found, tests = set(), set(), []
    for started in activity.commands():
        program = program_of(started.command)
        missing = activity.missing_program(started)
        if missing:
            not_found.add(missing)
        elif program and started.sure:
            programs.add(program)
        if program and runs_tests(started.command, test_programs):
            tests.append(started)
    for kind in (ActKind.TESTING, ActKind.TESTING_LAST):
        did = ran_one_of(activity, tests, after_last_edit=kind is ActKind.TESTING_LAST)
        if did is not None:  # A run that a check would leave unjudged is left out of the count.
            subjects[kind] = frozenset([""] if did else [])

    read = set()
    for file in activity.reads():
        # A path outside the tree differs from run to run, and may name the machine.
        is_in_tree = not (is_outside(file.name) or file.name.startswith("$"))
        is_told_as_skill = skills and file.name.endswith("/SKILL.md")
        if file.sure and is_in_tree and not is_told_as_skill:
            read.add(file.name)
    subjects[ActKind.PROGRAM] = frozenset(programs)
    subjects[ActKind.NOT_FOUND] = frozenset(not_found)
    subjects[ActKind.READ] = frozenset(read)
    subjects[ActKind.TOOL] = frozenset(use.name for use in activity.uses if use.started)
    return subjects


def _declared_test_programs(matrix: Matrix) -> set[str]:
    """What each `test_command` of the scenario ends on, such as `make check`."""
    found = set()
    for command in _test_commands(matrix):
        programs = list(programs_in(command))
        if programs and not is_interpreter(programs[-1]):
            found.add(programs[-1])
    return found


def _test_commands(matrix: Matrix) -> Iterator[str]:
    """An archive may hold no scenario, and masking a secret may have broken one."""
    with suppress(OSError, ValueError):
        scenario = tomllib.loads((matrix.path / layout.SCENARIO).read_text("utf-8-sig"))
        for task in (scenario.get("task", {}), *scenario.get("tasks", {}).values()):
            command = task.get("test_command", "")
            yield command if isinstance(command, str) else shlex.join(command)
