"""Atomic writes, JSON, YAML, CSV and hashes."""
