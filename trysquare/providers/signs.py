"""Signs of how a provider is serving an agent, which tell the provider's time from the agent's."""

import json
import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from email.utils import parsedate_to_datetime
from typing import Literal

_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|milli|h|m|s)", re.IGNORECASE)
_TRY_AGAIN = re.compile(r"(?:try again|retry) (?:in|after) ((?:[\d.]+ ?(?:ms|milli|h|m|s))+)", re.IGNORECASE)
_SECONDS_IN = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class Sign:
    """One step in the life of a request to a model.

    `open`: the request was just sent, or more of its reply came. `thinking`: the same, but the model may now
    work unseen. `answered`: the model has replied. `closed`: it ended some other way. `failed`: it met
    `error`, and is sent again in `wait` seconds.
    """

    kind: Literal["open", "thinking", "answered", "closed", "failed"]
    error: str = ""
    wait: float = 0

    def as_line(self) -> bytes:
        """The sign as a line of a journal, where the proxy or an extension writes what no agent prints."""
        return f"{json.dumps(asdict(self))}\n".encode()


def wait_asked(error: str, headers: Mapping[str, str] = {}) -> float:
    """The seconds that a provider asks for, in its headers or else in its words. Zero if it does not say."""
    for header, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            seconds = float(headers[header]) * unit
            if 0 <= seconds < math.inf:
                return seconds
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    said = _TRY_AGAIN.search(error)
    if not said:
        return 0
    return sum(float(number) * _SECONDS_IN[unit.lower()] for number, unit in _DURATION.findall(said[1]))
