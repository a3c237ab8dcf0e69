"""Pictures of batches, and pipelines in words."""
