"""The ``pipeline_def`` decorator."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from torchdali._engine.pipeline import Pipeline
from torchdali._graph.arguments import suggestion

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Factory = Callable[..., Pipeline]

# `enable_conditionals` only matters to a graph with an `if` on a node, and that is an error.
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
        settings.pop("enable_conditionals", None)
        if settings.pop("debug", False):
            raise NotImplementedError("torchdali has no debug mode; call operators on tensors")
        with Pipeline(**settings) as pipeline:
            if (outputs := fn(*args, **own)) is not None:
                pipeline.set_outputs(*_as_outputs(outputs))
        return pipeline

    return create_pipeline


def do_not_convert(func: _Function) -> _Function:
    """Returns ``func``. In DALI it keeps a function from being rewritten."""
    return func
