"""Draws the examples' results as a grid of labelled pictures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont

GAP, LINE = 8, 18


@dataclass
class Tile:
    label: str
    pixels: torch.Tensor  # uint8 HWC, gray or RGB
    boxes: Sequence[Sequence[float]] = ()  # left, top, right and bottom, as fractions
    names: Sequence[str] = ()  # of the boxes


def write(path: Path, tiles: Sequence[Tile], columns: int, credit: str = "") -> None:
    """Tiles keep their own sizes, so that the sheet shows what an operator did to them."""
    font = ImageFont.load_default(13)
    width = GAP + int(max(max(t.pixels.shape[1], font.getlength(t.label)) for t in tiles))
    height = GAP + LINE + max(tile.pixels.shape[0] for tile in tiles)
    rows = math.ceil(len(tiles) / columns)
    size = (GAP + columns * width, GAP + rows * height + (LINE if credit else 0))
    sheet = Image.new("RGB", size, "white")
    draw = ImageDraw.Draw(sheet)
    for index, tile in enumerate(tiles):
        x, y = GAP + index % columns * width, GAP + index // columns * height
        draw.text((x, y), tile.label, "black", font)
        sheet.paste(_picture(tile), (x, y + LINE))
    draw.text((GAP, sheet.height - LINE), credit, "gray", font)
    path.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(path, compress_level=1)
    print(f"wrote {path}")


def _picture(tile: Tile) -> Image.Image:
    picture = Image.fromarray(tile.pixels.cpu().expand(-1, -1, 3).numpy())
    draw = ImageDraw.Draw(picture)
    for index, box in enumerate(tile.boxes):
        corners = [
            share * (extent - 1) for share, extent in zip(box, picture.size * 2, strict=True)
        ]
        draw.rectangle(corners, outline="white", width=2)
        if tile.names:
            place = (corners[0] + 4, corners[1] + 3)
            draw.text(place, tile.names[index], "white", stroke_width=1, stroke_fill="black")
    return picture
