"""A matrix on disk: its layout, ledger and measures. The only writer under the output folder."""
