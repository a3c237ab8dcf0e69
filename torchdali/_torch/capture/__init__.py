"""Runs a dataset on images whose pixels are deferred, and replays what it did to them."""
