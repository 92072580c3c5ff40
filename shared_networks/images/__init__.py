"""Read, validate and write single images. Nothing here imports torch."""
