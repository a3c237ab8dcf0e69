"""Shows a pipeline without disturbing it."""

from dataclasses import replace

from PIL import Image

from torchdali._engine import executor
from torchdali._engine.pipeline_source import PipelineScheduler
from torchdali._engine.shortcuts.joining import Joiner
from torchdali._ops.sources.external import FedInput
from torchdali._runtime.batch import Batch
from torchdali._showing.explanation import describe_counts, describe_steps, title
from torchdali._showing.grid import Destination, draw
from torchdali._showing.meanings import meanings


def _next_outputs(scheduler: PipelineScheduler) -> list[Batch]:
    """The next batch, which stays the next."""
    source = scheduler.source
    if scheduler.is_empty and not source.pipeline._has_iter_setup:
        for node, feed in source.feeds.items():
            if isinstance(feed, FedInput):  # Waiting would queue the error for the next run.
                source.require_data(node)
    try:
        outcome, _ = scheduler.wait()
    except StopIteration:
        raise RuntimeError("nothing to draw: the epoch has ended; call reset()") from None
    source.meter.forget_start()
    return outcome.deliver()


def preview(scheduler: PipelineScheduler, path: Destination, samples: int) -> Image.Image:
    source, batches = scheduler.source, _next_outputs(scheduler)
    classes = {node: feed.classes for node, feed in source.readers.items()}
    meaning = meanings(classes.get)
    columns = [
        replace(meaning(data._source, data._index), samples=batch.samples(), layout=batch.layout)
        for data, batch in zip(source.pipeline._output_nodes, batches, strict=True)
    ]
    named = next((batch for batch in batches if batch.sources), batches[0])
    return draw(columns, path, samples, [*map(named.source, range(len(named)))])


def explain(scheduler: PipelineScheduler) -> str:
    source = scheduler.source
    if not source.runs_users_code:  # What each step has done is surer than a forecast.
        scheduler.wait()
        source.meter.forget_start()
    workspace, fused = source.workspace, {s.node: s.fused for s in source.program.steps}
    alone = [n for n in fused if not n.operator.can_combine(len(n.inputs))]
    causes = [*map(title, [*source.external, *alone])]
    causes += ["iter_setup"] * source.pipeline._has_iter_setup
    if isinstance(source.collector, Joiner):
        causes = []
    if not causes and not executor.gains_from_groups(workspace):
        causes = ["the CPU, where it gains nothing"]
    headline = "Several batches are prepared together, if they are small enough."
    if source.pipeline._is_debug:
        headline = "With debug=True each operator runs at once, so nothing is fused."
    elif causes:
        headline = f"Each batch is prepared separately, because of {', '.join(sorted({*causes}))}."
    steps = describe_steps(fused, workspace.device)
    return "\n".join([headline, *steps, *describe_counts(workspace.paths.copy())])
