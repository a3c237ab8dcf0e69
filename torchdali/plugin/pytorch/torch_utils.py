"""Conversions from a pipeline's tensors to torch's."""

import torch

from torchdali._runtime.interop import as_tensor
from torchdali._runtime.tensors import Tensor, TensorList
from torchdali.plugin.pytorch import feed_ndarray, to_torch_type

__all__ = ["feed_ndarray", "to_torch_tensor", "to_torch_type"]


def to_torch_tensor(dali_tensor: Tensor | TensorList, copy: bool) -> torch.Tensor:
    """A tensor or a dense batch. Without ``copy`` the result shares its memory."""
    tensor = as_tensor(
        dali_tensor.as_tensor() if isinstance(dali_tensor, TensorList) else dali_tensor
    )
    return tensor.clone() if copy else tensor
