"""Operators on bounding boxes and segmentation masks."""
