"""Readers of the LMDB databases of Caffe and Caffe2."""

from typing import Annotated

from torchdali._data.containers.reader import ContainerReader, Records, as_paths
from torchdali._data.lmdb.caffe import LabelType, TensorLists, parse_datums
from torchdali._data.lmdb.index import LmdbIndex
from torchdali._data.reader import Dataset
from torchdali._graph.arguments import Amount, Count, between
from torchdali._graph.source import Setup
from torchdali._runtime.batch import Batch


class _LmdbReader(ContainerReader):
    image_available: bool = True

    def check(self) -> None:
        super().check()
        if not self.output_count():
            raise ValueError("without an image and a label there is nothing to read")

    def index(self, setup: Setup) -> Dataset:
        return Records(LmdbIndex(as_paths(self.path), setup.workspace.limits), self._parse)

    def _parse(self, contents: Batch) -> list[Batch]:
        raise NotImplementedError


class Caffe(_LmdbReader, path="readers.Caffe", aliases=("CaffeReader",)):
    """Reads Datums. Returns their images, and int32 labels of shape (1,), or (0,) if there is none.

    An image is 1-D bytes. If its Datum sets ``encoded`` to false, it is pixels: (height, width, 1)
    with one channel, and else in the layout "CHW", as Caffe stores them.

    Args:
        path: one or more LMDB folders.
        image_available, label_available: whether to return each output.

    Sharding, shuffling and ``cache`` are as for ``readers.file``.
    """

    label_available: bool = True

    def output_count(self) -> int:
        return self.image_available + self.label_available

    def _parse(self, contents: Batch) -> list[Batch]:
        return parse_datums(contents, self.image_available, self.label_available)


class Caffe2(_LmdbReader, path="readers.Caffe2", aliases=("Caffe2Reader",)):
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

    label_type: Annotated[int, between(0, 4)] = 0
    num_labels: Count = 1
    additional_inputs: Amount = 0
    bbox: bool = False

    def output_count(self) -> int:
        has_label = self.label_type != LabelType.NONE
        return self.image_available + has_label + self.additional_inputs + self.bbox

    def _parse(self, contents: Batch) -> list[Batch]:
        tensors = TensorLists(contents)
        outputs = [tensors.images()] if self.image_available else []
        if self.label_type != LabelType.NONE:
            outputs.append(tensors.labels(LabelType(self.label_type), self.num_labels))
        outputs += [tensors.vectors(f"additional input {n}") for n in range(self.additional_inputs)]
        if self.bbox:
            outputs.append(tensors.vectors("box", 4))
        tensors.finish()
        return outputs
