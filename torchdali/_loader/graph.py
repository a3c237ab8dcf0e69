"""Turns a recipe into a program of the engine, and samples into work for it."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch

from torchdali._core.batch import Batch
from torchdali._engine.program import Program
from torchdali._engine.work import Work
from torchdali._graph import scope
from torchdali._graph.source import Portion, Source
from torchdali._loader.recipe import Recipe
from torchdali._operators.image.decode import ImageAsPillow
from torchdali._transforms.operator import Transform


class _Samples(Source):
    samplewise: ClassVar[bool] = True

    def title(self) -> str:
        return "reading"

    def output_count(self) -> int:
        return 3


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
        self,
        read: Callable[..., Batch],
        places: Any,
        leaves: np.ndarray,
        labels: np.ndarray,
        position: int,
    ) -> Work:
        """``read`` takes a run of ``places`` and a workspace, on any thread."""

        def portion(places: Any, *columns: np.ndarray) -> Portion:
            return Portion(
                len(places),
                lambda call: [
                    read(places, call.workspace),
                    *(Batch.from_dense(torch.from_numpy(column)) for column in columns),
                ],
                lambda run: portion(places[run], *(column[run] for column in columns)),
            )

        return Work(
            self._program, {self._source: portion(places, leaves, labels)}, len(places), position
        )
