"""Makes the shipped models from the open imagery and the committed labels."""
