"""Checking tasks before anything is spent, once for as long as what they were checked with stands."""
