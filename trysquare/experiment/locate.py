"""Finding the scenario that a matrix was measured from."""

import shlex
from pathlib import Path

from trysquare.archive import layout
from trysquare.errors import Refusal
from trysquare.scenario.config import FILE_NAME
from trysquare.scenario.load import Scenario, load_scenario


def scenario_of(path: Path, given: Path | None, config: Path | None) -> Scenario:
    if scenario := scenario_if_found(path, given, config):
        return scenario
    command = f"trysquare rebuild {shlex.quote(str(path))} --scenario FILE"
    raise Refusal(f"Found no scenario that measures {path.resolve().name}. Name it: {command}")


def scenario_if_found(path: Path, given: Path | None, config: Path | None) -> Scenario | None:
    """The scenario that gives a matrix its name: the one given, or one where projects keep theirs.

    Refuses if the one given is another's, or if one that seems to be the matrix's own has a mistake.
    """
    if not layout.is_matrix(path):
        raise Refusal(f"{path} holds no matrix: it has neither {layout.LEDGER} nor runs.")
    path, problems = path.resolve(), []
    output = path.parent
    folders = (output / "scenarios", output, output.parent / "scenarios", output.parent, Path.cwd())
    nearby = (file.absolute() for folder in folders for file in sorted(folder.glob("*.toml")))
    for file in [given] if given else dict.fromkeys(nearby):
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
