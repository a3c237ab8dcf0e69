"""Readers and operators as nodes of ``torchdata.nodes``."""

from torchdali._dynamic.nodes import DictMapper, Reader, ToTorch

__all__ = ["DictMapper", "Reader", "ToTorch"]
