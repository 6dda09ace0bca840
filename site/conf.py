"""The results website. Any Sphinx or Furo setting can be added here."""

project = html_title = "Experiments"
extensions = ["myst_parser", "trysquare.site"]
exclude_patterns = ["_build"]

# The folder that holds the matrices, from this one. `doit site` and `trysquare site` give their own.
trysquare_archive = "../experiments"

html_theme = "furo"
html_copy_source = False
html_show_copyright = False
html_show_sphinx = False
html_use_index = False
# Excerpts in search results are fetched, which a site opened from disk cannot do.
html_show_search_summary = False
