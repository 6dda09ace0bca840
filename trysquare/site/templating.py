"""The site's own templates, and the theme's frame around them. Unlike Sphinx's, they escape all they are given."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup, escape
from sphinx.builders.html import StandaloneHTMLBuilder

from trysquare.agents.transcript import ToolUse
from trysquare.analysis.comparison import Decision
from trysquare.analysis.gaps import Gap
from trysquare.analysis.gate import decide
from trysquare.analysis.rules import RuleFinding
from trysquare.render import figures, headline, plots, rules, why
from trysquare.render.tables import rule_entries
from trysquare.scenario.arm import digest_of
from trysquare.site import counts, excerpts
from trysquare.site.view import STATES
from trysquare.text import count, one_line, printable

FRAME_PAGE = "matrices/SLOT-folder-SLOT/SLOT-page-SLOT"
"""Sphinx renders the frame as a page of this name."""
MENU_SLOT = "SLOT-menu-SLOT"

# An image would be fetched, and a link written for the repository would lead nowhere here.
_MARKDOWN = MarkdownIt("js-default").disable(["image", "link", "reference"])
_DECISION_TONES = {
    Decision.MEETS_THE_MARK: "good",
    Decision.NO_WORSE: "good",
    Decision.UNDECIDED: "caution",
    Decision.BELOW_THE_MARK: "bad",
    Decision.WORSE: "bad",
    Decision.REFUSED: "bad",
}
_RULE_TONES = {
    RuleFinding.FOLLOWED_MORE: "good",
    RuleFinding.FOLLOWED_WITHOUT: "caution",
    RuleFinding.FOLLOWED_LESS: "bad",
    RuleFinding.NOT_FOLLOWED: "bad",
}


@dataclass(frozen=True)
class Page:
    """A page without the theme's frame. `menu` gives the sidebar's links, by label."""

    name: str
    title: str
    body: str
    menu: dict[str, str]
    menu_caption: str = "This matrix"


@dataclass(frozen=True)
class Frame:
    """The theme's page, rendered once with slots. Filling them costs a hundredth of rendering it for each run.

    `parts` alternate between the theme's text and the name of a slot. `folder` is the matrix's.
    """

    parts: list[str]
    folder: str = ""

    @classmethod
    def of(cls, builder: StandaloneHTMLBuilder, scratch: Path) -> "Frame":
        context = {"title": "SLOT-title-SLOT", "body": "SLOT-body-SLOT", "metatags": ""}
        builder.handle_page(FRAME_PAGE, context, "page.html", outfilename=scratch)
        return cls(re.split(r"SLOT-(\w+)-SLOT", scratch.read_text("utf-8")))

    @property
    def digest(self) -> str:
        return digest_of(self.parts)

    def around(self, page: Page) -> str:
        is_in_menu = page.name in {link.partition("#")[0] for link in page.menu.values()}
        slots = {
            "title": escape(printable(page.title)),
            "body": page.body,
            "menu": _menu(page.menu_caption, tuple(page.menu.items()), page.name if is_in_menu else None),
            "folder": self.folder,
            "page": page.name.removesuffix(".html"),
        }
        filled = list(self.parts)
        for place in range(1, len(filled), 2):
            filled[place] = slots[filled[place]]
        return "".join(filled)


def render(template: str, **values: object) -> Markup:
    return Markup(_TEMPLATES.get_template(template).render(values))


@lru_cache(maxsize=8)
def _menu(caption: str, links: tuple[tuple[str, str], ...], current: str | None) -> Markup:
    """The sidebar. All the pages of a matrix's runs have the same."""
    return render("menu.html", caption=caption, links=dict(links), current=current)


def run_page(run: str) -> str:
    return f"run-{run}.html"


def has_no_width(gap: Gap) -> bool:
    """Whether a gap's interval is a point, which reads as a certainty. Runs that all agree give one."""
    return bool(gap.estimate and gap.estimate.low is not None and gap.estimate.low == gap.estimate.high)


def _markdown(text: str) -> Markup:
    """Renders Markdown with its headings demoted, to sit under the page's own."""
    return Markup(re.sub(r"<(/?)h[1-6]>", r"<\1h4>", _MARKDOWN.render(printable(text))))


def _sentence(text: str, runs_page: str = "") -> Markup:
    """One of the product's messages, with its commands set as code, and its counts leading to `runs_page`."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(counts.with_counts(text, runs_page))))


def _breakable(name: str) -> Markup:
    """Lets a long name wrap after an underscore, which keeps a table of many metrics narrow."""
    safe = escape(printable(name))
    return safe.replace("_", Markup("_<wbr>")) if len(name) > 12 else safe


def _clean_and_cut(text: str, limit: int = excerpts.MAX_BYTES) -> str:
    return excerpts.cut(excerpts.plain_text(text), limit)


def _plain(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _call_summary(use: ToolUse) -> str:
    """A tool call in a line: its command, or the files that it writes, or else its first text."""
    summary = use.shell or ", ".join(use.writes or ())
    if summary:
        return summary
    for value in use.arguments.values():
        if isinstance(value, str):
            return value
    return ""


def call_mark(use: ToolUse) -> str:
    """How a call ended, unless it ended well."""
    if use.started is False:
        return "not run"
    if use.started is None and not use.result:
        return "no result"
    if use.shell and not use.has_status:
        if use.failed or use.result.startswith("aborted"):
            return "interrupted"
        return "unfinished" if use.started else ""
    return "failed" if use.failed else ""


def _call_arguments(use: ToolUse) -> str:
    return "\n".join(f"{name}: {_plain(value)}" for name, value in use.arguments.items())


_TEMPLATES = Environment(
    loader=PackageLoader("trysquare.site"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    optimized=False,  # Folding constants takes longer than it saves.
    finalize=lambda value: printable(value) if type(value) is str else value,
)
_TEMPLATES.globals |= {
    "figures": figures,
    "headline": headline,
    "plots": plots,
    "rules": rules,
    "rule_entries": rule_entries,
    "why": why,
    "count": count,
    "counted": counts.counted,
    "decide": decide,
    "run_link": lambda base: lambda run: base + run_page(run),
    "count_link": lambda base: lambda sentence: counts.with_counts(sentence, f"{base}runs.html"),
    "STATES": STATES,
    "DECISION_TONES": _DECISION_TONES,
    "RULE_TONES": _RULE_TONES,
}
_TEMPLATES.filters |= {
    "markdown": _markdown,
    "with_counts": counts.with_counts,
    "sentence": _sentence,
    "breakable": _breakable,
    "plain": _plain,
    "one_line": one_line,
    "clean": excerpts.plain_text,
    "cut": _clean_and_cut,
    "diff": excerpts.coloured,
    "run_page": run_page,
    "call_summary": _call_summary,
    "call_mark": call_mark,
    "call_arguments": _call_arguments,
}
_TEMPLATES.tests["of_no_width"] = has_no_width
