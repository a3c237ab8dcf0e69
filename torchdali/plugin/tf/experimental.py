"""A pipeline that takes its inputs from other datasets."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

from torchdali._engine.pipeline import Pipeline
from torchdali._graph.arguments import suggestion
from torchdali._runtime.errors import ArgumentError
from torchdali.plugin.tf._dataset import DALIDataset, placeholders, require_fed
from torchdali.plugin.tf._outputs import tf

__all__ = ["DALIDatasetWithInputs", "Input"]


@dataclass
class Input:
    """A dataset that feeds an external source.

    Args:
        layout: of one sample; by default the external source's.
        batch: whether the dataset gives batches or samples. ``None`` asks the external source.
    """

    dataset: Any
    _: KW_ONLY
    layout: str | None = None
    batch: bool | None = False


class _Feeder:
    """Stands in for a pipeline's ``iter_setup``."""

    def __init__(self, pipeline: Pipeline, inputs: dict[str, Input]) -> None:
        self._pipeline, self._inputs = weakref.proxy(pipeline), inputs
        self._iterators = {name: i.dataset.as_numpy_iterator() for name, i in inputs.items()}
        self._failure: str | None = None

    def __call__(self) -> None:
        if self._failure is not None:
            raise RuntimeError(f"the inputs are out of step since one failed: {self._failure}")
        try:
            for name, batch in [(name, self._batch(name)) for name in self._inputs]:
                self._pipeline.feed_input(name, batch, self._inputs[name].layout)
        except StopIteration:
            raise
        except Exception as error:
            self._failure = str(error)
            raise

    def _batch(self, name: str) -> Any:
        iterator = self._iterators[name]
        if self._inputs[name].batch:
            return next(iterator)
        return [next(iterator) for _ in range(self._pipeline.batch_size)]


def _start(template: Pipeline, inputs: dict[str, Input]) -> Pipeline:
    pipeline = template._anew()
    if inputs:
        vars(pipeline)["iter_setup"] = _Feeder(pipeline, inputs)
    return pipeline


class DALIDatasetWithInputs(DALIDataset):
    """A ``DALIDataset`` that ends with the first of its inputs, and drops samples left over.

    Args:
        input_datasets: by the name of an external source, an ``Input`` or a dataset of samples.
    """

    def __init__(
        self, *args: Any, input_datasets: Mapping[str, Any] | None = None, **kwargs: Any
    ) -> None:
        if input_datasets and not tf.executing_eagerly():
            raise ArgumentError(
                "`input_datasets` needs eager mode; make the dataset outside graphs"
            )
        given = (input_datasets or {}).items()
        self._given = {name: i if isinstance(i, Input) else Input(i) for name, i in given}
        super().__init__(*args, **kwargs)

    def _starter(self, template: Pipeline) -> Callable[[], Pipeline]:
        sources, inputs = placeholders(template), {}
        for name, given in self._given.items():
            if name not in sources:
                raise ArgumentError(
                    f"the pipeline uses no external source without a `source` that is named "
                    f"{name!r}. {suggestion(name, sources)}"
                )
            if not isinstance(getattr(given.dataset, "element_spec", None), tf.TensorSpec):
                raise TypeError(f"the input {name!r} must be a tf.data.Dataset of single tensors")
            is_batch = not sources[name].per_sample if given.batch is None else given.batch
            inputs[name] = replace(given, batch=is_batch)
        require_fed(template, {*inputs})
        return partial(_start, template, inputs)
