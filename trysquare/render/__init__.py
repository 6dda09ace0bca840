"""A `Report` as Markdown, HTML, data and plots, and events as lines in a terminal."""
