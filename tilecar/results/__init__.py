"""GeoPackages, their styles, labels and scoring."""
