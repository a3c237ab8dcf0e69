# Written by tools/write_stubs.py.
from collections.abc import Sequence
from os import PathLike
from typing import Any
from typing import Literal
import torch
from torchdali.data_node import DataNode
from torchdali.types import DALIDataType
from torchdali.types import DALIImageType
from torchdali.types import DALIInterpType

def arrow(
    *,
    nulls: Literal["error", "empty"] = 'error',
    paths: str | PathLike[str] | Sequence[str | PathLike[str]],
    columns: str | Sequence[str],
    shard_by: Literal["samples", "files"] = 'samples',
    shuffle_blocks: int | None = None,
    disk_cache: str | PathLike[str] | None = None,
    disk_cache_bytes: int | None = None,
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
    """Streams Arrow files, such as those of Hugging Face's ``save_to_disk``.

    The outputs and the arguments are as in ``readers.parquet``, with record batches in place of
    row groups.
    """

def coco(
    *,
    file_root: str | PathLike[str] = '',
    annotations_file: str | PathLike[str] = '',
    save_preprocessed_annotations: bool = False,
    save_preprocessed_annotations_dir: str | PathLike[str] = '',
    preprocessed_annotations: str | PathLike[str] = '',
    images: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    ltrb: bool = False,
    ratio: bool = False,
    size_threshold: float = 0.1,
    include_iscrowd: bool = True,
    skip_empty: bool = False,
    avoid_class_remapping: bool = False,
    polygon_masks: bool = False,
    masks: bool = False,
    pixelwise_masks: bool = False,
    image_ids: bool = False,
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
    """Reads images in order of id, with float32 boxes of shape (n, 4) and int32 labels (n,).

    After those three come the masks and then the ids, if asked for. See ``readers.file`` for
    shuffling, shards and the cache.

    Args:
        file_root: what the images' names are relative to, and what they must lie within; by
            default the working folder.
        annotations_file: the JSON file.
        images: read just the images of these names, in this order.
        ltrb: boxes are [left, top, right, bottom], not [x, y, width, height].
        ratio: boxes and vertices are fractions of the image, not pixels.
        size_threshold: objects narrower or lower than so many pixels are left out.
        include_iscrowd: keep the objects that are marked as crowds.
        skip_empty: leave out images without objects.
        avoid_class_remapping: labels are the categories' ids, not their places from 1 on.
        polygon_masks: also give rows of [object, first vertex, end vertex], and the vertices.
        masks: the same in its old form, whose rows count coordinates instead of vertices.
        pixelwise_masks: also give an int32 image of labels, from polygons and run-length masks.
            Where objects overlap, the highest label wins.
        image_ids: also give the image's id.
        save_preprocessed_annotations, save_preprocessed_annotations_dir: write the annotations,
            as the other arguments make them, to a folder that loads much faster.
        preprocessed_annotations: such a folder, in place of ``annotations_file``.
    """

def caffe(
    *,
    label_available: bool = True,
    image_available: bool = True,
    path: str | PathLike[str] | Sequence[str | PathLike[str]],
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
    """Reads Datums. Returns their images, and int32 labels of shape (1,), or (0,) if there is none.

    An image is 1-D bytes. If its Datum sets ``encoded`` to false, it is pixels: (height, width, 1)
    with one channel, and else in the layout "CHW", as Caffe stores them.

    Args:
        path: one or more LMDB folders.
        image_available, label_available: whether to return each output.

    Sharding, shuffling and ``cache`` are as for ``readers.file``.
    """

def caffe2(
    *,
    label_type: int = 0,
    num_labels: int = 1,
    additional_inputs: int = 0,
    bbox: bool = False,
    image_available: bool = True,
    path: str | PathLike[str] | Sequence[str | PathLike[str]],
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
    """Reads lists of tensors. Returns the image, the label, any further inputs, and the box.

    Args:
        path: one or more LMDB folders.
        image_available: whether records start with an image, encoded or raw.
        label_type: 0 for one label; 1 for the indices of several; 2 for a vector; 3 for indices and
            then their weights; 4 for none. 1 and 3 give float32 vectors of length ``num_labels``.
        additional_inputs: how many tensors follow the label. Each is returned as a vector.
        bbox: whether the last tensor is a box of four numbers.

    Sharding, shuffling and ``cache`` are as for ``readers.file``.
    """

def file(
    *,
    labels: int | Sequence[int] | None = None,
    file_filters: str | Sequence[str] = ...,
    dir_filters: str | Sequence[str] | None = None,
    case_sensitive_filter: bool = False,
    file_root: str | PathLike[str] | None = None,
    file_list: str | PathLike[str] | None = None,
    files: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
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

    Any path may be an fsspec URL.

    Args:
        file_root: alone, a folder with one subfolder per class, each read to any depth and
            labelled in bytewise order; a folder that holds the files itself gives label 0. Hidden
            folders and litter such as ``__MACOSX`` and ``._a.jpg`` are passed over. With
            ``file_list`` or ``files``, what names are relative to.
        file_list: a text file with a name and a label on each line, or a CSV file of them. If
            there is a ``file_root``, the files must lie within it.
        files, labels: names, and their labels; by default their positions.
        file_filters, dir_filters: glob patterns for the files and class folders of ``file_root``.
        random_shuffle: read each shard in a new random order every time.
        shuffle_after_epoch: deal the whole data set out to the shards anew for every epoch.
        shard_id, num_shards: read one part of the data set, and the next part in the next epoch,
            unless ``stick_to_shard`` is set.
        pad_last_batch: repeat a shard's last sample until all shards have the same whole number
            of batches.
        cache: keep the bytes in "gpu" or "host" memory, so that later epochs skip the disk.
        cache_bytes: the cache's limit. What does not fit is read as usual.
    """

def fits(
    *,
    file_filter: str = '*.fits',
    hdu_indices: int | Sequence[int] = (2,),
    dtypes: DALIDataType | torch.dtype | Sequence[DALIDataType | torch.dtype] | None = None,
    file_root: str | PathLike[str] | None = None,
    file_list: str | PathLike[str] | None = None,
    files: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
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
    """Reads images from FITS files, also compressed ones. It needs the extra "fits".

    BSCALE and BZERO are applied. The files are found as in ``readers.numpy``.

    Args:
        hdu_indices: the HDU of each output. They count from 1, which is the primary HDU.
        dtypes: the type to ``cast`` each output to; by default the file's own.
    """

def mds(
    *,
    paths: str | PathLike[str] | Sequence[str | PathLike[str]],
    columns: str | Sequence[str],
    shard_by: Literal["samples", "files"] = 'samples',
    shuffle_blocks: int | None = None,
    disk_cache: str | PathLike[str] | None = None,
    disk_cache_bytes: int | None = None,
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
    """Streams the MDS shards of MosaicML's ``streaming``. Returns an output for each column.

    Bytes, strings, JSON, JPEG and PNG come as 1-D uint8, and "pil" as HWC pixels. Numbers and
    arrays keep their types. The other arguments are as in ``readers.parquet``, with shards in place
    of row groups.

    Args:
        paths: folders that each have an ``index.json``, or those files.
        columns: their names.
    """

def mxnet(
    *,
    index_path: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    partial_index: bool = False,
    path: str | PathLike[str] | Sequence[str | PathLike[str]],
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
    """Reads RecordIO files. Returns encoded images, and a float32 vector of each one's labels.

    Args:
        path: one or more .rec files, which may be compressed.
        index_path: one .idx file whose offsets run through all of them, or one for each. Without
            it the index is built in memory. Records come in the order in which they are stored.
        partial_index: whether an index may leave out one run of records, as a cut-off one does.

    Sharding, shuffling and ``cache`` are as for ``readers.file``.
    """

def nemo_asr(
    *,
    manifest_filepaths: str | PathLike[str] | Sequence[str | PathLike[str]],
    read_sample_rate: bool = True,
    read_text: bool = True,
    read_idxs: bool = False,
    min_duration: float = 0.0,
    max_duration: float = 0.0,
    downmix: bool = True,
    sample_rate: float = -1.0,
    dtype: DALIDataType | torch.dtype = DALIDataType.FLOAT,
    quality: float = 50.0,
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
    """Reads and decodes the utterances of NeMo manifests. Needs the ``audio`` extra.

    Each line is a JSON object with "audio_filepath", and optionally "text" and, in seconds,
    "offset" and "duration". Only that part of the file is read.

    Args:
        read_sample_rate: also return the sound's rate, which is ``sample_rate`` if that is set.
        read_text: also return the transcript, as UTF-8 bytes.
        read_idxs: also return the entry's place among those kept of its manifest, as int64 (1,).
        min_duration, max_duration: if positive, leave out entries with a duration beyond them.
            That of an entry which states none is looked up in its file.
        downmix, dtype, sample_rate, quality: as for ``decoders.audio``.
    """

def numpy(
    *,
    file_filter: str = '*.npy',
    roi_start: int | Sequence[int] | DataNode | None = None,
    rel_roi_start: float | Sequence[float] | DataNode | None = None,
    roi_end: int | Sequence[int] | DataNode | None = None,
    rel_roi_end: float | Sequence[float] | DataNode | None = None,
    roi_shape: int | Sequence[int] | DataNode | None = None,
    rel_roi_shape: float | Sequence[float] | DataNode | None = None,
    roi_axes: int | Sequence[int] = (),
    out_of_bounds_policy: Literal["error", "pad", "constant", "trim_to_shape"] = 'error',
    fill_value: float = 0.0,
    file_root: str | PathLike[str] | None = None,
    file_list: str | PathLike[str] | None = None,
    files: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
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
    """Reads an array from each .npy file. Those of a batch need the same type and rank.

    Only the region of interest is read. On the CPU the same holds for the window of a ``crop`` or
    ``slice`` that is the only operator to use the values. Sharding, shuffling, padding and
    ``cache="host"`` are as in ``readers.file``.

    Args:
        file_root: alone, a folder whose files, at any depth, are read if they match
            ``file_filter``. Otherwise what names are relative to; a list's must lie within it.
        file_list: a text file with a name on each line, or a CSV file with a ``path`` column.
        roi_start, roi_end, roi_shape: the region of interest, in elements.
        rel_roi_start, rel_roi_end, rel_roi_shape: the same in fractions of the array.
        roi_axes: the axes that those refer to; by default all.
        out_of_bounds_policy: what to do when the region reaches outside the array.
        fill_value: what "pad" and "constant" write, converted as by ``cast``.
    """

def parquet(
    *,
    nulls: Literal["error", "empty"] = 'error',
    paths: str | PathLike[str] | Sequence[str | PathLike[str]],
    columns: str | Sequence[str],
    shard_by: Literal["samples", "files"] = 'samples',
    shuffle_blocks: int | None = None,
    disk_cache: str | PathLike[str] | None = None,
    disk_cache_bytes: int | None = None,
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
    """Streams Parquet files, from a disk or from any URL. Returns an output for each column.

    Bytes and strings come as 1-D uint8, numbers as scalars, and lists as arrays. An image column of
    Hugging Face's gives the encoded bytes. Sharding, shuffling and padding are as in
    ``readers.file``.

    Args:
        paths: files, folders, or patterns such as ``data/train-*.parquet``.
        columns: their names. A dot leads into a struct, as in ``objects.bbox``.
        nulls: "empty" gives an empty tensor for null bytes, strings and lists. Otherwise a row with
            a null is a bad sample.
        shard_by: "files" deals out whole files, so that their samples need not be counted.
        shuffle_blocks: how many blocks are mixed at a time. A block is a row group, or several
            small ones. By default as many as fit in 2 GiB, from 2 to 64.
        disk_cache: a folder that keeps what was downloaded. The ranks of a node may share it.
        disk_cache_bytes: its limit; by default half of the free space.
    """

def sequence(
    *,
    file_root: str | PathLike[str],
    step: int = 1,
    image_type: DALIImageType = DALIImageType.RGB,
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
    """Reads FHWC sequences of bytes from folders that hold an image for each frame.

    Sequences are complete and never span two folders. Sharding and shuffling are as in
    ``readers.file``.

    Args:
        file_root: has a folder for each stream, at any depth. Frames are in the order of their
            names, in which numbers count by value, so 9.png comes before 10.png.
        sequence_length: frames in a sequence.
        stride: the distance between them.
        step: the distance between the starts of sequences.
        image_type: the colour space to decode to.
    """

def tfrecord(
    path: str | PathLike[str] | Sequence[str | PathLike[str]],
    index_path: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    features: dict[str, Any] | None = None,
    *,
    partial_index: bool = False,
    stream: bool | None = None,
    shard_by: Literal["samples", "files"] = 'samples',
    shuffle_blocks: int | None = None,
    disk_cache: str | PathLike[str] | None = None,
    disk_cache_bytes: int | None = None,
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
    """Reads TensorFlow's Examples. Returns a dict with the keys of ``features``.

    Args:
        path: one or more TFRecord files, which may be compressed. Each record's checksums are
            verified, unless its writer left both at zero.
        index_path: an index file for each. Without them the index is built in memory.
        features: by name, each a ``tfrecord.FixedLenFeature`` or ``tfrecord.VarLenFeature``.
        partial_index: whether an index may leave out one run of records, as a cut-off one does.
        stream, shard_by, shuffle_blocks, disk_cache, disk_cache_bytes: as in
            ``readers.webdataset``.

    Sharding, shuffling and ``cache`` are as for ``readers.file``.
    """

def video(
    *,
    file_list_frame_num: bool = False,
    file_list_include_preceding_frame: bool = False,
    pad_sequences: bool = False,
    dtype: DALIDataType | torch.dtype = DALIDataType.UINT8,
    normalized: bool = False,
    channels: int = 3,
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
    """Reads upright FHWC sequences from video files, with a constant or a variable frame rate.

    After the frames come int32 labels of shape (1,) unless ``filenames`` is given without
    ``labels``, then frame numbers and timestamps if they are enabled. Sharding and shuffling are as
    in ``readers.file``, over all the sequences of all files.

    Args:
        filenames, labels: the files and their labels. An empty ``labels`` numbers them.
        file_root: a folder with a subfolder of videos for each class.
        file_list: a text file with a name, a label, and perhaps a start and an end on each line.
            These are seconds after the first frame, or with ``file_list_frame_num`` frame numbers.
            A header may name the unit too. The end is left out, and negative values count from the
            end of the video.
        file_list_include_preceding_frame: round those times outwards to frames, not inwards.
        sequence_length, stride: the frames in a sequence, and the distance between them.
        step: the distance between the starts of sequences; by default the product of those two.
        pad_sequences: keep the sequences that reach past the end. Their missing frames are zeros,
            with -1 as number and timestamp.
        enable_frame_num: "scalar" or True for the number of each sequence's first frame, and
            "sequence" for those of all.
        enable_timestamps: give each frame's time after the file's first, in float64 seconds.
        image_type: RGB, or YCbCr by BT.601 in studio range, whichever matrix the file has.
        dtype, normalized: uint8 or float32, which goes up to 255 or, if normalized, to 1.
        channels: must be 3.
    """

def video_resize(
    *,
    dtype: DALIDataType | torch.dtype = DALIDataType.UINT8,
    file_list_frame_num: bool = False,
    file_list_include_preceding_frame: bool = False,
    pad_sequences: bool = False,
    normalized: bool = False,
    channels: int = 3,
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
    size: float | Sequence[float] | DataNode | None = None,
    resize_x: float | DataNode = 0.0,
    resize_y: float | DataNode = 0.0,
    resize_z: float | DataNode = 0.0,
    resize_shorter: float | DataNode | None = None,
    resize_longer: float | DataNode | None = None,
    mode: Literal["default", "stretch", "not_larger", "not_smaller"] = 'default',
    max_size: float | Sequence[float] | None = None,
    roi_start: float | Sequence[float] | DataNode | None = None,
    roi_end: float | Sequence[float] | DataNode | None = None,
    roi_relative: bool = False,
    subpixel_scale: bool = True,
    interp_type: DALIInterpType | DataNode = DALIInterpType.INTERP_LINEAR,
    min_filter: DALIInterpType | DataNode | None = None,
    mag_filter: DALIInterpType | DataNode | None = None,
    antialias: bool = True,
    minibatch_size: int = 32,
    temp_buffer_hint: int = 0,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """``readers.video`` and ``resize`` in one, with the arguments of both.
    """

def webdataset(
    *,
    paths: str | PathLike[str] | Sequence[str | PathLike[str]],
    ext: str | Sequence[str],
    index_paths: str | PathLike[str] | Sequence[str | PathLike[str]] | None = None,
    dtypes: DALIDataType | torch.dtype | Sequence[DALIDataType | torch.dtype] | None = None,
    case_sensitive_extensions: bool = True,
    missing_component_behavior: str = '',
    partial_index: bool = False,
    stream: bool | None = None,
    shard_by: Literal["samples", "files"] = 'samples',
    shuffle_blocks: int | None = None,
    disk_cache: str | PathLike[str] | None = None,
    disk_cache_bytes: int | None = None,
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
    """Reads tar archives in which the files of a sample differ only in their extensions.

    Returns a 1-D output for each entry of ``ext``. The files may be in any order. Hidden files,
    litter and files without an extension belong to no sample. Sharding, shuffling and the cache
    are as in ``readers.file``.

    Args:
        paths: the archives, which may be compressed.
        ext: for each output, its extensions, separated by ";". An extension is all that follows
            the first dot of a file's name. Only one file of a sample may match.
        index_paths: a file from DALI's ``wds2idx`` for each archive. Without them, the archives'
            headers are read.
        dtypes: the type that each output's bytes are taken as; by default uint8.
        case_sensitive_extensions: unless this or ``missing_component_behavior`` is given, another
            letter case does for a component that would be missing.
        missing_component_behavior: for a sample that lacks an output, "empty" gives an empty
            tensor, "skip" leaves the sample out, and "error" refuses the data set. The default is
            "error", except that a document such as README.md is left out.
        partial_index: whether an index may leave out one run of samples, as an outdated one does.
        stream: read large parts of the archives and shuffle them in a buffer, in place of single
            samples. By default it does so for two or more remote archives, unless there is a
            ``cache``, or they are too large to be mixed well without ``index_paths``.
        shard_by, shuffle_blocks, disk_cache, disk_cache_bytes: as in ``readers.parquet``, with
            archives or their parts in place of row groups. They make the reader stream.
    """
