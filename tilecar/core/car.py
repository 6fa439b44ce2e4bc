"""What is taken for granted about a car."""

CAR_M = (4.5, 2.0)
"""The length and width of the box around a usual one."""
