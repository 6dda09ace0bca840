"""The built-in scorers and the registry of all, by mode. Their work is in `trysquare.scoring`."""

import ast
import glob
import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from trysquare.errors import Refusal, suggest
from trysquare.scenario.arm import Blob, digest_of
from trysquare.scenario.checks import ON_PATCH, Check
from trysquare.scenario.materials import Materials, split_command
from trysquare.scenario.schema import VALIDATION_TABLES, ValidationTable
from trysquare.scenario.tables import at
from trysquare.scenario.task import TESTS_METRICS, TESTS_REVISION, Task
from trysquare.scenario.test_paths import HIDDEN, JUNIT
from trysquare.scenario.validators import Cost, Scorer, Validator

SCORING_REVISION = [4]
"""Raised when a change to trysquare changes what a script would answer, which puts its scores out of date."""
CHECKS_REVISION = 3
"""The same for a change to what a check would answer."""


class ScriptScorer(Scorer):
    """A program of the user's. Its files are the script, the local modules that it imports, and its `depends`."""

    mode = "script"
    cost = Cost.FREE
    work = "trysquare.scoring.script:run_script"
    required_keys = ("command",)
    optional_keys = ("depends",)

    def load(self, validator: Validator, materials: Materials, key: str) -> Validator:
        with at(f"{key}.command"):
            script = materials.path(validator.settings.command or "")
            paths = _script_files(script, materials)
        with at(f"{key}.depends"):
            for pattern in validator.settings.depends:
                paths.update(_matches(pattern, materials))
            root = Path(os.path.commonpath([path.parent for path in paths]))
            files = {path.relative_to(root).as_posix(): materials.file(path) for path in sorted(paths)}
        command = script.relative_to(root).as_posix()
        runs_tests = ScriptSource(command, files).may_run_tests
        return replace(validator, root=root, command=command, files=files, runs_tests=runs_tests)

    def digest(self, validator: Validator, task: Task) -> str:
        files = {name: blob.digest for name, blob in validator.files.items()}
        source = ScriptSource(validator.command, validator.files)
        revision = SCORING_REVISION if source.may_use_revised_code else []
        own = digest_of([validator.command, files, *revision])
        return f"{own}.{digest_of(task.as_scripts_see_it)[:8]}"


class TestsScorer(Scorer):
    """The task's own tests: those that its check found to be required."""

    mode = "tests"
    cost = Cost.FREE
    work = "trysquare.scoring.tests.score:run_required_tests"
    numbers = ("lines", "files")
    checks_tasks = True

    def load(self, validator: Validator, materials: Materials, key: str) -> Validator:
        for metric in validator.metrics:
            if metric not in TESTS_METRICS:
                fix = suggest(metric, TESTS_METRICS)
                raise Refusal(f'{key}.metrics: the tests validator does not give "{metric}". {fix}')
        return replace(validator, runs_tests=True)

    def digest(self, validator: Validator, task: Task) -> str:
        own = digest_of([validator.timeout, TESTS_REVISION])[:8]
        return f"{own}.{digest_of([task.check and task.check.digest, task.artefacts])}"


class ChecksScorer(Scorer):
    """Conditions on a run's session, its patch and its tree, which are written in the scenario itself."""

    mode = "checks"
    cost = Cost.FREE
    work = "trysquare.scoring.checks:run_checks"
    required_keys = ("checks",)
    optional_keys = ("unchecked",)

    def load(self, validator: Validator, materials: Materials, key: str) -> Validator:
        checks = validator.settings.checks
        for metric in validator.metrics:
            if metric not in checks:
                raise Refusal(f'{key}.metrics: there is no check "{metric}". {suggest(metric, checks)}')
        _refuse_bad_commands(checks, f"{key}.checks")
        metrics = list(validator.metrics or checks)
        return replace(validator, settings=validator.settings.model_copy(update={"metrics": metrics}))

    def digest(self, validator: Validator, task: Task) -> str:
        """Any check can be replaced on a task, so all of them go after the dot. A `rule` decides nothing."""
        conditions = {}
        settings: dict[str, object] = {}
        for name, check in validator.checks_on(task).items():
            conditions[name] = check.model_dump(exclude_none=True, exclude={"rule"})
            if set(check.asks) & set(ON_PATCH):
                settings["artefacts"] = task.artefacts
            if check.commands:
                settings["timeout"] = validator.timeout
                settings["path"] = task.path
        return f"{CHECKS_REVISION}.{digest_of([conditions, settings])}"

    def needs_tree(self, validator: Validator, task: Task) -> bool:
        return any(check.commands for check in validator.checks_on(task).values())


