"""Images that a dataset leaves for the loader to decode."""

import functools
import io
import os
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np
import PIL.Image
import torch
from typing_extensions import Self

from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import SampleError
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage.files import FileReader, staged

# It holds what transforms decode to the limits of the loader that calls them.
loaders_workspace: ContextVar[Workspace | None] = ContextVar("workspace", default=None)
# Whether the dataset's own code has used the pixels of an `EncodedImage`.
dataset_has_decoded = ContextVar("dataset_has_decoded", default=False)


class EncodedImage(PIL.Image.Image):
    """An image file, as its path or its bytes. It stands for ``Image.open(...).convert("RGB")``.

    Return it anywhere in a dataset's sample, and ``torchdali.DataLoader`` decodes it on the
    device, together with its ``transform``. To any other code it is that Pillow image, and is
    decoded where its pixels are used.

    Args:
        source: a path, or the file's bytes as any buffer, array or tensor of uint8.
    """

    # Pillow would compare the pixels.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, source: str | os.PathLike[str] | bytes | np.ndarray | torch.Tensor) -> None:
        given: Any = source.cpu().numpy() if isinstance(source, torch.Tensor) else source
        if isinstance(given, np.ndarray) and (given.dtype != np.uint8 or given.ndim != 1):
            raise TypeError(
                f"a file's bytes are 1-D uint8, but these are {given.ndim}-D {given.dtype}"
            )
        if isinstance(given, str | os.PathLike):
            given = os.fsdecode(given)
        elif not isinstance(given, bytes | bytearray | memoryview | np.ndarray):
            raise TypeError(f"EncodedImage takes a path or bytes, but got {type(given).__name__}")
        super().__init__()
        del self.info
        self.source: str | bytes = given if isinstance(given, str) else bytes(given)
        # Pillow copies a read-only image before it writes to it.
        self._mode, self.readonly = "RGB", 1

    def _open(self) -> PIL.Image.Image:
        source = self.source
        return PIL.Image.open(source if isinstance(source, str) else io.BytesIO(source))

    @property
    def size(self) -> tuple[int, int]:
        with self._open() as file:
            return file.size

    def __getattr__(self, name: str) -> Any:
        """``info`` is not kept, for the same reason as the pixels."""
        if name != "info":
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        with self._open() as file:  # In other formats, metadata may come after the pixels.
            return file.info if file.format in ("JPEG", "MPO") else _decoded(self).info

    @property
    def _im(self) -> Any:
        dataset_has_decoded.set(True)
        return _decoded(self).im

    @_im.setter
    def _im(self, pixels: Any) -> None:
        if pixels is not None:  # It has been changed, so the file no longer stands for it.
            self.info = dict(self.info)
            self._size, self.__class__ = self.size, PIL.Image.Image  # type: ignore[assignment]
            vars(self)["_im"] = pixels

    def __copy__(self) -> Self:
        return type(self)(self.source)

    def __repr__(self) -> str:
        if isinstance(self.source, str):
            return f"EncodedImage({self.source!r})"
        return f"EncodedImage(<{len(self.source)} bytes>)"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source,)


class OpenedImage(EncodedImage):
    """A large JPEG that a dataset has opened with Pillow. Transforms take it for that image."""

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), self.info

    def __setstate__(self, info: Any) -> None:
        self.info = info


def is_encoded(value: Any) -> bool:
    """Whether the user gave an ``EncodedImage``."""
    return isinstance(value, EncodedImage) and not isinstance(value, OpenedImage)


@functools.lru_cache(maxsize=1)
def _decoded(image: EncodedImage) -> PIL.Image.Image:
    """The image does not keep its pixels, since a dataset may hold a million such images."""
    with image._open() as file:
        return file.convert("RGB")


def read_files(sources: Sequence[Any] | np.ndarray, workspace: Workspace) -> Batch:
    """The bytes of files that are given by path or as buffers."""
    on_disk = [index for index, source in enumerate(sources) if isinstance(source, str)]
    if len(on_disk) == len(sources):
        return FileReader("").read(StringTable.of(sources), workspace)
    contents = [*sources]
    if on_disk:
        try:
            files = read_files([sources[index] for index in on_disk], workspace)
        except SampleError as error:
            raise SampleError(on_disk[error.index], error.reason, error.source) from None
        for index, file in zip(on_disk, files.samples(), strict=True):
            contents[index] = file.numpy()
    batch = staged(contents, workspace)
    batch.sources = StringTable.of(source if isinstance(source, str) else "" for source in sources)
    return batch


# It takes transforms through the cache of the loader that calls them.
loaders_reader: ContextVar[Callable[[Any, Workspace], Batch]] = ContextVar(
    "reader", default=read_files
)
