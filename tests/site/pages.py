"""Reading a built site."""

import html
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from tests.lab import trysquare

ODD_CELLS = ("a | b", "*star*", "<b>bold</b>", "../up", "x=1", "soigné")
AGENT_TEXT = """=1+1 </script><script>alert(1)</script> <img src="gone.png" onerror="alert(2)">

![picture](http://127.0.0.1:9/picture.png) {{ 7 * 7 }} SLOT-body-SLOT \x1b[31mred

```{include} conf.py
```"""


@dataclass
class Site:
    archive: Path
    out: Path
    output: str

    def folder(self, scenario):
        """That of the scenario's largest matrix."""
        return max((self.out / "matrices").glob(f"{scenario}_*"))

    def first(self, scenario, pattern):
        return min(self.folder(scenario).glob(pattern))

    def text(self, scenario, name="index.html"):
        return text_of(self.first(scenario, name))


def build(archive, out, *flags, status=0):
    return Site(archive, out, trysquare("site", archive, "--out", out, *flags, status=status).output)


def text_of(path):
    """What the page's article says, on one line."""
    article = re.search(r"<article.*</article>", path.read_text("utf-8"), re.DOTALL)[0]
    article = re.sub(r'<a class="count"[^>]*>(.*?)</a>', r"\1", article)  # A count is a word of its sentence.
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", article.replace("<wbr>", ""))).split())


def broken_links(out):
    """Links and resources that are not in the site, and anchors that are not in their page."""
    pages = {path: path.read_text("utf-8") for path in out.rglob("*.html")}
    for path, text in pages.items():
        for link in set(re.findall(r'<\w+ [^<>]*?(?:href|src|action)="([^"]+)"', text)):
            url = urlsplit(html.unescape(link))
            target = (path.parent / unquote(url.path)).resolve() if url.path else path
            if url.scheme:
                continue
            anchor = "" if "=" in url.fragment else url.fragment  # A count's fragment names its runs.
            if not target.is_file() or (anchor and f'id="{anchor}"' not in pages[target]):
                yield f"{path.relative_to(out)}: {link}"