def _refuse_bad_commands(checks: Mapping[str, Check], key: str) -> None:
    for name, check in checks.items():
        for command in check.commands:
            with at(f"{key}.{name}.passes"):
                split_command(command, for_steps="Use a check for each step, a script, or sh -c '...'.")
                for placeholder in (JUNIT, HIDDEN):
                    if placeholder in command:
                        raise Refusal(f"{placeholder} is filled in only in test_command. Remove it.")


def refuse_bad_overrides(task: Task, validators: Sequence[Validator]) -> None:
    """Refuses a task's `checks` table if it names a check that no validator has, or cannot be run."""
    known: list[str] = []
    for validator in validators:
        known += validator.settings.checks
    key = f"tasks.{task.name}.checks"
    for name in task.overrides:
        if name not in known:
            fix = suggest(name, known) if known else 'Add a validator with mode = "checks" that has it.'
            raise Refusal(f"{key}.{name}: [validation.checks] has no such check to replace. {fix}")
    _refuse_bad_commands(task.overrides, key)


class _RubricScorer(Scorer):
    """A model or a person, who is shown a rubric and some pieces of the run."""

    def load(self, validator: Validator, materials: Materials, key: str) -> Validator:
        with at(f"{key}.rubric"):
            rubric = materials.text(validator.settings.rubric or "").data.decode()
        return replace(validator, rubric=rubric, pieces=tuple(validator.settings.pieces))

    def digest(self, validator: Validator, task: Task) -> str:
        thinking = validator.settings.thinking
        return digest_of([validator.provider, validator.model, thinking, validator.rubric, validator.pieces])

    def needs_tree(self, validator: Validator, task: Task) -> bool:
        return False


class JudgeScorer(_RubricScorer):
    mode = "judge"
    cost = Cost.TOKENS
    work = "trysquare.scoring.judge:run_judge"
    required_keys = ("provider", "model", "rubric")
    optional_keys = ("thinking", "pieces")

    def digest(self, validator: Validator, task: Task) -> str:
        own = super().digest(validator, task)
        return f"{own}.{digest_of(task.expectations)[:8]}" if task.expectations else own


class FormScorer(_RubricScorer):
    mode = "form"
    cost = Cost.PERSON
    work = ""
    optional_keys = ("rubric", "pieces")

    def load(self, validator: Validator, materials: Materials, key: str) -> Validator:
        if "calls" in validator.settings.pieces:
            raise Refusal(f'{key}.pieces: only a judge can be given "calls". Remove it.')
        return super().load(validator, materials, key)


SCORERS: dict[str, Scorer] = {}


def register(scorer: Scorer) -> None:
    """Lets the scenarios that are loaded from now on use the scorer's mode."""
    SCORERS[scorer.mode] = scorer
    VALIDATION_TABLES[scorer.mode] = scorer.table


register(ScriptScorer())
register(TestsScorer())
register(ChecksScorer())
register(JudgeScorer())
register(FormScorer())


def cost_of(name: str) -> Cost:
    """The cost of a validator that an archive names, as `judge` or `judge-2`. An unknown mode counts as free."""
    scorer = SCORERS.get(name) or SCORERS.get(name.rpartition("-")[0])
    return scorer.cost if scorer else Cost.FREE


def load_validators(tables: Sequence[ValidationTable], materials: Materials) -> tuple[Validator, ...]:
    validators = []
    seen: Counter[str] = Counter()
    declared_in: dict[str, str] = {}
    for number, table in enumerate(tables, 1):
        key = f"validation[{number}]"
        scorer = SCORERS[table.mode]
        seen[table.mode] += 1
        is_first = seen[table.mode] == 1
        if scorer.checks_tasks and not is_first:
            raise Refusal(f"{key}: there is a {table.mode} validator already. Give it these metrics.")
        # A check that is not declared is stored all the same, and a task replaces it by its name.
        names = [*table.metrics, *(name for name in table.checks if name not in table.metrics)]
        for metric in names:
            if metric in declared_in:
                where = "checks" if metric in table.checks else "metrics"
                raise Refusal(
                    f'{key}.{where}: "{metric}" is already declared in '
                    f"{declared_in[metric]}. Give each metric one validator."
                )
            declared_in[metric] = key
        _check_keys(scorer, table, key)
        name = table.mode if is_first else f"{table.mode}-{seen[table.mode]}"
        validators.append(scorer.load(Validator(name, scorer, table), materials, key))
    return tuple(validators)


