"""What runs on a machine: attempts and scorings. A job returns its files and never writes the archive."""
