# Written by tools/write_stubs.py.
from collections.abc import Sequence
from os import PathLike
from typing import Any
from typing import Literal

def file(
    *,
    file_root: str | PathLike[str] | None = None,
    file_list: str | PathLike[str] | None = None,
    files: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    labels: int | Sequence[int] | None = None,
    file_filters: str | Sequence[str] = ...,
    dir_filters: str | Sequence[str] | None = None,
    case_sensitive_filter: bool = False,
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
    """Reads files. Returns their bytes, and int32 labels of shape (1,).

    Args:
        file_root: alone, a folder with one subfolder per class, labelled in bytewise order; a
            folder that holds the files itself gives label 0. Otherwise what names are relative to.
        file_list: a text file with a name and a label on each line.
        files, labels: names, and their labels; by default their positions.
        file_filters, dir_filters: glob patterns for the files and subfolders of ``file_root``.
        random_shuffle: read each shard in a new random order every time.
        shuffle_after_epoch: deal the whole data set out to the shards anew for every epoch.
        shard_id, num_shards: read one part of the data set, and the next part in the next epoch,
            unless ``stick_to_shard`` is set.
        pad_last_batch: repeat a shard's last sample until all shards have the same whole number
            of batches.
        cache: keep the bytes in "gpu" or "host" memory, so that later epochs skip the disk.
        cache_bytes: the cache's limit. What does not fit is read as usual.
    """
