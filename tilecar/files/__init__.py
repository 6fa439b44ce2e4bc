"""tilecar's own formats and their versions, writing them safely, and reading users' vector files."""
