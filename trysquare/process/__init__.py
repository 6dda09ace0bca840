"""Running other programs so that they end on time and leave nothing behind."""
