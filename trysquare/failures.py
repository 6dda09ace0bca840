"""How both fronts, the command line and doit, turn an early end into a message and a status."""

import errno
from collections.abc import Callable

from trysquare.errors import Refusal, Stopped
from trysquare.events import listening
from trysquare.process.supervisor import on_signals
from trysquare.render.terminal import TERMINAL, say


def status_of(work: Callable[[], object]) -> int:
    """Does the work with the terminal listening. Gives 0, or 1 after a refusal, or 128 plus a stop's signal."""
    try:
        with listening(TERMINAL), on_signals(_stop):
            work()
    except Refusal as refusal:
        say(str(refusal), error=True)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " What was written is whole. Free some room, then resume." if full else ""
        say(f"{error.filename or 'trysquare'}: {error.strerror or error}.{advice}", error=True)
    except KeyboardInterrupt as stop:
        say("Stopped. Every run that finished is kept; a resume goes on from there.", error=True)
        return 128 + (stop.signal if isinstance(stop, Stopped) else 2)
    else:
        return 0
    return 1


def _stop(signal: int) -> None:
    raise Stopped(signal)
