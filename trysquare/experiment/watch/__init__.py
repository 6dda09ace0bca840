"""Following a launch from another terminal."""
