"""Resampling, verdicts and power: arrays in, numbers out."""
