"""What `toolchain = "path"` gives a run: the programs on the operator's PATH, and their installations.

A folder is never shown just because it is near a program. Of an installation, only the parts that programs
are made of are shown, since the rest is where package managers keep their logins and caches.
"""

import os
import re
import sys
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/etc/alternatives")
"""Every sandbox shows these."""
_SYSTEM_PREFIXES = tuple(f"{folder}/" for folder in SYSTEM_FOLDERS)

_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "libexec", "condabin")
_USUAL_PARTS = (*_PROGRAM_FOLDERS, "lib", "lib32", "lib64", "include", "share", "pyvenv.cfg", "node_modules")
_PARTS_BY_SIGN = {
    "conda-meta": ("conda-meta", "ssl", "*-linux-gnu"),
    "package.json": ("package.json", "dist"),
    "release": ("release", "conf", "jmods"),  # Java
    "boot": ("boot", "conf/logging", "conf/*.properties"),  # Maven keeps logins in conf/settings.xml.
    "Cellar": ("Cellar", "Homebrew", "opt"),
    "pkg/tool": ("*",),  # Go compiles its library from source.
    "host/fxr": ("host", "packs", "sdk*", "shared", "templates"),  # .NET
    "shims": ("versions", "version", "installs", "plugins", "*env.d"),
}
"""The other parts of an installation, by a path that tells its kind."""
_LOGIN_FILE = re.compile(
    r"\.?(npmrc|yarnrc(\.yml)?|pypirc|condarc|mambarc|netrc|gemrc|git-credentials|bunfig\.toml)"
    r"|pip\.(conf|ini)|uv(-receipt)?\.toml|(\.?credentials|auth)(\.toml|\.json)?|\.env(\..+)?|\.envrc"
)
_SYSTEM_ADDITIONS = ("/usr/etc", "/usr/local/etc", "/usr/local/lib", "/usr/lib/node_modules")
"""Where `npm` and `pip` write when they are the system's own."""
_PNPM_CACHE = "pnpm/store/v*/files"
_PACKAGES = re.compile(r"/node_modules(/@[^/]+)?$")
_SEARCH_DEPTH = 5  # As far as installs/node/22/lib/node_modules/npm/npmrc.
_PYTHON_LIBRARY = re.compile(r"python\d\.\d+t?")
_LIBRARY_CODE = re.compile(r"python\d\.\d+t?|include|share|src|pkg|test|rustlib|files|\.git")
_SCRIPT_HEAD = 4096
_PATH_IN_A_SCRIPT = re.compile(r"""(?:(?<=#!)|(?<=[\s"'=]))(~|\$HOME|\$\{HOME\}|)"?(/[\w./@+-]+)""")


@dataclass(frozen=True)
class _Store:
    """A folder away from PATH in which a program keeps the versions that it starts."""

    programs: tuple[str, ...]
    variable: str
    default: str
    parts: tuple[str, ...] = (".",)


_STORES = (
    _Store(("rustup",), "RUSTUP_HOME", "~/.rustup", ("toolchains", "settings.toml")),
    _Store(("uv",), "UV_PYTHON_INSTALL_DIR", "$XDG_DATA_HOME/uv/python"),
    _Store(("corepack",), "COREPACK_HOME", "$XDG_CACHE_HOME/node/corepack"),
    _Store(("pnpm",), "PNPM_HOME", "$XDG_DATA_HOME/pnpm", (".tools",)),
    _Store(("mise",), "MISE_DATA_DIR", "$XDG_DATA_HOME/mise", ("installs", "plugins", "shims")),
    _Store(("asdf",), "ASDF_DATA_DIR", "~/.asdf", ("installs", "plugins", "shims")),
    _Store(("volta",), "VOLTA_HOME", "~/.volta", ("bin", "tools", "layout.v3", "layout.v4")),
)
_USUAL_FOLDERS = {
    "$XDG_DATA_HOME": "~/.local/share",
    "$XDG_CACHE_HOME": "~/.cache",
    "$XDG_CONFIG_HOME": "~/.config",
}
_GENERAL_FOLDERS = (".local", ".local/share", ".config", ".cache", "Desktop", "Documents", "Downloads")
"""These folders of the home hold much besides programs."""
_CHOICES = (
    *("PYENV_ROOT", "PYENV_VERSION", "RBENV_ROOT", "RBENV_VERSION", "NODENV_ROOT", "NODENV_VERSION"),
    *("RUSTUP_TOOLCHAIN", "GOROOT", "JAVA_HOME", "LD_LIBRARY_PATH"),
)
"""The variables by which a program on PATH finds the rest of itself, or chooses its version."""


