"""Labels to samples to fitted stages. The only package that imports scikit-learn or torch."""
