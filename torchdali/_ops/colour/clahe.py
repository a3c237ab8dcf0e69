"""Local contrast enhancement."""

import math
from typing import ClassVar

import torch

from torchdali._graph.call import Call
from torchdali._kernels.chain import Chain
from torchdali._kernels.limits import require_channels, require_type
from torchdali._ops.chained import ChainOperator
from torchdali._ops.colour.clahe_kernel import equalise_tiles
from torchdali._runtime.batch import Batch
from torchdali._runtime.deferred import Deferred

_MAX_TILES = 1 << 20


class Clahe(ChainOperator, path="Clahe"):
    """Equalises the histogram of each tile of uint8 images, and blends between the tiles.

    Args:
        tiles_x, tiles_y: how many tiles span the width and the height.
        clip_limit: the most that a level may count, as a multiple of the mean; 0 for no limit.
        luma_only: equalise the CIELAB lightness of RGB images, and not each channel.
        bins: has no effect, as on DALI's CPU: there is one bin for each level.
    """

    tiles_x: int
    tiles_y: int
    clip_limit: float
    luma_only: bool = True
    bins: int = 256

    layouts: ClassVar[tuple[str, ...]] = ("HWC",)

    def check(self) -> None:
        if min(self.tiles_x, self.tiles_y) < 1 or self.tiles_x * self.tiles_y > _MAX_TILES:
            raise ValueError(
                f"`tiles_x` and `tiles_y` must be positive and give at most {_MAX_TILES} tiles, "
                f"but are {self.tiles_x} and {self.tiles_y}"
            )
        if math.isnan(self.clip_limit):
            raise ValueError("`clip_limit` is not a number")

    def run(self, call: Call, images: Batch | Deferred) -> Chain:
        chain = self.chain(call, images)
        require_type(chain.dtype, torch.uint8)
        require_channels(chain.shapes, 1, 3)
        return equalise_tiles(chain, (self.tiles_y, self.tiles_x), self.clip_limit, self.luma_only)
