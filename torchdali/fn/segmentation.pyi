# Written by tools/write_stubs.py.
from collections.abc import Sequence
from typing import Any
from typing import Literal
from torchdali.data_node import DataNode

def random_mask_pixel(
    input: Any,
    /,
    *,
    foreground: int | DataNode = 0,
    threshold: float | DataNode = 0.0,
    value: int | DataNode | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Gives the int64 coordinates of a random pixel.

    Args:
        foreground: choose among the foreground, if there is any, not among all pixels.
        threshold: the foreground is what lies above it.
        value: instead, the foreground is what equals it.
    """

def random_object_bbox(
    input: Any,
    /,
    *,
    format: Literal["anchor_shape", "start_end", "box"] = 'anchor_shape',
    output_class: bool = False,
    foreground_prob: float | DataNode = 1.0,
    background: int | DataNode = 0,
    classes: int | Sequence[int] | DataNode | None = None,
    class_weights: float | Sequence[float] | DataNode | None = None,
    ignore_class: bool = False,
    threshold: int | Sequence[int] | DataNode | None = None,
    k_largest: int | None = None,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
    **hints: Any,
) -> Any:
    """Gives the int32 bounding box of a random object: a connected region of one label.

    A class is drawn among those that have an object, and then one of its objects. Without any,
    the box is the whole mask. Pixels are connected if they share a side.

    Args:
        format: two outputs for "anchor_shape" and "start_end", or one "box" of start and end.
        output_class: also give the object's label, or the background's.
        foreground_prob: how often an object is sought at all.
        classes: the labels of objects; by default all but ``background``.
        class_weights: how likely each class is. Without ``classes`` they are for the labels from
            0 on, leaving out ``background``.
        ignore_class: draw among the objects of all classes at once.
        threshold: the least extents of an object's box.
        k_largest: draw only among that many objects, those with the largest boxes.
    """

def select_masks(
    mask_ids: Any,
    polygons: Any,
    vertices: Any,
    /,
    *,
    reindex_masks: bool = False,
    device: Literal["cpu", "gpu", "mixed"] | None = None,
    name: str | None = None,
    seed: int | None = None,
    preserve: bool = False,
    bytes_per_sample_hint: int | Sequence[int] = 0,
) -> Any:
    """Keeps the polygons of some masks, in the order of ``mask_ids``, and their vertices.

    A polygon is a row [mask, first vertex, end vertex], as ``readers.coco`` gives it. With
    ``reindex_masks`` a mask's number becomes its place in ``mask_ids``.
    """
