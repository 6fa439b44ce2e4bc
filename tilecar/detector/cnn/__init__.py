"""The default model's stages: three small convolutional networks (CNNs) in 8-bit integers."""
