"""The manual. Build it with `sphinx-build docs docs/_build`."""

from trysquare import __version__

project = html_title = "trysquare"
release = __version__
extensions = ["myst_parser"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3

html_theme = "furo"
html_show_copyright = False
