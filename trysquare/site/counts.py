"""Counts of runs, each as a link to exactly the runs that it counts.

The link names its runs, so no filter has to agree with the figure, and an address that was shared stays true when the
matrix grows. They are in the fragment, which has no limit of length, and `static/runs.js` reads them there.
"""

from collections.abc import Iterable
from urllib.parse import urlencode

from markupsafe import Markup, escape

from trysquare.archive.records import Row
from trysquare.text import Counting, printable

Runs = Iterable[Row | str]
"""Rows, or their ids."""


def address_of(runs: Runs, about: str, among: Runs = (), page: str = "runs.html") -> str:
    """Where `runs` are listed under the caption `about`. The list also offers the others that they are `among`."""
    own = _ids(runs)
    listed = set(own)
    others = []
    for run in _ids(among):
        if run not in listed:
            others.append(run)
    if not (own or others):
        return ""
    fields = {"about": printable(about), "runs": ",".join(own)}
    if others:
        fields["others"] = ",".join(others)
    return f"{page}#{urlencode(fields, safe=',')}"


def counted(text: object, runs: Runs, about: str, among: Runs = (), page: str = "runs.html") -> Markup:
    """A count such as `12 runs` as a link. For `3/4`, `runs` are the three and `among` the four.

    A count of nothing stays text.
    """
    shown = text if isinstance(text, Markup) else printable(str(text))
    address = address_of(runs, about, among, page)
    if not address:
        return Markup("{}").format(shown)
    return Markup('<a class="count" href="{}">{}</a>').format(address, shown)


def with_counts(sentence: str, page: str = "runs.html") -> Markup:
    """A sentence with a link for each of its counts, if it is one that knows their runs, and `page` lists them."""
    if not (page and isinstance(sentence, Counting)):
        return escape(printable(str(sentence)))
    linked = Markup()
    for part in sentence.parts():
        linked += counted(part.text, part.runs, sentence.about, part.among, page)
    return linked


def _ids(runs: Runs) -> list[str]:
    return [run if isinstance(run, str) else run.id for run in runs]
