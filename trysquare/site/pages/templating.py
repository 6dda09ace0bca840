"""The site's own templates. Unlike Sphinx's, they escape whatever they are given."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from sphinx.builders.html import StandaloneHTMLBuilder

from trysquare.analysis.comparison import Decision
from trysquare.analysis.gate import decide
from trysquare.render import decision, figures, headline, plots, why
from trysquare.scenario.arm import digest_of
from trysquare.site.views import run as attempts
from trysquare.site.views import run as excerpts
from trysquare.site.views.matrix import STATES
from trysquare.site.views.summary import columns_for, has_no_width, leading_tables
from trysquare.text import count, one_line, printable

# An image would be fetched, and a link written for the repository would lead nowhere here.
_MARKDOWN = MarkdownIt("js-default").disable(["image", "link", "reference"])
_DECISION_TONES = {
    Decision.NO_WORSE: "good",
    Decision.UNDECIDED: "caution",
    Decision.WORSE: "bad",
    Decision.REFUSED: "bad",
}


@dataclass(frozen=True)
class Page:
    """`menu` gives the sidebar's links, by label."""

    name: str
    title: str
    body: str
    menu: dict[str, str]
    menu_caption: str = "This matrix"


def render(template: str, **values: object) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(values))


def run_page(run: str) -> str:
    return f"run-{run}.html"


def _markdown(text: str) -> Markup:
    """Headings are demoted, to sit under the page's own."""
    return Markup(re.sub(r"<(/?)h[1-6]>", r"<\1h4>", _MARKDOWN.render(printable(text))))


def _sentence(text: str) -> Markup:
    """One of the product's messages, with its commands set as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(printable(text)))))


def _breakable(name: str) -> Markup:
    """A long name may wrap after an underscore, which keeps a table of many metrics narrow."""
    safe = escape(printable(name))
    return safe.replace("_", Markup("_<wbr>")) if len(name) > 12 else safe


def _clean_and_cut(text: str, limit: int = excerpts.BYTES) -> str:
    return excerpts.cut(excerpts.plain_text(text), limit)


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


_TEMPLATES = Environment(
    loader=PackageLoader("trysquare.site"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_TEMPLATES.globals |= {
    "figures": figures,
    "headline": headline,
    "plots": plots,
    "prose": figures,
    "count": count,
    "STATES": STATES,
}
_TEMPLATES.globals |= {"columns_for": columns_for, "ending": attempts.ending, "retried": attempts.retried}
_TEMPLATES.globals |= {"why": why, "leading_tables": leading_tables, "DECISION_TONES": _DECISION_TONES}
_TEMPLATES.globals |= {"decide": decide, "wording": decision}
_TEMPLATES.tests["of_no_width"] = has_no_width
_TEMPLATES.globals["run_link"] = lambda base: lambda run: base + run_page(run)
_TEMPLATES.filters |= {
    "markdown": _markdown,
    "sentence": _sentence,
    "breakable": _breakable,
    "plain": _plain,
    "one_line": one_line,
    "clean": excerpts.plain_text,
    "cut": _clean_and_cut,
    "diff": excerpts.coloured,
    "run_page": run_page,
}


# MERGED The theme's page, rendered once with slots. Filling them costs a hundredth of rendering it for each run.


NAME = "matrices/SLOT-folder-SLOT/SLOT-page-SLOT"
MENU = "SLOT-menu-SLOT"


@dataclass(frozen=True)
class Frame:
    """`parts` alternate between the theme's text and the name of a slot. `folder` is the matrix's."""

    parts: list[str]
    folder: str = ""

    @classmethod
    def of(cls, builder: StandaloneHTMLBuilder, scratch: Path) -> "Frame":
        context = {"title": "SLOT-title-SLOT", "body": "SLOT-body-SLOT", "metatags": ""}
        builder.handle_page(NAME, context, "page.html", outfilename=scratch)
        return cls(re.split(r"SLOT-(\w+)-SLOT", scratch.read_text("utf-8")))

    @property
    def digest(self) -> str:
        return digest_of(self.parts)

    def around(self, page: Page) -> str:
        slots = {
            "title": escape(printable(page.title)),
            "body": page.body,
            "menu": render("menu.html", caption=page.menu_caption, links=page.menu, current=page.name),
            "folder": self.folder,
            "page": page.name.removesuffix(".html"),
        }
        return "".join(slots[part] if number % 2 else part for number, part in enumerate(self.parts))
