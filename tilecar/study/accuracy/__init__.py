"""A scan against labels."""
