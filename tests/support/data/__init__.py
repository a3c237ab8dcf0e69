"""Files, servers and readers for the tests of data formats and storage."""
