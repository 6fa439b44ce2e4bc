"""Pages for people: the checking page and the report."""
