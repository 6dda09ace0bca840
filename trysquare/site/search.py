"""Putting the matrices and their runs in Sphinx's search, which knows only the pages it parsed."""

from collections.abc import Iterable

from docutils import nodes
from sphinx.search import IndexBuilder
from sphinx.util.docutils import new_document

from trysquare.site.catalogue import MATRICES, Listing
from trysquare.site.templating import run_page
from trysquare.text import printable


def feed(indexer: IndexBuilder, listings: Iterable[Listing]) -> None:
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
    # Sphinx keeps the words of pages that are gone, and the site would then depend on earlier builds.
    for words in (indexer._mapping, indexer._title_mapping):
        for word in [word for word, pages in words.items() if not pages]:
            del words[word]
