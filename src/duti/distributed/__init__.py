"""The detector on Dask, for tables that are larger than memory."""
