"""Files to one mosaic on a working grid in true ground metres."""
