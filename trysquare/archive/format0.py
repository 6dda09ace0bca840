"""Goes once its last importer has moved."""

from trysquare.archive.formats import explains_excess, sessions_left_in, texts_in

__all__ = ["explains_excess", "sessions_left_in", "texts_in"]
