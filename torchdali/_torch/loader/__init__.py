"""The DataLoader: which route a dataset takes, and the epochs of each route."""
