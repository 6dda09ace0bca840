"""The `none` backend: a command can do whatever the operator can."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from trysquare.isolation.home import Home, named_under_home
from trysquare.isolation.protocol import Access, CommandLine, Egress, Network
from trysquare.isolation.toolchain import Toolchain


@dataclass(frozen=True)
class NoIsolation:
    home: Home
    network: Network
    name = "none"
    hides_the_machine = False

    def hiding(self, folder: Path) -> Self:
        return self

    def showing(self, toolchain: Toolchain) -> Self:
        return replace(self, home=replace(self.home, lent=(*self.home.lent, *toolchain.shown)))

    def check(self) -> None:
        pass

    @contextmanager
    def confined(self, command: CommandLine, access: Access) -> Iterator[CommandLine]:
        key_files = named_under_home(access.scratch / "agent")
        yield replace(command, env=self.home.environment(command.env, access.scratch, key_files))

    def wrapper(self, egress: Egress | None = None) -> None:
        return None
