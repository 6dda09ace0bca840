"""Where repositories come from, and which commit a name stands for.

A source is a URL, a local repository, which may be a partial clone, or a plain folder.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock

from trysquare.errors import Refusal, suggest
from trysquare.scenario.config import Source
from trysquare.text import slug
from trysquare.workspace.git import (
    GitError,
    git,
    init,
    init_byte_store,
    nul_joined,
    nul_split,
    operator_git,
    unattended_git,
)

UNATTENDED_SECONDS = 10
_COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")


def commit_folder(folder: Path, store: Path, verbatim: bool = False) -> str:
    """Makes a commit of a plain folder, which is the same on every machine.

    Unless `verbatim`, the line ends that git converted when it checked the folder out are put back.
    """
    init_byte_store(store)
    (store / "info/exclude").write_text("__pycache__/\n.DS_Store\n")
    env = {"GIT_DIR": str(store), "GIT_WORK_TREE": str(folder)}
    git(folder, "add", "-A", env=env)
    converted = set() if verbatim else _converted(folder)
    if converted:
        added = nul_split(git(folder, "ls-files", "-z", env=env))
        names = nul_joined(converted.intersection(added))
        with (store / "info/attributes").open("a") as attributes:
            attributes.write("* text\n")
        for action in ("--force-remove", "--add"):
            git(folder, "update-index", action, "-z", "--stdin", stdin=names, env=env)
    tree = git(folder, "write-tree", env=env).decode().strip()
    return git(folder, "commit-tree", "-m", "Initial commit", tree, env=env).decode().strip()


def _converted(folder: Path) -> set[str]:
    """The files that have CRLF here and LF in a plain clone of the repository around the folder, if any."""
    converted = set()
    with suppress(GitError):
        autocrlf = operator_git(folder, "config", "--type=bool-or-str", "core.autocrlf", ok=1).strip()
        # A file that is not committed yet is taken as it will be, so that committing it changes nothing.
        stored_with_lf = ("i/lf", "i/") if autocrlf in (b"true", b"input") else ("i/lf",)
        for line in nul_split(operator_git(folder, "ls-files", "-z", "--eol", "--cached", "--others")):
            ends, _, name = line.partition("\t")
            stored, here, *attributes = ends.split()
            same_everywhere = "eol=crlf" in " ".join(attributes) or "attr/-text" in attributes
            if stored in stored_with_lf and here in ("w/crlf", "w/mixed") and not same_everywhere:
                converted.add(name)
    return converted


def promisor_of(repository: Path) -> str | None:
    """The remote that holds what a partial clone lacks, such as the files of older commits. A whole clone has none."""
    marked = _ask(repository, "config", "--type=bool", "--get-regexp", r"^remote\..*\.promisor$")
    for line in marked.splitlines():
        if line.endswith(" true"):
            return line.removeprefix("remote.").removesuffix(".promisor true")
    return _ask(repository, "config", "extensions.partialClone") or None


def complete(clone: Path, remote: str, commit: str, store: Path) -> None:
    """Makes `store` hold a commit and its ancestors whole: it borrows the clone's objects, and gets the rest."""
    objects = clone / _ask(clone, "rev-parse", "--git-path", "objects")
    shallow = clone / _ask(clone, "rev-parse", "--git-path", "shallow")
    init(store, "--bare", like=commit)
    (store / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
    if shallow.exists():
        shutil.copyfile(shallow, store / "shallow")
    else:
        (store / "shallow").unlink(missing_ok=True)
    asked = b""
    # A clone without trees learns which files it lacks only once it has the trees.
    while True:
        missing = _missing(store, commit)
        if not missing:
            return
        if missing == asked:
            raise GitError(f"{remote} did not send them")
        # In the clone, for its remote's address and credentials. The objects go to the store.
        operator_git(
            clone,
            *("-c", "fetch.negotiationAlgorithm=noop", "-c", "fetch.writeCommitGraph=false"),
            *("-c", "safe.bareRepository=all", "fetch", "-q", "--no-tags", "--no-write-fetch-head"),
            *("--no-recurse-submodules", "--no-prune", "--filter=blob:none", "--stdin", "--", remote),
            stdin=missing,
            env={"GIT_OBJECT_DIRECTORY": str(store / "objects")},
        )
        asked = missing


def _missing(store: Path, commit: str) -> bytes:
    listed = git(store, "rev-list", "--objects", "--quiet", "--missing=print", commit)
    return listed.replace(b"?", b"")


def _ask(repository: Path, *words: str) -> str:
    return os.fsdecode(operator_git(repository, "-c", "safe.bareRepository=all", *words, ok=1)).strip()


def is_commit_id(name: str) -> bool:
    return bool(_COMMIT_ID.fullmatch(name))


class Unreachable(Refusal):
    """The repository is not at hand, which matters only if something must be built from it."""


@dataclass
class _RefCache:
    """What each repository said of its refs, or why it said nothing."""

    is_unattended: bool
    answers: dict[str, bytes | GitError] = field(default_factory=dict)

    def refs_at(self, location: str) -> bytes:
        if location not in self.answers:
            words = ("ls-remote", "--", location)
            try:
                if self.is_unattended:
                    self.answers[location] = unattended_git(*words, seconds=UNATTENDED_SECONDS)
                else:
                    self.answers[location] = operator_git(Path("/"), *words)
            except GitError as error:
                self.answers[location] = error
        answer = self.answers[location]
        if isinstance(answer, GitError):
            raise answer
        return answer


_REF_CACHE: ContextVar[_RefCache | None] = ContextVar("ref_cache", default=None)


@contextmanager
def asking_remotes_once(*, unattended: bool = False) -> Iterator[None]:
    """Within it, each repository is asked for its refs once, and one that fails is not tried again.

    `unattended` is for work that must go on without the answer: it neither waits long nor asks for a password.
    """
    token = _REF_CACHE.set(_REF_CACHE.get() or _RefCache(unattended))
    try:
        yield
    finally:
        _REF_CACHE.reset(token)


@dataclass
class Sources:
    """Finds commits. A URL is fetched into the workdir, and not again while what is needed is there."""

    workdir: Path
    _known: dict[tuple[Source, str], str] = field(default_factory=dict)

    def etalon(self, source: Source, name: str, fetch: bool) -> str | None:
        """The commit of a tag or full id. Without `fetch` nothing is written, and None means unknown."""
        if (source, name) not in self._known:
            commit = self._etalon(source, name, fetch)
            if not commit:
                return None
            self._known[source, name] = commit
        return self._known[source, name]

    def as_recorded(self, source: Source, commit: str, recorded: Collection[str]) -> str:
        """Format 1 committed a folder with its line ends as they were. Such a matrix goes on with that commit."""
        if source.kind != "folder" or not recorded or commit in recorded:
            return commit
        with tempfile.TemporaryDirectory() as store:
            verbatim = commit_folder(Path(source.location), Path(store), verbatim=True)
        return verbatim if verbatim in recorded else commit

    def any_ref(self, source: Source, name: str) -> str:
        """The commit that a tag or a branch points at now."""
        if is_commit_id(name):
            return name
        refs = self._refs(source)
        for ref in (f"refs/tags/{name}", f"refs/heads/{name}", name):
            if ref in refs:
                return refs[ref]
        raise Refusal(f'{source.entry} has no ref "{name}". {suggest(name, _tags(refs))}')

    def holding(self, source: Source, commit: str) -> Path:
        """A repository on this machine that has the commit and its ancestors, whole."""
        place = self.place(source)
        if not _commit_in(place, commit):
            if source.kind == "folder":
                self._keep_folder(source)
                if not _commit_in(place, commit):
                    self._keep_folder(source, verbatim=True)
            elif place != Path(source.location):
                self._fetch(source, commit)
            elif not place.exists():
                raise Unreachable(f"{source.entry}: {place} does not exist. Correct the path.")
            if not _commit_in(place, commit):
                raise Refusal(f"{source.entry} no longer has the commit {commit}. Restore it.")
        remote = promisor_of(place) if place == Path(source.location) else None
        return self._complete(source, remote, commit) if remote else place

    def stamp(self, source: Source, name: str) -> object:
        """A value that changes when the etalon may have, and costs far less than resolving it."""
        if source.kind != "folder":
            return _commit_in(self.place(source), name if is_commit_id(name) else f"refs/tags/{name}")
        times = []
        for path in Path(source.location).rglob("*"):
            if "__pycache__" not in path.parts and not path.is_dir():
                times.append((str(path), path.lstat().st_ctime_ns))
        return sorted(times)

    def top_level(self, source: Source, commit: str) -> list[str]:
        """The names at the root of a commit, if it is at hand. It writes and fetches nothing."""
        with suppress(GitError, OSError):
            if source.kind == "folder":
                return os.listdir(source.location)
            words, offline = ("ls-tree", "-z", "--name-only", commit), {"GIT_NO_LAZY_FETCH": "1"}
            return nul_split(operator_git(self.place(source), *words, env=offline))
        return []

    def place(self, source: Source) -> Path:
        """A local repository is read where it is. The others, bundles included, have a copy."""
        if source.kind == "local" and not Path(source.location).is_file():
            return Path(source.location)
        return self._copy_of(source)

    def _copy_of(self, source: Source) -> Path:
        mark = hashlib.sha256(source.location.encode(errors="replace")).hexdigest()[:8]
        return self.workdir / "sources" / f"{slug(Path(source.location).stem)[:40]}-{mark}"

    def _etalon(self, source: Source, name: str, fetch: bool) -> str | None:
        if source.kind != "url" and not Path(source.location).exists():
            raise Unreachable(f"{source.entry}: {source.location} does not exist. Correct the path.")
        if source.kind == "folder":
            if not Path(source.location).is_dir():
                raise Refusal(f"{source.entry}: {source.location} is not a folder.")
            with tempfile.TemporaryDirectory() as store:
                return commit_folder(Path(source.location), Path(store))
        place = self.place(source)
        is_a_copy = place != Path(source.location)
        ref = name if is_commit_id(name) else f"refs/tags/{name}"
        commit = _commit_in(place, ref)
        if commit:
            return commit
        if is_a_copy and not fetch:
            return None
        if is_commit_id(name):
            if not is_a_copy:
                raise Refusal(f"{source.entry} has no commit {name}. Fetch it there, or correct the id.")
            return _commit_in(self.holding(source, name), name)
        refs = self._refs(source)
        if ref in refs and is_a_copy:
            self._fetch(source, refs[ref], ref)
            return refs[ref]
        branch = refs.get("HEAD" if name == "HEAD" else f"refs/heads/{name}")
        if branch:
            raise Refusal(f'"{name}" is a branch, and a branch moves. Use a tag, or its commit: {branch}')
        raise Refusal(
            f'{source.entry} has no tag "{name}". {suggest(name, _tags(refs))} A full id works too.'
        )

    def _refs(self, source: Source) -> dict[str, str]:
        cache = _REF_CACHE.get() or _RefCache(is_unattended=False)
        try:
            listed = cache.refs_at(source.location).decode(errors="replace")
        except GitError as error:
            hint = ' For a plain folder write { folder = "path" }.' if source.kind == "local" else ""
            raise Unreachable(f"{source.entry} cannot be read as a git repository.{hint} {error}") from None
        refs = {}
        for line in listed.split("\n"):
            if line:
                commit, ref = line.split("\t")
                # An annotated tag's commit comes on a later line, under the same name and `^{}`.
                refs[ref.removesuffix("^{}")] = commit
        return refs

    def _fetch(self, source: Source, commit: str, tag: str | None = None) -> None:
        if _REF_CACHE.get():
            self._refs(source)  # It refuses at once for a repository that did not answer.
        place = self.place(source)
        refspec = f"+{tag}:{tag}" if tag else f"+{commit}:refs/kept/{commit}"
        with FileLock(f"{place}.lock"):
            init(place, "--bare", like=commit)
            try:
                try:
                    fetch(place, source.location, refspec)
                except GitError:  # Bundles and some servers give commits by name only.
                    fetch(place, source.location, "+refs/*:refs/all/*")
            except GitError as error:
                raise Unreachable(f"{source.entry} cannot be fetched. {error}") from None

    def _complete(self, source: Source, remote: str, commit: str) -> Path:
        store = self._copy_of(source)
        with FileLock(f"{store}.lock"):
            try:
                complete(Path(source.location), remote, commit, store)
            except GitError as error:
                raise Unreachable(
                    f"{source.entry} is a partial clone, and the files that it lacks cannot be fetched from "
                    f'"{remote}". Make that remote reachable, or name a whole clone. {error}'
                ) from None
        return store

    def _keep_folder(self, source: Source, verbatim: bool = False) -> None:
        place = self.place(source)
        if not Path(source.location).is_dir():
            raise Unreachable(f"{source.entry}: {source.location} does not exist. Correct the path.")
        with FileLock(f"{place}.lock"), tempfile.TemporaryDirectory() as store:
            commit = commit_folder(Path(source.location), Path(store), verbatim)
            init(place, "--bare")
            fetch(place, store, f"{commit}:refs/kept/{commit}")


def fetch(into: Path, location: str, refspec: str) -> None:
    """Brings a commit and its ancestors, and nothing else: no later object, tag, remote or trace of one."""
    operator_git(
        into,
        *("-c", "protocol.version=2", "-c", "protocol.file.allow=always", "-c", "fetch.unpackLimit=1"),
        *("-c", "core.logAllRefUpdates=false", "-c", "safe.bareRepository=all"),
        *("fetch", "-q", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--no-prune"),
        *("--update-shallow", "--update-head-ok", "--", location, refspec),
    )


def _tags(refs: dict[str, str]) -> list[str]:
    return [ref.removeprefix("refs/tags/") for ref in refs if ref.startswith("refs/tags/")][-12:]


def _commit_in(repository: Path, ref: str) -> str | None:
    # Without the ceiling, a plain folder would stand for the repository around it.
    env = {"GIT_CEILING_DIRECTORIES": str(repository.parent)}
    if not re.search(r"[~^:]|@\{", ref):
        with suppress(GitError):
            words = ("-c", "safe.bareRepository=all", "rev-parse", "-q", "--verify", f"{ref}^{{commit}}")
            return operator_git(repository, *words, env=env).decode().strip()
    return None
