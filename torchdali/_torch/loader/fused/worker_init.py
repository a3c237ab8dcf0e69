"""Finds out whether a ``worker_init_fn`` only seeds, so that it needs no worker process.

The function is rehearsed on read-only views of all that it can reach. It may compute, read and
seed; anything else ends the rehearsal before it has an effect.
"""

import builtins
import dis
import functools
import logging
import numbers
import os
import random
import sys
import time
from collections.abc import Callable
from types import CellType, CodeType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils.data import get_worker_info

from torchdali._torch.definitions import codes_in

_HARMLESS = (
    *(abs, bool, callable, divmod, enumerate, float, getattr, hasattr, hash, int, len, list),
    *(max, min, pow, range, round, str, sum, tuple, zip),
    *(np.int32, np.int64, np.uint32, np.uint64, np.random.SeedSequence),
    *(os.getenv, os.urandom, time.time, time.time_ns, torch.cuda.is_available),
    *(getattr(torch.distributed, name, None) for name in ("get_rank", "get_world_size")),
    *(getattr(torch.distributed, name, None) for name in ("is_available", "is_initialized")),
)
# Seeding functions call these too, but they have no effect on what a fused pipeline gives.
_IGNORED = (
    *(random.seed, np.random.seed, torch.cuda.manual_seed, torch.cuda.manual_seed_all),
    *(torch.set_num_threads, torch.use_deterministic_algorithms, logging.Logger.debug),
)
_IGNORED_OF_OPENCV = "setNumThreads", "setRNGSeed"
# These seed every generator, but ask about devices in ways that a rehearsal cannot follow.
_LIBRARY_SEEDERS = {
    ("transformers.trainer_utils", "set_seed"),
    ("accelerate.utils.random", "set_seed"),
    ("lightning.fabric.utilities.seed", "seed_everything"),
    ("lightning_fabric.utilities.seed", "seed_everything"),
}


class _Refused(BaseException):
    """Unlike an ``Exception``, it passes the function's own handlers."""


@functools.cache
def _rebinds_outer_names(code: CodeType) -> bool:
    return any(
        step.opname.endswith("GLOBAL") or step.argval in code.co_freevars
        for inner in codes_in(code)
        for step in dis.get_instructions(inner)
        if step.opname.startswith(("STORE_", "DELETE_"))
    )


class _Rehearsal:
    """One worker's call.

    Attributes:
        seed: of torch's generator in that worker.
    """

    def __init__(self, worker: int, workers: int, seed: int) -> None:
        self.seed, self.is_refused = seed, False
        self._info = SimpleNamespace(id=worker, num_workers=workers, seed=seed, dataset=_Refused)
        self._views: dict[int, _View] = {}

    def refuse(self) -> NoReturn:
        self.is_refused = True  # A bare `except` may swallow the error.
        raise _Refused

    def view(self, value: Any) -> Any:
        if value is _Refused:
            self.refuse()
        if isinstance(value, _View | numbers.Number | str | bytes | None):
            return value
        if type(value) is tuple:
            return tuple(map(self.view, value))
        return self._views.setdefault(id(value), _View(value, self))

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        def is_any(*functions: Any) -> bool:
            return any(function is candidate for candidate in functions)

        name = getattr(function, "__module__", None), getattr(function, "__name__", None)
        if is_any(np.iinfo, isinstance):
            return function(*map(_behind, args))
        if is_any(*_HARMLESS):
            return function(*args, **kwargs)
        if is_any(get_worker_info):
            return self.view(self._info)
        if is_any(torch.initial_seed):
            return self.seed
        if is_any(torch.manual_seed, torch.random.manual_seed) or name in _LIBRARY_SEEDERS:
            self.seed = int(args[0] if args else kwargs["seed"])
            return None
        # torch's workers are new processes with new seeds, so these differ in every epoch.
        if is_any(os.getpid):
            return self._info.seed % 2**22
        if is_any(np.random.get_state):
            return np.random.RandomState(self._info.seed % 2**32).get_state()
        if is_any(torch.seed):
            self.seed = self._info.seed
            return self.seed
        opencv = (getattr(sys.modules.get("cv2"), n, _Refused) for n in _IGNORED_OF_OPENCV)
        if is_any(*_IGNORED, *opencv):
            return None
        table = getattr(function, "__self__", None)
        if name[1] == "get" and (type(table) is dict or table is os.environ):
            return self.view(function(*args))
        if isinstance(function, functools.partial):
            given = {key: self.view(value) for key, value in function.keywords.items()}
            return self.call(function.func, *self.view(function.args), *args, **given | kwargs)
        if isinstance(function, MethodType):
            return self.call(function.__func__, self.view(function.__self__), *args, **kwargs)
        if isinstance(function, FunctionType):
            return self._confined(function)(*args, **kwargs)
        if isinstance(method := type(function).__call__, FunctionType):
            return self.call(method, self.view(function), *args, **kwargs)
        self.refuse()

    def _import(self, name: str, scope: Any, local: Any, names: Any, level: int) -> Any:
        if level or name not in sys.modules:
            self.refuse()
        return self.view(sys.modules[name if names else name.partition(".")[0]])

    def _confined(self, function: FunctionType) -> FunctionType:
        """The same code, with views in place of its globals, closure and defaults."""
        code, scope = function.__code__, vars(builtins) | function.__globals__
        if _rebinds_outer_names(code):
            self.refuse()
        names = {name for inner in codes_in(code) for name in inner.co_names} & scope.keys()
        views = {name: self.view(scope[name]) for name in names}
        views["__builtins__"] = {"__import__": self._import}
        cells = tuple(CellType(self.view(c.cell_contents)) for c in function.__closure__ or ())
        confined = FunctionType(code, views, None, self.view(function.__defaults__), cells)
        defaults = function.__kwdefaults__ or {}
        confined.__kwdefaults__ = {name: self.view(value) for name, value in defaults.items()}
        return confined


