"""Reading archives to check them, compare them and size the next one. Nothing here writes."""
