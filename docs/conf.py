"""The manual. Build it with `sphinx-build docs docs/_build`."""

import sys
from pathlib import Path

from trysquare import __version__

sys.path.insert(0, str(Path(__file__).parent / "_ext"))

project = html_title = "trysquare"
release = __version__
extensions = ["myst_parser", "generated"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3

html_theme = "furo"
html_show_copyright = False
