"""The ``pipeline_def`` decorator."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, overload

from torchdali._engine.debugging import DebugPipeline
from torchdali._engine.pipeline import Pipeline
from torchdali._graph import scope
from torchdali._graph.arguments import suggestion
from torchdali._graph.conditionals.conversion import convert

_Factory = Callable[..., Pipeline]

_SETTINGS = {*inspect.signature(Pipeline).parameters, "enable_conditionals", "debug"}


def _as_outputs(returned: Any) -> Sequence[Any]:
    """A tuple or a list is several outputs, except that a list of numbers is one constant."""
    if isinstance(returned, list) and returned:
        return [returned] if all(isinstance(item, int | float) for item in returned) else returned
    return returned if isinstance(returned, list | tuple) else [returned]


@overload
def pipeline_def(fn: Callable[..., Any], **defaults: Any) -> _Factory: ...
@overload
def pipeline_def(fn: None = None, **defaults: Any) -> Callable[[Callable[..., Any]], _Factory]: ...
def pipeline_def(fn: Callable[..., Any] | None = None, **defaults: Any) -> Any:
    """Turn a function that returns graph nodes into one that returns a ``Pipeline``.

    The result takes the function's own arguments and those of ``Pipeline``, which may also be
    given to the decorator. An argument that both have goes to the function. ``batch_size`` and
    ``num_threads`` then also go to the pipeline, unless the decorator has set them.

    There are two more. With ``enable_conditionals``, ``if``, ``and``, ``or`` and ``not`` on a node
    are decided for each sample. With ``debug``, the function runs for every batch and its nodes
    hold real data.
    """
    if fn is None:
        return functools.partial(pipeline_def, **defaults)
    parameters = inspect.signature(fn).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())

    def check_names(names: set[str], known: set[str]) -> None:
        for name in names - known:
            raise TypeError(f"{fn.__name__} has no argument {name!r}. {suggestion(name, known)}")

    check_names(set(defaults), _SETTINGS)

    @functools.wraps(fn)
    def create_pipeline(*args: Any, **kwargs: Any) -> Pipeline:
        if not takes_any:
            check_names(set(kwargs), _SETTINGS | set(parameters))
        own = {n: value for n, value in kwargs.items() if n in parameters or n not in _SETTINGS}
        shared = {name: own[name] for name in ("batch_size", "num_threads") if name in own}
        settings = shared | defaults | {n: value for n, value in kwargs.items() if n not in own}
        has_conditionals = settings.pop("enable_conditionals", False)

        def define(pipeline: Pipeline) -> None:
            with pipeline:
                outputs = (convert(fn) if has_conditionals else fn)(*args, **own)
                scope.require_branch(None)
                if outputs is not None:
                    pipeline.set_outputs(*_as_outputs(outputs))

        if settings.pop("debug", False):
            return DebugPipeline(define, **settings)
        define(pipeline := Pipeline(**settings))
        return pipeline

    return create_pipeline
