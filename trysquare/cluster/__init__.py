"""Jobs on dask.distributed workers, which share no file system with the launcher."""
