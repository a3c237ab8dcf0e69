# Written by tools/write_stubs.py.
from collections.abc import Sequence
from os import PathLike
from typing import Any
from typing import Literal
from torchdali.data_node import DataNode
from torchdali.types import DALIImageType

from torchdali.fn.readers import fits as _fits
fits = _fits

def video(
    *,
    pad_mode: Literal["none", "constant", "edge", "repeat", "reflect_1001", "symmetric", "reflect_101", "reflect"] | DataNode = 'none',
    fill_value: int | Sequence[int] = 0,
    uniform_sample: bool = False,
    file_list_format: Literal["frames", "timestamps"] = 'timestamps',
    file_list_rounding: Literal["start_down_end_up", "start_up_end_down", "all_up", "all_down"] = 'start_down_end_up',
    file_list_include_end: bool = False,
    filenames: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    labels: int | Sequence[int] | None = None,
    file_root: str | PathLike[str] | None = None,
    file_list: str | PathLike[str] | None = None,
    step: int = -1,
    image_type: DALIImageType = DALIImageType.RGB,
    enable_frame_num: bool | Literal["none", "scalar", "sequence"] = 'none',
    enable_timestamps: bool = False,
    sequence_length: int,
    stride: int = 1,
    random_shuffle: bool = False,
    shuffle_after_epoch: bool = False,
    shuffle_after_epoch_seed: int | None = None,
    shard_id: int = 0,
    num_shards: int = 1,
    stick_to_shard: bool = False,
    pad_last_batch: bool = False,
    cache: Literal["gpu", "host"] | None = None,
    cache_bytes: int | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Reads FHWC sequences of bytes from video files. Most arguments are ``readers.video``'s.

    Without padding, a sequence is read only if ``sequence_length * stride`` frames are left.

    Args:
        pad_mode, fill_value: as in ``decoders.video``. Any mode but "none" adds one sequence for
            the frames that are left over.
        uniform_sample: give one sequence for each file, with frames spread evenly over it.
        file_list_format: whether starts and ends are "frames" or "timestamps", in seconds on the
            file's own clock.
        file_list_rounding: how starts and ends become whole frames.
        file_list_include_end: take the frame at the end too.
    """
