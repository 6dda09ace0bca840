"""Sources, starting points, capture and rebuild: the only place that knows git."""
