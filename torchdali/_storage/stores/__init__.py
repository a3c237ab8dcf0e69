"""The kinds of storage, each of which is a ``Resource``."""
