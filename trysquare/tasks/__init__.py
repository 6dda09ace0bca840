"""The doit tasks. A whole `dodo.py` is `from trysquare.tasks import tasks` and `globals().update(tasks())`.

The archive is the truth and doit's database a cache: an action that finds nothing to do does nothing.
"""

import sys
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from doit import get_initial_workdir
from doit.exceptions import TaskFailed

from trysquare import limits
from trysquare.archive import layout
from trysquare.command_lines import doit_command, typed_in
from trysquare.errors import Refusal
from trysquare.experiment.request import UNATTENDED_PASSES, LaunchRequest, Mode, price_of_extending
from trysquare.render.terminal import say, status_of
from trysquare.scenario.config import FILE_NAME
from trysquare.scenario.load import Scenario, load_scenario
from trysquare.scenario.scorers import CHECKS_REVISION, SCORING_REVISION
from trysquare.site.output import Needs, cache_of, stamp_of
from trysquare.tasks import command_line, staleness
from trysquare.tasks.staleness import Unchanged, UnchangedSinceStart, file_names, own_files
from trysquare.workspace.repository import last_commit

__all__ = ["tasks"]

Task = dict[str, Any]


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
        "reporter": command_line.Reporter,
    }
    return {
        "DOIT_CONFIG": config,
        "task_measure": project.measure,
        "task_rescore": project.rescore,
        "task_site": project.site,
        "task_plan": project.plan,
        "task_gate": project.gate,
        "task_verify": project.verify,
        "task_publish": project.publish,
    }


