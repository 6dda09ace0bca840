"""Measure whether a change to a coding agent's set-up really changes what it does."""

__version__ = "1.0.0"
__all__ = ["Claim", "Refusal", "Results", "Verdict", "load"]

# Every validator imports this module on its way to `assay`, so it loads nothing until asked.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from trysquare.api import Claim, Refusal, Results, Verdict, load
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'trysquare' has no attribute {name!r}")
        from trysquare import api

        return getattr(api, name)
