"""A tree's difference from its starting point, as bytes, through a git directory that the harness owns."""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from trysquare import limits
from trysquare.errors import Refusal
from trysquare.masking import Secrets
from trysquare.masking.secrets import without_old_content
from trysquare.workspace.git import git, init_byte_store, nul_joined, nul_split
from trysquare.workspace.overlay import forget_bytecode
from trysquare.workspace.trees import OUT_OF_REACH, Listing, Stamp, Tree, scan

# What Claude Code itself adds to a repository's `info/exclude`. It holds for every agent, so that cells are
# captured alike, and since a command may run Claude Code.
_BOOKKEEPING = re.compile(
    r"(^|/)\.claude/((worktrees|checkpoints|mailbox|routines/\.state|agent-memory-local)/"
    r"|(scheduled_tasks\.(json|lock)|agent-registry\.json|first-run)$)"
)
_INSTALLED = re.compile(r"/(node_modules|__pycache__)/")
_MOST_IGNORED = 200


@dataclass(frozen=True)
class Capture:
    """What a tree gained or lost since its starting point."""

    patch: bytes
    ignored: frozenset[str]
    """The paths that changed, and that the patch does not hold."""
    left_out: frozenset[str]
    """Those of them that a validator may miss: files that `setup` made, and paths past the limits."""
    masked: bool
    """Whether a file held a secret, and was rewritten."""


