"""A made-up plug-in agent, in a package of its own."""

import sys
from importlib.metadata import version as installed_version
from pathlib import Path

from trysquare.agents.plugin import PluginAgent, Program

HERE = Path(__file__).parent


class Acme(PluginAgent):
    def locate(self, version):
        argv = (sys.executable, str(HERE / "main.py"))
        return Program(installed_version("acme-agent"), argv, folders=(str(HERE),))
