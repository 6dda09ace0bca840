"""Starting points: the etalon, then `setup`, `history` and what a cell injects."""

import hashlib
import os
import posixpath
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from trysquare.errors import Refusal
from trysquare.masking import Secrets
from trysquare.process.scratch import job_scratch, remove
from trysquare.scenario.arm import Blob, digest_of
from trysquare.scenario.config import Source
from trysquare.workspace.capture import Baseline, Capture, apply_patch
from trysquare.workspace.git import GitError, git, init, init_byte_store, nul_joined, nul_split
from trysquare.workspace.overlay import Skills
from trysquare.workspace.repository import Repository
from trysquare.workspace.sources import Sources, fetch, is_commit_id
from trysquare.workspace.trees import Relocation, SpareSetUps, Tree, TreePool, scan


def check_out(sources: Sources, source: Source, commit: str, tag: str | None, path: Path) -> None:
    """Checks a commit out with its ancestors and its submodules, and nothing that came later."""
    holder = sources.holding(source, commit)
    init(path, like=commit)
    fetch(path, str(holder), f"{commit}:refs/heads/main")
    git(path, "read-tree", "--reset", "-u", "main")
    if tag and not is_commit_id(tag):
        git(path, "update-ref", f"refs/tags/{tag}", commit)
    for entry in nul_split(git(path, "ls-files", "-z", "--stage")):
        if entry.startswith("160000 "):
            _check_out_submodule(sources, source, path, entry.partition("\t")[2], entry.split()[1])


def files_of(checkout: Path) -> list[str]:
    """Returns the files that the commit tracks, those of its submodules included."""
    return nul_split(git(checkout, "ls-files", "-z", "--recurse-submodules"))


def _check_out_submodule(sources: Sources, parent: Source, root: Path, folder: str, commit: str) -> None:
    name, url = _declared_submodule(root, folder)
    if not url:
        return  # Git itself leaves an undeclared submodule as an empty folder.
    entry = f"{parent.entry}, submodule {folder}"
    git(root, "config", f"submodule.{name}.active", "true")
    if parent.kind == "local":
        for place in (Path(parent.location, folder), Path(parent.location, ".git/modules", name)):
            near = Source("local", str(place), entry)
            with suppress(Refusal):
                sources.holding(near, commit)
                check_out(sources, near, commit, None, root / folder)
                return
    check_out(sources, Source("url", _absolute(url, parent), entry), commit, None, root / folder)


def _declared_submodule(root: Path, folder: str) -> tuple[str, str]:
    """Returns the name and the URL that `.gitmodules` gives a folder. What it does not give is empty."""
    listed = git(root, "config", "-z", "-f", ".gitmodules", "--get-regexp", "^submodule", ok=1)
    declared = {}
    for line in nul_split(listed):
        key, _, value = line.partition("\n")
        declared[key] = value
    for key, value in declared.items():
        if key.endswith(".path") and value == folder:
            name = key.removeprefix("submodule.").removesuffix(".path")
            return name, declared.get(f"submodule.{name}.url", "")
    return "", ""


def _absolute(url: str, parent: Source) -> str:
    """A submodule's relative URL starts from its parent's origin."""
    if not url.startswith(("./", "../")):
        return url
    base = parent.location
    if parent.kind == "local":
        with suppress(GitError):
            base = Repository(Path(base)).setting("remote.origin.url") or base
    scheme, separator, rest = base.rpartition("://" if "://" in base else ":")
    return scheme + separator + posixpath.normpath(posixpath.join(rest, url))


RunSetup = Callable[[Blob, Path], None]


@dataclass(frozen=True)
class Recipe:
    """How an arm's starting point is made from a checkout."""

    checkout: Path
    commit: str
    setup: Blob | None = None
    setup_once: bool = False
    history: bool = True
    injected: Mapping[str, Blob | None] = field(default_factory=dict)
    """None removes a file that would take the place of an injected one."""
    given: Mapping[str, Blob] = field(default_factory=dict)
    skills: Mapping[str, Blob] = field(default_factory=dict)
    """Those of the injected files that are the cell's skills, by their paths among skills."""
    tag: str = ""
    """The name that the commit was checked out by, which the tree's git may show."""
    image: str = ""
    """The id of the image in which `setup` runs, if any."""

    @property
    def sets_up_each_tree(self) -> bool:
        return self.setup is not None and not self.setup_once

    @property
    def base(self) -> str:
        """Recipes with the same base have the same tree before anything is given or injected."""
        setup = self.setup and self.setup.digest
        return digest_of([self.commit, self.tag, setup, self.setup_once, self.history, self.image])

    @property
    def key(self) -> str:
        """Recipes with the same key have the same starting point."""
        injected = {name: blob and _exactly(blob) for name, blob in self.injected.items()}
        given = {name: _exactly(blob) for name, blob in self.given.items()}
        return digest_of([self.base, [injected, given], sorted(self.skills)])


