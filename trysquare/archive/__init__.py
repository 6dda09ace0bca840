"""A matrix on disk: `Matrix` reads it, `Store` is its only writer, and `Repair` mends it from its runs."""
