"""A pipeline as a ``tf.data.Dataset``."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from torchdali._data.reader import Reader
from torchdali._engine.pipeline import Pipeline
from torchdali._graph.source import Source
from torchdali._ops.sources.external import ExternalSource
from torchdali._runtime.errors import ArgumentError, users_line
from torchdali.plugin.tf._outputs import next_tensors, require_outputs, tf, to_tensorflow
from torchdali.plugin.tf._saveable import saveable_dataset


def dataset_options() -> Any:
    """These turn off TensorFlow's own prefetching, which would only add to the pipeline's."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    return options


def _specs(dtypes: Any, shapes: Any) -> tuple[Any, ...]:
    if isinstance(dtypes, tf.DType):
        dtypes, shapes = [dtypes], [shapes]
    if not isinstance(dtypes, tuple | list) or not all(isinstance(t, tf.DType) for t in dtypes):
        raise TypeError(f"`output_dtypes` must be a tf.DType or a tuple of them, but is {dtypes!r}")
    shapes = [None] * len(dtypes) if shapes is None else shapes
    if len(shapes) != len(dtypes):
        raise ArgumentError(f"`output_shapes` has {len(shapes)} shapes for {len(dtypes)} types")
    return tuple(map(tf.TensorSpec, shapes, dtypes))


def _either(name: str, value: Any, by_old_name: Any) -> Any:
    if value is not None and by_old_name is not None:
        raise ArgumentError(f"`{name}` is the old name of `output_{name}`; give one")
    return by_old_name if value is None else value


def _steps(start: Callable[[], Pipeline], specs: tuple[Any, ...]) -> Iterator[Any]:
    pipeline = start()
    # A generator would end for good after a batch that has failed.
    return iter(lambda: (tuple(map(to_tensorflow, next_tensors(pipeline, specs))), None), None)


def _generated_dataset(start: Callable[[], Pipeline], specs: tuple[Any, ...]) -> Any:
    # If its signature has nothing but tensors, `from_generator` passes them through NumPy.
    signature = specs, tf.type_spec_from_value(None)
    steps = tf.data.Dataset.from_generator(
        partial(_steps, start, specs), output_signature=signature
    )
    return steps.map(lambda tensors, _: tensors)


def _is_endless(pipeline: Pipeline) -> bool:
    sources = [node.operator for node in pipeline._nodes() if isinstance(node.operator, Source)]
    may_end = pipeline._is_debug or pipeline._has_iter_setup
    return not may_end and all(isinstance(source, Reader) for source in sources)


class DALIDataset(tf.data.Dataset):
    """Gives a tuple of tensors for each batch. Each of its iterators runs the graph from the start.

    It only ends if an external source does, so give Keras ``steps_per_epoch``. If the pipeline has
    ``enable_checkpointing`` and no external source, ``tf.train.Checkpoint`` can save an iterator.

    Args:
        output_dtypes: a ``tf.DType`` for each output. They are checked, and never converted.
        output_shapes: for each output, with the batch's axis. Axes of extent 1 are dropped to fit.
        batch_size: it replaces the pipeline's. As in DALI it is 1 by default.
        num_threads, device_id, prefetch_queue_depth: if given, they replace the pipeline's too.
        exec_separated: take the larger of the CPU's and the GPU's depth.
        dtypes, shapes: the old names of the first two.

    ``fail_on_device_mismatch`` and ``exec_dynamic`` have no effect.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        output_dtypes: Any = None,
        output_shapes: Any = None,
        fail_on_device_mismatch: bool = True,
        *,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        exec_separated: bool = False,
        exec_dynamic: bool = False,
        prefetch_queue_depth: int | None = None,
        cpu_prefetch_queue_depth: int = 2,
        gpu_prefetch_queue_depth: int = 2,
        dtypes: Any = None,
        shapes: Any = None,
    ) -> None:
        dtypes = _either("dtypes", output_dtypes, dtypes)
        specs = _specs(dtypes, _either("shapes", output_shapes, shapes))
        if batch_size is None and pipeline.batch_size not in (None, -1, 1):
            message = f"without `batch_size`, batches have 1 sample and not {pipeline.batch_size}"
            warnings.warn_explicit(message, UserWarning, *users_line())
        if exec_separated:
            prefetch_queue_depth = max(cpu_prefetch_queue_depth, gpu_prefetch_queue_depth)
        template = pipeline._anew(
            1 if batch_size is None else batch_size, num_threads, device_id, prefetch_queue_depth
        )
        if template._output_nodes is not None:  # In debug mode they are only known later.
            require_outputs(len(template._output_nodes), specs)
        start, is_endless = self._starter(template), _is_endless(template)
        with tf.device("/cpu:0"):
            if is_endless and template._enable_checkpointing:
                dataset = saveable_dataset(start, specs)
            else:
                dataset = _generated_dataset(start, specs)
            if is_endless:  # Keras then asks for `steps_per_epoch`, and does not hang.
                endless = tf.data.experimental.assert_cardinality(tf.data.INFINITE_CARDINALITY)
                dataset = dataset.apply(endless)
            self._dataset = dataset.with_options(dataset_options())
        super().__init__(self._dataset._variant_tensor)

    def _starter(self, template: Pipeline) -> Callable[[], Pipeline]:
        """What makes the pipeline of each iterator."""
        require_fed(template, set())
        return template._anew

    def _inputs(self) -> list[Any]:
        return [self._dataset]

    @property
    def element_spec(self) -> tuple[Any, ...]:
        return self._dataset.element_spec


def placeholders(pipeline: Pipeline) -> dict[str, ExternalSource]:
    """The external sources that have to be fed, by name."""
    return {
        node.name: node.operator
        for node in pipeline._nodes()
        if isinstance(node.operator, ExternalSource) and node.operator.source is None
    }


def require_fed(pipeline: Pipeline, names: set[str]) -> None:
    if (unfed := placeholders(pipeline).keys() - names) and not pipeline._has_iter_setup:
        raise ArgumentError(
            f"nothing feeds the external sources {sorted(unfed)}; give them a `source`, or name "
            "them in the `input_datasets` of experimental.DALIDatasetWithInputs"
        )