class StartingPoint:
    """Lends trees that are ready for an agent or a validator."""

    def __init__(
        self, recipe: Recipe, pool: TreePool, home: Path, run_setup: RunSetup, known: Secrets
    ) -> None:
        self.recipe, self._pool, self._run_setup = recipe, pool, run_setup
        self.files = files_of(recipe.checkout)
        # From the etalon alone: what one cell is given must not make a secret public for that cell only.
        self.public = _in_etalon(known, recipe.checkout)
        self.skills = Skills.among(recipe.injected, recipe.skills)
        self._home, self._known = home, known

    def take_baseline(self) -> None:
        """Records what a tree holds at the start, to capture runs and apply patches. It may cost a `setup`."""
        recipe, home = self.recipe, self._home
        self._store = home / "apply"
        init_byte_store(self._store, like=recipe.commit)
        with job_scratch(home) as folder, self.furnished(folder / "repo") as tree:
            always = {*self.files, *recipe.injected, *recipe.given}
            objects = recipe.checkout / ".git/objects"
            self._baseline = Baseline(home, tree, always, objects, recipe.commit, self.skills.folders)
            furnished = self._baseline.tracked if recipe.setup else {*recipe.injected, *recipe.given}
            self._baseline.guard(tree.path, _holding(self._known - self.public, tree.path, furnished))

    @contextmanager
    def furnished(self, path: Path, keep: bool = False) -> Iterator[Tree]:
        """Lends a tree that is set up, and has the files that are given and injected."""
        recipe = self.recipe
        with self._pool.lend(path, keep) as tree:
            if recipe.sets_up_each_tree:
                _set_up(recipe, path, self._run_setup)
            if recipe.given:
                _give(path, recipe.given)
            if recipe.injected:
                _inject(path, recipe.injected, recipe.setup is not None, self.files)
            yield tree

    @contextmanager
    def tree(self, path: Path, keep: bool = False) -> Iterator[Tree]:
        """Lends a furnished tree that is known to equal the baseline."""
        with self.furnished(path, keep) as tree:
            tree.ready = scan(path) if self.recipe.setup else {}
            if self.recipe.sets_up_each_tree:
                self._refuse_if_different(tree)
            yield tree

    def capture(self, tree: Tree, secrets: Secrets) -> tuple[Capture, list[str]]:
        """Returns the tree's changes, and the ignored paths that it gained or changed.

        Nothing may write in the tree afterwards: the pool restores it from the listing that is made here.
        """
        if tree.path.is_symlink() or not tree.path.is_dir():
            tree.path.unlink(missing_ok=True)
            tree.path.mkdir()
        listing = scan(tree.path)
        captured = self._baseline.capture(tree, listing, secrets)
        tree.final = None if captured.masked else listing
        return captured, self._baseline.outermost(captured.ignored)

    def apply(self, tree: Tree, patch: bytes) -> list[str]:
        """Applies a run's patch, and returns the paths that it touches."""
        return apply_patch(self._store, tree.path, patch)

    def _refuse_if_different(self, tree: Tree) -> None:
        patch = self._baseline.capture(tree, tree.ready, Secrets()).patch
        if patch:
            names = re.findall(r"^diff --git \"?a/(.*?)\"? \"?b/", patch.decode(errors="replace"), re.M)
            raise Refusal(
                f"`setup` gave a different {', '.join(names[:5])} this time, so runs would not start alike. "
                "Make it deterministic, or have git ignore those files."
            )


class StartingPoints:
    """Prepares each distinct starting point once. Those that differ only by their bricks share trees.

    With `only_checks` no run is captured, and what `setup_once` makes is left in `spares` for the runs.
    """

    def __init__(
        self, home: Path, run_setup: RunSetup, spares: SpareSetUps | None = None, only_checks: bool = False
    ) -> None:
        self._home, self._run_setup = home, run_setup
        self._spares, self._only_checks = spares, only_checks
        self._pools: dict[str, TreePool] = {}
        self._points: dict[str, StartingPoint] = {}
        self._lock = threading.Lock()

    def get(self, recipe: Recipe, known: Secrets) -> StartingPoint:
        base, key = recipe.base, recipe.key
        with self._lock:
            if base not in self._pools:
                self._pools[base] = self._make_pool(recipe, self._home / base)
            if key not in self._points:
                remove(self._home / key)
                point = StartingPoint(recipe, self._pools[base], self._home / key, self._run_setup, known)
                if not self._only_checks:
                    point.take_baseline()
                self._points[key] = point
            return self._points[key]

    def _make_pool(self, recipe: Recipe, home: Path) -> TreePool:
        shelf = self._home / "shelf"
        if recipe.sets_up_each_tree or (recipe.history and recipe.setup is None):
            return TreePool(recipe.checkout, shelf)
        remove(home)
        home.mkdir(parents=True)
        if recipe.setup is None:
            return TreePool(self._set_up_in(home, recipe), shelf)
        set_up = self._spares.take(recipe.base) if self._spares else None
        if set_up is None:
            tree = self._set_up_in(home, recipe)
            set_up = Relocation.find(tree.resolve(), scan(tree))
            set_up.remove_bytecode()
        # Nothing stays where `setup` ran. A path to there that cannot be rewritten, in a binary file or outside
        # the tree, then fails as it does in a sandbox, and never leads the tests to unchanged code.
        set_up = set_up.moved_to(home / "template")
        if self._spares and self._only_checks:
            set_up = self._spares.keep(recipe.base, set_up)
        return TreePool(set_up.template, shelf, set_up)

    def _set_up_in(self, home: Path, recipe: Recipe) -> Path:
        tree = shutil.copytree(recipe.checkout, home / "repo", symlinks=True)
        _set_up(recipe, tree, self._run_setup)
        return tree


