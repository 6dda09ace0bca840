"""Goes once its last importer has moved."""

from trysquare.archive.matrix import read_agent_files

__all__ = ["read_agent_files"]
