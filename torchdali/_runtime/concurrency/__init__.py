"""Our threads, and what keeps them safe beside the GIL and a fork."""
