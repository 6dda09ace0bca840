"""`doit bench`: each figure as a ratio to its baseline in the same run. Name parts to run only those."""

import importlib
import os
import re
import sys
import tempfile
from pathlib import Path

from trysquare.agents import install
from trysquare.agents.pi.agent import Pi

PARTS = (
    "runs",
    "rescoring",
    "workdir",
    "launcher",
    "sandbox",
    "start",
    "tables",
    "site",
    "mining",
    "library",
    "margin",
    "savings",
    "rules",
    "observing",
)
_FOR_INSTALLERS = re.compile("^PIP_|^UV_|CERT|CA_BUNDLE")


def main() -> None:
    Pi().locate(Pi.default_version)
    cache, path = install.cache(), f"{Path(sys.executable).parent}:/usr/bin:/bin"
    registries = {name: value for name, value in os.environ.items() if _FOR_INSTALLERS.search(name)}
    with tempfile.TemporaryDirectory() as home:
        os.environ.clear()
        os.environ.update(registries, HOME=home, PATH=path, LANG="C.UTF-8")
        install.cache().parent.mkdir(parents=True)
        install.cache().symlink_to(cache)
        print("| work | baseline | goal | measured |\n| --- | --- | --- | --- |")
        for part in sys.argv[1:] or PARTS:
            with tempfile.TemporaryDirectory() as folder:
                for figure in importlib.import_module(f"benchmarks.{part}").figures(Path(folder)):
                    print(f"| {' | '.join(figure)} |", flush=True)


main()
