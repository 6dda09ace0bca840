"""The `none` backend: a command can do whatever the operator can."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from trysquare.sandbox.protocol import Egress, Mounts, Network, Result, Spawn
from trysquare.sandbox.toolchain import Toolchain
from trysquare.scenario.config import IsolationTable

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
class NoSandbox:
    """Runs commands as they are.

    With `private_home` each job has a home folder of its own, so that what it leaves there reaches no other job.
    That keeps runs apart, and protects nothing: the operator's home can still be named in full.
    """

    private_home: bool = False
    linked: tuple[str, ...] = ()
    """The operator's paths that a private home links to."""
    network: Network = field(default_factory=Network)
    name = "none"
    hides_the_machine = False

    @classmethod
    def configured(cls, settings: IsolationTable) -> Self:
        return cls(settings.home == "private", tuple(settings.bind), Network.configured(settings))

    def hiding(self, folder: Path) -> Self:
        return self

    def showing(self, toolchain: Toolchain) -> Self:
        return replace(self, linked=(*self.linked, *toolchain.shown))

    def for_setup(self) -> "NoSandbox":
        return NoSandbox()

    def check(self) -> None:
        pass

    def inherit(self, env: Mapping[str, str], scratch: Path, needed: Sequence[str] = ()) -> dict[str, str]:
        """If homes are private, this also makes one in `scratch`."""
        if not self.private_home:
            return dict(env)
        home = scratch / "home"
        home.mkdir(exist_ok=True)
        linked = [Path(path) for path in self.linked]
        _link_from_the_real_home(home, linked + _named_under_home(scratch / "agent"))
        kept = {name: value for name, value in env.items() if not _LEADING_BACK.fullmatch(name)}
        return kept | {"HOME": str(home)}

    def run(
        self,
        argv: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        mounts: Mounts,
        spawn: Spawn[Result],
        egress: Egress | None = None,
    ) -> Result:
        return spawn(argv, env=env, cwd=cwd)

    def wrapper(self, egress: Egress | None = None) -> None:
        return None


def _link_from_the_real_home(home: Path, paths: Sequence[Path]) -> None:
    real = Path.home()
    names = {Path(name) for name in (*_LOGINS, *_TOOLCHAINS)}
    for root in (real, real.resolve()):
        for path in paths:
            if root in path.parents:
                names.add(path.relative_to(root))
    present = {name for name in names if os.path.exists(real / name)}
    for name in present:
        link = home / name
        if present.isdisjoint(name.parents) and not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(real / name)


def _named_under_home(configuration: Path) -> list[Path]:
    """Returns the paths that an agent's settings spell from `~`, as a command that prints a key does."""
    paths = []
    for file in (*configuration.glob("*.json"), *configuration.glob("*.toml")):
        for name in _UNDER_HOME.findall(file.read_text("utf-8", "replace")):
            paths.append(Path(os.path.normpath(Path.home() / name)))
    return paths
