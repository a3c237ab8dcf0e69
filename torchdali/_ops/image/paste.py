"""Pasting onto a larger canvas."""

import numpy as np

from torchdali._graph.arguments import Ints, as_tuple
from torchdali._graph.call import Call
from torchdali._graph.node import DataNode
from torchdali._image.view import ImageOperator, ImageView
from torchdali._ops.image.windows import require_fractions
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred
from torchdali._runtime.errors import require, require_values


class Paste(ImageOperator, path="Paste"):
    """Places each image on a larger canvas of one colour.

    Args:
        ratio: the canvas's size over the image's; at least 1.
        fill_value: the canvas's colour: one value, or one for each channel.
        paste_x, paste_y: the image's position, from 0 (first) to 1 (last).
        min_canvas_size: the least height and width of the canvas.
        n_channels: if given, the number of channels that the images must have.
    """

    ratio: float | DataNode
    fill_value: Ints
    paste_x: float | DataNode = 0.5
    paste_y: float | DataNode = 0.5
    min_canvas_size: float | DataNode = 0.0
    n_channels: int | None = None

    def run(self, call: Call, images: Batch | Deferred) -> ImageView:
        view = self.view(call, images)
        if "D" in view.layout:
            raise ValueError("volumes cannot be pasted")
        fill, channels = tuple(map(float, as_tuple(self.fill_value))), view.channels
        for name, count in (
            ("fill_value", len(fill) > 1 and len(fill)),
            ("n_channels", self.n_channels),
        ):
            if count and (channels != count).any():
                raise ValueError(
                    f"`{name}` is for {count} channels, but images have {set(channels.tolist())}"
                )
        ratio, least = call.vectors("ratio", 1), call.vectors("min_canvas_size", 1)
        position = np.stack([call.scalars("paste_y"), call.scalars("paste_x")], axis=1)
        require_values(np.isfinite(ratio) & (ratio >= 1), "`ratio` must be at least 1", ratio[:, 0])
        require(least >= 0, lambda i: f"`min_canvas_size` is negative: {least[i, 0]}")
        require_fractions(position, "the position (`paste_y`, `paste_x`)")
        canvas = np.maximum(ratio * view.size.astype(np.float32), least).astype(np.int64)
        offset = (position * (canvas - view.size).astype(np.float32)).astype(np.int64)
        view.crop(-offset, canvas, "constant", fill)
        return view
