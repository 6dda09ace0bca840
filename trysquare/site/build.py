"""Building the site with Sphinx, which parses the user's own pages and none of the archive's.

`build_site` runs Sphinx. `register` adds the hooks, which also serve a user who runs `sphinx-build`.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from filelock import FileLock, Timeout
from sphinx.application import ENV_PICKLE_FILENAME, Sphinx
from sphinx.builders.html import StandaloneHTMLBuilder
from sphinx.config import Config
from sphinx.errors import ConfigError, SphinxError
from sphinx.util import logging
from sphinx.util.console import strip_colors
from sphinx.util.docutils import docutils_namespace, patch_docutils
from sphinx.util.typing import ExtensionMetadata

from trysquare.archive.commands import project_folder
from trysquare.command_lines import command_line
from trysquare.errors import Refusal
from trysquare.events import Problem, emit, note
from trysquare.process.scratch import remove
from trysquare.render import plots
from trysquare.site import search
from trysquare.site.catalogue import MATRICES, CatalogueEntry, by_scenario, read_catalogue
from trysquare.site.markup import (
    CATALOGUES,
    MISTAKES,
    MatrixDirective,
    Mistakes,
    Proofread,
    QuoteRole,
    ResultsDirective,
    ResultsLinks,
    refuse_other_encodings,
    root_from,
)
from trysquare.site.output import LISTING, Needs, cache_of, mirror
from trysquare.site.templating import FRAME_PAGE, MENU_SLOT, Frame, render
from trysquare.site.writer import write_matrices

_STATIC = Path(__file__).parent / "static"
_DEFAULT_PROJECT = Path(__file__).with_name("default")
_FRONT_FILES = ("index.html", "index.md", "_config.yml")
"""Each shows that a folder is a website, built or for Jekyll to build."""
_COPIES = ("_images", "_downloads", "_sources")
_LOGGER = logging.getLogger(__name__)


def build_site(archive: Path, out: Path, source: Path | None) -> None:
    """Builds all that can be built, then refuses if a matrix is damaged or a page has a mistake."""
    project, out = (source or _DEFAULT_PROJECT).resolve(), out.resolve()
    if not (project / "conf.py").is_file():
        raise Refusal(
            f"{project} is not a Sphinx project: it has no conf.py. Add one, or leave out --source."
        )
    fronts = [name for name in _FRONT_FILES if (out / name).exists()]
    if fronts and not (cache_of(out).exists() or (out / LISTING).exists()):
        raise Refusal(f"{out} holds another site, with its own {fronts[0]}. Choose another folder.")
    with locked(out):
        _run_sphinx(archive, out, project)


@contextmanager
def locked(out: Path) -> Iterator[None]:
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


def _run_sphinx(archive: Path, out: Path, project: Path) -> None:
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
    problems = _problems(app)
    for line in strip_colors(warnings.getvalue()).splitlines():
        if not any(problem in line for problem in problems):
            emit(Problem(line))
    note(f"site: {out / 'index.html'}")
    if problems:
        raise Refusal("\n".join(problems))


@dataclass(frozen=True)
class Staging:
    """Sphinx builds the user's pages from nothing in `folder`, which the site in `out` then mirrors.

    Its own incremental build leaves the images and downloads of a deleted page, and old titles in menus.
    """

    folder: Path
    out: Path

    @classmethod
    def create(cls, app: Sphinx) -> "Staging":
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

    def remove(self, app: Sphinx) -> None:
        remove(self.folder)
        app.outdir = self.out

    def _list_unlisted_copies(self) -> None:
        """A site with a listing in `_static` was written by Sphinx in place, which listed none of its copies."""
        if (self.out / "_static" / LISTING).exists():
            with (self.out / LISTING).open("a", encoding="utf-8") as listing:
                for name in _COPIES:
                    for path in (self.out / name).rglob("*"):
                        if path.is_file():
                            listing.write(f"{path.relative_to(self.out).as_posix()}\n")
                listing.write(f"_static/{LISTING}\n")


_STAGES: WeakKeyDictionary[Sphinx, Staging] = WeakKeyDictionary()


def register(app: Sphinx) -> ExtensionMetadata:
    app.add_config_value("trysquare_archive", "../experiments", "", types=frozenset({str}))
    app.add_directive("results", ResultsDirective)
    app.add_directive("matrix", MatrixDirective)
    app.add_role("gap", QuoteRole(established=True))
    app.add_role("inconclusive", QuoteRole(established=False))
    app.add_transform(Proofread)
    app.add_transform(ResultsLinks)
    app.add_css_file("trysquare.css")
    app.add_js_file("trysquare.js")
    app.connect("config-inited", _exclude_results)
    app.connect("config-inited", _set_stage)
    app.connect("config-inited", _allow_colon_fences)
    app.connect("builder-inited", _start)
    app.connect("env-before-read-docs", refuse_other_encodings)
    app.connect("html-page-context", _add_search)
    app.connect("html-page-context", _add_navigation, priority=600)  # After the theme has made its own.
    app.connect("html-collect-pages", _write)
    app.connect("build-finished", _finish, priority=900)  # After the theme has written its last file.
    return {
        "env_version": 1,
        "parallel_read_safe": False,
        "parallel_write_safe": True,
    }


def _problems(app: Sphinx) -> list[str]:
    """Damaged matrices, and mistakes in the user's pages."""
    problems = []
    for entry in CATALOGUES[app.env]:
        problems += _damage(entry)
    return problems + MISTAKES[app.env].messages()


