"""A backend from outside the package. Like a container, it passes on only the variables that it is handed."""

from dataclasses import dataclass

from trysquare.sandbox.protocol import Network


@dataclass(frozen=True)
class Strict:
    network: Network
    name = "strict"
    hides_the_machine = False

    @classmethod
    def configured(cls, settings):
        return cls(Network.configured(settings))

    def hiding(self, folder):
        return self

    def showing(self, toolchain):
        return self

    def for_setup(self):
        return self

    def check(self):
        pass

    def inherit(self, env, scratch, needed=()):
        return dict(env)

    def run(self, argv, env, cwd, mounts, spawn, egress=None):
        variables = [f"{name}={value}" for name, value in env.items()]
        return spawn(["/usr/bin/env", "-i", "IN_SANDBOX=strict", *variables, *argv], env={}, cwd=cwd)

    def wrapper(self, egress=None):
        return None
