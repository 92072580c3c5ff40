"""Pure functions of masks or of scores. This package does not import torch."""
