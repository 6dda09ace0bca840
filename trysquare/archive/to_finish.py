"""What a matrix still needs before it has a synthesis. The record is removed once it has one."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.files import read_record, to_json
from trysquare.archive.records import Record
from trysquare.archive.store import Store
from trysquare.errors import Refusal
from trysquare.scenario.config import FILE_NAME
from trysquare.scenario.load import Scenario


class ToFinish(Record):
    """`to-finish.json`. Its commands are typed in the project's folder, and are the same in every clone.

    The defaults stand for a matrix that has no such record.
    """

    stopped: str = ""
    """Why the last launch started no more runs."""
    resume: str = "trysquare run --resume"
    rescore: str = "trysquare replay --rescore"
    rejudge: str = "trysquare replay --rejudge"
    ingest: str = "trysquare form --ingest"

    @classmethod
    def of(cls, matrix: Path) -> "ToFinish":
        """It is advice only, so one that a merge broke counts as absent."""
        with suppress(Refusal):
            return read_record(matrix / layout.TO_FINISH, cls)
        return cls()


def keep_to_finish(store: Store, scenario: Scenario, stopped: str = "") -> None:
    store.write({layout.TO_FINISH: to_json(commands_for(store, scenario).but(stopped=stopped))})


def commands_for(store: Store, scenario: Scenario) -> ToFinish:
    """The project's folder is the config's, or else the one above the matrices'."""
    root = (scenario.config.path or store.path.parent).resolve().parent
    paths = (scenario.path, store.path.parent, store.path, store.path / layout.FORM)
    file, output, matrix, form = (os.path.relpath(path.resolve(), root) for path in paths)
    config, ledger = _config_flag(scenario), store.ledger
    launched = [file, "-o", output, *config, "--repetitions", str(ledger.repetitions)]
    timeout = [] if ledger.timeout in (None, scenario.timeout) else ["--timeout", str(ledger.timeout)]
    replayed = [matrix, "--scenario", file, *config]
    return ToFinish(
        resume=shlex.join(["trysquare", "run", *launched, *timeout, "--resume"]),
        rescore=shlex.join(["trysquare", "replay", "--rescore", *replayed]),
        rejudge=shlex.join(["trysquare", "replay", "--rejudge", *replayed]),
        ingest=shlex.join(["trysquare", "form", *launched, "--ingest", form]),
    )


def _config_flag(scenario: Scenario) -> list[str]:
    """Only for a config that a command would not find by itself."""
    above = (folder / FILE_NAME for folder in scenario.path.resolve().parents)
    nearest, config = next(filter(Path.is_file, above), None), scenario.config.path
    if config is None or (nearest and nearest.samefile(config)):
        return []
    return ["--config", config.resolve().name]
