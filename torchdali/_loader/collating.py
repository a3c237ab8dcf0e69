"""The part of a custom dataset's route that runs in torch's workers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import PIL.Image
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils import collate as torch_collate

from torchdali._loader.batches import leaves_of
from torchdali._transforms.encoded import EncodedImage
from torchdali._transforms.scene import is_annotation


class EncodedColumn:
    """The ``EncodedImage`` at one place of every sample.

    Their bytes are one tensor, which torch moves between processes much faster than a pickle.
    """

    def __init__(self, images: list[Any], collate_fn_map: Any = None) -> None:
        if other := next((type(i) for i in images if not isinstance(i, EncodedImage)), None):
            raise TypeError(f"one sample has an EncodedImage where another has {other.__name__}")
        sources = [image.source for image in images]
        self._paths_or_sizes = [s if isinstance(s, str) else len(s) for s in sources]
        # torch cannot wrap an empty buffer.
        joined = bytearray().join([*(s for s in sources if isinstance(s, bytes)), b"\0"])
        self._bytes = torch.frombuffer(joined, dtype=torch.uint8)

    def sources(self) -> list[str | np.ndarray]:
        data, at = self._bytes.numpy(), 0
        return [
            item if isinstance(item, str) else data[at : (at := at + item)]
            for item in self._paths_or_sizes
        ]


class Uncollated:
    """Samples that must be decoded or transformed before they can be collated."""

    def __init__(self, samples: list[Any]) -> None:
        self.samples = samples


class Collator:
    """Stands in for a loader's ``collate_fn``, and calls it unless the loader must act first."""

    def __init__(self, collate: Callable[[Any], Any], batches: bool, transforms: bool) -> None:
        self._collate, self._batches, self._transforms = collate, batches, transforms

    def __call__(self, samples: Any) -> Any:
        if not self._batches:
            encoded = any(isinstance(leaf, EncodedImage) for leaf in leaves_of(samples))
            return Uncollated([samples]) if encoded else self._collate(samples)
        if not isinstance(samples, list):  # A dataset's __getitems__ may have collated them.
            return self._collate(samples)
        is_default = self._collate is default_collate
        # torch's own function needs all samples to be alike, so the first speaks for them.
        leaves = leaves_of(samples[:1] if is_default else samples)
        encoded = any(isinstance(leaf, EncodedImage) for leaf in leaves)
        # Collating would hide that a tensor is a mask, and cannot take Pillow's images.
        delicate = any(is_annotation(leaf) or isinstance(leaf, PIL.Image.Image) for leaf in leaves)
        if (delicate and self._transforms and is_default) or (encoded and not is_default):
            return Uncollated(samples)
        if not encoded:
            return self._collate(samples)
        functions = torch_collate.default_collate_fn_map | {EncodedImage: EncodedColumn}
        return torch_collate.collate(samples, collate_fn_map=functions)
