"""Transforms that are drawn as the edits of the folder above, or as a small one of their own."""
