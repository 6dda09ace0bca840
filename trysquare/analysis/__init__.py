"""Statistics, sizing, the decision and the `Report`. Nothing here writes a file, prints or reads a clock."""
