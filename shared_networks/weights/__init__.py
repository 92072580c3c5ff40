"""Read, write and load weights files."""
