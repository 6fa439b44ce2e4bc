"""One module for each recipe: its `GSD_M`, and `fit(training, validation, seed)`."""
