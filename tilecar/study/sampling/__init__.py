"""Random plots: drawing them, and correcting counts by them."""
