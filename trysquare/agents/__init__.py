"""Coding agents behind one protocol: the only place that knows their formats and flags."""
