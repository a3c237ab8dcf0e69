"""Turns the plans for a sample's images into a program of the engine, and samples into work."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from torchdali._engine.program import Program
from torchdali._engine.work import Work
from torchdali._graph import scope
from torchdali._graph.node import DataNode
from torchdali._graph.source import NO_FILE, Chunk, Source
from torchdali._ops.image.decode import ImageAsPillow
from torchdali._runtime.batch import Batch
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace
from torchdali._storage.batches import UNKNOWN, local_stamps
from torchdali._torch.loader.recipe import Recipe
from torchdali._torch.transforms.operator import Transform


class Plan(NamedTuple):
    """How one image of a sample is made.

    Attributes:
        origin: which of the sample's files or arrays it starts from. Plans that start from the
            same file share one decode.
        decodes: whether that is a file.
    """

    recipe: Recipe
    origin: int
    decodes: bool = True


class Origin(NamedTuple):
    """One file or array of each sample: where they are, and what reads some of those places."""

    places: np.ndarray
    read: Callable[[Any, Workspace], Batch]
    are_paths: bool = False


class _Samples(Source):
    count: int

    samplewise = True

    def title(self) -> str:
        return "reading"

    def output_count(self) -> int:
        return self.count


def _chunk(
    origins: Sequence[Origin],
    numbers: Sequence[np.ndarray],
    keys: np.ndarray | None,
    rows: np.ndarray,
) -> Chunk:
    again = partial(_chunk, origins, numbers, keys)

    def stamps(workspace: Workspace) -> np.ndarray:
        found = local_stamps(StringTable.of(origins[0].places[rows].tolist()), workspace)
        return np.where(found == UNKNOWN, NO_FILE, found)

    return Chunk(
        len(rows),
        lambda call: [
            *(own.read(own.places[rows], call.workspace) for own in origins),
            *(Batch.from_dense(torch.from_numpy(values[rows])) for values in numbers),
        ],
        lambda some: again(rows[some]),
        keys=None if keys is None else keys[rows],
        stamps=stamps if len(origins) == 1 and origins[0].are_paths else None,
    )


class Graph:
    """Its outputs are the image of each plan, and then the label of each if there are any.

    Args:
        labelled: each plan comes with two numbers for each sample: the part of a concatenated
            dataset that it is from, and its label. Each plan then has its own draws. Otherwise
            the images share them, as do those that torchvision transforms in one call.
    """

    def __init__(self, plans: Sequence[Plan], layout: str, seed: int, labelled: bool) -> None:
        decodes = {plan.origin: plan.decodes for plan in plans}
        with scope.suspended():  # The user may be defining a pipeline.
            given = _Samples(count=len(decodes) + 2 * len(plans) * labelled).record()
            nodes = [given] if isinstance(given, DataNode) else given
            self._source, numbers = nodes[0]._source, nodes[len(decodes) :]
            pixels = [
                ImageAsPillow.create(device="mixed").record(node) if decodes[origin] else node
                for origin, node in enumerate(nodes[: len(decodes)])
            ]
            outputs = []
            for at, (recipe, origin, _) in enumerate(plans):
                settings = {"steps": recipe.steps, "parts": recipe.parts, "output_layout": layout}
                transform = Transform.create(
                    device="gpu", as_pillow=True, image=at, postpones=recipe.postpones, **settings
                )
                outputs.append(transform.record(pixels[origin], *numbers[2 * at : 2 * at + 1]))
            outputs += [labels.gpu() for labels in numbers[1::2]]
        self._program = Program(outputs, (), seed, fuse=True)
        for step in self._program.steps:
            step.node.origin = None  # No line of the user's has made it.
        for step in () if labelled else self._program.random_steps:
            step.seed = self._program.random_steps[0].seed

    def work(
        self,
        origins: Sequence[Origin],
        position: int,
        batch_size: int,
        numbers: Sequence[np.ndarray] = (),
        keys: np.ndarray | None = None,
    ) -> Work:
        """Whole batches. ``keys`` tell which sample of the dataset each one is."""
        chunk = _chunk(origins, numbers, keys, np.arange(len(origins[0].places)))
        return Work(self._program, {self._source: chunk}, chunk.size, position, batch_size)
