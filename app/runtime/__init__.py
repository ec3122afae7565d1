"""Worker processes, signal handling, private files and the Dask client."""
