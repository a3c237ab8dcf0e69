"""The functions of ``torchdali.math``, on tensors and batches."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from torchdali import math as _on_nodes
from torchdali._dynamic.tensors import arithmetic


def _on_data(on_nodes: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(on_nodes)
    symbol = "**" if on_nodes.__name__ == "pow" else on_nodes.__name__

    @functools.wraps(on_nodes, assigned=("__name__", "__qualname__", "__doc__"))
    def function(*operands: Any, **named: Any) -> Any:
        return arithmetic(symbol, *signature.bind(*operands, **named).args)

    return function


globals().update(
    (name, _on_data(function))
    for name, function in inspect.getmembers(_on_nodes, inspect.isfunction)
    if function.__module__ == _on_nodes.__name__
)
