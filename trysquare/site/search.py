"""What the search finds each page by. Sphinx indexes only the pages that it parsed, and only by whole words."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from docutils import nodes
from sphinx.environment import BuildEnvironment

from trysquare.archive.files import encode
from trysquare.site.run_pages import RunView
from trysquare.site.templating import run_page
from trysquare.site.view import MatrixView
from trysquare.text import one_line, printable

SCRIPT = "trysquare-search.js"
_LONGEST_TEXT = 20_000
_MOST_TESTS = 50
"""As many as a run's page lists."""


class Findable(NamedTuple):
    """A page is found by a query whose words are all in one of its `texts`."""

    page: str
    title: str
    texts: list[str]

    def masked(self, mask: Callable[[bytes], bytes]) -> "Findable":
        return self._replace(texts=[mask(encode(text)).decode(errors="replace") for text in self.texts])


def tasks_and_runs(view: MatrixView, runs: Mapping[str, RunView]) -> Iterator[Findable]:
    """A task is found by its name and prompt, and a run by its id and the required tests that it failed."""
    prompts = {}
    for prompt, tasks in view.prompts.items():
        for task in tasks:
            prompts[task] = one_line(prompt, _LONGEST_TEXT)
    for name in filter(None, view.outcomes):
        yield Findable(view.task_page(name), f"Task {name}", [f"task {name} {prompts.get(name, '')}"])
    for run in runs.values():
        row = run.row
        title = f"Run {row.id}" if view.blind else f"Run {row.id}: {row.arm}"
        tests = [failed.test for failed in run.failed_tests[:_MOST_TESTS]]
        yield Findable(run_page(row.id), title, [f"run {row.id}", *tests])


def own_pages(env: BuildEnvironment) -> Iterator[Findable]:
    for name, title in sorted(env.titles.items()):
        words = []
        for text in env.get_doctree(name).findall(nodes.Text):
            if not isinstance(text.parent, nodes.raw | nodes.comment):
                words.append(text.astext())
        if not {"nosearch", "no-search"} & env.metadata[name].keys():
            yield Findable(f"{name}.html", title.astext(), [" ".join(words)])


def script(findables: Iterable[Findable]) -> bytes:
    """The search's script with its index, where a text that many pages share comes once."""
    pages: list[tuple[str, str]] = []
    texts: dict[str, list[int]] = {}
    for number, found in enumerate(findables):
        pages.append((found.page.removesuffix(".html"), printable(found.title)))
        for text in found.texts:
            texts.setdefault(printable(text), []).append(number)
    index = json.dumps({"pages": pages, "texts": list(texts.items())})
    return (Path(__file__).parent / "static/search.js").read_bytes() + f"alsoSearch({index});\n".encode()
