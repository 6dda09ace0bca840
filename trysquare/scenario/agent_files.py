"""`agent_files` as a scenario declares it. The files themselves are taken when a launch is planned."""

import posixpath

from trysquare.errors import Refusal
from trysquare.scenario.arm import AgentFiles
from trysquare.scenario.schema import AgentFilesTable
from trysquare.scenario.test_paths import is_glob


def declared_source(value: str | AgentFilesTable | bool) -> AgentFiles:
    if value is True:
        raise Refusal('true names no source. Give a ref, such as "main", or { folder = "..." }, or false.')
    if value is False:
        return AgentFiles()
    if isinstance(value, str):
        return AgentFiles(ref=value)
    if (value.ref is None) == (value.folder is None):
        raise Refusal("give exactly one of `ref` and `folder`.")
    for glob in value.also:
        if {"..", ".git"} & set(glob.split("/")) or glob.startswith("~") or not is_glob(glob):
            raise Refusal(
                f'also: "{glob}" is not a pattern inside the source. Write it from the source\'s root.'
            )
    folder = value.folder and posixpath.normpath(value.folder)
    return AgentFiles(
        ref=value.ref, folder=folder, also=tuple(sorted(set(value.also))), optional=value.optional
    )
