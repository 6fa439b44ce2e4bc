"""What is done with a finished scan: counts, comparisons, samples and accuracy."""
