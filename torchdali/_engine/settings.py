"""Refuses a pipeline's settings that can never be right, on the line that gives them."""

import multiprocessing
import numbers
from typing import Any

from torchdali._runtime.dtypes import TORCH_TYPES, to_dali_type
from torchdali._runtime.errors import ArgumentError


class _WrongType(ArgumentError, TypeError):
    """Also a ``TypeError``, as in DALI."""


def require_count(name: str, value: Any, least: int = 1) -> None:
    is_integer = hasattr(value, "__index__")
    if not is_integer or value < least:
        wanted = "a positive integer" if least else "an integer from 0 on"
        kind = ArgumentError if is_integer else _WrongType
        raise kind(f"`{name}` must be {wanted}, but is {value!r}")


def as_seed(seed: Any) -> int | None:
    """A negative one is DALI's old way to give none."""
    if seed is None:
        return None
    if not hasattr(seed, "__index__") and not (isinstance(seed, numbers.Real) and seed % 1 == 0):
        raise _WrongType(f"`seed` must be an integer, but is {seed!r}")
    return None if seed < 0 else int(seed)


def check_settings(settings: dict[str, Any]) -> None:
    # As in DALI, a pipeline that is never built needs no batch size.
    if settings["batch_size"] not in (None, -1):
        require_count("batch_size", settings["batch_size"])
    require_count("num_threads", settings["num_threads"])
    for queue in ("cpu_queue_size", "gpu_queue_size"):
        require_count("prefetch_queue_depth", settings[queue])
    if settings["device_id"] is not None:
        require_count("device_id", settings["device_id"], 0)
    require_count("py_num_workers", settings["py_num_workers"], 0)
    methods, method = multiprocessing.get_all_start_methods(), settings["py_start_method"]
    if method not in methods:
        raise ArgumentError(f"`py_start_method` must be one of {methods}, but is {method!r}")


def check_declarations(declarations: dict[str, Any]) -> None:
    """Of the outputs' "dtype", "ndim" and "layout": each for all outputs, or a list."""
    for name, declared in declarations.items():
        for value in declared if isinstance(declared, list | tuple) else [declared]:
            if value is None:
                continue
            if name == "dtype":
                _require_element_type(value)
            elif name == "ndim":
                require_count("output_ndim", value, 0)
            elif not isinstance(value, str):
                raise _WrongType(f"`output_layout` must be a string, but is {value!r}")


def _require_element_type(value: Any) -> None:
    message = f"`output_dtype` must be a type of element such as types.FLOAT, but is {value!s}"
    if value is int or value is float:  # They do not say how many bits they have.
        raise _WrongType(message)
    try:
        dtype = to_dali_type(value)
    except TypeError:
        raise _WrongType(message) from None
    if dtype not in TORCH_TYPES:
        raise ArgumentError(message)
