"""Where a check runs, and where it keeps its findings: in memory, or on Dask."""
