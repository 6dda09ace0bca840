"""What Sphinx sees: its hooks, the directives and roles, the search index and the checks of a user's pages."""
