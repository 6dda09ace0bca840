"""What validators answer, and how answers become a row."""
