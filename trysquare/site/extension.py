"""How the site hooks into Sphinx, which parses the user's own pages and none of the archive's."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from docutils import nodes
from sphinx import addnodes
from sphinx.application import ENV_PICKLE_FILENAME, Sphinx
from sphinx.builders.html import StandaloneHTMLBuilder
from sphinx.config import Config
from sphinx.errors import ConfigError
from sphinx.util import logging
from sphinx.util.docutils import new_document
from sphinx.util.typing import ExtensionMetadata

from trysquare.archive.commands import project_folder
from trysquare.command_lines import command_line
from trysquare.process.scratch import remove
from trysquare.render import plots
from trysquare.site.catalogue import MATRICES, Listing, by_scenario, survey
from trysquare.site.markup import (
    LISTINGS,
    MISTAKES,
    Embed,
    Mistakes,
    Proofread,
    QuoteRole,
    ResultsDirective,
    root_from,
)
from trysquare.site.output import LISTING, Needs, mirror
from trysquare.site.pages import templating
from trysquare.site.pages.templating import render, run_page
from trysquare.site.writer import write_matrices
from trysquare.text import printable

# MERGED Putting the matrices and their runs in Sphinx's search, which knows only the pages it parsed.


def extend_index(builder: StandaloneHTMLBuilder, listings: Iterable[Listing]) -> None:
    """Comes after Sphinx has written the index, since it first drops every page that it did not parse."""
    if (indexer := builder.indexer) is None:
        return
    document = new_document("")

    def add(page: str, title: str, words: str, names: Iterable[str]) -> None:
        """Search skips numbers and words such as "with", except where they match an index entry."""
        entries = [("single", printable(name), "", "main", None) for name in names]
        document.children = [nodes.paragraph("", printable(words)), addnodes.index(entries=entries)]
        docname = page.removesuffix(".html")
        indexer.feed(docname, docname, printable(title), document)

    for listing in listings:
        folder, summary = f"{MATRICES}/{listing.folder}", listing.summary
        title = f"{summary.title} ({listing.name})"
        add(f"{folder}/index.html", title, f"{title} {summary.words}", summary.names)
        for run, arm in summary.runs.items():
            title = f"Run {run}: {arm} ({listing.name})" if arm else f"Run {run} ({listing.name})"
            add(f"{folder}/{run_page(run)}", title, run, [run] if run.isdigit() else [])
    with Path(builder.outdir, builder.searchindex_filename).open("w", encoding="utf-8") as file:
        indexer.dump(file, builder.indexer_format)


# MERGED Sphinx builds the user's pages from nothing, in a scratch folder, which the site then mirrors.
# MERGED
# MERGED Its own incremental build leaves the images and downloads of a deleted page,
# MERGED and old titles in other pages' menus.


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


_STATIC = Path(__file__).parent / "static"
_LOGGER = logging.getLogger(__name__)
_STAGES: WeakKeyDictionary[Sphinx, Staging] = WeakKeyDictionary()


def register(app: Sphinx) -> ExtensionMetadata:
    app.add_config_value("trysquare_archive", "../experiments", "", types=frozenset({str}))
    app.add_directive("results", ResultsDirective)
    app.add_directive("matrix", Embed)
    app.add_role("gap", QuoteRole(established=True))
    app.add_role("inconclusive", QuoteRole(established=False))
    app.add_transform(Proofread)
    app.add_css_file("trysquare.css")
    app.add_js_file("trysquare.js")
    app.connect("config-inited", _exclude_results)
    app.connect("config-inited", _set_stage)
    app.connect("builder-inited", _start)
    app.connect("html-page-context", _add_navigation, priority=600)  # After the theme has made its own.
    app.connect("html-collect-pages", _write)
    app.connect("build-finished", _finish, priority=900)  # After the theme has written its last file.
    return {
        "env_version": 1,
        "parallel_read_safe": False,
        "parallel_write_safe": True,
    }


def problems(app: Sphinx) -> list[str]:
    """Damaged matrices, and mistakes in the user's pages."""
    damage = [problem for listing in LISTINGS[app.env] for problem in _damage(listing)]
    return damage + MISTAKES[app.env].messages()


