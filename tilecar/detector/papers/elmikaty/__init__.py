"""The stages of ElMikaty and Stathaki, "Detection of Cars in Complex Urban Areas"."""
