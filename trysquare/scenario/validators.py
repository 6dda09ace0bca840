"""`[[validation]]` tables, with everything that decides the scores they give."""

import ast
import glob
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from trysquare.errors import Refusal, suggest
from trysquare.scenario.arm import Blob, digest_of
from trysquare.scenario.materials import Materials
from trysquare.scenario.schema import Mode, Piece, Thinking, ValidationTable
from trysquare.scenario.tables import at
from trysquare.scenario.task import TESTS_METRICS, TESTS_REVISION, Task

# For each mode: the keys it needs, then the others that it takes.
_KEYS = {
    "script": (("command",), ("depends",)),
    "tests": ((), ()),
    "judge": (("provider", "model", "rubric"), ("thinking", "pieces")),
    "form": ((), ("rubric", "pieces")),
}
FREE_MODES = ("script", "tests")
"""Those that score with no token and no person, and so can score again at any time."""
SCORING_REVISION = [2]
"""Raised when a change to trysquare changes what a script would answer, which puts its scores out of date."""
# What those changes reach: the helper, a run of the tests, and the etalon's checkout.
_REVISED = re.compile(rb"assay|test|checkout")


@dataclass(frozen=True)
class Validator:
    """`files` are a script, its modules and its `depends`, by their paths under `root`."""

    name: str
    mode: Mode
    metrics: tuple[str, ...]
    timeout: int | None = None
    root: Path = Path()
    command: str = ""
    files: dict[str, Blob] = field(default_factory=dict)
    provider: str = ""
    model: str = ""
    alias: str | None = None
    thinking: Thinking = "off"
    rubric: str = ""
    pieces: tuple[Piece, ...] = ()

    def digest(self, task: Task) -> str:
        """Two parts, `own.task`, for a script or tests. It leaves out the metrics, which can be declared later."""
        if self.mode == "tests":
            own = digest_of([self.timeout, TESTS_REVISION])[:8]
            return f"{own}.{digest_of([task.check and task.check.digest, task.artefacts])}"
        if self.mode != "script":
            return digest_of([self.provider, self.model, self.thinking, self.rubric, self.pieces])
        revision = SCORING_REVISION if self._is_revised else []
        own = digest_of([self.command, {name: blob.digest for name, blob in self.files.items()}, *revision])
        return f"{own}.{digest_of(task.as_scripts_see_it)[:8]}"

    @cached_property
    def imports_installed_code(self) -> bool:
        """Whether it uses a package besides trysquare, whose code `files` then do not show."""
        own = {Path(part).stem for name in self.files for part in Path(name).parts}
        modules = (blob for name, blob in self.files.items() if name.endswith(".py") or name == self.command)
        try:
            imported = {package for blob in modules for package in _packages(ast.parse(blob.data))}
        except (SyntaxError, ValueError):
            return True
        return bool(imported - own - sys.stdlib_module_names - {"trysquare"})

    @cached_property
    def _is_revised(self) -> bool:
        return any(_REVISED.search(blob.data) for blob in self.files.values())


def load_validators(tables: Sequence[ValidationTable], materials: Materials) -> tuple[Validator, ...]:
    validators: list[Validator] = []
    of_mode: Counter[str] = Counter()
    owners: dict[str, int] = {}
    for number, table in enumerate(tables, 1):
        of_mode[table.mode] += 1
        name = table.mode if of_mode[table.mode] == 1 else f"{table.mode}-{of_mode[table.mode]}"
        if of_mode["tests"] > 1:
            raise Refusal(f"validation[{number}]: there is a tests validator already. Give it these metrics.")
        for metric in table.metrics:
            if metric in owners:
                raise Refusal(
                    f'validation[{number}].metrics: "{metric}" is already declared in '
                    f"validation[{owners[metric]}]. Give each metric one validator."
                )
            owners[metric] = number
        validators.append(_load(name, f"validation[{number}]", table, materials))
    return tuple(validators)