def _exactly(blob: Blob) -> tuple[str, bool]:
    """Two cells may differ by nothing but a file's line ends or run bit, which its digest does not see."""
    return hashlib.sha256(blob.data).hexdigest(), blob.executable


def _set_up(recipe: Recipe, tree: Path, run_setup: RunSetup) -> None:
    if recipe.setup:
        run_setup(recipe.setup, tree)
    if not recipe.history:
        _drop_history(recipe, tree)


def _drop_history(recipe: Recipe, tree: Path) -> None:
    """Replaces the tree's repository, and those of its submodules, with one that has a single commit."""
    listing, tracked = scan(tree), files_of(recipe.checkout)
    exclude = tree / ".git/info/exclude"
    excluded = exclude.read_bytes() if exclude.is_file() else b""
    submodules = set()
    for name in tracked:
        for folder in Path(name).parents:
            submodules.add(f"{folder}/.git")
    for name in (".git", *submodules & listing.keys()):
        remove(tree / name)

    init(tree, like=recipe.commit)
    Blob(excluded).write(exclude)
    present = [name for name in tracked if name in listing]
    git(tree, "update-index", "--add", "-z", "--stdin", stdin=nul_joined(present))
    git(tree, "add", "-A")
    git(tree, "commit", "-q", "--allow-empty", "-m", "Initial commit")


def _give(tree: Path, given: Mapping[str, Blob]) -> None:
    for name, blob in given.items():
        if os.path.lexists(tree / name):
            raise Refusal(
                f"the given file {name} would replace one of the repository's. Give it another name."
            )
        blob.write(_within(tree, name))
    git(tree, "update-index", "--add", "-z", "--stdin", stdin=nul_joined(given))
    git(tree, "commit", "-q", "-m", "Add the task's files")


def _inject(tree: Path, injected: Mapping[str, Blob | None], was_set_up: bool, at_etalon: list[str]) -> None:
    """Writes files out of sight of the agent's `git status`, and safe from its `git checkout .` or `git clean`."""
    patterns = ""
    for name, blob in injected.items():
        remove(_within(tree, name))
        if blob:
            blob.write(tree / name)
            patterns += "\n/" + re.sub(r"([][*?\\ ])", r"\\\1", name)
    (tree / ".git/info").mkdir(exist_ok=True)
    with (tree / ".git/info/exclude").open("ab") as exclude:
        exclude.write(os.fsencode(f"{patterns}\n"))
    may_differ = was_set_up or ".gitmodules" in at_etalon
    indexed = nul_split(git(tree, "ls-files", "-z")) if may_differ else at_etalon
    tracked = injected.keys() & indexed
    if tracked:
        git(tree, "update-index", "--skip-worktree", "-z", "--stdin", stdin=nul_joined(tracked))


def _within(tree: Path, name: str) -> Path:
    for folder in Path(name).parents[:-1]:
        if (tree / folder).is_symlink() or (tree / folder).is_file():
            raise Refusal(f"{name} cannot be written: in the repository, {folder} is not a real folder.")
    return tree / name


@lru_cache(maxsize=64)
def _in_etalon(known: Secrets, checkout: Path) -> Secrets:
    """A value that the repository already holds is no secret, and masking it would break patches."""
    public = Secrets()
    for found in _holding(known, checkout, files_of(checkout)).values():
        public |= found
    return public


def _holding(known: Secrets, tree: Path, names: Iterable[str]) -> dict[str, Secrets]:
    """Returns the files that hold secrets, each with those that it holds."""
    if not known.values:
        return {}
    holding = {}
    for name in names:
        path = tree / name
        if path.is_file() and not path.is_symlink():
            found = known.found_in(path.read_bytes())
            if found.values:
                holding[name] = found
    return holding
