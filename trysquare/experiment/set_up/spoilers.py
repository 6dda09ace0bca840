"""A set-up is usually newer than a task's solution, and must not bring the solution or its tests with it."""

from trysquare.agents.config_files import ConfigFiles
from trysquare.experiment.set_up.selection import SetUp, is_script
from trysquare.scenario.task import Task
from trysquare.scenario.test_paths import Role, matches_any, role_of


def without_spoilers(set_up: SetUp, config: ConfigFiles, task: Task, changed: set[str]) -> SetUp:
    """`changed` are the paths that the solution changes. Each spoiler stays as the etalon has it."""
    patch = task.solution and task.solution.patch

    def spoils(name: str) -> bool:
        if matches_any(name, task.hidden or ()) or (patch and set_up.files.get(name) == patch):
            return True
        serves_tests = role_of(name) is not Role.CODE
        if matches_any(name, config.patterns):
            # Instructions and settings are what is measured, even where the fix edited them.
            return name in changed and (serves_tests or is_script(name))
        # Any test counts, since a hidden one may have been renamed since.
        return serves_tests or name in changed

    return set_up.keeping(spoils, changed)
