"""`watch`: following a launch from another terminal."""

import os
import signal
import sys
from pathlib import Path

import click

from trysquare.cli import options
from trysquare.render.terminal import say


@click.command()
@click.argument("matrix", type=options.FOLDER)
def watch(matrix: Path) -> None:
    """Follow a measurement from another terminal.

    It shows the progress, the spend, the failures and what each agent last did, and no score. It takes no lock,
    and ends when the matrix is finished or nothing is measuring it.

    \b
    Example:
      trysquare watch experiments/rule_v1_openai_gpt-5_n10
    """
    from trysquare.experiment.watch.follow import follow
    from trysquare.render.watch import show

    try:
        show(follow(matrix))
    except KeyboardInterrupt:
        say("Stopped watching. Measuring is not affected.", error=True)
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # As with `| head`. Python would complain again when it flushes on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
