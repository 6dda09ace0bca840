"""The doit tasks. A whole `dodo.py` is `from trysquare.tasks import tasks` and `globals().update(tasks())`.

The archive is the truth and doit's database a cache: an action that finds nothing to do does nothing.
"""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from difflib import get_close_matches
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from doit import get_var
from doit.exceptions import TaskFailed, UnmetDependency
from doit.reporter import ConsoleReporter

from trysquare import __version__, limits
from trysquare.archive import layout
from trysquare.errors import Refusal, suggest
from trysquare.experiment.request import LaunchRequest, Mode
from trysquare.failures import status_of
from trysquare.process.scratch import remove
from trysquare.render.terminal import say
from trysquare.scenario.arm import digest_of
from trysquare.scenario.config import FILE_NAME
from trysquare.scenario.load import Scenario, load_scenario
from trysquare.scenario.validators import SCORING_REVISION
from trysquare.site.stamps import Needs, cache_of, stamp_of
from trysquare.workspace.history import last_commit
from trysquare.workspace.sources import Sources, is_commit_id

__all__ = ["tasks"]

Task = dict[str, Any]
_PASSES = 3
_VARIABLES = ("repetitions", "extend", "concurrency", "timeout")


def tasks(
    scenarios: str = "experiments/scenarios/*.toml", output: str = "experiments", site: str = "site"
) -> dict[str, Any]:
    """What `dodo.py` must define. Paths are relative to its folder."""
    project = _Project(scenarios, Path(output), Path(site))
    config = {
        "default_tasks": ["measure:*", "rescore:*", "site"],
        "continue": True,  # So that the site is built when a measure failed.
        "backend": "sqlite3",  # So that `doit site` works while a measure holds the database.
        "verbosity": 2,
        "reporter": _Reporter,
    }
    names = ("measure", "rescore", "site", "plan", "gate", "verify", "publish")
    return {"DOIT_CONFIG": config} | {f"task_{name}": getattr(project, name) for name in names}


