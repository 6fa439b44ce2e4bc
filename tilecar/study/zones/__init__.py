"""The zones that cars are counted in."""
