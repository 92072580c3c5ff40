"""Data augmentation of whole training batches, on the training device."""

from .intensity import RandomIntensity
from .spatial import RandomWarp

__all__ = ["RandomIntensity", "RandomWarp"]
