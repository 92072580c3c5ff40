"""Turn a bundle and options into a validated MONAI workflow."""
