"""The names of a matrix, of its files and of its runs."""

import hashlib
import re
from collections.abc import Callable, Container
from pathlib import Path

from trysquare.scenario.load import Scenario
from trysquare.text import slug

LEDGER = "state.json"
MEASURES = "measures.json"
DESIGN = "inputs/design.json"
HYPOTHESIS = "inputs/hypothesis.md"
SCENARIO = "inputs/scenario.toml"
ARMS = "inputs/cells"
VALIDATORS = "inputs/validators"
FORM = "form.toml"
FORM_COPIES = "form"
PENDING = ".pending"
PUBLISHED = ("synthesis*.md", "synthesis*.html", "verdicts*.json", "runs.csv")

CONFIGURATION = "configuration.json"
PATCH = "diff.patch"
PROMPT = "prompt.txt"
RESPONSE = "response.txt"
SESSIONS = "session"
VALIDATION = "validation"


def matrix_path(output: Path, scenario: Scenario, repetitions: int | None = None) -> Path:
    return output / f"{_experiment(scenario)}_n{repetitions or scenario.protocol.repetitions}"


def matrices_of(output: Path, scenario: Scenario) -> dict[int, Path]:
    """The experiment's matrices by their number of repetitions, smallest first."""
    pattern = re.compile(re.escape(_experiment(scenario)) + r"_n(\d+)")
    named = ((pattern.fullmatch(path.name), path) for path in output.glob("*"))
    return dict(sorted((int(found[1]), path) for found, path in named if found and (path / LEDGER).exists()))


def smaller_than(output: Path, scenario: Scenario, repetitions: int | None = None) -> list[Path]:
    wanted = repetitions or scenario.protocol.repetitions
    return [path for size, path in matrices_of(output, scenario).items() if size < wanted]


def matrices_in(folder: Path) -> list[Path]:
    """The matrices directly under a folder, or the folder itself if it is one."""
    if (folder / LEDGER).exists():
        return [folder]
    return sorted({path.parent for name in (LEDGER, MEASURES) for path in folder.glob(f"*/{name}")})


def run_id(scenario: str, cell: str, task: str | None, repetition: int, taken: Container[str] = ()) -> str:
    """Stable, so that a resume finds its runs, and opaque, so that a form does not show their cell."""
    name = "/".join(str(part) for part in (scenario, cell, task, repetition) if part is not None).encode()
    candidates = (hashlib.blake2s(name, digest_size=size).hexdigest() for size in (4, 8, 16, 32))
    return next(candidate for candidate in candidates if candidate not in taken)


def arm_folder(cell: str, task: str | None, spell: Callable[[str], str] = slug) -> str:
    return f"{ARMS}/{spell(cell)}" + ("" if task is None else f"/@{spell(task)}")


def _experiment(scenario: Scenario) -> str:
    parts = (scenario.name, scenario.etalon, scenario.agent.provider, scenario.agent.model)
    return "_".join(re.sub(r"[/\\\s]", "-", part) for part in parts)
