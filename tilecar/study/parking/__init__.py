"""A parking study: where each car stands, and how full each kerb, car park and bay is."""
