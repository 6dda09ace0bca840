"""Expands a scenario's axes, presets, includes and variants into its ordered list of cells."""

import itertools
import math
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trysquare import limits
from trysquare.errors import Refusal, suggest
from trysquare.scenario.schema import Delta, Include, ScenarioFile
from trysquare.scenario.tables import at
from trysquare.text import slug

_NOT_SETTINGS = {"use", "harness", "description", "name"}


@dataclass(frozen=True)
class Cell:
    """A cell's settings once its presets are applied, and the TOML key that each was written at."""

    name: str
    delta: Delta
    origins: dict[str, str]
    choice: dict[str, str] = field(default_factory=dict)
    """Its value on each axis, if it is a cell of the grid."""


def expand(file: ScenarioFile) -> list[Cell]:
    """Returns the cells of the grid, then those of `axes.include`, then the variants."""
    cells = _grid(file)
    for number, entry in enumerate(file.axes.include, 1):
        cells.append(_included(file, f"axes.include[{number}]", entry))
    for name, delta in file.variants.items():
        cells.append(_with_presets(file, name, f"variants.{name}", delta))
    if not cells:
        raise Refusal("variants: no cell is declared. Add a [variants.<name>] table, or [axes].")
    if len(cells) > limits.CELLS:
        raise Refusal(f"{len(cells)} cells are over the limit of {limits.CELLS}.")
    refuse_shared_folders("cells", [cell.name for cell in cells])
    return cells


def refuse_shared_folders(what: str, names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        folder = slug(name).casefold()
        if folder in seen:
            raise Refusal(f'the {what} "{seen[folder]}" and "{name}" would share a folder. Rename one.')
        seen[folder] = name


def reference_name(file: ScenarioFile, names: Collection[str]) -> str:
    """Returns the name of the cell that `verdict.reference` points at."""
    reference = file.verdict.reference
    axes = file.axes.__pydantic_extra__
    with at("verdict.reference"):
        if isinstance(reference, dict):
            _check_choice(reference, axes)
            missing = [axis for axis in axes if axis not in reference]
            if missing:
                raise Refusal(f"give a value for every axis; {', '.join(missing)} has none.")
            reference = " / ".join(reference[axis] for axis in axes)
        # A name copied from a file name on macOS has its accents decomposed.
        cells = {unicodedata.normalize("NFC", name): name for name in names}
        cell = cells.get(unicodedata.normalize("NFC", reference))
        if not cell:
            raise Refusal(f'"{reference}" is not a cell. {suggest(reference, names)}')
    return cell


def _grid(file: ScenarioFile) -> list[Cell]:
    """Returns a cell for each combination of the axes' values that is not excluded."""
    _check_axes(file)
    axes = file.axes.__pydantic_extra__
    if not axes:
        return []
    settings_of: dict[tuple[str, str], Cell] = {}
    for axis, declared in axes.items():
        for value in declared:
            settings_of[axis, value] = _axis_value(file, axis, value)

    cells = []
    for values in itertools.product(*axes.values()):
        choice = dict(zip(axes, values, strict=True))
        if any(excluded.items() <= choice.items() for excluded in file.axes.exclude):
            continue
        parts, descriptions = [], []
        for axis, value in choice.items():
            part = settings_of[axis, value]
            parts.append(part)
            if part.delta.description:
                descriptions.append(part.delta.description)
        cell = _merge(" / ".join(values), "axes", parts, Delta(description="; ".join(descriptions)))
        cells.append(replace(cell, choice=choice))
    return cells


def _check_axes(file: ScenarioFile) -> None:
    axes = file.axes.__pydantic_extra__
    size = math.prod(map(len, axes.values()))
    if size > limits.GRID:
        raise Refusal(
            f"axes: a grid of {size} cells is over the limit of {limits.CELLS} "
            f"({limits.GRID} before `exclude`)."
        )
    for axis, deltas in file.values.items():
        for value in deltas:
            with at(f"values.{axis}.{value}"):
                _check_choice({axis: value}, axes)
    with at("axes.exclude"):
        for excluded in file.axes.exclude:
            if not excluded:
                raise Refusal("an empty table would drop every cell. Name an axis and a value.")
            _check_choice(excluded, axes)


def _check_choice(choice: dict[str, str], axes: dict[str, list[str]]) -> None:
    for axis, value in choice.items():
        if axis not in axes:
            raise Refusal(f'"{axis}" is not an axis. {suggest(axis, axes)}')
        if value not in axes[axis]:
            raise Refusal(f'"{value}" is not a value of the axis {axis}. {suggest(value, axes[axis])}')


def _axis_value(file: ScenarioFile, axis: str, value: str) -> Cell:
    """Returns the settings that one value of an axis stands for. Only the first value may have none."""
    if value in file.values.get(axis, {}):
        return _with_presets(file, value, f"values.{axis}.{value}", file.values[axis][value])
    if value in file.presets:
        return _with_presets(file, value, f"presets.{value}", file.presets[value], (value,))
    if value == file.axes.__pydantic_extra__[axis][0]:
        return Cell(value, Delta(), {})
    raise Refusal(
        f'axes.{axis}: "{value}" changes nothing. Give it a [values.{axis}.{value}] table, or name a preset.'
    )


def _included(file: ScenarioFile, key: str, entry: list[str] | Include) -> Cell:
    """Unless it has a name, the cell is named for its presets, in the order that the file declares them."""
    order = {name: position for position, name in enumerate(file.presets)}
    used = entry if isinstance(entry, list) else entry.use
    used = sorted(used, key=lambda name: order.get(name, -1))
    table = Include(use=used) if isinstance(entry, list) else entry
    name = table.name or "".join(f"+{preset}" for preset in used)
    if not name:
        raise Refusal(f"{key}: this cell has no name. Give it presets or a `name`.")
    return _with_presets(file, name, key, table)


def _with_presets(
    file: ScenarioFile, name: str, key: str, delta: Delta, inside: tuple[str, ...] = ()
) -> Cell:
    """Applies the presets that a table uses. `inside` are the presets that are being applied already."""
    parts = []
    for preset in delta.use:
        if preset not in file.presets:
            raise Refusal(f'{key}.use: "{preset}" is not a preset. {suggest(preset, file.presets)}')
        if preset in inside:
            raise Refusal(f'{key}.use: the preset "{preset}" uses itself. Break the circle.')
        parts.append(
            _with_presets(file, preset, f"presets.{preset}", file.presets[preset], (*inside, preset))
        )
    return _merge(name, key, parts, delta)


def _merge(name: str, key: str, parts: Sequence[Cell], own: Delta) -> Cell:
    """Merges parts into a cell. They must agree on each setting that it does not set itself, and `harness` adds up."""
    own_settings = own.model_fields_set - _NOT_SETTINGS
    values: dict[str, Any] = {}
    origins = {}
    for setting in own_settings:
        values[setting] = getattr(own, setting)
        origins[setting] = f"{key}.{setting}"

    bricks = []
    for part in parts:
        bricks += part.delta.harness
        for setting in sorted(part.origins.keys() - own_settings):
            value = getattr(part.delta, setting)
            if setting not in values:
                values[setting] = value
                origins[setting] = part.origins[setting]
            elif values[setting] != value:
                raise Refusal(
                    f'{origins[setting]} and {part.origins[setting]} disagree in the cell "{name}". '
                    f"Set {setting} in the cell itself, or exclude it."
                )
    harness = list(dict.fromkeys(bricks + own.harness))
    return Cell(name, Delta.model_construct(**values, harness=harness, description=own.description), origins)
