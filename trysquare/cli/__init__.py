"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import sys
from typing import Any

import click

from trysquare import __version__
from trysquare.cli import audit, measure, project, score
from trysquare.cli.options import definitions
from trysquare.render.terminal import status_of


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        sys.exit(status_of(lambda: super(_Commands, self).invoke(ctx)))


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="trysquare")
def main() -> None:
    """Measure whether a change to a coding agent's set-up really changes what it does.

    \b
    Example:
      trysquare init --demo demo && cd demo && trysquare doit run
    """


for _command in (
    project.init,
    project.doit,
    measure.mine,
    measure.validate,
    measure.preview,
    measure.run,
    measure.watch,
    score.render,
    score.replay,
    score.form,
    score.rebuild,
    audit.gate,
    audit.explain,
    audit.observe,
    audit.compare,
    audit.parity,
    audit.power,
    project.ci,
    project.site,
    project.export,
    project.schema,
):
    _command.epilog = definitions(_command)
    main.add_command(_command)
main.epilog = definitions(main)
