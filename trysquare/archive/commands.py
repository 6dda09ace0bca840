"""Finding the scenario that a matrix was measured from, and spelling the commands that lead to both.

A message often knows only the matrix's folder, and must still print a whole command.
"""

import json
import os
import shlex
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from trysquare.archive import layout
from trysquare.archive.records import Ledger
from trysquare.command_lines import command_line
from trysquare.errors import Refusal
from trysquare.scenario.config import FILE_NAME
from trysquare.scenario.load import Scenario, load_scenario


@dataclass(frozen=True)
class Origin:
    """The files that a command must name to work on a matrix."""

    scenario: Path | None = None
    config: Path | None = None
    """It is None for the nearest one above the scenario, which a command finds by itself."""

    @classmethod
    def of(cls, scenario: Scenario) -> "Origin":
        path, config = scenario.path.resolve(), scenario.config.path
        if config is None:
            return cls(path)
        folder = _folder_above(path, holding=FILE_NAME)
        if folder and (folder / FILE_NAME).resolve() == config.resolve():
            return cls(path)
        return cls(path, config.resolve())

    @property
    def config_flag(self) -> list[str | Path]:
        return ["--config", self.config] if self.config else []

    @property
    def flags(self) -> list[str | Path]:
        return ["--scenario", self.scenario or "SCENARIO", *self.config_flag]


def matrix_command(
    verb: Literal["run", "render", "form", "replay", "rebuild"],
    matrix: Path,
    *flags: str | Path,
    scenario: Scenario | None = None,
    size: int | None = None,
) -> str:
    """Spells `trysquare VERB` with all that leads it to this matrix, or to the same experiment at another `size`."""
    matrix = matrix.resolve()
    if verb == "rebuild":  # It finds a scenario that is in a usual place.
        recorded = recorded_origin(matrix)
        origin_flags = recorded.flags if recorded else []
        return command_line("trysquare", verb, matrix, *origin_flags, *flags)
    origin = Origin.of(scenario) if scenario else origin_of(matrix)
    if verb == "replay":
        return command_line("trysquare", verb, *flags, matrix, *origin.flags)
    target = [origin.scenario or "SCENARIO", "-o", matrix.parent, *origin.config_flag]
    size = size or layout.size_of(matrix)
    # A form keeps its command for days, in which the scenario's own size may change.
    goes_without_saying = verb != "form" and scenario and size == scenario.protocol.repetitions
    if size and not goes_without_saying:
        target += ["--repetitions", str(size)]
    return command_line("trysquare", verb, *target, *flags)


def timeout_flag(ledger: Ledger) -> list[str]:
    """A launch that keeps results is refused unless it repeats the timeout that they were given."""
    return ["--timeout", str(ledger.timeout)] if "timeout" in ledger.overrides else []


def overwrite_flags(arms: Iterable[str]) -> list[str]:
    flags = []
    for arm in arms:
        # As a word of its own, a name such as `-rule` would be read as an option.
        flags += [f"--overwrite={arm}"] if arm.startswith("-") else ["--overwrite", arm]
    return flags


def project_folder(matrix: Path) -> Path:
    """The folder where a person who reads about this matrix, on a page or in its form, types its commands."""
    matrix = matrix.resolve()
    recorded = recorded_origin(matrix)
    start = recorded.scenario if recorded and recorded.scenario else matrix
    return (
        _folder_above(start, holding="dodo.py")
        or _folder_above(start, holding=FILE_NAME)
        or matrix.parent.parent
    )


def origin_record(scenario: Scenario, matrix: Path) -> bytes | None:
    """The content of `inputs/origin.json`. A matrix whose files are in the usual places needs none."""
    origin, matrix = Origin.of(scenario), matrix.resolve()
    if origin.config is None and scenario.path.resolve().parent in _usual_folders(matrix):
        return None
    paths = {name: os.path.relpath(path, matrix) for name, path in vars(origin).items() if path}
    return (json.dumps(paths, indent=2) + "\n").encode()


def recorded_origin(matrix: Path) -> Origin | None:
    """Reads `inputs/origin.json`. It is advice only, so one that is broken or outdated counts as absent."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        existing = {}
        for name, relative in json.loads((matrix / layout.ORIGIN).read_bytes()).items():
            path = (matrix / relative).resolve()
            if path.is_file():
                existing[name] = path
        origin = Origin(**existing)
        if origin.scenario:
            return origin
    return None


def origin_of(matrix: Path) -> Origin:
    """The best guess at a matrix's files. It names no scenario if none is to be found."""
    recorded = recorded_origin(matrix)
    if recorded:
        return recorded
    with suppress(Refusal):
        scenario = scenario_if_found(matrix, None, None)
        if scenario:
            return Origin.of(scenario)
    # A scenario that has a mistake today still has its name.
    for file in _nearby_files(matrix):
        if _is_named_after(matrix, file):
            return Origin(file)
    return _origin_in_a_stored_command(matrix) or Origin()


def scenario_of(path: Path, given: Path | None, config: Path | None) -> Scenario:
    scenario = scenario_if_found(path, given, config)
    if scenario is None:
        command = command_line("trysquare", "rebuild", path, "--scenario", "FILE")
        raise Refusal(f"Found no scenario that measures {path.resolve().name}. Name it: {command}")
    return scenario


def scenario_if_found(path: Path, given: Path | None, config: Path | None) -> Scenario | None:
    """The scenario that gives a matrix its name: the one given, or one where projects keep theirs.

    Refuses if the one given is another's, or if one that seems to be the matrix's own has a mistake.
    """
    if not layout.is_matrix(path):
        raise Refusal(f"{path} holds no matrix: it has neither {layout.LEDGER} nor runs.")
    path = path.resolve()
    candidates = [given] if given else _nearby_files(path)
    problems = []
    for file in candidates:
        try:
            scenario = load_scenario(file, config)
        except Refusal as refusal:
            if given or (file.name != FILE_NAME and _is_named_after(path, file)):
                problems.append(str(refusal))
            continue
        if layout.matrix_path(path.parent, scenario, layout.size_of(path)) == path:
            return scenario
    if problems or given:
        problems.append(f"Found no scenario that measures {path.name}. Name it with --scenario FILE.")
        raise Refusal("\n".join(problems))
    return None


def _folder_above(start: Path, holding: str) -> Path | None:
    for folder in start.parents:
        if (folder / holding).is_file():
            return folder
    return None


def _usual_folders(matrix: Path) -> list[Path]:
    output = matrix.parent
    return [output / "scenarios", output, output.parent / "scenarios", output.parent]


def _is_named_after(matrix: Path, file: Path) -> bool:
    return matrix.name.startswith(f"{file.stem}_")


def _nearby_files(matrix: Path) -> list[Path]:
    files = []
    for folder in dict.fromkeys([*_usual_folders(matrix), Path.cwd()]):
        files += sorted(folder.glob("*.toml"))
    # A scenario is usually named as its file is. Trying that one first spares loading all the others.
    return sorted(files, key=lambda file: not _is_named_after(matrix, file))


def _origin_in_a_stored_command(matrix: Path) -> Origin | None:
    """An unfinished matrix with no `origin.json` may hold the command that resumes it, as typed in a folder above."""
    with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
        words = shlex.split(json.loads((matrix / layout.TO_FINISH).read_bytes())["resume"])
        scenario = words[2]
        folder = _folder_above(matrix, holding=scenario) or matrix.parent.parent
        config = folder / words[words.index("--config") + 1] if "--config" in words else None
        return Origin(folder / scenario, config)
    return None
