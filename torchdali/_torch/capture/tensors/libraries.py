"""Hooks for compilers, timm and transformers. Each function gets a module that is imported."""

import sys
from types import ModuleType
from typing import Any

import torch
from PIL.Image import Image
from torch.utils._pytree import tree_leaves
from torchvision.transforms.functional import pil_to_tensor

from torchdali._torch.capture.fetch import current
from torchdali._torch.capture.hooks import intercepts, original_of
from torchdali._torch.capture.pillow.core import release
from torchdali._torch.capture.tensors.assignment import canvases
from torchdali._torch.capture.tensors.conversions import loaded
from torchdali._torch.capture.tensors.tensor import DeferredTensor, is_deferred
from torchdali._torch.definitions import codes_in


def _make_real(arguments: Any) -> Any:
    """A compiler would take the recording for a part of the user's program."""
    for leaf in tree_leaves(arguments) if current.fetch else ():
        if isinstance(leaf, DeferredTensor):
            leaf.make_real()
        elif isinstance(leaf, Image):
            release(leaf)
    return NotImplemented


def torch_compile(module: ModuleType) -> None:
    # torch 2.5 has no stances, and its wrappers ask something else first.
    first = getattr(module, "_callback_from_stance", None)
    wrappers = {*codes_in(module._TorchDynamoContext.__call__.__code__)}

    @intercepts(first or torch.fx._symbolic_trace.is_fx_tracing)
    def enter(*args: Any, **kwargs: Any) -> Any:
        """Each compiled function has a wrapper of its own, and all of them call this."""
        caller = sys._getframe(2)
        if current.fetch is None or caller.f_code not in wrappers:
            return NotImplemented
        return _make_real([caller.f_locals.get(name) for name in ("args", "kwargs")])


def torch_trace(module: ModuleType) -> None:
    @intercepts(module._trace_impl, module.trace_module)
    def trace(*args: Any, **kwargs: Any) -> Any:
        return _make_real((args, kwargs))


def _with_canvases(function: Any) -> None:
    original = original_of(function)

    @intercepts(function)
    def collate(*args: Any, **kwargs: Any) -> Any:
        with canvases():
            return original(*args, **kwargs)


def timm_loader(module: ModuleType) -> None:
    _with_canvases(module.fast_collate)


def timm_mixup(module: ModuleType) -> None:
    _with_canvases(module.FastCollateMixup.__call__)
    mix = module.FastCollateMixup._mix_batch_collate
    original = original_of(mix)

    @intercepts(mix)
    def mix_halves(self: Any, output: Any, batch: Any) -> Any:
        """It mixes each image with the opposite one, all alike, in a loop.

        So it can be given each half of the batch as one image with many channels.
        """
        images, half = [sample[0] for sample in batch], len(batch) // 2
        if not is_deferred(output) or not all(isinstance(i, torch.Tensor) for i in images):
            return NotImplemented
        if {(i.shape, i.dtype) for i in images} != {(output.shape[1:], torch.uint8)}:
            return NotImplemented
        pair = torch.stack(images[:half] + images[: half - 1 : -1]).view(2, -1, *output.shape[2:])
        share = original(self, mixed := pair * 0, [(image,) for image in pair])
        first, second = mixed.view(2, half, *output.shape[1:])
        output[:half], output[half:] = first, second.flip(0)
        return share


def transformers_backends(module: ModuleType) -> None:
    process = module.TorchvisionBackend.process_image
    original = original_of(process)
    if "pil_to_tensor" in original.__code__.co_names:  # That has a hook of its own.
        return

    @intercepts(process)
    def without_numpy(
        self: Any, image: Any, do_convert_rgb: Any, input_data_format: Any, device: Any, **rest: Any
    ) -> Any:
        if loaded(image) is None or image.info.get("transparency") is not None:
            return NotImplemented
        planes = pil_to_tensor(image.convert("RGB") if do_convert_rgb else image)
        return original(self, planes, False, module.ChannelDimension.FIRST, device, **rest)
