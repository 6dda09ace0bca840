"""From axes, presets, includes and variants to the ordered list of cells."""

import itertools
import math
import unicodedata
from collections.abc import Collection, Iterator, Sequence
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
    cells = [
        *_grid(file),
        *(_included(file, number, entry) for number, entry in enumerate(file.axes.include, 1)),
        *(_flatten(file, name, f"variants.{name}", delta) for name, delta in file.variants.items()),
    ]
    if not cells:
        raise Refusal("variants: no cell is declared. Add a [variants.<name>] table, or [axes].")
    if len(cells) > limits.CELLS:
        raise Refusal(f"{len(cells)} cells are over the limit of {limits.CELLS}.")
    refuse_shared_folders("cells", [cell.name for cell in cells])
    return cells


def refuse_shared_folders(what: str, names: Sequence[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (folder := slug(name).casefold()) in seen:
            raise Refusal(f'the {what} "{seen[folder]}" and "{name}" would share a folder. Rename one.')
        seen[folder] = name


def reference_name(file: ScenarioFile, names: Collection[str]) -> str:
    reference, axes = file.verdict.reference, file.axes.__pydantic_extra__
    with at("verdict.reference"):
        if isinstance(reference, dict):
            _check_choice(reference, axes)
            if missing := [axis for axis in axes if axis not in reference]:
                raise Refusal(f"give a value for every axis; {', '.join(missing)} has none.")
            reference = " / ".join(reference[axis] for axis in axes)
        # A name copied from a file name on macOS has its accents decomposed.
        cells = {unicodedata.normalize("NFC", name): name for name in names}
        if not (cell := cells.get(unicodedata.normalize("NFC", reference))):
            raise Refusal(f'"{reference}" is not a cell. {suggest(reference, names)}')
    return cell


def _grid(file: ScenarioFile) -> Iterator[Cell]:
    axes = file.axes.__pydantic_extra__
    if (size := math.prod(map(len, axes.values()))) > limits.GRID:
        raise Refusal(
            f"axes: a grid of {size} cells is over the limit of {limits.CELLS} "
            f"({limits.GRID} before `exclude`)."
        )
    for axis, deltas in file.values.items():
        for value in deltas:
            with at(f"values.{axis}.{value}"):
                _check_choice({axis: value}, axes)
    with at("axes.exclude"):
        for dropped in file.axes.exclude:
            if not dropped:
                raise Refusal("an empty table would drop every cell. Name an axis and a value.")
            _check_choice(dropped, axes)
    layers = {(axis, value): _axis_value(file, axis, value) for axis in axes for value in axes[axis]}
    for values in itertools.product(*axes.values()) if axes else ():
        choice = dict(zip(axes, values, strict=True))
        if not any(dropped.items() <= choice.items() for dropped in file.axes.exclude):
            parts = [layers[pair] for pair in choice.items()]
            description = "; ".join(part.delta.description for part in parts if part.delta.description)
            cell = _merge(" / ".join(values), "axes", parts, Delta(description=description))
            yield replace(cell, choice=choice)


def _check_choice(choice: dict[str, str], axes: dict[str, list[str]]) -> None:
    for axis, value in choice.items():
        if axis not in axes:
            raise Refusal(f'"{axis}" is not an axis. {suggest(axis, axes)}')
        if value not in axes[axis]:
            raise Refusal(f'"{value}" is not a value of the axis {axis}. {suggest(value, axes[axis])}')


def _axis_value(file: ScenarioFile, axis: str, value: str) -> Cell:
    if value in file.values.get(axis, {}):
        return _flatten(file, value, f"values.{axis}.{value}", file.values[axis][value])
    if value in file.presets:
        return _flatten(file, value, f"presets.{value}", file.presets[value], (value,))
    if value == file.axes.__pydantic_extra__[axis][0]:
        return Cell(value, Delta(), {})
    raise Refusal(
        f'axes.{axis}: "{value}" changes nothing. Give it a [values.{axis}.{value}] table, or name a preset.'
    )


def _included(file: ScenarioFile, number: int, entry: list[str] | Include) -> Cell:
    key = f"axes.include[{number}]"
    order = {name: position for position, name in enumerate(file.presets)}
    used = sorted(entry if isinstance(entry, list) else entry.use, key=lambda name: order.get(name, -1))
    table = Include(use=used) if isinstance(entry, list) else entry
    name = table.name or "".join(f"+{preset}" for preset in used)
    if not name:
        raise Refusal(f"{key}: this cell has no name. Give it presets or a `name`.")
    return _flatten(file, name, key, table)


def _flatten(file: ScenarioFile, name: str, key: str, delta: Delta, inside: tuple[str, ...] = ()) -> Cell:
    parts = []
    for preset in delta.use:
        if preset not in file.presets:
            raise Refusal(f'{key}.use: "{preset}" is not a preset. {suggest(preset, file.presets)}')
        if preset in inside:
            raise Refusal(f'{key}.use: the preset "{preset}" uses itself. Break the circle.')
        parts.append(_flatten(file, preset, f"presets.{preset}", file.presets[preset], (*inside, preset)))
    return _merge(name, key, parts, delta)


def _merge(name: str, key: str, parts: Sequence[Cell], own: Delta) -> Cell:
    settled = own.model_fields_set - _NOT_SETTINGS
    values: dict[str, Any] = {setting: getattr(own, setting) for setting in settled}
    origins = {setting: f"{key}.{setting}" for setting in settled}
    for part in parts:
        for setting in sorted(part.origins.keys() - settled):
            value = getattr(part.delta, setting)
            if values.setdefault(setting, value) != value:
                raise Refusal(
                    f'{origins[setting]} and {part.origins[setting]} disagree in the cell "{name}". '
                    f"Set {setting} in the cell itself, or exclude it."
                )
            origins.setdefault(setting, part.origins[setting])
    bricks = dict.fromkeys(brick for delta in (*(p.delta for p in parts), own) for brick in delta.harness)
    return Cell(
        name, Delta.model_construct(**values, harness=[*bricks], description=own.description), origins
    )
