"""From a repository's history to a suite of checked tasks."""
