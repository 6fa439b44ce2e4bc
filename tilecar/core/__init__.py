"""The few types that every other package shares, and the errors."""
