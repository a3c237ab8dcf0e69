"""Fast GPU data loading and augmentation for PyTorch, with torch's and NVIDIA DALI's APIs."""

import importlib
from typing import TYPE_CHECKING, Any

from torchdali import (
    backend,
    backend_impl,
    data_node,
    external_source,
    fn,
    math,
    ops,
    pickling,
    pipeline,
    plugin,
    tensors,
    tfrecord,
    types,
)
from torchdali._alias import alias_nvidia_dali
from torchdali._ops.control.compose import Compose
from torchdali._ops.control.modules import CustomOperator
from torchdali._ops.structure.subscript import newaxis
from torchdali._runtime.cuda.driver import cuda_version as _cuda_version
from torchdali._runtime.errors import ArgumentError, OperatorError
from torchdali.pipeline import OperatorConcurrency, Pipeline, StreamPolicy, pipeline_def

if TYPE_CHECKING:
    from torchdali import auto_aug, loader, transforms
    from torchdali.loader import DataLoader, EncodedImage, register_batched, swap_dataloader

__version__ = "0.1.0"
# That of torch's CUDA in DALI's form: 12800 for 12.8, or 0 without CUDA.
__cuda_version__ = _cuda_version()

__all__ = [
    "ArgumentError",
    "Compose",
    "CustomOperator",
    "DataLoader",
    "EncodedImage",
    "OperatorConcurrency",
    "OperatorError",
    "Pipeline",
    "StreamPolicy",
    "alias_nvidia_dali",
    "auto_aug",
    "backend",
    "backend_impl",
    "data_node",
    "external_source",
    "fn",
    "loader",
    "math",
    "newaxis",
    "ops",
    "pickling",
    "pipeline",
    "pipeline_def",
    "plugin",
    "register_batched",
    "swap_dataloader",
    "tensors",
    "tfrecord",
    "transforms",
    "types",
]


def __getattr__(name: str) -> Any:
    # The last two need torchvision, whose import would cost every DALI program a second or two.
    if name in ("auto_aug", "loader", "transforms"):
        return importlib.import_module(f"torchdali.{name}")
    if name in ("DataLoader", "EncodedImage", "register_batched", "swap_dataloader"):
        return getattr(importlib.import_module("torchdali.loader"), name)
    raise AttributeError(f"module 'torchdali' has no attribute {name!r}")
