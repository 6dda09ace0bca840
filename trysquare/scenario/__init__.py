"""Scenarios and configs, from TOML to checked values. Starts no process and uses no network."""