class _Project:
    """Each public method makes doit tasks, and its docstring is what `doit list` shows."""

    def __init__(self, pattern: str, output: Path, site: Path) -> None:
        self._pattern = pattern
        self._output = output
        self._site = site
        self._built = site / "_build/html"

    def measure(self) -> Iterator[Task]:
        """Run the agent until every run of each scenario has a result. A result is never measured again."""
        for name, scenario in self._scenarios.items():
            task = _scenario_task(name, scenario, self._measure)
            if isinstance(scenario, Scenario):
                matrix = layout.matrix_path(self._output, scenario, self._size)
                task["file_dep"] = file_names([*own_files(scenario), *staleness.measuring_files(scenario)])
                task["targets"] = file_names([matrix / layout.LEDGER])
                task["uptodate"] = [
                    UnchangedSinceStart("the cells", partial(staleness.cells_as_read, scenario)),
                    Unchanged("the starting commit and the overrides", partial(self._pins, scenario)),
                    UnchangedSinceStart("the agent files", partial(staleness.agent_files_now, scenario)),
                    Unchanged("the state of the runs", partial(staleness.runs_state, matrix)),
                ]
            yield task

    def rescore(self) -> Iterator[Task]:
        """Score again the runs whose validator changed, and write the reports again. It costs no token."""
        for name, scenario in self._scenarios.items():
            task = _scenario_task(name, scenario, self._rescore)
            if isinstance(scenario, Scenario):
                # The ledger is measure's target: as a file_dep it would make this task start a paid one.
                task["file_dep"] = file_names([*own_files(scenario), *scenario.materials])
                task["uptodate"] = [
                    UnchangedSinceStart("the validators", partial(staleness.scoring_as_read, scenario)),
                    Unchanged("the matrices", partial(self._state_of, scenario)),
                ]
            yield task

    def site(self) -> Task:
        """Build the website from the results."""
        return _task(self._build_site) | {
            "file_dep": file_names(staleness.site_files(self._site)),
            "targets": file_names([self._built / "index.html"]),
            "uptodate": [
                UnchangedSinceStart("the matrices and the pages", self._site_sources),
                UnchangedSinceStart("the scenarios that have a gate", self._gated_scenarios),
                Unchanged("the built site", partial(stamp_of, [self._built])),
                not Needs.of_last_build(cache_of(self._built)).exporter,
            ],
            "clean": [self._clean_site],
        }

    def plan(self) -> Iterator[Task]:
        """Say what `measure` would do. It writes and spends nothing."""
        for name, scenario in self._scenarios.items():
            yield _scenario_task(name, scenario, self._plan)

    def gate(self) -> Iterator[Task]:
        """Decide whether each set-up passes, in each scenario that has a margin or a pass mark. It never measures."""
        gated: dict[str, Scenario | Refusal] = {}
        for name, scenario in self._scenarios.items():
            if isinstance(scenario, Refusal) or scenario.verdict.has_a_gate:
                gated[name] = scenario
        if not gated:
            gated["none"] = Refusal(
                "No scenario has a margin or a pass mark. Set better and margin, or at_least, in the [verdict] of one."
            )
        for name, scenario in gated.items():
            yield _scenario_task(name, scenario, self._gate)

    def verify(self) -> Task:
        """Check that the published figures follow from the runs, and look for secrets. It costs no token."""
        return _task(self._verify)

    def publish(self) -> Task:
        """Commit the site to the gh-pages branch. With push=yes, push it too."""
        return _task(self._publish) | {"task_dep": ["site"]}

    @cached_property
    def _scenarios(self) -> dict[str, Scenario | Refusal]:
        """A scenario with a mistake fails its own tasks, and no others."""
        from glob import glob

        found: dict[str, Scenario | Refusal] = {}
        for file_name in sorted(glob(self._pattern)):
            path = Path(file_name)
            if path.name == FILE_NAME:
                continue
            try:
                scenario = load_scenario(path)
                _ = self._size  # A wrong `repetitions=` fails the tasks too, and not their loading.
                name = _task_name(scenario.name)
                if name in found:
                    raise Refusal(f'{path}: scenario.name: another scenario is named "{name}". Rename one.')
                found[name] = scenario
            except Refusal as refusal:
                name = _task_name(path.stem)
                found[f"{name}.toml" if name in found else name] = refusal
        return found

    @property
    def _size(self) -> int | None:
        return command_line.number("repetitions", limits.REPETITIONS)

    def _request(self, scenario: Scenario) -> LaunchRequest:
        command_line.refuse_misspelt_variables()
        return LaunchRequest(
            self._output,
            mode=self._mode(scenario),
            repetitions=self._size,
            concurrency=command_line.number("concurrency", limits.CONCURRENCY),
            timeout=command_line.number("timeout", limits.TIMEOUT),
            passes=UNATTENDED_PASSES,
            strict=False,
        )

    def _mode(self, scenario: Scenario) -> Mode:
        """A new size would pay again for what another size holds, so the command line must have meant that."""
        extend = command_line.yes_or_no("extend")
        smaller = layout.smaller_than(self._output, scenario, self._size)
        exists = (layout.matrix_path(self._output, scenario, self._size) / layout.LEDGER).exists()
        if exists or extend is not None:
            return Mode.EXTEND if smaller and extend else Mode.RESUME
        if smaller:
            raise Refusal(
                f"{smaller[-1]} holds runs of this experiment. Add extend=yes to reuse them and pay for the rest, "
                f"or extend=no to measure every run afresh.{price_of_extending(scenario.protocol)}"
            )
        larger = list(layout.matrices_of(self._output, scenario).values())
        is_singled_out = len(self._scenarios) == 1 or command_line.names_a_task_of(_task_name(scenario.name))
        if larger and self._size and not (is_singled_out or scenario.is_free):
            raise Refusal(
                f"{larger[-1]} already holds more runs of this experiment, and repetitions={self._size} applies "
                "to every scenario. To measure one scenario alone, name its task: measure:NAME. "
                "To pay for a smaller matrix of this one, add extend=no."
            )
        return Mode.RESUME

    def _pins(self, scenario: Scenario) -> object:
        return [self._size, staleness.etalons_now(scenario)]

    def _site_sources(self) -> object:
        included = map(Path, Needs.of_last_build(cache_of(self._built)).files)
        pages = stamp_of([self._site, *included], without=["_build"])
        return [pages, stamp_of(layout.matrices_in(self._output)), last_commit(self._output)]

    def _gated_scenarios(self) -> object:
        """Changes when a matrix may have become stale, which its page says."""
        stamps: dict[str, object] = {}
        for name, scenario in self._scenarios.items():
            if isinstance(scenario, Refusal):
                stamps[name] = str(scenario)
            elif scenario.verdict.has_a_gate:
                stamps[name] = [
                    staleness.cells_as_read(scenario),
                    staleness.agent_files_now(scenario),
                    staleness.scoring_as_read(scenario),
                    staleness.solution_tags(scenario),
                    self._pins(scenario),
                    stamp_of(own_files(scenario)),
                ]
        return stamps

    def _state_of(self, scenario: Scenario) -> object:
        matrices = staleness.files_state(layout.matrices_of(self._output, scenario).values())
        return [
            file_names(scenario.materials),
            matrices,
            SCORING_REVISION,
            CHECKS_REVISION,
            staleness.solution_tags(scenario),
        ]

    def _measure(self, scenario: Scenario) -> None:
        from trysquare.experiment.launch import launch

        launch(scenario, self._request(scenario))

    def _plan(self, scenario: Scenario) -> None:
        from trysquare.experiment.launch import show_plan

        show_plan(scenario, self._request(scenario))

    def _gate(self, scenario: Scenario) -> None:
        from trysquare.experiment.conclude import gate
        from trysquare.render.gate import FORMATS, show

        command_line.refuse_misspelt_variables()
        allowed = command_line.choices("allow", ["undecided", "simulated"])
        output_format = (command_line.choices("format", FORMATS) or ["text"])[-1]
        matrix = layout.matrix_path(self._output, scenario, self._size)
        if not layout.is_matrix(matrix):
            sizes = " or ".join(f"repetitions={size}" for size in layout.matrices_of(self._output, scenario))
            instead = f" To decide on what is measured, add {sizes}." if sizes else ""
            variables = [f"repetitions={self._size}"] if self._size else []
            # `doit run` would measure the other scenarios too, and they may cost money.
            task = "run" if len(self._scenarios) == 1 else f"measure:{_task_name(scenario.name)}"
            measure = doit_command(task, *variables)
            raise Refusal(
                f"{matrix} has not been measured, and the gate never measures. `{measure}` does.{instead}"
            )
        decided = gate(
            matrix, scenario, allow_undecided="undecided" in allowed, allow_simulated="simulated" in allowed
        )
        show(decided, matrix, output_format)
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

    def _clean_site(self) -> None:
        from trysquare.process.scratch import remove

        remove(self._site / "_build")

    def _verify(self) -> None:
        from trysquare.experiment.parity import audit

        known = [each for each in self._scenarios.values() if isinstance(each, Scenario)]
        if layout.matrices_in(self._output):
            audit(self._output, known, smoke=True)
        else:
            say(f"{self._output} holds no matrix yet.")

    def _publish(self) -> None:
        from trysquare.site.publish import publish

        publish(self._built, self._output, bool(command_line.yes_or_no("push")), command_line.words("drop"))


def _task_name(name: str) -> str:
    """doit takes any word that has `=` for a variable."""
    return name.replace("=", "-")


def _scenario_task(name: str, scenario: Scenario | Refusal, work: Callable[[Scenario], None]) -> Task:
    """Makes the subtask of one scenario. That of a scenario with a mistake fails, and says what it is."""

    def work_on_it() -> None:
        if isinstance(scenario, Refusal):
            raise scenario
        work(scenario)

    return {"name": name} | _task(work_on_it, name)


def _task(work: Callable[[], None], name: str | None = None) -> Task:
    def action() -> TaskFailed | None:
        # doit moves to the folder of dodo.py, and its user's shell does not.
        with typed_in(Path(get_initial_workdir() or ".")):
            status = status_of(work)
        if status > 128:  # A signal stops doit too, which would otherwise go on to the next task.
            sys.exit(status)
        return TaskFailed(name) if status else None

    return {"actions": [action], "io": {"capture": False}}
