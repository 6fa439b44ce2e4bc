"""Plan chunks, map reading and detection over them with Dask, and merge what they found."""
