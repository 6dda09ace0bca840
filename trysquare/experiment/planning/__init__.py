"""What a launch will do, decided before anything is spent or written."""