def _load(name: str, key: str, table: ValidationTable, materials: Materials) -> Validator:
    needed, optional = _KEYS[table.mode]
    if extra := sorted(table.model_fields_set - {"mode", "metrics", "timeout", *needed, *optional}):
        raise Refusal(f"{key}.{extra[0]}: a {table.mode} validator does not take this key. Remove it.")
    if missing := [each for each in needed if each not in table.model_fields_set]:
        raise Refusal(f"{key}.{missing[0]}: is missing, and a {table.mode} validator needs it.")
    common = (name, table.mode, tuple(table.metrics), table.timeout)
    if table.mode == "tests":
        if unknown := [metric for metric in table.metrics if metric not in TESTS_METRICS]:
            fix = suggest(unknown[0], TESTS_METRICS)
            raise Refusal(f'{key}.metrics: the tests validator does not give "{unknown[0]}". {fix}')
        return Validator(*common)
    if table.command is None:
        with at(f"{key}.rubric"):
            rubric = materials.text(table.rubric or "").data.decode()
        return Validator(
            *common,
            provider=table.provider or "",
            model=table.model or "",
            thinking=table.thinking,
            rubric=rubric,
            pieces=tuple(table.pieces),
        )
    with at(f"{key}.command"):
        script = materials.path(table.command)
        paths = _script_files(script, materials)
    with at(f"{key}.depends"):
        paths |= {path for pattern in table.depends for path in _matches(pattern, materials)}
        root = Path(os.path.commonpath([path.parent for path in paths]))
        files = {path.relative_to(root).as_posix(): materials.file(path) for path in sorted(paths)}
    return Validator(*common, root=root, command=script.relative_to(root).as_posix(), files=files)


def _matches(pattern: str, materials: Materials) -> Iterator[Path]:
    names = glob.glob(pattern, root_dir=materials.root, recursive=True)
    if not names:
        raise Refusal(f'"{pattern}" matches no file in {materials.root}. Correct it or remove it.')
    for path in (materials.path(name) for name in names if "__pycache__" not in name):
        yield from (path / name for name in materials.folder(path)) if path.is_dir() else [path]


def _script_files(script: Path, materials: Materials) -> set[Path]:
    """The script and the local Python modules that it imports, at any depth."""
    blob = materials.file(script)
    first_line = blob.data.partition(b"\n")[0]
    if script.suffix != ".py":
        if not blob.executable:
            raise Refusal(f"{script} is not executable. Run: chmod +x {script}")
        if first_line.endswith(b"\r") or first_line.startswith(b"\xef\xbb\xbf"):
            raise Refusal(f"{script} cannot start with a byte-order mark or CRLF. Save it with LF line ends.")
        if not (first_line.startswith(b"#!") and b"python" in first_line):
            return {script}
    roots = [script.parent]
    found, queue = {script}, [script]
    while queue:
        module = queue.pop()
        source = materials.file(module).data
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError) as error:
            raise Refusal(f"{module} is not valid Python: {error}") from None
        if b"sys.path" in source:
            roots += _named_folders(tree, module, materials.root)
        fresh = {path for path in _imported(tree, module, roots) if path.is_file()} - found
        found |= fresh
        queue += fresh
    return found


def _named_folders(tree: ast.AST, module: Path, scenario: Path) -> list[Path]:
    """Where a module that edits `sys.path` may point it: the folders around it, and those it names."""
    around = [module.parent, *module.parents[1:3], scenario]
    texts = {n.value for n in ast.walk(tree) if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    named = [Path(os.path.normpath(base / text)) for base in around for text in texts if text[:1] != "/"]
    return [folder for folder in around + named if os.path.isdir(folder)]


def _packages(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _imported(tree: ast.AST, module: Path, roots: Sequence[Path]) -> Iterator[Path]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            bases, names = roots, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            bases = module.parents[node.level - 1 : node.level] if node.level else roots
            names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            bases, names = (
                roots,
                [str(each.value) for each in node.args[:1] if isinstance(each, ast.Constant)],
            )
        else:
            continue
        for base in bases:
            for parts in (name.strip(".").split(".") for name in names if name.split(".")[0] != "trysquare"):
                for path in (base.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1)):
                    yield from (path.with_suffix(".py"), path / "__init__.py")
