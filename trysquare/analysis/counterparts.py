"""Which cell each cell is drawn against, so that the two differ in one thing where that is possible."""

from trysquare.archive.matrix import Matrix
from trysquare.archive.records import Design
from trysquare.scenario.arm import AGENT_FILES, COMMAND, CONTEXT, SCRIPT, SKILLS

_OF_THE_MODEL = ("agent", "provider", "model", "version", COMMAND)
"""Parts of an arm that change together, as one choice of who does the work."""

_Parts = dict[tuple[str | None, str], str]
"""The parts of a cell's arms, by task and name."""


def counterparts(matrix: Matrix, design: Design) -> dict[str, str]:
    """For each cell but the reference, the cell to draw it against.

    That is the reference, unless the two differ in several things and another cell is one step nearer to it.
    Of several such cells, one with the same model is taken, so that a model's loss is never laid on a rule.
    """
    parts = _parts_by_cell(matrix)
    cut_from = {}
    for arm in matrix.arms.values():
        if arm.settings.without and arm.settings.without.cell in parts:
            cut_from[arm.cell] = arm.settings.without.cell

    def differences(one: str, other: str) -> set[str]:
        if one in design.grid and other in design.grid:
            return {axis for axis, _ in design.grid[one].items() ^ design.grid[other].items()}
        return _things_that_differ(parts[one], parts[other])

    distance = {cell: len(differences(cell, design.reference)) for cell in matrix.cells}
    found = {}
    for cell in matrix.cells:
        if cell == design.reference:
            continue
        same_model, other_model = [], []
        for other in matrix.cells:
            is_nearer = 0 < distance[other] < distance[cell]
            if not is_nearer or len(differences(cell, other)) != 1:
                continue
            if "model" in differences(cell, other) | _things_that_differ(parts[cell], parts[other]):
                other_model.append(other)
            else:
                same_model.append(other)
        best_first = [*same_model, *other_model, design.reference]
        found[cell] = cut_from.get(cell) or best_first[0]
    return found


def _parts_by_cell(matrix: Matrix) -> dict[str, _Parts]:
    """Gives the parts that are set. A script is left out, since it stands for the model and plays each cell."""
    parts: dict[str, _Parts] = {cell: {} for cell in matrix.cells}
    for arm in matrix.arms.values():
        for part, value in arm.parts.items():
            if value and part != SCRIPT and arm.cell in parts:
                parts[arm.cell][arm.task, part] = value
    return parts


def _things_that_differ(one: _Parts, other: _Parts) -> set[str]:
    """Compares two cells on the tasks that both have."""
    shared_tasks = {task for task, _ in one} & {task for task, _ in other}
    things = set()
    for (task, part), _ in one.items() ^ other.items():
        if task not in shared_tasks:
            continue
        if part in _OF_THE_MODEL:
            things.add("model")
        elif part in (CONTEXT, "context", "agent_files") or part.startswith(AGENT_FILES):
            things.add("agent files")
        elif part.startswith(SKILLS):
            things.add("/".join(part.split("/")[:2]))
        else:
            things.add(part.partition("/")[0])
    return things
