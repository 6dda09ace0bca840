"""One `Report` of a matrix, and its renderings: Markdown, HTML, JSON, CSV and plots."""
