"""Fast GPU data loading and augmentation for PyTorch, with torch's and NVIDIA DALI's APIs."""

import importlib
from typing import TYPE_CHECKING, Any

from torchdali import backend, data_node, external_source, fn, ops, pipeline, plugin, tensors, types
from torchdali._core.errors import ArgumentError, OperatorError
from torchdali.pipeline import OperatorConcurrency, Pipeline, StreamPolicy, pipeline_def

if TYPE_CHECKING:
    from torchdali import loader, transforms
    from torchdali.loader import DataLoader, EncodedImage

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "DataLoader",
    "EncodedImage",
    "OperatorConcurrency",
    "OperatorError",
    "Pipeline",
    "StreamPolicy",
    "backend",
    "data_node",
    "external_source",
    "fn",
    "loader",
    "ops",
    "pipeline",
    "pipeline_def",
    "plugin",
    "tensors",
    "transforms",
    "types",
]


def __getattr__(name: str) -> Any:
    # These need torchvision, whose import would cost every DALI program a second or two.
    if name in ("loader", "transforms"):
        return importlib.import_module(f"torchdali.{name}")
    if name in ("DataLoader", "EncodedImage"):
        return getattr(importlib.import_module("torchdali.loader"), name)
    raise AttributeError(f"module 'torchdali' has no attribute {name!r}")
