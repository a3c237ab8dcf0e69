"""Fast GPU data loading and augmentation for PyTorch, with NVIDIA DALI's API."""

from torchdali import backend, data_node, external_source, fn, ops, pipeline, plugin, tensors, types
from torchdali._core.errors import ArgumentError, OperatorError
from torchdali.pipeline import OperatorConcurrency, Pipeline, StreamPolicy, pipeline_def

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "OperatorConcurrency",
    "OperatorError",
    "Pipeline",
    "StreamPolicy",
    "backend",
    "data_node",
    "external_source",
    "fn",
    "ops",
    "pipeline",
    "pipeline_def",
    "plugin",
    "tensors",
    "types",
]
