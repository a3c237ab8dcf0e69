"""Shows a pipeline without disturbing it."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from PIL import Image

from torchdali._engine import executor
from torchdali._ops.sources.external import FedInput
from torchdali._showing.explanation import describe_counts, describe_steps, title
from torchdali._showing.grid import Destination, draw
from torchdali._showing.meanings import meanings

if TYPE_CHECKING:
    from torchdali._engine.pipeline import Pipeline


def preview(pipe: Pipeline, path: Destination = None, samples: int = 16) -> Image.Image:
    scheduler = pipe._scheduler
    if scheduler.is_empty and not pipe._scheduling().has_iter_setup:
        for node, feed in scheduler.feeds.items():
            if isinstance(feed, FedInput):  # Waiting would queue the error for the next run.
                scheduler.require_data(node)
    try:
        batches = pipe._wait().outputs
    except StopIteration:
        raise RuntimeError("nothing to draw: the epoch has ended; call reset()") from None
    scheduler.meter.forget_start()
    if isinstance(batches, Exception):
        raise batches
    classes = {node: feed.dataset.classes for node, feed in scheduler.readers.items()}
    meaning = meanings(classes.get)
    columns = [
        replace(meaning(data._source, data._index), samples=batch.samples(), layout=batch.layout)
        for data, batch in zip(pipe._output_nodes or (), batches, strict=True)
    ]
    named = next((batch for batch in batches if batch.sources), batches[0])
    return draw(columns, path, samples, [*map(named.source, range(len(named)))])


def explain(pipe: Pipeline) -> str:
    scheduler = pipe._scheduler
    workspace, fused = scheduler.workspace, {s.node: s.fused for s in scheduler.program.steps}
    alone = [n for n in fused if not n.operator.is_samplewise(len(n.inputs))]
    causes = [*map(title, [*scheduler._leaders, *alone])]
    causes += ["iter_setup"] * pipe._scheduling().has_iter_setup
    if not causes and not executor.gains_from_groups(workspace):
        causes = ["the CPU, where it gains nothing"]
    headline = "Batches are planned in groups if they are small enough."
    if pipe._is_debug:
        headline = "With debug=True each operator runs at once, so nothing is fused."
    elif causes:
        headline = f"Batches are not planned in groups, because of {', '.join(sorted({*causes}))}."
    steps = describe_steps(fused, workspace.device)
    return "\n".join([headline, *steps, *describe_counts(workspace.paths.copy())])
