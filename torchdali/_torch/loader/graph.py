"""Turns a recipe into a program of the engine, and samples into work for it."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch

from torchdali._engine.program import Program
from torchdali._engine.work import Work
from torchdali._graph import scope
from torchdali._graph.source import Portion, Source
from torchdali._ops.image.decode import ImageAsPillow
from torchdali._runtime.batch import Batch
from torchdali._torch.loader.recipe import Recipe
from torchdali._torch.loader.stand_ins import after_failures
from torchdali._torch.transforms.operator import Transform


class _Samples(Source):
    samplewise: ClassVar[bool] = True

    def title(self) -> str:
        return "reading"

    def output_count(self) -> int:
        return 3


def _portion(read: Any, columns: list[np.ndarray], size: int, rows: np.ndarray) -> Portion:
    places, leaves, labels, keys = columns
    again = partial(_portion, read, columns, size)
    return Portion(
        len(rows),
        lambda call: [
            read(places[rows], call.workspace),
            *(Batch.from_dense(torch.from_numpy(column[rows])) for column in (leaves, labels)),
        ],
        lambda some: again(rows[some]),
        with_stand_ins=lambda attempts: again(after_failures(rows, size, attempts)),
        spares=size - 1,
        keys=keys[rows],
    )


class Graph:
    """A recipe as a program of the engine. Its outputs are the images and the labels."""

    def __init__(self, recipe: Recipe, decodes: bool, layout: str, seed: int) -> None:
        scope.push(None)  # The user may be defining a pipeline.
        try:
            images, leaves, labels = _Samples().record()
            self._source = images._source
            images = ImageAsPillow.create(device="mixed").record(images) if decodes else images
            settings = {"steps": recipe.steps, "parts": recipe.parts, "output_layout": layout}
            transform = Transform.create(device="gpu", as_pillow=True, **settings)
            outputs = [transform.record(images, leaves), labels.gpu()]
        finally:
            scope.pop()
        for node in (self._source, images._source, outputs[0]._source):
            node.origin = None
        self._program = Program(outputs, (), seed, fuse=True)

    def work(
        self, read: Callable[..., Batch], columns: list[np.ndarray], size: int, position: int
    ) -> Work:
        """Batches of that size, from the samples' places, leaves, labels and indices.

        ``read`` takes some places and a workspace, on any thread.
        """
        portion = _portion(read, columns, size, np.arange(len(columns[0])))
        return Work(self._program, {self._source: portion}, portion.size, position)
