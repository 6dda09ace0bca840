"""The tests validator, and the check that finds out which tests it requires."""
