"""Studies: train and evaluate several methods under the same conditions, and compare them in tables."""
