"""The executor that hands jobs to Dask workers."""