def _damage(entry: CatalogueEntry) -> list[str]:
    """A page's commands are typed in the project's folder, and the shell that builds the site may be elsewhere."""
    go_there = command_line("cd", project_folder(entry.path))
    if go_there == "cd .":
        return entry.built.problems
    return [each.replace(": trysquare ", f": {go_there} && trysquare ") for each in entry.built.problems]


def _exclude_results(app: Sphinx, config: Config) -> None:
    """The archive and the output hold Markdown, some of it written by agents, that must never be parsed."""
    source = Path(app.srcdir).resolve()
    inside = []
    for folder in (Path(app.outdir).resolve(), _archive(app)):
        if source in folder.parents:
            inside.append(folder.relative_to(source).as_posix())
    config.exclude_patterns = [*config.exclude_patterns, *inside]


def _allow_colon_fences(app: Sphinx, config: Config) -> None:
    if "myst_parser" in app.extensions:
        config.myst_enable_extensions = {*config.myst_enable_extensions, "colon_fence"}


def _set_stage(app: Sphinx, config: Config) -> None:
    _STAGES[app] = Staging.create(app)


def _start(app: Sphinx) -> None:
    if app.builder.name != "html":
        raise ConfigError(f'trysquare.site needs the "html" builder, not "{app.builder.name}".')
    CATALOGUES[app.env] = read_catalogue(_archive(app), _cache(app))
    MISTAKES[app.env] = Mistakes(Path(app.srcdir))
    MISTAKES[app.env].listen()
    _add_own_files(Path(app.outdir))


def _add_own_files(stage: Path) -> None:
    """Comes before any page is written, since each links the style and the script by their checksum."""
    (stage / "_static").mkdir(exist_ok=True)
    style = (
        str(plots.stylesheet() + plots.stylesheet("looks")).encode()
        + (_STATIC / "trysquare.css").read_bytes()
    )
    (stage / "_static/trysquare.css").write_bytes(style)
    script = (_STATIC / "runs.js").read_bytes() + (_STATIC / "trysquare.js").read_bytes()
    (stage / "_static/trysquare.js").write_bytes(script)
    (stage / ".nojekyll").touch()  # Otherwise GitHub Pages drops the folders whose names start with _.


def _add_navigation(
    app: Sphinx, pagename: str, template: str, context: dict[str, Any], doctree: object
) -> None:
    """Only the front page lists the matrices, so that adding one changes no other page."""
    root, front = root_from(pagename), f"{app.config.root_doc}.html"
    is_front = pagename == app.config.root_doc
    home = render(
        "menu.html", caption="", links={"All results": root + front}, current=front if is_front else ""
    )
    own = MENU_SLOT if pagename == FRAME_PAGE else ""
    if is_front:
        links = {}
        for scenario, newest_first in by_scenario(CATALOGUES[app.env]).items():
            links[scenario] = f"{root}{MATRICES}/{newest_first[0].folder}/index.html"
        own = render("menu.html", caption="Latest of each scenario", links=links, current="")
    context["furo_navigation_tree"] = "".join([home, context.get("furo_navigation_tree", ""), own])
    if not app.config.html_favicon:  # A browser would ask the server's root for one.
        context["metatags"] = context.get("metatags", "") + '<link rel="icon" href="data:,">'


def _add_search(app: Sphinx, pagename: str, *_: object) -> None:
    if pagename == "search":
        app.add_js_file(search.SCRIPT, loading_method="defer")  # It must run after Sphinx's own script.


def _write(app: Sphinx) -> Iterable[tuple[str, dict[str, Any], str]]:
    assert isinstance(app.builder, StandaloneHTMLBuilder)
    frame = Frame.of(app.builder, _cache(app) / "frame.html")
    write_matrices(CATALOGUES[app.env], _STAGES[app].out / MATRICES, _cache(app), frame)
    MISTAKES[app.env].check_links(_STAGES[app].out / MATRICES)
    return ()


def _finish(app: Sphinx, error: Exception | None) -> None:
    try:
        if error or not isinstance(app.builder, StandaloneHTMLBuilder):
            return
        _write_search(app)
        _STAGES[app].deliver()
    finally:
        _STAGES[app].remove(app)
    _needs(app).remember(Path(app.doctreedir))
    for problem in _problems(app):
        _LOGGER.error("%s", problem)
        app.statuscode = 1


def _write_search(app: Sphinx) -> None:
    """Comes after the search page, which would link it by a checksum that Sphinx keeps from build to build."""
    findables = list(search.own_pages(app.env))
    for entry in CATALOGUES[app.env]:
        findables += entry.findable()
    Path(app.outdir, "_static", search.SCRIPT).write_bytes(search.script(findables))


def _needs(app: Sphinx) -> Needs:
    config = app.config
    used: list[Path] = []
    for names in app.env.dependencies.values():
        for name in names:
            used.append(Path(app.srcdir, name))
    folders = [*config.html_static_path, *config.html_extra_path, *config.templates_path]
    for setting in (*folders, config.html_logo, config.html_favicon):
        if setting:
            used.append(Path(app.confdir, setting))
    # The folder's own files are watched anyway, and naming them would cost each new one a second build.
    outside = {str(path) for path in used if not path.resolve().is_relative_to(app.srcdir)}
    awaits_an_exporter = any(entry.built.awaits is not None for entry in CATALOGUES[app.env])
    return Needs(sorted(outside), awaits_an_exporter)


def _archive(app: Sphinx) -> Path:
    return Path(app.confdir, app.config.trysquare_archive).resolve()


def _cache(app: Sphinx) -> Path:
    return Path(app.doctreedir, "trysquare")
