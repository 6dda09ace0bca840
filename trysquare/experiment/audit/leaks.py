"""A second look for secrets, before an archive or a site leaves the machine."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from trysquare.agents.pages import embedded_session
from trysquare.agents.registry import known_secrets
from trysquare.archive import layout
from trysquare.archive.files import read_record
from trysquare.archive.records import Configuration
from trysquare.errors import Refusal
from trysquare.masking import Secrets, fingerprint
from trysquare.masking.patches import binary_content


def leaks(archive: Path, made_from_it: Iterable[Path] = ()) -> Iterator[str]:
    """Names each file, in an archive or in what was made from it, that holds a secret known here."""
    public = set()
    for path in archive.rglob(layout.CONFIGURATION):
        with suppress(Refusal):
            public |= set(read_record(path, Configuration).not_secret)
    secrets = Secrets(frozenset(each for each in known_secrets().values if fingerprint(each) not in public))
    for path in (*sorted(archive.rglob("*")), *made_from_it):
        if secrets.values and path.is_file() and secrets.found_in(_content(path)).values:
            yield f"{path} holds a secret known on this machine. Remove it, and replace that key."


def _content(path: Path) -> bytes:
    """A session's page holds the session encoded, and a patch holds binary files compressed."""
    data = path.read_bytes()
    if path.suffix == ".patch":
        return data + binary_content(data)
    return data + embedded_session(data) if path.suffix == ".html" else data