def _parts(view: "_View") -> tuple[Any, _Rehearsal]:
    return object.__getattribute__(view, "parts")


def _behind(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_behind, value))
    return _parts(value)[0] if type(value) is _View else value


class _View:
    """An object that can be read but not changed. Operators that it lacks raise."""

    def __init__(self, value: Any, rehearsal: _Rehearsal) -> None:
        object.__setattr__(self, "parts", (value, rehearsal))

    def __getattribute__(self, name: str) -> Any:
        value, rehearsal = _parts(self)
        return rehearsal.view(getattr(value, name))

    def __getitem__(self, key: Any) -> Any:
        value, rehearsal = _parts(self)
        return rehearsal.view(value[key])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        value, rehearsal = _parts(self)
        return rehearsal.call(value, *args, **kwargs)

    def __bool__(self) -> bool:
        return bool(_behind(self))

    def __setitem__(self, key: Any, value: Any) -> None:
        # Many seeding functions set it, though a running interpreter no longer reads it.
        if _behind(self) is not os.environ or key != "PYTHONHASHSEED":
            _parts(self)[1].refuse()

    def __setattr__(self, name: str, value: Any) -> None:
        if _behind(self) is not torch.backends.cudnn:  # Its flags concern the model alone.
            _parts(self)[1].refuse()

    def _refuse(self, *args: Any) -> NoReturn:
        _parts(self)[1].refuse()

    __delattr__ = __delitem__ = __eq__ = __ne__ = __iter__ = _refuse
    __str__ = __repr__ = __format__ = _refuse


def seeds_after(function: Callable[[int], Any], workers: int, base: int) -> list[int] | None:
    """torch's seed in each worker after the function, or ``None`` if it does more than seed."""
    seeds = []
    for worker in range(workers):
        rehearsal = _Rehearsal(worker, workers, base + worker)
        try:
            rehearsal.call(function, worker)
        except (Exception, _Refused):
            return None
        if rehearsal.is_refused:
            return None
        seeds.append(rehearsal.seed)
    return seeds


def fixed_seed(function: Callable[[int], Any] | None, workers: int) -> int | None:
    """A seed for the augmentations, if the function's own do not follow from the loader's."""
    if function is None or not (seeds := seeds_after(function, workers, 1)):
        return None
    if seeds != seeds_after(function, workers, 0x5DEECE66D1234567):
        return None
    return int(np.random.SeedSequence([seed % 2**64 for seed in seeds]).generate_state(1)[0])


def names_in(function: Any) -> set[str]:
    """The globals and attributes that the code of a function or a callable object uses."""
    function = getattr(function, "func", function)  # of a partial
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return {name for inner in (codes_in(code) if code else ()) for name in inner.co_names}
