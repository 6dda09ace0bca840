"""Goes once its last importer has moved."""

from trysquare.archive.commands import Origin, recorded_origin, scenario_if_found, scenario_of

__all__ = ["Origin", "recorded_origin", "scenario_if_found", "scenario_of"]
