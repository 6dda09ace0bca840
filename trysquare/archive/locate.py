"""Finding the scenario that a matrix was measured from."""

import json
import os
import shlex
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trysquare.archive import layout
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
        nearest = next(filter(Path.is_file, (folder / FILE_NAME for folder in path.parents)), None)
        if config is None or (nearest and nearest.resolve() == config.resolve()):
            return cls(path)
        return cls(path, config.resolve())

    @property
    def config_flag(self) -> list[str | Path]:
        return ["--config", self.config] if self.config else []


def origin_record(scenario: Scenario, matrix: Path) -> bytes | None:
    """The content of `inputs/origin.json`. A matrix whose files are in the usual places needs none."""
    origin, matrix = Origin.of(scenario), matrix.resolve()
    if origin.config is None and scenario.path.resolve().parent in _usual_folders(matrix):
        return None
    paths = {name: os.path.relpath(path, matrix) for name, path in vars(origin).items() if path}
    return (json.dumps(paths, indent=2) + "\n").encode()


def recorded_origin(matrix: Path) -> Origin | None:
    """It is advice only, so a record that is broken, or whose scenario has moved, counts as absent."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        record = json.loads((matrix / layout.ORIGIN).read_bytes())
        paths = {name: (matrix / path).resolve() for name, path in record.items()}
        origin = Origin(**{name: path for name, path in paths.items() if path.is_file()})
        if origin.scenario:
            return origin
    return None


def origin_of(matrix: Path) -> Origin:
    """It names no scenario if the matrix's own is nowhere to be found."""
    if recorded := recorded_origin(matrix):
        return recorded
    with suppress(Refusal):
        if scenario := scenario_if_found(matrix, None, None):
            return Origin.of(scenario)
    # A scenario that has a mistake today still has its name.
    for file in _nearby_files(matrix):
        if matrix.name.startswith(f"{file.stem}_"):
            return Origin(file)
    return _origin_in_a_stored_command(matrix) or Origin()


def scenario_of(path: Path, given: Path | None, config: Path | None) -> Scenario:
    if scenario := scenario_if_found(path, given, config):
        return scenario
    command = command_line("trysquare", "rebuild", path, "--scenario", "FILE")
    raise Refusal(f"Found no scenario that measures {path.resolve().name}. Name it: {command}")


def scenario_if_found(path: Path, given: Path | None, config: Path | None) -> Scenario | None:
    """The scenario that gives a matrix its name: the one given, or one where projects keep theirs.

    Refuses if the one given is another's, or if one that seems to be the matrix's own has a mistake.
    """
    if not layout.is_matrix(path):
        raise Refusal(f"{path} holds no matrix: it has neither {layout.LEDGER} nor runs.")
    path, problems = path.resolve(), []
    output = path.parent
    for file in [given] if given else _nearby_files(path):
        try:
            scenario = load_scenario(file, config)
        except Refusal as refusal:
            if given or (file.name != FILE_NAME and path.name.startswith(f"{file.stem}_")):
                problems.append(str(refusal))
            continue
        if layout.matrix_path(output, scenario, layout.size_of(path)) == path:
            return scenario
    if problems or given:
        raise Refusal(
            "\n".join(
                [*problems, f"Found no scenario that measures {path.name}. Name it with --scenario FILE."]
            )
        )
    return None


def _usual_folders(matrix: Path) -> list[Path]:
    output = matrix.parent
    return [output / "scenarios", output, output.parent / "scenarios", output.parent]


def _nearby_files(matrix: Path) -> list[Path]:
    folders = dict.fromkeys([*_usual_folders(matrix), Path.cwd()])
    files = [file for folder in folders for file in sorted(folder.glob("*.toml"))]
    # A scenario is usually named as its file is. Trying that one first spares loading all the others.
    return sorted(files, key=lambda file: not matrix.name.startswith(f"{file.stem}_"))


def _origin_in_a_stored_command(matrix: Path) -> Origin | None:
    """An unfinished matrix with no `origin.json` may hold the command that resumes it, as typed in a folder above."""
    with suppress(OSError, ValueError, TypeError, LookupError, AttributeError):
        words = shlex.split(json.loads((matrix / layout.TO_FINISH).read_bytes())["resume"])
        folders = [folder for folder in matrix.parents if (folder / words[2]).is_file()]
        folder = folders[0] if folders else matrix.parent.parent
        config = folder / words[words.index("--config") + 1] if "--config" in words else None
        return Origin(folder / words[2], config)
    return None
