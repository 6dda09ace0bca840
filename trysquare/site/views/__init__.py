"""What pages may show of the archive, as values for the templates."""
