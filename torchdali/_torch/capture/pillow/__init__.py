"""Pillow images whose pixels are deferred."""
