"""Steps that Pillow's images and tensors share. Each has a function that records it."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from torchdali._image.effects.effects import Kind
from torchdali._image.sampler.sampling import has_kernels
from torchdali._image.view import ImageView
from torchdali._torch.capture.record import Step
from torchdali._torch.capture.steps.column import Column, as_pillow
from torchdali._torch.transforms.colour import Adjust, SpreadFirstChannel
from torchdali._torch.transforms.geometry import Crop, Flip
from torchdali._torch.transforms.trace import Edit, Trace


def _crop(trace: Trace, column: Column) -> None:
    size = column.whole(2, 2)
    trace.add(Crop(column.whole(0, 2), size), size)


def crop(top: int, left: int, height: int, width: int) -> Step:
    """The window must lie inside the image, and have pixels."""
    return (_crop,), (top, left, height, width)


def _flip(trace: Trace, column: Column, horizontal: bool) -> None:
    trace.add(Flip(horizontal))


def flip(horizontal: bool) -> Step:
    return (_flip, horizontal), ()


def replay_adjust(trace: Trace, column: Column, is_pillow: bool) -> None:
    with as_pillow(trace) if is_pillow else nullcontext():
        trace.add(Adjust(column.whole(0, 1)[:, 0], column.numbers[:, 1]))


def adjust(kind: Kind, value: float, is_pillow: bool) -> Step:
    """One of torchvision's colour changes."""
    return (replay_adjust, is_pillow), (int(kind), value)


@dataclass
class _MapValues(Edit):
    function: Callable[..., torch.Tensor]
    arguments: tuple[Any, ...]
    channels: int
    memo: dict[Any, Any]

    def extend(self, view: ImageView) -> bool:
        from_bytes = view.dtype == torch.uint8 and has_kernels(view.dtype, view.device)
        if not (from_bytes or view.ends_in_table):
            return False
        view.look_up(self._table)
        return True

    def _table(self, rows: torch.Tensor) -> torch.Tensor:
        values = rows.dtype, rows.view(torch.uint8).numpy().tobytes()
        if (key := (self.function, self.arguments, self.channels, values)) not in self.memo:
            self.memo[key] = self.on_sample(0, rows[:, None])[:, 0].contiguous()
        return self.memo[key]

    def on_sample(self, index: int, value: Any) -> Any:
        own = value[..., : self.channels, :, :].clone()
        return self.function(own, *self.arguments).expand(value.shape)

    def on_stack(self, images: torch.Tensor) -> torch.Tensor:
        return self.on_sample(0, images).contiguous()


def replay_convert(
    trace: Trace,
    column: Column,
    function: Callable[..., torch.Tensor],
    arguments: tuple[Any, ...],
    channels: int,
    dtype: torch.dtype,
) -> None:
    edit = _MapValues(function, arguments, channels, trace.memo)
    trace.add(edit, spec=trace.spec._replace(dtype=dtype))


def convert(
    function: Callable[..., torch.Tensor],
    arguments: tuple[Any, ...],
    channels: int,
    dtype: torch.dtype,
) -> Step:
    """``function(image, *arguments)``, which converts each value of a channel alone.

    After bytes, it only runs on a table of their 256 values. Images are only replayed together if
    all their conversions are equal, so the arguments must not be random.

    Args:
        function: takes CHW or NCHW on any device, and may change it.
        channels: that the user's image has.
        dtype: of the result.
    """
    return (replay_convert, function, arguments, channels, dtype), ()


def _keep_one_channel(trace: Trace, column: Column) -> None:
    trace.add(SpreadFirstChannel(1), spec=trace.spec._replace(channels=1))


def keep_one_channel() -> Step:
    """The last step of a gray image."""
    return (_keep_one_channel,), ()


# These change the type of all the images, so they cannot be done to only some.
BARRIERS = {replay_convert, _keep_one_channel}
