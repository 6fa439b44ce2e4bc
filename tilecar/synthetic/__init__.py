"""A drawn town with known cars, for the demo, the tests and size benchmarks."""
