"""Decides which JPEGs may be decoded later, when the user's code can no longer see an error."""

from torchdali._kernels import native
from torchdali._runtime.limits import MAX_PIXELS
from torchdali._torch.capture.buffers import address_of


def vouched(data: bytes | memoryview) -> tuple[int, int, int] | None:
    """The height, width and number of components of a JPEG that is sure to decode.

    Pillow's ``load`` and torchvision's ``decode_jpeg`` raise nothing for such a file, and the
    engine gives Pillow's pixels. That holds for the first image of a file with several. Metadata is
    not judged, so ``Image.open`` may still object to it.
    """
    start = address_of(data) if type(data) is memoryview else data
    found = native.library().check_jpeg(start, len(data))
    height, width = found >> 32, found >> 16 & 0xFFFF
    return (height, width, found & 0xFFFF) if 0 < height * width <= MAX_PIXELS else None
