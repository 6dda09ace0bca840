"""What `trysquare init` writes."""
