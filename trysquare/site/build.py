"""Building the website from an archive."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from sphinx.application import Sphinx
from sphinx.errors import SphinxError
from sphinx.util.console import strip_colors
from sphinx.util.docutils import docutils_namespace, patch_docutils

from trysquare.errors import Refusal
from trysquare.events import Problem, emit, note
from trysquare.site.extension import problems
from trysquare.site.output import LISTING, cache_of

_DEFAULT = Path(__file__).with_name("default")
_FRONT_FILES = ("index.html", "index.md", "_config.yml")
"""Each shows that a folder is a website, built or for Jekyll to build."""


def build_site(archive: Path, out: Path, source: Path | None) -> None:
    """Builds all that can be built, then refuses if a matrix is damaged or a page has a mistake."""
    project, out = (source or _DEFAULT).resolve(), out.resolve()
    if not (project / "conf.py").is_file():
        raise Refusal(
            f"{project} is not a Sphinx project: it has no conf.py. Add one, or leave out --source."
        )
    fronts = [name for name in _FRONT_FILES if (out / name).exists()]
    if fronts and not (cache_of(out).exists() or (out / LISTING).exists()):
        raise Refusal(f"{out} holds another site, with its own {fronts[0]}. Choose another folder.")
    with holding(out):
        _build(archive, out, project)


@contextmanager
def holding(out: Path) -> Iterator[None]:
    """Waits until no other process builds or publishes this site, and keeps them waiting in turn."""
    cache = cache_of(out)
    cache.mkdir(parents=True, exist_ok=True)
    (cache / ".gitignore").write_text("*\n")
    lock = FileLock(cache / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        note(f"Another command is working on {out}. Waiting for it to end.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _build(archive: Path, out: Path, project: Path) -> None:
    cache = cache_of(out)
    warnings, settings = io.StringIO(), {"trysquare_archive": str(archive.resolve())}
    try:
        with patch_docutils(project), docutils_namespace():
            app = Sphinx(project, project, out, cache, "html", settings, status=None, warning=warnings)
            if "trysquare.site" not in app.extensions:
                raise Refusal(f'Add "trysquare.site" to the extensions in {project / "conf.py"}.')
            app.build()
    except SphinxError as error:
        cause = getattr(error, "orig_exc", None)
        if isinstance(cause, Refusal | OSError):
            raise cause from None
        raise Refusal(f"The site in {project} could not be built: {error}") from error
    found = problems(app)
    for line in strip_colors(warnings.getvalue()).splitlines():
        if not any(problem in line for problem in found):
            emit(Problem(line))
    note(f"site: {out / 'index.html'}")
    if found:
        raise Refusal("\n".join(found))
