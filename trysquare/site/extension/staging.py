"""Sphinx builds the user's pages from nothing, in a scratch folder, which the site then mirrors.

Its own incremental build leaves the images and downloads of a deleted page, and old titles in other pages' menus.
"""

from dataclasses import dataclass
from pathlib import Path

from sphinx.application import ENV_PICKLE_FILENAME, Sphinx

from trysquare.process.scratch import remove
from trysquare.site.output import LISTING, mirror

_COPIES = ("_images", "_downloads", "_sources")


@dataclass(frozen=True)
class Staging:
    """Sphinx writes in `folder`, and the site is in `out`."""

    folder: Path
    out: Path

    @classmethod
    def set(cls, app: Sphinx) -> "Staging":
        """Must come before Sphinx loads its environment and makes its builder."""
        stage = cls(Path(app.doctreedir, "stage"), Path(app.outdir))
        Path(app.doctreedir, ENV_PICKLE_FILENAME).unlink(missing_ok=True)
        remove(stage.folder)
        stage.folder.mkdir(parents=True)
        app.outdir = stage.folder
        return stage

    def deliver(self) -> None:
        self._list_unlisted_copies()
        mirror(self.folder, self.out)

    def strike(self, app: Sphinx) -> None:
        remove(self.folder)
        app.outdir = self.out

    def _list_unlisted_copies(self) -> None:
        """A site with a listing in `_static` was written by Sphinx in place, which listed none of its copies."""
        if (marker := self.out / "_static" / LISTING).exists():
            copies = (path for name in _COPIES for path in (self.out / name).rglob("*") if path.is_file())
            with (self.out / LISTING).open("a", encoding="utf-8") as listing:
                listing.writelines(f"{path.relative_to(self.out).as_posix()}\n" for path in (*copies, marker))
