"""Putting the matrices and their runs in Sphinx's search, which knows only the pages it parsed."""

from collections.abc import Iterable
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.builders.html import StandaloneHTMLBuilder
from sphinx.util.docutils import new_document

from trysquare.site.incremental.catalogue import MATRICES, Listing
from trysquare.site.pages.templating import run_page
from trysquare.text import printable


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
