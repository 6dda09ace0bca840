"""Finding the matrices that changed since the last build, and writing only their pages."""
