"""The dataclass, format version and migration of each stored record."""
