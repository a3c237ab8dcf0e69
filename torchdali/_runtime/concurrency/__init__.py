"""Our threads, and what keeps them safe beside the GIL."""
