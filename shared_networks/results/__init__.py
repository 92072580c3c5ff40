"""Write and read the outputs of `segment`, `evaluate` and `score`. This package does not import torch."""
