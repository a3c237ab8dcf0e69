"""Lets Python's ``if``, ``and``, ``or`` and ``not`` work on graph nodes."""
