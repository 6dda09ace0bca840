"""Only experiment/conclude.py still imports this. It goes once that imports from `headline`."""

from trysquare.render.headline import reasons

__all__ = ["reasons"]
