"""Notes calls as they are made, and runs them on the engine once a result is needed."""
