"""The stages of Zhu, Zhao and Lu, "Sequential Architecture for Efficient Car Detection"."""
