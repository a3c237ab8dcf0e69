"""A pipeline as a ``tf.data.Dataset``, or as an operation in a TensorFlow graph."""

from torchdali.plugin.tf import experimental
from torchdali.plugin.tf._dataset import DALIDataset, dataset_options
from torchdali.plugin.tf._operation import (
    DALIIterator,
    DALIIteratorWrapper,
    DALIRawIterator,
    serialize_pipeline,
)

__all__ = [
    "DALIDataset",
    "DALIIterator",
    "DALIIteratorWrapper",
    "DALIRawIterator",
    "dataset_compatible_tensorflow",
    "dataset_distributed_compatible_tensorflow",
    "dataset_inputs_compatible_tensorflow",
    "dataset_options",
    "experimental",
    "serialize_pipeline",
]


def dataset_compatible_tensorflow() -> bool:
    """True for every version of TensorFlow that runs on a Python that torchdali runs on."""
    return True


dataset_distributed_compatible_tensorflow = dataset_compatible_tensorflow
dataset_inputs_compatible_tensorflow = dataset_compatible_tensorflow
