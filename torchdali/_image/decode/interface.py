"""What an image format and a decoder provide.

To add a format, make a folder with a subclass of ``Format``, and list it in ``router.FORMATS``.
"""

import re
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np
import torch

from torchdali._image.decode.encoded import EncodedImages
from torchdali._image.decode.levels import Description, Levels, Request
from torchdali._runtime.batch import Batch
from torchdali._runtime.enums import DALIImageType
from torchdali._runtime.limits import Limits
from torchdali._runtime.workspace import Workspace


class DecodeJob(NamedTuple):
    """Images to decode to bytes, in equal ``waves``."""

    images: EncodedImages
    waves: int
    image_type: DALIImageType
    device: torch.device
    hardware_share: float  # of the images that may go to engines whose pixels are not Pillow's
    workspace: Workspace


class Regions(NamedTuple):
    """The part of each stored image that is written to the arena, row after row.

    Pixels of four bytes hold RGB or gray first, and come in whole groups of four, so a region may
    reach past the right edge.
    """

    corner: np.ndarray
    size: np.ndarray
    pixel_bytes: np.ndarray


class Decoder(ABC):
    """Decodes the ``taken`` images of a job. It plans all waves at once, when it is made.

    Several threads may then ask for a wave each, with ``stage``, ``decode`` and ``rejected``.

    Attributes:
        path: the name under which its images are counted.
        offsets: where each of its regions begins in its arena.
        region_bytes: what its regions take in each wave.
        arena_bytes: what it needs in each wave. A subclass adds its scratch memory.
    """

    path: ClassVar[str]

    @staticmethod
    @abstractmethod
    def takes(job: DecodeJob) -> np.ndarray:
        """A mask of the images that it can decode. The router ignores those of other formats."""

    @staticmethod  # noqa: B027
    def widen(job: DecodeJob, taken: np.ndarray, regions: Regions) -> None:
        """Change the regions of its images, if it cannot write just their windows."""

    def __init__(self, job: DecodeJob, taken: np.ndarray, regions: Regions) -> None:
        self.job, self.regions, self.taken = job, regions, taken.reshape(job.waves, -1)
        sizes = regions.size[:, 0] * regions.size[:, 1] * regions.pixel_bytes * taken
        ends = sizes.reshape(job.waves, -1).cumsum(axis=1)
        self.offsets = ends.ravel() - sizes
        self.arena_bytes = self.region_bytes = ends[:, -1].tolist()

    def indices(self, wave: int) -> np.ndarray:
        """Its images in a wave."""
        return np.flatnonzero(self.taken[wave]) + wave * self.taken.shape[1]

    def stage(self, wave: int) -> torch.Tensor | None:
        """Wait for its work on the host, before the arena is taken. Returns bytes to upload."""
        return None

    @abstractmethod
    def decode(self, wave: int, arena: torch.Tensor, staged: torch.Tensor | None) -> None:
        """Write its regions, in the order of the current stream. It may overwrite all the arena."""

    def rejected(self, wave: int) -> list[int]:
        """The images that it has doubts about. The host decodes them again, or names the fault."""
        return []


class Format(ABC):
    """Recognises, describes and reads one kind of file. A bad file raises ``ValueError``.

    Attributes:
        extensions: of the files that readers and ``torchdali check`` list by default.
        signature: a pattern for the first bytes, too long for raw pixels to match by chance.
        decoders: those that are asked before the host, in order.
        name, header: with ``parse_headers``, its key in ``EncodedImages.headers`` and its records.
        reads_windows: whether it has ``read_windows``.
        in_pillow: how Pillow itself reads the format, if it does. The ``DataLoader`` needs that.
    """

    extensions: ClassVar[tuple[str, ...]]
    signature: ClassVar[bytes]
    decoders: ClassVar[tuple[type[Decoder], ...]] = ()
    name: ClassVar[str]
    header: ClassVar[np.dtype | None] = None
    reads_windows: ClassVar[bool] = False
    in_pillow: ClassVar["Format | None"] = None

    def recognises(self, file: np.ndarray) -> bool:
        """Whether a file that is said to be an image is of this format."""
        return bool(re.match(self.signature, file.data, re.DOTALL))

    def parse_headers(self, files: Batch) -> np.ndarray:
        """Describe the usual files of a batch in one call. They must read as they do in Pillow.

        A record has ``size``, ``components`` and ``orientation``, and whatever else the format's
        decoders need. It is all zeros for any other file.
        """
        raise NotImplementedError

    @abstractmethod
    def describe(self, file: np.ndarray, limits: Limits) -> Description:
        """The router holds the size to the limits. Any other claim on memory is judged here."""

    @abstractmethod
    def read(self, file: np.ndarray, request: Request) -> Levels:
        """The window of a file that has been described. Many threads call it at once."""

    def read_windows(self, windows: np.ndarray) -> np.ndarray:
        """Read several files that have a header in one call, as RGB and a fourth byte.

        Each row has a file's address and length, the address and pitch of its target, the image's
        size, the window's start and end, and a spare number. Returns a mask of those it has read.
        """
        raise NotImplementedError

    def repaired(self, file: np.ndarray) -> np.ndarray | None:
        """A file that could not be read, made whole, if none of its pixels are missing."""
        return None

    def equals_pillow(self, file: np.ndarray) -> bool:
        """Whether ``read`` is sure to give the pixels of ``in_pillow``, and so may stand in."""
        return False
