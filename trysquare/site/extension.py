"""How the site hooks into Sphinx, which parses the user's own pages and none of the archive's."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.builders.html import StandaloneHTMLBuilder
from sphinx.config import Config
from sphinx.environment import BuildEnvironment
from sphinx.errors import ConfigError
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata

from trysquare.report import plots
from trysquare.site import frame, search
from trysquare.site.catalogue import MATRICES, survey
from trysquare.site.markup import LISTINGS, Embed, Quote, Results, root_from, uses
from trysquare.site.output import rewriting
from trysquare.site.templating import render
from trysquare.site.writer import write_matrices

_STATIC = Path(__file__).with_name("static")
_LOGGER = logging.getLogger(__name__)


def register(app: Sphinx) -> ExtensionMetadata:
    app.add_config_value("trysquare_archive", "../experiments", "", types=frozenset({str}))
    app.add_directive("results", Results)
    app.add_directive("matrix", Embed)
    app.add_role("gap", Quote(established=True))
    app.add_role("inconclusive", Quote(established=False))
    app.add_css_file("trysquare.css")
    app.add_js_file("trysquare.js")
    app.connect("config-inited", _exclude_results)
    app.connect("builder-inited", _survey)
    app.connect("env-get-outdated", _outdated)
    app.connect("env-purge-doc", lambda app, env, docname: uses(env).pop(docname, None))
    app.connect("html-page-context", _add_navigation, priority=600)  # After the theme has made its own.
    app.connect("html-collect-pages", _write)
    app.connect("build-finished", _finish)
    return {
        "env_version": 1,
        "parallel_read_safe": False,
        "parallel_write_safe": True,
    }


def problems(app: Sphinx) -> list[str]:
    """Damaged matrices, and pages that quote what the archive does not support."""
    damage = [problem for listing in LISTINGS[app.env] for problem in listing.built.problems]
    return damage + [problem for _, used in sorted(uses(app.env).items()) for problem in used.problems]


def _exclude_results(app: Sphinx, config: Config) -> None:
    """The archive and the output hold Markdown, some of it written by agents, that must never be parsed."""
    source = Path(app.srcdir).resolve()
    folders = (Path(app.outdir).resolve(), _archive(app))
    inside = [folder.relative_to(source).as_posix() for folder in folders if source in folder.parents]
    config.exclude_patterns = [*config.exclude_patterns, *inside]


def _survey(app: Sphinx) -> None:
    if app.builder.name != "html":
        raise ConfigError(f'trysquare.site needs the "html" builder, not "{app.builder.name}".')
    LISTINGS[app.env] = survey(_archive(app), _cache(app))
    # Before any page is written, since each links these by their checksum.
    with rewriting(Path(app.outdir, "_static")) as output:
        output.write(
            "trysquare.css", str(plots.stylesheet()) + (_STATIC / "trysquare.css").read_text("utf-8")
        )
        output.copy("trysquare.js", _STATIC / "trysquare.js")


def _outdated(app: Sphinx, env: BuildEnvironment, *_: object) -> list[str]:
    """The root is always among them: with no page to write, Sphinx would not ask for the matrices'."""
    stamps = {listing.name: listing.built.stamp for listing in LISTINGS[env]}
    stale = (
        docname
        for docname, used in uses(env).items()
        if used.everything or used.problems or not used.stamps.items() <= stamps.items()
    )
    return sorted({app.config.root_doc, *stale} & env.found_docs)


def _add_navigation(
    app: Sphinx, pagename: str, template: str, context: dict[str, Any], doctree: object
) -> None:
    """Only the front page lists the matrices, so that adding one changes no other page."""
    root, front = root_from(pagename), f"{app.config.root_doc}.html"
    is_front = pagename == app.config.root_doc
    home = render(
        "menu.html", caption="", links={"All results": root + front}, current=front if is_front else ""
    )
    own = frame.MENU if pagename == frame.NAME else ""
    if is_front:
        links = {each.name: f"{root}{MATRICES}/{each.folder}/index.html" for each in LISTINGS[app.env]}
        own = render("menu.html", caption="Matrices", links=links, current="")
    context["furo_navigation_tree"] = "".join([home, context.get("furo_navigation_tree", ""), own])
    if not app.config.html_favicon:  # A browser would ask the server's root for one.
        context["metatags"] = context.get("metatags", "") + '<link rel="icon" href="data:,">'


def _write(app: Sphinx) -> Iterable[tuple[str, dict[str, Any], str]]:
    builder, out, listings = app.builder, Path(app.outdir), LISTINGS[app.env]
    assert isinstance(builder, StandaloneHTMLBuilder)
    write_matrices(listings, out / MATRICES, _cache(app), frame.Frame.of(builder, _cache(app) / "frame.html"))
    with rewriting(out) as output:
        output.write(".nojekyll", "")  # Otherwise GitHub Pages drops the folders whose names start with _.
        for docname in app.env.found_docs:  # Sphinx leaves the page of a source that is gone.
            output.claim(f"{docname}{builder.out_suffix}")
    return ()


def _finish(app: Sphinx, error: Exception | None) -> None:
    if error or not isinstance(app.builder, StandaloneHTMLBuilder):
        return
    search.extend_index(app.builder, LISTINGS[app.env])
    for problem in problems(app):
        _LOGGER.error("%s", problem)
        app.statuscode = 1


def _archive(app: Sphinx) -> Path:
    return Path(app.confdir, app.config.trysquare_archive).resolve()


def _cache(app: Sphinx) -> Path:
    return Path(app.doctreedir, "trysquare")
