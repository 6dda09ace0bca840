"""Goes once its last importer has moved."""

from trysquare.archive.inputs import (
    check_of,
    keep_solutions,
    read_check,
    solution_of,
    solution_patch,
    solution_path,
    spell_check,
)
from trysquare.archive.records import FailedTest
from trysquare.archive.runs import HEADER, failed_tests, path_in, paths_in

__all__ = [
    "HEADER",
    "FailedTest",
    "check_of",
    "failed_tests",
    "keep_solutions",
    "path_in",
    "paths_in",
    "read_check",
    "solution_of",
    "solution_patch",
    "solution_path",
    "spell_check",
]
