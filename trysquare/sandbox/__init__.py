"""What confines an agent: one protocol, and a file for each backend."""
