"""Imagery that is published online: each protocol becomes tiles on a grid, or a list of files."""