@dataclass(frozen=True)
class Toolchain:
    """The programs that runs get. The default, for a config with no `toolchain`, adds and removes nothing."""

    shown: Sequence[str] = ()
    """The folders and files that a sandbox shows, read-only."""
    hidden: Sequence[str] = ()
    """What lies among those and stays out of sight: registries' logins and caches, and clones of the project."""
    strays: Sequence[str] = ()
    """What lies beside the programs in a folder such as `~/bin`. It is hidden unless it is asked for."""
    python_packages: Sequence[str] = ()
    node_packages: Sequence[str] = ()
    """The folders among those in which packages are installed."""
    left_out: Sequence[str] = ()
    """The entries of the operator's PATH that a run does not get."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """These lead programs to their installations from another home folder."""

    def environment(self, env: Mapping[str, str], first: Iterable[Path] = ()) -> dict[str, str]:
        """Returns the variables of a command that has these programs, and the folders `first` ahead of them."""
        result = {**env, **self.variables}
        entries = env.get("PATH", os.defpath).split(os.pathsep)
        wanted = [str(folder) for folder in first]
        wanted += [entry for entry in entries if entry not in self.left_out]
        if wanted != entries:
            result["PATH"] = os.pathsep.join(wanted)
        if os.path.join(env.get("VIRTUAL_ENV", ""), "bin") in self.left_out:
            result.pop("VIRTUAL_ENV", None)
        return result


def find_toolchain(env: Mapping[str, str], is_project: Callable[[Path], bool]) -> Toolchain:
    """Surveys the PATH of `env`. `is_project` tells whether a real path lies in a copy of the project."""
    survey = _Survey(Path(env.get("HOME") or Path.home()), is_project)
    left_out = []
    for entry in env.get("PATH", os.defpath).split(os.pathsep):
        if not os.path.isabs(entry):  # It is looked up in the run's own tree.
            continue
        folder = Path(os.path.normpath(entry))
        if is_own_environment(folder) or is_project(_real(folder)):
            left_out.append(entry)
        else:
            survey.add_path_entry(folder)

    variables = _add_stores(survey, env)

    shown = _outermost(survey.shown | survey.program_folders)
    hidden, folders = _logins_and_folders([*shown, *_SYSTEM_ADDITIONS])
    for folder in map(Path, folders):
        if folder.name == ".git" and is_project(_real(folder.parent)):
            hidden.append(str(_real(folder.parent)))
        elif folder.match(_PNPM_CACHE):
            hidden.append(str(_real(folder)))
    python_packages, node_packages = [], []
    for name in folders:
        if _PYTHON_LIBRARY.fullmatch(os.path.basename(name)):
            python_packages += [f"{name}/site-packages", f"{name}/dist-packages"]
        elif name.endswith("/node_modules"):
            node_packages.append(name)
    return Toolchain(
        shown=shown,
        hidden=hidden,
        strays=survey.strays(),
        python_packages=python_packages,
        node_packages=node_packages,
        left_out=left_out,
        variables=variables,
    )


def _add_stores(survey: "_Survey", env: Mapping[str, str]) -> dict[str, str]:
    """Adds what the programs keep away from PATH, and gives the variables that lead them to it."""
    for name in ("JAVA_HOME", "GOROOT"):
        if os.path.isabs(env.get(name, "")):
            survey.add_path_entry(Path(env[name], "bin"))

    variables = {name: env[name] for name in _CHOICES if name in env}
    for store in _STORES:
        if survey.names.intersection(store.programs):
            root = Path(env.get(store.variable) or survey.expand(store.default, env))
            variables[store.variable] = str(root)
            # Shown even if it is not there yet: `setup` may be the first to install a version.
            for part in store.parts:
                survey.show(root / part)
    survey.show(survey.home / ".tool-versions")
    mise_settings = survey.expand("$XDG_CONFIG_HOME/mise/config.toml", env)
    if "mise" in survey.names and _only_chooses_versions(mise_settings):
        survey.show(mise_settings)
        variables["MISE_GLOBAL_CONFIG_FILE"] = str(mise_settings)
    return variables


def is_own_environment(folder: Path) -> bool:
    """True if it holds the programs of trysquare's virtual environment. A machine's own Python is not one."""
    return sys.prefix != sys.base_prefix and _real(folder) == _real(Path(sys.prefix, "bin"))


class _Survey:
    """Collects what must be shown for some programs to start."""

    def __init__(self, home: Path, is_project: Callable[[Path], bool]) -> None:
        self.home = home
        self.is_project = is_project
        self.shown: set[Path] = set()
        self.program_folders: set[Path] = set()
        """These are shown for their programs alone, unless they lie in something that is shown whole."""
        self.names: set[str] = set()
        """Those of the programs, and of the programs that they lead to."""
        self._real_home = _real(home)
        self._visited: set[Path] = set()
        self._prefixes: set[Path] = set()

    def add_path_entry(self, folder: Path) -> None:
        programs = [Path(entry.path) for entry in _entries(folder) if _is_program(entry.path)]
        if programs and not self._holds_much_else(folder):
            self.program_folders.update(self._places(folder))
            if os.path.isdir(folder / "host/fxr"):  # .NET's program is at the top of its installation.
                self._add_parts(folder)
        for program in programs:
            self._add_program(program)

    def show(self, path: Path) -> None:
        self.shown.update(self._places(path))

    def strays(self) -> list[str]:
        """Returns the real paths in the programs' folders that no program is known to need."""
        needed = self.shown | self.program_folders
        on_the_way: set[Path] = set()
        for path in needed:
            on_the_way.update(path.parents)
        unread = [path for path in self.program_folders if self.shown.isdisjoint([path, *path.parents])]
        strays = set()
        while unread:
            for entry in _entries(_real(unread.pop())):
                path = Path(entry.path)
                if path in needed or entry.is_symlink() or _is_program(path):
                    continue
                if path in on_the_way:
                    unread.append(path)
                else:
                    strays.add(entry.path)
        return sorted(strays)

    def _places(self, path: Path) -> list[Path]:
        """Returns where it is named and where it really is, or nothing if it may not be shown."""
        real = _real(path)
        if self.is_project(real) or self._real_home.is_relative_to(real):
            return []
        return [each for each in (path, real) if not _is_system(each)]

    def expand(self, spelled: str, env: Mapping[str, str]) -> Path:
        start, _, rest = spelled.partition("/")
        if start == "~":
            return self.home / rest
        return Path(env.get(start[1:]) or self.expand(_USUAL_FOLDERS[start], env), rest)

    def _add_program(self, program: Path) -> None:
        if program in self._visited or not _is_program(program):
            return
        self._visited.add(program)
        self.names.add(program.name)
        if not _is_system(program):
            if self.is_project(_real(program)):
                return
            self._add_installation_of(program)
        if program.is_symlink():
            target = _real(program.parent) / os.readlink(program)
            self._add_program(Path(os.path.normpath(target)))
        elif not _is_system(program) or program.is_relative_to("/usr/local"):
            for started in self._started_by(program):
                self._add_program(started)

    def _add_installation_of(self, program: Path) -> None:
        folder = program.parent
        packages = [parent for parent in program.parents if parent.name == "node_modules"]
        if packages:
            self.show(packages[-1])
        elif folder.name in _PROGRAM_FOLDERS:
            self._add_prefix(folder)
            self._add_prefix(_real(folder))
        elif self._is_named_after(folder, program):
            self.show(folder)
        else:
            self.show(program)

    def _add_prefix(self, programs: Path) -> None:
        """Shows a folder such as `bin`, and what lies beside it for its programs' use."""
        if programs in self._prefixes:
            return
        self._prefixes.add(programs)
        self.program_folders.update(self._places(programs))
        prefix = programs.parent
        if _real(prefix) == _real(self.home / ".local"):
            self.show(prefix / "lib")  # Its `share` holds every application's data.
        elif not self._holds_much_else(prefix):
            self._add_parts(prefix)

    def _add_parts(self, prefix: Path) -> None:
        patterns = list(_USUAL_PARTS)
        for sign, more in _PARTS_BY_SIGN.items():
            if os.path.exists(prefix / sign):
                patterns += more
        parts: set[Path] = set()
        for pattern in patterns:
            parts.update(prefix.glob(pattern))
        if parts != {prefix / "bin"}:  # A `bin` with nothing beside it is a folder of someone's scripts.
            for part in parts:
                self.show(part)

    def _started_by(self, script: Path) -> Iterator[Path]:
        """Yields a script's interpreter and, for a shell script, the paths that it names: it may be a wrapper."""
        try:
            with script.open("rb") as file:
                head = os.fsdecode(file.read(_SCRIPT_HEAD))
        except OSError:
            return
        if not head.startswith("#!"):
            return
        shebang = head.partition("\n")[0]
        is_shell = re.search(r"\b(ba|da|z)?sh\b", shebang)
        for under_home, path in _PATH_IN_A_SCRIPT.findall(head if is_shell else shebang):
            yield Path(os.path.normpath(f"{self.home}{path}" if under_home else path))

    def _is_named_after(self, folder: Path, program: Path) -> bool:
        """True for a folder such as `zig-0.14` or `tool/1.2`, which an archive of one program unpacks to."""
        if self._holds_much_else(folder) or _real(folder).parent == self._real_home:
            return False
        return program.stem.lower() in f"{folder.parent.name}/{folder.name}".lower()

    def _holds_much_else(self, folder: Path) -> bool:
        real = _real(folder)
        if real == _real(Path("/tmp")) or self._real_home.is_relative_to(real):
            return True
        return (
            real.is_relative_to(self._real_home)
            and str(real.relative_to(self._real_home)) in _GENERAL_FOLDERS
        )


