"""From a function that returns metrics to a script that the harness can run."""

from __future__ import annotations

import os
import sys

from trysquare.assay.metric import CannotJudge, Metric
from trysquare.assay.run import Assay

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import Any


class validator:
    """Wraps `fn(run: Assay) -> dict`. It stays callable, and `fn.cli()` is the script's entry."""

    def __init__(self, function: Callable[[Assay], Mapping[str, Any]]) -> None:
        self.__wrapped__ = function
        self.__name__, self.__doc__ = function.__name__, function.__doc__

    def __call__(self, run: Assay) -> Mapping[str, Any]:
        return self.__wrapped__(run)

    def cli(self, argv: Sequence[str] | None = None) -> int:
        """Scores the run of the `context.json` on the command line, and returns the exit status."""
        import json

        arguments = sys.argv[1:] if argv is None else argv
        if len(arguments) != 1:
            print(f"usage: {sys.argv[0]} CONTEXT.json", file=sys.stderr)
            return 2
        # A stray print() must not spoil the JSON on standard output.
        stdout, sys.stdout = sys.stdout, sys.stderr
        try:
            answers = self(Assay(arguments[0]))
        except CannotJudge as reason:
            print(f"cannot judge: {reason}", file=sys.stderr)
            return 1
        finally:
            sys.stdout = stdout
        metrics = {name: each if isinstance(each, Metric) else Metric(each) for name, each in answers.items()}
        output = {
            "metrics": {name: each.value for name, each in metrics.items() if each.judged},
            "reasons": {name: each.reason for name, each in metrics.items() if each.judged and each.reason},
            "unjudged": {name: each.reason for name, each in metrics.items() if not each.judged},
        }
        print(json.dumps(output, default=_plain))
        return 0


def _plain(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(
        f"a metric cannot be a {type(value).__name__}: return a boolean, number, text, list or set"
    )
