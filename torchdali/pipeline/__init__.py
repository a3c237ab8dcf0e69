"""Pipelines."""

from torchdali._engine.definition import pipeline_def
from torchdali._engine.pipeline import OperatorConcurrency, Pipeline, StreamPolicy
from torchdali._graph.conditionals.conversion import do_not_convert
from torchdali._graph.node import DataNode
from torchdali.pipeline import experimental

__all__ = [
    "DataNode",
    "OperatorConcurrency",
    "Pipeline",
    "StreamPolicy",
    "do_not_convert",
    "experimental",
    "pipeline_def",
]