def _check_keys(scorer: Scorer, table: ValidationTable, key: str) -> None:
    taken = {"mode", "metrics", "timeout", *scorer.required_keys, *scorer.optional_keys}
    extra = table.model_fields_set - taken
    if extra:
        raise Refusal(f"{key}.{min(extra)}: a {table.mode} validator does not take this key. Remove it.")
    for required in scorer.required_keys:
        if required not in table.model_fields_set:
            raise Refusal(f"{key}.{required}: is missing, and a {table.mode} validator needs it.")
    if not (table.metrics or table.checks):
        raise Refusal(f"{key}.metrics: is missing, and a {table.mode} validator needs it.")


@dataclass(frozen=True)
class ScriptSource:
    """What a script may do, as far as its text tells.

    A script can be in any language and declares nothing, so each answer is a search that errs towards yes.
    """

    command: str
    files: dict[str, Blob]

    @property
    def may_run_tests(self) -> bool:
        return self._mentions(rb"\.tests\b")

    @property
    def may_use_revised_code(self) -> bool:
        """Whether it reaches the helper, a run of the tests or the etalon's checkout. Stored digests depend on it."""
        return self._mentions(rb"assay|test|checkout")

    @property
    def may_write_in_checkout(self) -> bool:
        """False if only `assay`, which never writes, opens the etalon's checkout."""
        if not self._mentions(rb"trysquare\.assay"):
            return True
        # The other ways to the checkout are the context, the folder beside the tree, and another program.
        if self._mentions(rb"\betalon\b|checkout|context|argv|subprocess|system|import_module"):
            return True
        return self._imports_installed_code()

    def _mentions(self, pattern: bytes) -> bool:
        return any(re.search(pattern, blob.data) for blob in self.files.values())

    def _imports_installed_code(self) -> bool:
        """Whether it uses a package besides trysquare, whose code `files` then do not show."""
        known = {"trysquare", *sys.stdlib_module_names}
        imported: set[str] = set()
        for name, blob in self.files.items():
            known.update(Path(part).stem for part in Path(name).parts)
            if name.endswith(".py") or name == self.command:
                try:
                    imported.update(_imported_packages(ast.parse(blob.data)))
                except (SyntaxError, ValueError):
                    return True
        return not imported <= known


def _imported_packages(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield alias.name.partition(".")[0]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _matches(pattern: str, materials: Materials) -> Iterator[Path]:
    """The files that an entry of `depends` names. A folder stands for all that is in it."""
    names = glob.glob(pattern, root_dir=materials.root, recursive=True)
    if not names:
        raise Refusal(f'"{pattern}" matches no file in {materials.root}. Correct it or remove it.')
    for name in names:
        if "__pycache__" in name:
            continue
        path = materials.path(name)
        if path.is_dir():
            for inner in materials.folder(path):
                yield path / inner
        else:
            yield path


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
    found = {script}
    queue = [script]
    while queue:
        module = queue.pop()
        source = materials.file(module).data
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError) as error:
            raise Refusal(f"{module} is not valid Python: {error}") from None
        if b"sys.path" in source:
            roots += _named_folders(tree, module, materials.root)
        for path in _import_candidates(tree, module, roots):
            if path not in found and path.is_file():
                found.add(path)
                queue.append(path)
    return found


def _named_folders(tree: ast.AST, module: Path, scenario: Path) -> list[Path]:
    """Where a module that edits `sys.path` may point it: the folders around it, and those it names."""
    around = [module.parent, *module.parents[1:3], scenario]
    folders = list(around)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str) and not node.value.startswith("/"):
            for base in around:
                folders.append(Path(os.path.normpath(base / node.value)))
    return [folder for folder in dict.fromkeys(folders) if os.path.isdir(folder)]


def _import_candidates(tree: ast.AST, module: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """Every file that one of the module's imports could mean, whether or not it exists."""
    for node in ast.walk(tree):
        bases = roots
        if isinstance(node, ast.ImportFrom) and node.level:
            bases = module.parents[node.level - 1 : node.level]
        for name in _imported_names(node):
            if name.split(".")[0] == "trysquare":
                continue
            for path in bases:
                for part in name.strip(".").split("."):
                    path = path / part
                    yield path.with_suffix(".py")
                    yield path / "__init__.py"


def _imported_names(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module or ''}.{alias.name}" for alias in node.names]
    if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
        is_import = ast.unparse(node.func).endswith(("import_module", "__import__"))
        return [str(node.args[0].value)] if is_import else []
    return []
