"""Pipelines."""

from torchdali._engine.definition import do_not_convert, pipeline_def
from torchdali._engine.pipeline import OperatorConcurrency, Pipeline, StreamPolicy
from torchdali._graph.node import DataNode

__all__ = [
    "DataNode",
    "OperatorConcurrency",
    "Pipeline",
    "StreamPolicy",
    "do_not_convert",
    "pipeline_def",
]
