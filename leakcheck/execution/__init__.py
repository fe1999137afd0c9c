"""Thread and Dask workers, and spill files."""
