"""A home folder for one job, so that what it leaves there reaches no other job.

It keeps runs apart, and protects nothing: with no sandbox, the operator's home can still be named in full.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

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


def with_private_home(env: Mapping[str, str], home: Path, lent: Collection[str | Path]) -> dict[str, str]:
    """Makes `home`, and gives the environment that uses it. Paths `lent` from the real one are linked there."""
    real = Path.home()
    home.mkdir(exist_ok=True)
    names = {Path(name) for name in (*_LOGINS, *_TOOLCHAINS)}
    for root in (real, real.resolve()):
        names |= {Path(path).relative_to(root) for path in lent if root in Path(path).parents}
    names = {name for name in names if os.path.exists(real / name)}
    for name in names:
        if names.isdisjoint(name.parents) and not os.path.lexists(link := home / name):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(real / name)
    return {name: value for name, value in env.items() if not _LEADING_BACK.fullmatch(name)} | {
        "HOME": str(home)
    }


def named_under_home(configuration: Path) -> Iterator[Path]:
    """The paths that an agent's settings spell from `~`, as a command that prints a key does."""
    for file in (*configuration.glob("*.json"), *configuration.glob("*.toml")):
        for name in _UNDER_HOME.findall(file.read_text("utf-8", "replace")):
            yield Path(os.path.normpath(Path.home() / name))
