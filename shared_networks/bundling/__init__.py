"""Find, generate, create and pack bundles. Only packing a run's weights imports torch."""
