"""The names of a matrix, of its files and of its runs."""

import fnmatch
import glob
import hashlib
import os
import re
from collections.abc import Callable, Container
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from trysquare.text import slug

if TYPE_CHECKING:  # Importing it would make every `doit` command slow to start.
    from trysquare.scenario.load import Scenario

LEDGER = "state.json"
MEASURES = "measures.json"
DESIGN = "inputs/design.json"
HYPOTHESIS = "inputs/hypothesis.md"
SCENARIO = "inputs/scenario.toml"
ORIGIN = "inputs/origin.json"
ARMS = "inputs/cells"
ARM = "arm.json"
AGENT_FILES = "inputs/agent_files"
VALIDATORS = "inputs/validators"
TASKS = "inputs/tasks"
FORM = "form.toml"
FORM_COPIES = "form"
TO_FINISH = "to-finish.json"
PENDING = ".pending"
DONE = "done.json"
HELD = "held.json"
RUNS = "runs"
PUBLISHED = ("synthesis*.md", "synthesis*.html", "verdicts*.json", "runs.csv")

CONFIGURATION = "configuration.json"
PATCH = "diff.patch"
PROMPT = "prompt.txt"
RESPONSE = "response.txt"
PIECES = {"prompt": PROMPT, "response": RESPONSE, "diff": PATCH}
"""The files of a run that a form or a page can show, by their name in `pieces`."""
SESSIONS = "session"
A_SESSION = "[!.]*.jsonl"  # A copy made on macOS may put a `._name` beside each file.
VALIDATION = "validation"
FAILED_TESTS = "validation/tests/failed.json"
PLACES = "places.json"
"""In a checks validator's folder: the call, the message or the line that decided each check."""
ROW = "row.json"
OF_A_RESULT = (CONFIGURATION, PATCH, PROMPT, RESPONSE)


def files_at(commit: str) -> str:
    """Where a matrix lists the paths that an etalon tracks."""
    return f"inputs/etalons/{commit}.json"


def matrix_path(output: Path, scenario: "Scenario", repetitions: int | None = None) -> Path:
    size = repetitions or scenario.protocol.repetitions
    return output / f"{_name_in_use(output, scenario, size)}_n{size}"


def matrices_of(output: Path, scenario: "Scenario") -> dict[int, Path]:
    """The experiment's matrices by their number of repetitions, smallest first."""
    return {size: path for size, path in folders_of(output, scenario).items() if is_matrix(path)}


def folders_of(output: Path, scenario: "Scenario") -> dict[int, Path]:
    """The experiment's folders by size: its matrices, and those that a launch has only just made."""
    folders = {}
    for path in output.glob("*_n*/"):
        size = size_of(path)
        if size and path == matrix_path(output, scenario, size):
            folders[size] = path
    return dict(sorted(folders.items()))


def is_matrix(path: Path) -> bool:
    """True for a folder with a ledger or measures, or with runs if it has lost both."""
    if (path / LEDGER).exists() or (path / MEASURES).exists():
        return True
    return size_of(path) is not None and (any(path.glob(f"{RUNS}/*/*")) or any(path.glob(f"{PENDING}/*/*")))


def size_of(matrix: Path) -> int | None:
    """The number of repetitions that a folder's name gives."""
    found = re.search(r"_n(\d+)$", matrix.absolute().name)
    return int(found[1]) if found else None


def run_folders(matrix: Path) -> list[Path]:
    """The folders of runs that are on disk, in either layout."""
    folders = []
    for top in sorted(matrix.glob(f"{RUNS}/*/")):
        if _is_run(top):
            folders.append(top)
        else:
            folders += [folder for folder in sorted(top.glob("*/")) if _is_run(folder)]
    return folders


def _is_run(folder: Path) -> bool:
    return (folder / CONFIGURATION).is_file() or (folder / PATCH).is_file() or (folder / ROW).is_file()


def sessions_in(run: Path) -> list[Path]:
    folder = run / SESSIONS
    try:
        names = fnmatch.filter(os.listdir(folder), A_SESSION)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []
    return [folder / name for name in sorted(names)]


def smaller_than(output: Path, scenario: "Scenario", repetitions: int | None = None) -> list[Path]:
    wanted = repetitions or scenario.protocol.repetitions
    return [path for size, path in matrices_of(output, scenario).items() if size < wanted]


def matrices_in(folder: Path) -> list[Path]:
    """The matrices directly under a folder, or the folder itself if it is one."""
    return [folder] if is_matrix(folder) else sorted(filter(is_matrix, folder.glob("*/")))


def run_id(scenario: str, cell: str, task: str | None, repetition: int, taken: Container[str] = ()) -> str:
    """A run's id is stable, so that a resume finds it, and opaque, so that a form does not show its cell."""
    arm = cell if task is None else f"{cell}/{task}"
    name = f"{scenario}/{arm}/{repetition}".encode()
    for size in (4, 8, 16, 32):
        candidate = hashlib.blake2s(name, digest_size=size).hexdigest()
        if candidate not in taken:
            break
    return candidate


def stderr_of(session: str) -> str:
    return f"{SESSIONS}/{session.removesuffix('.jsonl')}.stderr"


def arm_folder(cell: str, task: str | None, spell: Callable[[str], str] = slug) -> str:
    return f"{ARMS}/{spell(cell)}" + ("" if task is None else f"/@{spell(task)}")


def task_folder(task: str | None) -> str:
    return f"{TASKS}/{slug(task or 'task')}"


def _experiment(scenario: "Scenario") -> str:
    parts = (scenario.name, scenario.etalon, scenario.agent.provider, scenario.agent.model)
    return "_".join(re.sub(r"[/\\\s]", "-", part) for part in parts)


def _name_in_use(output: Path, scenario: "Scenario", size: int) -> str:
    """Leaves out the signs that Windows forbids in a path, for which GitHub refuses a whole artifact.

    Earlier releases kept them. An experiment that was measured under such a name keeps it, at every size.
    """
    older = _experiment(scenario)
    portable = re.sub(r'[":<>|*?]', "-", older)
    if older == portable:
        return portable
    folders = [output, *_reused_by_an_older_workflow(output, scenario)]
    for folder, sizes, name in product(folders, (size, "[0-9]*"), (older, portable)):
        if any(map(is_matrix, folder.glob(f"{glob.escape(name)}_n{sizes}"))):
            return name
    return portable


def _reused_by_an_older_workflow(output: Path, scenario: "Scenario") -> list[Path]:
    """That gate workflow asks for the name in an empty folder, then looks for its paid runs under that name alone."""
    set_aside = output.parent.parent / "earlier"
    is_that_workflow = output.parts[-2:] == ("gate", "runs") and set_aside.is_dir()
    return [set_aside, scenario.path.parent] if is_that_workflow else []