class _Reporter(ConsoleReporter):  # type: ignore[misc]
    """A failed task has already said why, so it is only named, once, at the end."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._failed: list[str] = []

    def add_failure(self, task: Any, fail: Any) -> None:
        if isinstance(fail, TaskFailed):
            self._failed.append(task.name)
        elif not isinstance(fail, UnmetDependency):
            super().add_failure(task, fail)

    def complete_run(self) -> None:
        super().complete_run()
        for name in self._failed:
            say(f"{name} failed: see its message above.", error=True)
        # doit exits with 2, its code for a broken task, when the task that failed belongs to a group.
        if self._failed and not (self.failures or self.runtime_errors or sys.exc_info()[1]):
            sys.exit(1)


class _Unchanged:
    """An `uptodate` check on what is no file of a fixed list. It is read again once the task has run."""

    def __init__(self, what: str, read: Callable[[], object]) -> None:
        self._what, self._read = what, read

    def __call__(self, task: Any, values: dict[str, Any]) -> bool:
        task.value_savers.append(lambda: {self._what: self._stamp()})
        return bool(values.get(self._what) == self._stamp())

    def __repr__(self) -> str:
        return self._what

    def _stamp(self) -> str:
        return digest_of([__version__, self._read()])


class _UnchangedSinceStart(_Unchanged):
    """For what the task only reads, and others may write while it runs: such a change is seen next time."""

    def __call__(self, task: Any, values: dict[str, Any]) -> bool:
        stamp = self._stamp()
        task.value_savers.append(lambda: {self._what: stamp})
        return bool(values.get(self._what) == stamp)


class _Project:
    def __init__(self, pattern: str, output: Path, site: Path) -> None:
        self._pattern, self._output, self._site = pattern, output, site
        self._built = site / "_build/html"

    def measure(self) -> Iterator[Task]:
        """Measure each scenario until its matrix is complete. A result is never measured again."""
        for name, scenario in self._scenarios.items():
            task = _task(name, scenario, self._measure)
            if isinstance(scenario, Scenario):
                matrix = layout.matrix_path(self._output, scenario, self._size)
                scoring = set(_scoring_files(scenario))
                agent = {blob.origin for arm in scenario.arms for blob in arm.files.values()}
                task["file_dep"] = _names(_own_files(scenario), (scenario.materials - scoring) | agent)
                task["targets"] = _names([matrix / layout.LEDGER])
                task["uptodate"] = [
                    _UnchangedSinceStart("the cells", partial(_cells_as_read, scenario)),
                    _Unchanged("the etalon and the overrides", partial(self._pins, scenario)),
                    _UnchangedSinceStart("the agent files", partial(_agent_files_now, scenario)),
                    _Unchanged("the ledger", partial(_is_complete, matrix)),
                ]
            yield task

    def rescore(self) -> Iterator[Task]:
        """Score again the runs whose validator changed, and render. It costs no token."""
        for name, scenario in self._scenarios.items():
            task = _task(name, scenario, self._rescore)
            if isinstance(scenario, Scenario):
                task["file_dep"] = _names(_own_files(scenario), scenario.materials)
                # The ledger is measure's target: as a file_dep it would make this task start a paid one.
                task["uptodate"] = [
                    _UnchangedSinceStart("the validators", partial(_scoring_as_read, scenario)),
                    _Unchanged("the matrices", partial(self._state_of, scenario)),
                ]
            yield task

    def site(self) -> Task:
        """Build the website from the matrices."""
        own = [path for path in self._site.rglob("*") if path.is_file() and not _is_built(path, self._site)]
        return _task(None, None, self._build_site) | {
            "file_dep": _names(own),
            "targets": _names([self._built / "index.html"]),
            "uptodate": [
                _UnchangedSinceStart("the matrices and the pages", self._site_sources),
                _Unchanged("the built site", partial(stamp_of, [self._built])),
                not Needs.of_last_build(cache_of(self._built)).exporter,
            ],
            "clean": [partial(remove, self._site / "_build")],
        }

    def plan(self) -> Iterator[Task]:
        """Say what `measure` would do. It writes and spends nothing."""
        yield from (_task(name, scenario, self._plan) for name, scenario in self._scenarios.items())

    def gate(self) -> Iterator[Task]:
        """Decide whether each cell is no worse, in each scenario that has a margin. It never measures."""
        scenarios = self._scenarios.items()
        gated = {name: each for name, each in scenarios if isinstance(each, Refusal) or each.verdict.margin}
        nothing = Refusal("No scenario has a margin. Set better and margin in the [verdict] of one.")
        yield from (_task(name, each, self._gate) for name, each in (gated or {"none": nothing}).items())

    def verify(self) -> Task:
        """Audit every matrix, for free."""
        return _task(None, None, self._verify)

    def publish(self) -> Task:
        """Commit the site to the gh-pages branch. With push=yes, push it too."""
        return _task(None, None, self._publish) | {"task_dep": ["site"]}

    @cached_property
    def _scenarios(self) -> dict[str, Scenario | Refusal]:
        """A scenario with a mistake fails its own tasks, and no others."""
        from glob import glob

        found: dict[str, Scenario | Refusal] = {}
        for path in (Path(name) for name in sorted(glob(self._pattern)) if Path(name).name != FILE_NAME):
            try:
                scenario = load_scenario(path)
                _ = self._size
                if (name := scenario.name.replace("=", "-")) in found:
                    raise Refusal(f'{path}: scenario.name: another scenario is named "{name}". Rename one.')
                found[name] = scenario
            except Refusal as refusal:
                name = path.stem.replace("=", "-")
                found[f"{name}.toml" if name in found else name] = refusal
        return found

    @property
    def _size(self) -> int | None:
        return _number("repetitions", limits.REPETITIONS)

    def _request(self, scenario: Scenario) -> LaunchRequest:
        _refuse_misspelt_variables()
        exists = (layout.matrix_path(self._output, scenario, self._size) / layout.LEDGER).exists()
        smaller = layout.smaller_than(self._output, scenario, self._size)
        extend = _yes_or_no("extend")
        if smaller and not exists and extend is None:
            raise Refusal(
                f"{smaller[-1]} holds runs of this experiment. Add extend=yes to carry them and pay for the rest, "
                "or extend=no to measure every run afresh."
            )
        return LaunchRequest(
            self._output,
            mode=Mode.EXTEND if smaller and extend else Mode.RESUME,
            repetitions=self._size,
            concurrency=_number("concurrency", limits.CONCURRENCY),
            timeout=_number("timeout", limits.TIMEOUT),
            passes=_PASSES,
            strict=False,
        )

    def _pins(self, scenario: Scenario) -> object:
        names = sorted({(arm.settings.repo, arm.settings.etalon) for arm in scenario.arms})
        sources, repos = Sources(scenario.config.workdir), scenario.config.repos
        return [self._size, [sources.stamp(repos[repo], etalon) for repo, etalon in names if repo in repos]]

    def _site_sources(self) -> object:
        included = map(Path, Needs.of_last_build(cache_of(self._built)).files)
        pages = stamp_of([self._site, *included], without=["_build"])
        return [pages, stamp_of(layout.matrices_in(self._output)), last_commit(self._output)]

    def _state_of(self, scenario: Scenario) -> object:
        matrices = _state(layout.matrices_of(self._output, scenario).values())
        return [_names(scenario.materials), matrices, SCORING_REVISION, _solution_tags(scenario)]

    def _measure(self, scenario: Scenario) -> None:
        from trysquare.experiment.launch import launch

        launch(scenario, self._request(scenario))

    def _plan(self, scenario: Scenario) -> None:
        from trysquare.experiment.launch import show_plan

        show_plan(scenario, self._request(scenario))

    def _gate(self, scenario: Scenario) -> None:
        from trysquare.experiment.gate import gate
        from trysquare.render.gate import FORMATS

        _refuse_misspelt_variables()
        allowed = _choices("allow", ["undecided", "simulated"])
        render = FORMATS[(_choices("format", FORMATS) or ["text"])[-1]]
        matrix = layout.matrix_path(self._output, scenario, self._size)
        if not layout.is_matrix(matrix):
            raise Refusal(
                f"{matrix} has not been measured, and the gate never measures. `doit measure` does."
            )
        decided = gate(
            matrix, scenario, allow_undecided="undecided" in allowed, allow_simulated="simulated" in allowed
        )
        say(render(decided))
        if decided.status:
            raise Refusal(f"{scenario.name} does not pass the gate.")

    def _rescore(self, scenario: Scenario) -> None:
        from trysquare.experiment.rescore import Scripts, rescore

        failures = []
        for matrix in layout.matrices_of(self._output, scenario).values():
            try:
                rescore(scenario, matrix, None, scripts=Scripts.OUTDATED)
            except Refusal as refusal:
                failures.append(f"{matrix}: {refusal}")
        if failures:
            raise Refusal("\n".join(failures))

    def _build_site(self) -> None:
        from trysquare.site.build import build_site

        build_site(self._output, self._built, self._site if (self._site / "conf.py").exists() else None)

    def _verify(self) -> None:
        from trysquare.experiment.audit.parity import audit

        known = [each for each in self._scenarios.values() if isinstance(each, Scenario)]
        if layout.matrices_in(self._output):
            return audit(self._output, known, smoke=True)
        return say(f"{self._output} holds no matrix yet.")

    def _publish(self) -> None:
        from trysquare.site.publish import publish

        publish(self._built, self._output, push=bool(_yes_or_no("push")))


def _task(name: str | None, scenario: Scenario | Refusal | None, work: Callable[..., None]) -> Task:
    def call() -> None:
        if isinstance(scenario, Refusal):
            raise scenario
        work(*filter(None, [scenario]))

    def action() -> TaskFailed | None:
        if (status := status_of(call)) > 128:
            sys.exit(status)
        return TaskFailed(name) if status else None

    return ({"name": name} if name else {}) | {"actions": [action], "io": {"capture": False}}


def _cells_as_read(scenario: Scenario) -> object:
    """doit takes its files' checksums after a task, so it would miss an edit made meanwhile, and any `chmod`."""
    return [(arm.key, arm.identity) for arm in scenario.arms]


