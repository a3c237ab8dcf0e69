"""DALI's PyTorch proxy: a dataset names the inputs of a pipeline, which runs on whole batches."""
