"""What the launcher sends to workers, which cannot reach the operator's repositories."""

import io
import tarfile
from collections.abc import Sequence
from pathlib import Path

from trysquare.execution import extensions
from trysquare.execution.checkouts import Checkouts
from trysquare.execution.on_demand import OnDemand
from trysquare.process.scratch import job_scratch


class Parcels:
    def __init__(self, scratch: Path, checkouts: Checkouts) -> None:
        self._scratch, self._checkouts = scratch, checkouts
        folder = scratch / extensions.FOLDER
        # A local extension borrows its node_modules through a link, which would lead nowhere on a worker.
        self.extensions = pack(folder, follow=list(folder.glob("*/node_modules")))
        self.etalons = OnDemand(self._pack_etalon)

    def _pack_etalon(self, etalon: str) -> bytes:
        with job_scratch(self._scratch) as folder:
            self._checkouts.check_out(etalon, folder / "checkout")
            return pack(folder / "checkout")


def pack(folder: Path, follow: Sequence[Path] = ()) -> bytes:
    """Links stay links, except those to `follow`."""
    followed = {f"./{link.relative_to(folder)}": link.resolve() for link in follow}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as archive:
        archive.add(folder, ".", filter=lambda entry: None if entry.name in followed else entry)
        for name, target in followed.items():
            archive.add(target, name)
    return packed.getvalue()


def unpack(parcel: bytes, folder: Path) -> None:
    """Keeps modes and links as they were packed: a worker runs whatever its launcher sends."""
    with tarfile.open(fileobj=io.BytesIO(parcel)) as archive:
        # `extractall` takes no `filter` before Python 3.11.4, and Debian 12 has 3.11.2.
        archive.extraction_filter = lambda entry, _: entry
        archive.extractall(folder)
