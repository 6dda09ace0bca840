"""The `none` backend: a command can do whatever the operator can."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from trysquare.sandbox.protocol import Access, CommandLine, Egress, Network
from trysquare.sandbox.toolchain import Toolchain

# MERGED A home folder for one job, so that what it leaves there reaches no other job.
# MERGED
# MERGED It keeps runs apart, and protects nothing: with no sandbox, the operator's home can still be named in full.


# Where cloud providers' logins are kept, and macOS's keychain.
_LOGINS = (".aws", ".azure", ".config/gcloud", "Library/Keychains")
# Where the programs on PATH look for the rest of themselves: version managers, and `pip install --user`.
_TOOLCHAINS = (
    *(".asdf", ".nvm", ".pyenv", ".rbenv", ".rustup", ".volta", ".tool-versions"),
    *(".config/mise", ".local/share/mise", ".local/lib", "Library/Python"),
)
# These would lead a program back to the operator's folders, or a shell to their start-up files.
_LEADING_BACK = re.compile(r"XDG_\w+_HOME|ZDOTDIR|BASH_ENV|ENV|HISTFILE")
_UNDER_HOME = re.compile(r"(?:~|\$HOME|\$\{HOME\})\\?\"?/([\w./@+-]+)")


@dataclass(frozen=True)
class Home:
    """`lent` are the operator's paths that a private home links to."""

    private: bool = False
    lent: tuple[str, ...] = ()

    def environment(self, env: Mapping[str, str], scratch: Path, lent: Iterable[Path] = ()) -> dict[str, str]:
        """If homes are private, makes one in `scratch`, and gives the environment that uses it."""
        if not self.private:
            return dict(env)
        home = scratch / "home"
        home.mkdir(exist_ok=True)
        _link_from_the_real_home(home, [*map(Path, self.lent), *lent])
        kept = {name: value for name, value in env.items() if not _LEADING_BACK.fullmatch(name)}
        return kept | {"HOME": str(home)}


def _link_from_the_real_home(home: Path, lent: Sequence[Path]) -> None:
    real = Path.home()
    names = {Path(name) for name in (*_LOGINS, *_TOOLCHAINS)}
    for root in (real, real.resolve()):
        names |= {path.relative_to(root) for path in lent if root in path.parents}
    present = {name for name in names if os.path.exists(real / name)}
    outermost = (name for name in present if present.isdisjoint(name.parents))
    for name in outermost:
        if not os.path.lexists(link := home / name):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(real / name)


def named_under_home(configuration: Path) -> Iterator[Path]:
    """The paths that an agent's settings spell from `~`, as a command that prints a key does."""
    for file in (*configuration.glob("*.json"), *configuration.glob("*.toml")):
        for name in _UNDER_HOME.findall(file.read_text("utf-8", "replace")):
            yield Path(os.path.normpath(Path.home() / name))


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