def _only_chooses_versions(settings: Path) -> bool:
    """mise's settings may also set variables, or name a registry with its login."""
    try:
        text = settings.read_text("utf-8")
        return tomllib.loads(text).keys() <= {"tools", "settings"} and not re.search("://|token", text, re.I)
    except (OSError, ValueError):
        return False


def _logins_and_folders(roots: Sequence[str]) -> tuple[list[str], list[str]]:
    logins, folders = [], list(roots)
    for root in roots:
        for entry in _near_the_top(root):
            if entry.is_dir(follow_symlinks=False) or entry.name == ".git":  # A linked work tree's is a file.
                folders.append(entry.path)
            elif _is_login(entry):
                logins.append(os.path.realpath(entry.path))
    return logins, folders


def _near_the_top(folder: str, depth: int = _SEARCH_DEPTH) -> Iterator[os.DirEntry[str]]:
    """Yields the entries of a folder's first few levels, without the many files of its libraries."""
    for entry in _entries(folder):
        yield entry
        if depth and entry.is_dir(follow_symlinks=False) and not _LIBRARY_CODE.fullmatch(entry.name):
            is_package = _PACKAGES.search(folder) and not entry.name.startswith("@")
            yield from _near_the_top(entry.path, 0 if is_package else depth - 1)


def _is_login(entry: os.DirEntry[str]) -> bool:
    if not (_LOGIN_FILE.fullmatch(entry.name) and entry.is_file(follow_symlinks=False)):
        return False
    is_program = entry.name.isalpha() and _is_program(entry.path)
    return entry.stat().st_size > 0 and not is_program


def _is_program(path: Path | str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _entries(folder: Path | str) -> list[os.DirEntry[str]]:
    """A folder that cannot be listed has nothing that the operator could run from it."""
    try:
        return list(os.scandir(str(folder)))
    except OSError:
        return []


def _outermost(paths: set[Path]) -> list[str]:
    return sorted(str(path) for path in paths if paths.isdisjoint(path.parents))


def _is_system(path: Path) -> bool:
    return f"{path}/".startswith(_SYSTEM_PREFIXES)


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, it accepts a loop of links."""
    return Path(os.path.realpath(path))
