"""What pipelines and loaders save: their states, and a pipeline's graph."""
