"""DALI's home for debug mode. Here the usual ``pipeline_def`` takes ``debug`` too."""

from torchdali._engine.definition import pipeline_def

__all__ = ["pipeline_def"]
