"""The route on which torch's loader runs the dataset, usually in worker processes."""