class Baseline:
    """What a starting point holds, and the ignore rules it had, which an agent's edits cannot change."""

    def __init__(
        self,
        home: Path,
        furnished: Tree,
        always: Collection[str],
        objects: Path,
        commit: str,
        skills: tuple[str, ...] = (),
    ) -> None:
        """`always` are the paths, and `skills` the folders, that count even where they are ignored."""
        self._skills = skills
        self._store, self._rules = home / "git", home / "rules"
        init_byte_store(self._store, like=commit)
        (self._store / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
        self._rules.mkdir()
        tree = furnished.path
        files = _files(scan(tree))
        for name in files:
            if name.rpartition("/")[2] == ".gitignore" and stat.S_ISREG(files[name][0]):
                (self._rules / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(tree / name, self._rules / name)
        if (tree / ".git/info/exclude").is_file():
            shutil.copyfile(tree / ".git/info/exclude", self._store / "info/exclude")
        self.tracked = frozenset(files.keys() - self._ignored(files.keys() - set(always)))
        self._ignored_at_start = files.keys() - self.tracked
        self._furnished = _written(furnished, files) & self.tracked
        env = _environment(self._store, tree)
        git(tree, "update-index", "--add", "-z", "--stdin", stdin=nul_joined(sorted(self.tracked)), env=env)
        self._start = git(tree, "write-tree", env=env).decode().strip()
        # Read back with no file times, so that git never takes a file's content on trust.
        git(tree, "read-tree", self._start, env=env)
        self._guarded: dict[str, bytes] = {}
        self._folders: set[str] = set()
        for name in self.tracked:
            self._folders.update(_parents(name))

    def guard(self, tree: Path, names: Iterable[str]) -> None:
        """These files hold a secret from the start, which a diff's context would show. Their changes are binary."""
        self._guarded = {name: (tree / name).read_bytes() for name in names}
        with (self._store / "info/attributes").open("a", encoding="ascii") as attributes:
            for name in self._guarded:
                attributes.write(f"{_as_pattern(name)} -diff\n")

    def capture(self, tree: Tree, listing: Listing, secrets: Secrets) -> Capture:
        """`listing` is the tree's, now. Secrets are masked in the files themselves, so that the patch applies."""
        files = _files(listing)
        written = _written(tree, files) | (self._furnished & files.keys())
        new = files.keys() - self.tracked
        # Ignored files that the template already had are neither new nor worth asking git about.
        new -= self._ignored_at_start - written
        ignored = self._ignored(new) | self._in_caches(tree.path, new) | {*filter(_BOOKKEEPING.search, new)}
        changed = sorted((written | new) - ignored)
        removed = self.tracked - files.keys()

        sizes = {name: files[name][1] for name in changed}
        if sum(sizes.values()) > 4 * limits.PATCH:
            raise Refusal(_too_large(sizes))
        masked = False
        for name in changed:
            if stat.S_ISREG(files[name][0]):
                masked |= _mask(tree.path / name, secrets, self._guarded.get(name))
        patch = self._diff(tree.path, changed, removed) if changed or removed else b""
        if self._guarded:
            patch = without_old_content(patch)
        if len(patch) > limits.PATCH:
            raise Refusal(_too_large(sizes or dict.fromkeys(removed, 0)))

        left_out = {name for name, stamp in listing.items() if stamp == OUT_OF_REACH and _outside_git(name)}
        for name, stamp in _files(tree.ready).items():
            if name not in self.tracked:  # `setup` made it, so it counts only if it was edited.
                ignored.discard(name)
                if was_edited(stamp, files.get(name)) and "/__pycache__/" not in f"/{name}":
                    left_out.add(name)
        return Capture(patch, frozenset(ignored | left_out), frozenset(left_out), masked)

    def outermost(self, ignored: Collection[str]) -> list[str]:
        """Cuts each path to its first part that the starting point does not have: `build/`, `src/x.log`."""
        cut = set()
        for name in ignored:
            for folder in _parents(name):
                if folder not in self._folders:
                    cut.add(folder)
                    break
            else:
                cut.add(name)
        return sorted(cut)[:_MOST_IGNORED]

    def _diff(self, tree: Path, changed: Collection[str], removed: Collection[str]) -> bytes:
        with tempfile.TemporaryDirectory(dir=self._store) as own:
            env = _environment(self._store, tree) | {
                "GIT_INDEX_FILE": shutil.copyfile(self._store / "index", f"{own}/index"),
                "GIT_OBJECT_DIRECTORY": own,
                "GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{self._store}/objects"',
            }
            for options, names in ((["--force-remove"], removed), (["--add", "--replace"], changed)):
                if names:
                    git(tree, "update-index", *options, "-z", "--stdin", stdin=nul_joined(names), env=env)
            options = ["--cached", "--patch", "--binary", "--no-renames", "--no-ext-diff", "--no-textconv"]
            patch = git(
                tree, "-c", "core.quotePath=false", "diff-index", *options, self._start, "--", env=env
            )
        # `git apply` cannot read git's own header for a folder whose name ends in a space, unless it is quoted.
        return re.sub(rb"^diff --git a/(.* /.*) b/\1$", rb'diff --git "a/\1" "b/\1"', patch, flags=re.M)

    def _ignored(self, names: Collection[str]) -> set[str]:
        names = [name for name in names if not name.startswith(self._skills) or _INSTALLED.search(name)]
        if not names:
            return set()
        # The leading "./" keeps a name that starts with ":" from being read as a pattern.
        asked = nul_joined(f"./{name}" for name in names)
        env = _environment(self._store, self._rules)
        found = git(self._rules, "check-ignore", "--no-index", "-z", "--stdin", stdin=asked, env=env, ok=1)
        return {name[2:] for name in nul_split(found)}

    def _in_caches(self, tree: Path, new: Collection[str]) -> set[str]:
        """Returns the files in new folders that are caches."""
        caches: tuple[str, ...] = ()
        for name in new:
            if name.endswith("/.gitignore"):
                folder = name.removesuffix(".gitignore")
                if folder not in self._folders and _is_cache(tree / folder):
                    caches += (folder,)
        return {name for name in new if name.startswith(caches)}


def _is_cache(folder: Path) -> bool:
    """True if it ignores itself whole and is marked, as `.pytest_cache` and virtual environments are."""
    rules = folder / ".gitignore"
    if not (rules.is_file() and os.access(rules, os.R_OK) and b"*" in rules.read_bytes().splitlines()):
        return False
    return (folder / "CACHEDIR.TAG").exists() or (folder / "pyvenv.cfg").exists()


def apply_patch(store: Path, tree: Path, patch: bytes) -> list[str]:
    """Applies a patch as bytes, and gives the paths that it touches. `store` is any byte store."""
    if not patch.strip():
        return []
    env = _environment(store, tree)
    listed = git(tree, "apply", "--whitespace=nowarn", "--numstat", "-z", "--apply", stdin=patch, env=env)
    if b"\nrename from " in patch:  # Reversed, the patch lists the old names.
        listed += git(tree, "apply", "--reverse", "--numstat", "-z", stdin=patch, env=env)
    paths = sorted({line.split("\t", 2)[2] for line in nul_split(listed)})
    forget_bytecode(tree, paths)
    return paths


def _environment(store: Path, tree: Path) -> dict[str, str]:
    return {"GIT_DIR": str(store), "GIT_WORK_TREE": str(tree)}


def _files(listing: Listing) -> Listing:
    """Returns what git can hold: files and links that are in no repository's `.git`."""
    files = {}
    for name, stamp in listing.items():
        if stat.S_IFMT(stamp[0]) in (stat.S_IFREG, stat.S_IFLNK) and _outside_git(name):
            files[name] = stamp
    return files


def _outside_git(name: str) -> bool:
    return "/.git/" not in f"/{name.lower()}/"


def was_edited(before: Stamp, now: Stamp | None) -> bool:
    """It ignores the change time, which moves whenever a package manager links the file into another tree."""
    return now is None or (before[0], before[1], before[4]) != (now[0], now[1], now[4])


def _written(tree: Tree, files: Listing) -> set[str]:
    return {name for name, found in files.items() if tree.pristine.get(name) != found}


def _parents(name: str) -> list[str]:
    """Returns the folders above a path, outermost first, each with its slash."""
    parents, parent = [], ""
    for part in name.split("/")[:-1]:
        parent += f"{part}/"
        parents.append(parent)
    return parents


def _as_pattern(name: str) -> str:
    """Matches this path alone in an attributes file, whatever bytes it is made of."""
    literal = re.sub(rb"([][*?\\])", rb"\\\1", os.fsencode(f"/{name}"))
    return '"' + "".join(f"\\{byte:03o}" for byte in literal) + '"'


def _mask(path: Path, secrets: Secrets, at_start: bytes | None) -> bool:
    """Masks the secrets in a file, unless it is as it was at the start, and tells whether it did."""
    mode = path.stat().st_mode
    if not mode & 0o400:
        path.chmod(mode | 0o400)
    data = path.read_bytes() if secrets.values else b""
    if data == at_start:
        return False
    masked = secrets.mask(data)
    if masked == data:
        return False
    path.unlink()  # It may be a hard link to a file of the operator's.
    path.write_bytes(masked)
    path.chmod(mode | 0o400)
    return True


def _too_large(sizes: dict[str, int]) -> str:
    largest = max(sizes, key=lambda name: sizes[name])
    return (
        f"{limits.exceeded('the patch', limits.PATCH)}. Have the repository ignore files such as {largest}."
    )
