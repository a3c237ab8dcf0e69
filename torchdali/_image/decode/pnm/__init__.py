"""PNM files."""
