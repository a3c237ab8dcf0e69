"""Reading images with COCO annotations."""

import dataclasses
import os
from typing import Any, ClassVar

import numpy as np
import torch

from torchdali._data.coco import preprocessed
from torchdali._data.coco.annotations import AnnotationFile, Options
from torchdali._data.coco.index import CocoIndex
from torchdali._data.coco.masks import MOST_PIXELS, draw_mask
from torchdali._data.files.listed import ListedFiles
from torchdali._data.files.resolver import Resolver
from torchdali._data.reader import Dataset, Reader
from torchdali._graph.arguments import Path
from torchdali._graph.call import Call
from torchdali._graph.source import Setup
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.errors import SampleError, require
from torchdali._runtime.limits import require_pixels
from torchdali._runtime.redaction import warn
from torchdali._runtime.workspace import Workspace
from torchdali._storage.urls import local_path

# DALI takes these with preprocessed annotations, although they only apply when those are saved.
_BAKED = "avoid_class_remapping", "include_iscrowd"


class _Images(ListedFiles):
    reads_images = True

    def __init__(self, index: CocoIndex, root: str, counts_coordinates: bool) -> None:
        super().__init__(root, index.names)
        self._index, self._counts_coordinates = index, counts_coordinates
        self.annotations = index.labels.counts, index.labels.rows, index.boxes.rows

    def outputs(self, records: np.ndarray, contents: Batch, call: Call) -> list[Batch]:
        index = self._index
        outputs = [contents, index.boxes.batch(records), index.labels.batch(records)]
        if index.sizes is not None:
            outputs.append(self._masks(records, index.sizes[records], call.workspace))
        elif index.polygons and index.vertices:
            outputs += [index.polygons.batch(records), index.vertices.batch(records)]
            if self._counts_coordinates:
                outputs[-2].data.view(-1, 3)[:, 1:] *= 2
        if index.ids is not None:
            outputs.append(Batch.from_numpy(index.ids[records, None]))
        return outputs

    def _masks(self, records: np.ndarray, sizes: np.ndarray, workspace: Workspace) -> Batch:
        shapes = np.ones((len(records), 3), np.int64)
        shapes[:, :2] = sizes
        require_pixels("the mask", shapes, workspace.limits.max_pixels)
        require(
            volumes(shapes) <= MOST_PIXELS,
            lambda i: (
                f"the mask claims {sizes[i, 1]}x{sizes[i, 0]} pixels; whatever `max_pixels` is, "
                f"run lengths only count to {MOST_PIXELS}"
            ),
        )
        masks = Batch(torch.empty(int(volumes(shapes).sum()), dtype=torch.int32), shapes, "HWC")
        targets = masks.samples()

        def draw(row: int) -> None:
            try:
                draw_mask(self._index, records[row], targets[row].numpy()[:, :, 0])
            except ValueError as error:
                raise SampleError(row, str(error)) from error

        workspace.workers.run(draw, range(len(records)))
        workspace.memory.observe(masks.device, masks.nbytes // len(records))
        return masks


class COCO(Options, Reader, path="readers.COCO", aliases=("COCOReader",)):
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

    file_root: Path = ""
    annotations_file: Path = ""
    save_preprocessed_annotations: bool = False
    save_preprocessed_annotations_dir: Path = ""
    preprocessed_annotations: Path = ""

    former_arguments: ClassVar[dict[str, str | None]] = {
        "dump_meta_files": "save_preprocessed_annotations",
        "dump_meta_files_path": "save_preprocessed_annotations_dir",
        "meta_files_path": "preprocessed_annotations",
        "save_img_ids": "image_ids",
    }

    def output_count(self) -> int:
        return 3 + 2 * self.has_polygons + self.pixelwise_masks + self.image_ids

    def check(self) -> None:
        super().check()
        if bool(self.annotations_file) == bool(self.preprocessed_annotations):
            raise ValueError("give either `annotations_file` or `preprocessed_annotations`")
        if self.pixelwise_masks and self.has_polygons:
            raise ValueError("`pixelwise_masks` excludes `polygon_masks` and `masks`")
        if self.save_preprocessed_annotations and not self.save_preprocessed_annotations_dir:
            raise ValueError(
                "`save_preprocessed_annotations` needs `save_preprocessed_annotations_dir`"
            )
        if not self.preprocessed_annotations:
            return
        reason = "cannot change `preprocessed_annotations`; it applies when they are saved"
        for name in ("images", "ltrb", "ratio", "size_threshold", "skip_empty"):
            if self.has(name):
                raise ValueError(f"`{name}` {reason}")

    def index(self, setup: Setup) -> Dataset:
        source = os.fspath(self.preprocessed_annotations or self.annotations_file)
        if self.preprocessed_annotations:
            folder = preprocessed.PreprocessedFolder(source)
            index = folder.index(self.image_ids, self.has_polygons, self.pixelwise_masks)
            self._require_as_saved(options := folder.options(index))
        else:
            index = AnnotationFile(source, self).index()
            options = {name: bool(getattr(self, name)) for name in _BAKED}
        # The working folder is no default for annotations that come from elsewhere.
        root = os.fspath(self.file_root)
        resolver = Resolver(source, root or (local_path(source) and os.curdir), root)
        names = resolver.resolve(index.names)
        if self.save_preprocessed_annotations:
            options |= {"image_ids": index.ids is not None, "masks": index.polygons is not None}
            options |= {"pixelwise_masks": index.sizes is not None}
            target = os.fspath(self.save_preprocessed_annotations_dir)
            preprocessed.save(index, target, options)
        return _Images(dataclasses.replace(index, names=names), root, self.masks)

    def _require_as_saved(self, saved: dict[str, Any]) -> None:
        folder = os.fspath(self.preprocessed_annotations)
        # A folder that was saved twice may still have the files of the first time.
        wanted = {"image_ids": self.image_ids, "pixelwise_masks": self.pixelwise_masks}
        for name, is_wanted in (wanted | {"masks": self.has_polygons}).items():
            if is_wanted and not saved.get(name, True):
                raise ValueError(f"{folder} was last saved without `{name}`; save it again")
        for name in filter(self.has, _BAKED):
            if saved.get(name, value := getattr(self, name)) != value:
                raise ValueError(
                    f"{folder} was saved with `{name}={saved[name]}`, which cannot be changed when "
                    "it is loaded; save it again"
                )
            if name not in saved and value != self.fields[name].default:
                warn(
                    f"{folder} does not record whether it was saved with `{name}={value}`, and "
                    "is read as it is; save it again to be sure"
                )
