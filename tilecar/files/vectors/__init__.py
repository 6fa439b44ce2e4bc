"""Users' vector files, read as they were saved."""
