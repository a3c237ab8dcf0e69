"""Draws a batch as a labelled grid."""

import math
import os
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.redaction import redact
from torchdali._showing.annotations import Box, boxes_of, caption, holds_boxes
from torchdali._showing.output import Output
from torchdali._showing.pixels import colour_of, pictures

Destination = str | os.PathLike[str] | None
_SIDE, _GAP, _LINE = 224, 6, 15


def _font() -> Any:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", 11)
    except OSError:  # Pillow's own has few letters beyond ASCII.
        return ImageFont.load_default(12)


def _tile(pixels: np.ndarray, boxes: list[Box], font: Any) -> Image.Image:
    image, zoom = Image.fromarray(pixels), _SIDE / max(pixels.shape[:2])
    width, height = (max(round(extent * zoom), 1) for extent in image.size)
    how = Image.Resampling.NEAREST if zoom > 2 else Image.Resampling.BILINEAR
    pen = ImageDraw.Draw(image := image.resize((width, height), how))
    are_fractions = all(corners.max() <= 2 for corners, _, _ in boxes)
    for corners, label, text in boxes:
        scaled = corners * ([width, height] * 2 if are_fractions else zoom)
        edges, colour = scaled.clip(-9, 2 * _SIDE).tolist(), tuple(colour_of(label).tolist())
        pen.rectangle(edges, outline=colour, width=2)
        corner = max(edges[0], 0) + 3, max(edges[1], 0) + 2
        pen.text(corner, text, "white", font, stroke_width=1, stroke_fill="black")
    return image


def draw(outputs: list[Output], path: Destination, samples: int, names: Any = ()) -> Image.Image:
    if not isinstance(samples, int) or samples < 1:
        raise ArgumentError(f"`samples` must be a positive integer, but is {samples!r}")
    count = min([samples, *(len(output.samples) for output in outputs)])
    outputs = [replace(c, samples=c.samples[:count]) for c in outputs if count]
    panels: list[tuple[list[np.ndarray], list[list[Box]]]] = []
    others, framed = [], []
    for output in outputs:
        if holds_boxes(output):
            framed.append((output, max(len(panels) - 1, 0)))
        elif shown := pictures(output, not panels):
            panels.append((shown, [[] for _ in shown]))
        else:
            others.append(output)
    if not panels:
        raise ArgumentError(
            "nothing to draw: no output holds decoded images, masks or spectrograms; "
            f"their shapes are {[tuple(c.samples[0].shape) for c in outputs]}"
        )
    for output, panel in framed:
        # Several sets of boxes belong to the picture before each, and one to the first.
        _, target = panels[panel if len(framed) > 1 else 0]
        for own, boxes in zip(target, boxes_of(output, others), strict=True):
            own += boxes

    font = _font()
    tiles = [[_tile(shown[i], boxes[i], font) for shown, boxes in panels] for i in range(count)]
    across = math.ceil(math.sqrt(count / len(panels)))
    tallest = max(tile.height for own in tiles for tile in own)
    width, height = len(panels) * (_SIDE + 2) + _GAP, tallest + 2 * _LINE + _GAP
    size = across * width + _GAP, math.ceil(count / across) * height + _GAP
    pen = ImageDraw.Draw(sheet := Image.new("RGB", size, "white"))
    for index, own_tiles in enumerate(tiles):
        x, y = index % across * width + _GAP, index // across * height + _GAP
        for place, tile in enumerate(own_tiles):
            sheet.paste(tile, (x + place * (_SIDE + 2), y + tallest - tile.height))
        labels = ", ".join(filter(None, (caption(output, index) for output in others)))
        name = os.path.basename(redact(names[index])) if names else ""
        for row, line in enumerate((labels, name)):
            text = " ".join(redact(line)[:200].split())
            while font.getlength(text) > width - _GAP:
                text = text[:-4] + "..."
            pen.text((x, y + tallest + row * _LINE), text, ("black", "gray")[row], font)
    if path is not None:
        sheet.save(path)
    return sheet
