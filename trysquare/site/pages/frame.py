"""The theme's page, rendered once with slots. Filling them costs a hundredth of rendering it for each run."""

import re
from dataclasses import dataclass
from pathlib import Path

from markupsafe import escape
from sphinx.builders.html import StandaloneHTMLBuilder

from trysquare.scenario.arm import digest_of
from trysquare.site.pages.templating import Page, render
from trysquare.text import printable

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
