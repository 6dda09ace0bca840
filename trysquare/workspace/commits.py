"""Goes once its last importer has moved."""

from trysquare.workspace.repository import changes_on

__all__ = ["changes_on"]
