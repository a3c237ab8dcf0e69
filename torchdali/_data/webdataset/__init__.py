"""Tar archives in the WebDataset layout."""
