"""What a run did, read from its folder in the archive."""

import os
import shlex
import tomllib
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from trysquare.agents.sessions import read_session
from trysquare.agents.transcript import ToolUse, Transcript
from trysquare.archive import layout
from trysquare.archive.matrix import Matrix
from trysquare.archive.runs import failed_tests, paths_in
from trysquare.assay.shell import is_interpreter, is_test_runner, programs_in, written_by
from trysquare.assay.tools import files_read, skills_used
from trysquare.errors import Refusal
from trysquare.text import one_line


class ActKind(Enum):
    """Each value words an act. Between equal differences, the earlier kind is named first."""

    SKILL = "used the skill {}"
    PROGRAM = "ran {}"
    TESTING = "ran the tests {}"
    CHANGE = "changed {}"
    READ = "read {}"
    TOOL = "called the tool {}"
    FAILED_TEST = "failed the test {}"


class Act(NamedTuple):
    kind: ActKind
    subject: str

    @property
    def label(self) -> str:
        return self.kind.value.format(one_line(self.subject, 200)).strip()

    @property
    def order(self) -> tuple[int, str]:
        return list(ActKind).index(self.kind), self.subject


@dataclass(frozen=True)
class Behaviour:
    """A kind is absent where the archive cannot tell, as for the programs of an agent that lists no calls."""

    subjects: dict[ActKind, frozenset[str]]

    @property
    def acts(self) -> set[Act]:
        return {Act(kind, subject) for kind, subjects in self.subjects.items() for subject in subjects}

    def did(self, act: Act) -> bool:
        return act.subject in self.subjects.get(act.kind, ())

    def tells(self, kind: ActKind) -> bool:
        return kind in self.subjects

    def without(self, other: "Behaviour") -> list[Act]:
        """What this run did, and the other is known not to have done."""
        alone = (act for act in self.acts if other.tells(act.kind) and not other.did(act))
        return sorted(alone, key=lambda act: act.order)


def read_behaviours(matrix: Matrix) -> dict[str, Behaviour]:
    """Of each valid run, by id."""
    test_programs = _declared_test_programs(matrix)
    return {row.id: _behaviour(matrix, row.id, test_programs) for row in matrix.valid}


def _behaviour(matrix: Matrix, run: str, test_programs: Collection[str]) -> Behaviour:
    folder = matrix.run_path(run)
    subjects: dict[ActKind, Collection[str]] = {}
    if (patch := folder / layout.PATCH).is_file():
        subjects[ActKind.CHANGE] = paths_in(patch.read_bytes())
    if (folder / layout.VALIDATION / "tests.json").is_file():
        subjects[ActKind.FAILED_TEST] = [failed.test for failed in failed_tests(folder)]
    if transcript := _kept_session(matrix, run):
        subjects |= _in_session(transcript, test_programs)
    return Behaviour({kind: frozenset(found) for kind, found in subjects.items()})


def _kept_session(matrix: Matrix, run: str) -> Transcript | None:
    """One that is absent or cannot be read tells nothing, which is not the same as doing nothing."""
    with suppress(Refusal):
        for session in matrix.sessions(run)[-1:]:
            return None if session.is_symlink() else read_session(session)
    return None


def _in_session(transcript: Transcript, test_programs: Collection[str]) -> dict[ActKind, Collection[str]]:
    skills = skills_used(transcript)
    found: dict[ActKind, Collection[str]] = {} if skills is None else {ActKind.SKILL: skills}
    if not transcript.lists_tools:
        return found
    uses = transcript.tool_uses
    read = _in_the_tree([path for use in uses for path in files_read(use)], transcript.cwd)
    return found | {
        ActKind.PROGRAM: [program for use in uses for program in programs_in(use.shell or "")],
        ActKind.TESTING: _testing(uses, transcript.cwd, test_programs),
        ActKind.READ: [path for path in read if not (skills and path.endswith("/SKILL.md"))],
        ActKind.TOOL: [use.name for use in uses],
    }


def _testing(uses: Sequence[ToolUse], cwd: str, test_programs: Collection[str]) -> list[str]:
    """A call that both edits and tests is taken to test last."""
    tested = tested_since_edit = False
    for use in uses:
        if _in_the_tree(_written(use), cwd):
            tested_since_edit = False
        if any(is_test_runner(each) or each in test_programs for each in programs_in(use.shell or "")):
            tested = tested_since_edit = True
    return [when for when, holds in (("", tested), ("after its last edit", tested_since_edit)) if holds]


def _written(use: ToolUse) -> Sequence[str]:
    if use.shell is not None:
        return written_by(use.shell)
    return () if use.failed else use.writes or ()


def _in_the_tree(paths: Sequence[str], cwd: str) -> list[str]:
    """From the tree's root. Other paths differ from run to run, and may name the machine."""
    root = cwd or "/tree"
    relative = (os.path.relpath(os.path.join(root, path), root) for path in paths if path)
    return [path for path in relative if not path.startswith(("../", "~", "$")) and path not in (".", "..")]


def _declared_test_programs(matrix: Matrix) -> set[str]:
    """What each `test_command` of the scenario ends on, such as `make check`."""
    last = (program for line in _test_commands(matrix) for program in list(programs_in(line))[-1:])
    return {program for program in last if not is_interpreter(program)}


def _test_commands(matrix: Matrix) -> Iterator[str]:
    """An archive may hold no scenario, and masking a secret may have broken one."""
    with suppress(OSError, ValueError):
        scenario = tomllib.loads((matrix.path / layout.SCENARIO).read_text("utf-8-sig"))
        for task in (scenario.get("task", {}), *scenario.get("tasks", {}).values()):
            command = task.get("test_command", "")
            yield command if isinstance(command, str) else shlex.join(command)
