"""What the core tells of its work. It prints nothing itself: a front listens, and decides what to show."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum

from trysquare.usage import Usage


class Event:
    """Something that happened. It may be emitted from any thread."""


@dataclass(frozen=True)
class Note(Event):
    text: str


@dataclass(frozen=True)
class Caution(Event):
    """Something that may mislead the user, and stops nothing."""

    text: str


@dataclass(frozen=True)
class Problem(Event):
    """Why some work failed."""

    text: str


@dataclass(frozen=True)
class WorkStarted(Event):
    steps: int


@dataclass(frozen=True)
class StepDone(Event):
    spent: Usage
    """All that the matrix has cost so far."""


@dataclass(frozen=True)
class WorkEnded(Event):
    pass


@dataclass(frozen=True)
class PassStarted(Event):
    runs: int
    at_once: int
    blind: bool


@dataclass(frozen=True)
class RunStarted(Event):
    run: str
    name: str


class Stage(StrEnum):
    AGENT = "with the agent"
    HELD_BACK = "held back by a rate limit"
    BACK_OFF = "waiting to try again"
    SCORING = "being scored"


@dataclass(frozen=True)
class RunAdvanced(Event):
    run: str
    stage: Stage
    attempt: int


@dataclass(frozen=True)
class AgentStarted(Event):
    """It is emitted where the agent runs, so a launcher hears none from a cluster."""

    run: str
    last_action: Callable[[], str]
    """One masked line, read from its session at the time of the call."""


@dataclass(frozen=True)
class RateLimited(Event):
    """An agent is waiting on a rate limit. From a cluster, a launcher learns it only once the attempt ends."""

    run: str


@dataclass(frozen=True)
class RunEnded(Event):
    """A run is no longer under way, whether or not it has a row."""

    run: str


Listener = Callable[[Event], None]
_listeners: list[Listener] = []


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Adds a listener for the time of the block. One that is added twice hears each event once."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


def emit(event: Event) -> None:
    for listener in dict.fromkeys(_listeners):
        listener(event)


def note(text: str) -> None:
    emit(Note(text))


def caution(text: str) -> None:
    emit(Caution(text))


@contextmanager
def progress(steps: int, wanted: bool = True) -> Iterator[None]:
    """Frames work that emits a `StepDone` for each step."""
    if wanted:
        emit(WorkStarted(steps))
    try:
        yield
    finally:
        emit(WorkEnded())
