"""A made-up agent, which `test_fifth.py` adds to a copy of the package."""
