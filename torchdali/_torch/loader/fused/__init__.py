"""The route on which the engine reads the dataset's files or arrays itself."""
