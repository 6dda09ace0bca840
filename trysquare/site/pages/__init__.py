"""Turning views into HTML pages, a module for each kind of page."""
