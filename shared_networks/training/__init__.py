"""Fit a network and save its state."""
