"""Shows a pipeline without disturbing it."""

from dataclasses import replace

from PIL import Image

from torchdali._engine import executor
from torchdali._engine.pipeline_source import PipelineSource
from torchdali._graph.node import DataNode
from torchdali._runtime.batch import Batch
from torchdali._showing.explanation import describe_counts, describe_steps, title
from torchdali._showing.grid import Destination, draw
from torchdali._showing.meanings import meanings


def preview(
    source: PipelineSource,
    batches: list[Batch],
    outputs: list[DataNode],
    path: Destination,
    samples: int,
) -> Image.Image:
    classes = {node: feed.dataset.classes for node, feed in source.readers.items()}
    meaning = meanings(classes.get)
    columns = [
        replace(meaning(data._source, data._index), samples=batch.samples(), layout=batch.layout)
        for data, batch in zip(outputs, batches, strict=True)
    ]
    named = next((batch for batch in batches if batch.sources), batches[0])
    return draw(columns, path, samples, [*map(named.source, range(len(named)))])


def explain(source: PipelineSource, is_debug: bool) -> str:
    workspace, fused = source.workspace, {s.node: s.fused for s in source.program.steps}
    alone = [n for n in fused if not n.operator.is_samplewise(len(n.inputs))]
    causes = [*map(title, [*source.external, *alone])]
    causes += ["iter_setup"] * bool(source.settings.iter_setup)
    if not causes and not executor.gains_from_groups(workspace):
        causes = ["the CPU, where it gains nothing"]
    headline = "Batches are planned in groups if they are small enough."
    if is_debug:
        headline = "With debug=True each operator runs at once, so nothing is fused."
    elif causes:
        headline = f"Batches are not planned in groups, because of {', '.join(sorted({*causes}))}."
    steps = describe_steps(fused, workspace.device)
    return "\n".join([headline, *steps, *describe_counts(workspace.paths.copy())])
