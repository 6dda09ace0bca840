"""`inputs/agent_files/`: the files that `agent_files` took, each once for all the arms that have it.

Their names start with a digest. Under their own, an archive that is committed would add context files and skills to
the very repository that it measures.
"""

import posixpath
from pathlib import Path

from trysquare.archive import layout
from trysquare.archive.files import damaged
from trysquare.archive.records import ArmRecord
from trysquare.scenario.arm import AGENT_FILES, Arm, Blob
from trysquare.text import slug


def stored_names(arm: Arm) -> dict[str, str]:
    """For each agent file of an arm, its name in that folder."""
    return {
        name: _stored_name(name, blob) for name, blob in arm.files.items() if name.startswith(AGENT_FILES)
    }


def _stored_name(name: str, blob: Blob) -> str:
    line_ends = "-crlf" if b"\r\n" in blob.data else ""  # The digest does not tell them apart.
    return f"{blob.digest}{line_ends}-{slug(posixpath.basename(name))}"


def read_agent_files(matrix: Path, record: ArmRecord) -> dict[str, Blob]:
    """By their names among the arm's files."""
    found = {}
    for name, stored in record.stored.items():
        path = matrix / layout.AGENT_FILES / stored
        if (
            "/" in stored
            or name.startswith(f"{AGENT_FILES}/")
            or ".." in name.split("/")
            or not path.is_file()
        ):
            raise damaged(path.parent, f"{stored} is missing")
        data, digest = path.read_bytes(), record.parts.get(name)
        masked_from = None if Blob(data).digest == digest else digest
        found[name] = Blob(
            data, name in record.executable, is_link=name in record.links, masked_from=masked_from
        )
    return found