def _agent_files_now(scenario: Scenario) -> object:
    if not any(arm.awaits_agent_files for arm in scenario.arms):
        return None
    from trysquare.experiment.set_up.take import stamp

    return stamp(scenario)


def _scoring_as_read(scenario: Scenario) -> object:
    digests = [each.digest(task) for each in scenario.validators for task in scenario.tasks.values()]
    return [scenario.text, digests]


def _solution_tags(scenario: Scenario) -> object:
    """Where they point now. A full id cannot move, and a patch file is among the scenario's materials."""
    sources, repos = Sources(scenario.config.workdir), scenario.config.repos
    solutions = ((arm.settings.repo, scenario.tasks[arm.task].solution) for arm in scenario.arms)
    tags = {
        (repo, each.name) for repo, each in solutions if each and not (each.patch or is_commit_id(each.name))
    }
    return [sources.stamp(repos[repo], tag) for repo, tag in sorted(tags) if repo in repos]


def _own_files(scenario: Scenario) -> list[Path | None]:
    return [scenario.path, scenario.config.path]


def _scoring_files(scenario: Scenario) -> Iterator[Path | None]:
    return (blob.origin for validator in scenario.validators for blob in validator.files.values())


def _names(*groups: Iterable[Path | None]) -> list[str]:
    here = Path.cwd()
    paths = (path.absolute() for group in groups for path in group if path)
    return sorted({str(path.relative_to(here) if path.is_relative_to(here) else path) for path in paths})


