"""Runs torch's loader and torchdali's under one seed, and finds where they differ."""

import dataclasses
import random
import re
from collections.abc import Mapping

import numpy as np
import torch
from PIL import Image


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def share_captured(loader):
    share = re.search(r"([\d.]+)%", loader.explain())
    return float(share[1]) / 100 if share else 0.0


def _message(error):
    """Without addresses, a worker's traceback, or the sample's place that torchdali adds."""
    text = str(error.args[0]) if len(error.args) == 1 else str(error)
    if "in DataLoader worker process" in text and "Traceback" in text:
        text = re.findall(r"^[\w.]+(?:Error|Exception)\b.*", text, re.MULTILINE)[-1]
    return re.sub(r"0x\w+| \(in (index|item) .*\)(?=$|\. Did you mean)", "", text)


def _parts(value):
    """Those of a container or an image, by name."""
    if isinstance(value, Exception):
        return {"message": _message(value)}
    if isinstance(value, Image.Image):
        parts = {name: getattr(value, name) for name in ("mode", "size", "format", "info")}
        try:
            return parts | {"core": type(value._im), "pixels": np.asarray(value)}
        except (OSError, ValueError, AssertionError) as error:  # It is closed, or its file is bad.
            return parts | {"pixels": error}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return vars(value)
    return value if isinstance(value, Mapping) else None


def _are_same(got, want, rounds):
    is_same = (got == want) | (got.isnan() & want.isnan())
    if not (rounds and want.is_floating_point() and want.numel()):
        return is_same
    # A float32 position in an image of a hundred pixels is good to about 1e-5 of a pixel.
    values = want.double().nan_to_num(0, 0, 0)
    extent = values.max().clamp(min=0) - values.min().clamp(max=0)
    return is_same | ((got.double() - values).abs() <= 1e-5 * extent)


def _tensor_differences(got, want, rounds):
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        yield f"is {got.dtype} {[*got.shape]}, not {want.dtype} {[*want.shape]}"
    elif not (is_same := _are_same(got, want, rounds)).all():
        gap = (got.double() - want.double())[~is_same].abs().max()
        yield f"differs in {int((~is_same).sum())} of {want.numel()} values, by up to {gap:.3g}"
    elif want.is_contiguous() and not got.is_contiguous():
        yield "is not contiguous"
    elif getattr(got, "canvas_size", None) != getattr(want, "canvas_size", None):
        yield "has another canvas"


def differences(got, want, rounds=False, place=""):
    """In structure, exact types and every value, on whatever device.

    ``rounds`` is for batches that CUDA kernels made. Only their floats may differ, in rounding.
    """
    if type(got) is not type(want):
        kinds = [
            repr(x)[-300:] if isinstance(x, Exception) else type(x).__name__ for x in (got, want)
        ]
        yield f"{place} is {kinds[0]}, not {kinds[1]}"
    elif isinstance(want, torch.Tensor):
        for text in _tensor_differences(got.cpu(), want.cpu(), rounds):
            yield f"{place} {text}"
    elif isinstance(want, np.ndarray):
        if got.dtype != want.dtype or not np.array_equal(got, want):
            yield f"{place} is another array"
    elif (wanted := _parts(want)) is None:
        if got != want and repr(got) != repr(want):
            yield f"{place} is {got!r:.300}, not {want!r:.300}"
    elif [*(found := _parts(got))] != [*wanted]:
        yield f"{place} has {[*found]}, not {[*wanted]}"
    else:
        for key in wanted:
            yield from differences(found[key], wanted[key], rounds, f"{place}[{key!r}]")
