"""Runs the steps that the engine does not know, which are the user's own."""