def _is_built(path: Path, site: Path) -> bool:
    return not {"_build", "__pycache__"}.isdisjoint(path.relative_to(site).parts)


def _state(matrices: Iterable[Path]) -> object:
    paths = (
        path
        for matrix in matrices
        for path in (*matrix.iterdir(), *matrix.glob("inputs/*"))
        if path.is_file()
    )
    return sorted((str(path), found.st_size, found.st_mtime_ns) for path in paths for found in [path.stat()])


def _is_complete(matrix: Path) -> object:
    """Changes when the matrix stops being complete, and not when its scores do."""
    ledger = (matrix / layout.LEDGER).read_bytes() if (matrix / layout.LEDGER).exists() else b""
    return [b'"complete": true' in ledger, ledger.count(b'"state": "valid"')]


def _refuse_misspelt_variables() -> None:
    """doit takes any `name=value`, and a project may have its own, so only a near miss is refused."""
    for name, value in (word.split("=", 1) for word in sys.argv[1:] if "=" in word and word[0] != "-"):
        if name not in _VARIABLES and (near := get_close_matches(name.lower(), _VARIABLES, 1, cutoff=0.8)):
            raise Refusal(f"{name}={value}: no task reads this variable. Did you mean {near[0]}={value}?")


def _number(name: str, most: int) -> int | None:
    if (given := get_var(name, None)) is None:
        return None
    if not (given.isdecimal() and len(given) < 20 and 1 <= int(given) <= most):
        raise Refusal(f"{name}={given}: expected a whole number from 1 to {most}.")
    return int(given)


def _choices(name: str, valid: Collection[str]) -> list[str]:
    """The words of `name=one,two`."""
    words = [word for word in get_var(name, "").split(",") if word]
    for word in words:
        if word not in valid:
            raise Refusal(f'{name}: "{word}" is not valid. {suggest(word, valid)}')
    return words


def _yes_or_no(name: str) -> bool | None:
    if (given := get_var(name, None)) not in (None, "yes", "no"):
        raise Refusal(f"{name}={given}: expected {name}=yes or {name}=no.")
    return None if given is None else given == "yes"
