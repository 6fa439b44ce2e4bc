"""tilecar's use of GDAL: one set of settings, calls that can be left behind, archives and remote files."""
