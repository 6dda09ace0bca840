"""Making a matrix's ledger and rows again from its runs' folders."""