def _damage(listing: Listing) -> list[str]:
    """A page's commands are typed in the project's folder, and the shell that builds the site may be elsewhere."""
    go_there = command_line("cd", project_folder(listing.path))
    if go_there == "cd .":
        return listing.built.problems
    return [each.replace(": trysquare ", f": {go_there} && trysquare ") for each in listing.built.problems]


def _exclude_results(app: Sphinx, config: Config) -> None:
    """The archive and the output hold Markdown, some of it written by agents, that must never be parsed."""
    source = Path(app.srcdir).resolve()
    folders = (Path(app.outdir).resolve(), _archive(app))
    inside = [folder.relative_to(source).as_posix() for folder in folders if source in folder.parents]
    config.exclude_patterns = [*config.exclude_patterns, *inside]


def _set_stage(app: Sphinx, config: Config) -> None:
    _STAGES[app] = Staging.set(app)


def _start(app: Sphinx) -> None:
    if app.builder.name != "html":
        raise ConfigError(f'trysquare.site needs the "html" builder, not "{app.builder.name}".')
    LISTINGS[app.env] = survey(_archive(app), _cache(app))
    MISTAKES[app.env] = Mistakes(Path(app.srcdir))
    MISTAKES[app.env].listen()
    _add_own_files(Path(app.outdir))


def _add_own_files(stage: Path) -> None:
    """Comes before any page is written, since each links the style and the script by their checksum."""
    (stage / "_static").mkdir(exist_ok=True)
    style = str(plots.stylesheet()).encode() + (_STATIC / "trysquare.css").read_bytes()
    (stage / "_static/trysquare.css").write_bytes(style)
    (stage / "_static/trysquare.js").write_bytes((_STATIC / "trysquare.js").read_bytes())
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
    own = templating.MENU if pagename == templating.NAME else ""
    if is_front:
        latest = {name: listings[0] for name, listings in by_scenario(LISTINGS[app.env]).items()}
        links = {name: f"{root}{MATRICES}/{each.folder}/index.html" for name, each in latest.items()}
        own = render("menu.html", caption="Latest of each scenario", links=links, current="")
    context["furo_navigation_tree"] = "".join([home, context.get("furo_navigation_tree", ""), own])
    if not app.config.html_favicon:  # A browser would ask the server's root for one.
        context["metatags"] = context.get("metatags", "") + '<link rel="icon" href="data:,">'


def _write(app: Sphinx) -> Iterable[tuple[str, dict[str, Any], str]]:
    builder, out, listings = app.builder, _STAGES[app].out, LISTINGS[app.env]
    assert isinstance(builder, StandaloneHTMLBuilder)
    write_matrices(
        listings, out / MATRICES, _cache(app), templating.Frame.of(builder, _cache(app) / "frame.html")
    )
    return ()


def _finish(app: Sphinx, error: Exception | None) -> None:
    try:
        if error or not isinstance(app.builder, StandaloneHTMLBuilder):
            return
        extend_index(app.builder, LISTINGS[app.env])
        _STAGES[app].deliver()
    finally:
        _STAGES[app].strike(app)
    _needs(app).remember(Path(app.doctreedir))
    for problem in problems(app):
        _LOGGER.error("%s", problem)
        app.statuscode = 1


def _needs(app: Sphinx) -> Needs:
    config = app.config
    read = [Path(app.srcdir, name) for names in app.env.dependencies.values() for name in names]
    named = [*config.html_static_path, *config.html_extra_path, *config.templates_path]
    copied = [Path(app.confdir, name) for name in (*named, config.html_logo, config.html_favicon) if name]
    # The folder's own files are watched anyway, and naming them would cost each new one a second build.
    outside = {str(path) for path in (*read, *copied) if not path.resolve().is_relative_to(app.srcdir)}
    return Needs(sorted(outside), any(each.built.awaits is not None for each in LISTINGS[app.env]))


def _archive(app: Sphinx) -> Path:
    return Path(app.confdir, app.config.trysquare_archive).resolve()


def _cache(app: Sphinx) -> Path:
    return Path(app.doctreedir, "trysquare")
