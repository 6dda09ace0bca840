"""Putting the matrices and their runs in Sphinx's search, which knows only the pages it parsed."""

from collections.abc import Iterable
from pathlib import Path

from docutils import nodes
from sphinx.builders.html import StandaloneHTMLBuilder
from sphinx.util.docutils import new_document

from trysquare.site.catalogue import MATRICES, Listing
from trysquare.site.templating import run_page
from trysquare.text import printable


def extend_index(builder: StandaloneHTMLBuilder, listings: Iterable[Listing]) -> None:
    """Comes after Sphinx has written the index, since it first drops every page that it did not parse."""
    if (indexer := builder.indexer) is None:
        return
    document = new_document("")

    def add(page: str, title: str, words: str) -> None:
        name = page.removesuffix(".html")
        document.children = [nodes.title("", printable(title)), nodes.paragraph("", printable(words))]
        document[0].parent = nodes.section(ids=[""])
        indexer.feed(name, name, printable(title), document)

    for listing in listings:
        folder, summary = f"{MATRICES}/{listing.folder}", listing.summary
        add(f"{folder}/index.html", f"{summary.title} ({listing.name})", summary.words)
        for run in summary.runs:
            add(f"{folder}/{run_page(run)}", f"Run {run}", "")
    with Path(builder.outdir, builder.searchindex_filename).open("w", encoding="utf-8") as file:
        indexer.dump(file, builder.indexer_format)
