"""Operations whose strength is chosen from a number of bins."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from torchdali import fn, types
from torchdali._graph.conditionals.conversion import convert
from torchdali._graph.node import DataNode
from torchdali._ops.control.routing import Pick
from torchdali._ops.sources.constant import Constant
from torchdali._runtime.errors import ArgumentError


@dataclass(frozen=True, eq=False)
class SignedBin:
    """A magnitude bin, and a node that is 1 for the samples whose magnitude is negated."""

    bin: int | DataNode
    random_sign: DataNode

    @property
    def signed_magnitude_idx(self) -> DataNode:
        return 2 * self.bin + self.random_sign

    def __getitem__(self, index: int) -> SignedBin:
        is_array = isinstance(self.bin, DataNode)
        return SignedBin(self.bin[index] if is_array else self.bin, self.random_sign[index])  # type: ignore[index]


def signed_bin(
    magnitude_bin: int | DataNode,
    random_sign: DataNode | None = None,
    seed: int | None = None,
    shape: tuple[int, ...] | None = None,
) -> SignedBin:
    """Give a bin a sign for each sample; by default one drawn with ``seed`` and ``shape``."""
    if isinstance(magnitude_bin, SignedBin):
        raise ArgumentError("the magnitude bin already has a sign")
    if random_sign is None:
        random_sign = fn.random.coin_flip(seed=seed, shape=shape)
    elif seed is not None or shape is not None:
        raise ArgumentError("`seed` and `shape` are for drawing a sign, but `random_sign` is given")
    return SignedBin(magnitude_bin, random_sign)


@dataclass(frozen=True, eq=False)
class Augmentation:
    """What ``@augmentation`` makes of a function."""

    op: Callable[..., DataNode]
    mag_range: tuple[float, float] | np.ndarray | None = None
    randomly_negate: bool = False
    mag_to_param: Callable[[Any], Any] = np.asarray
    param_device: str = "cpu"
    name: str = ""

    def __post_init__(self) -> None:
        defaults = {"randomly_negate": False, "mag_to_param": np.asarray, "param_device": "cpu"}
        defaults["name"] = getattr(self.op, "__name__", type(self.op).__name__)
        vars(self).update({key: value for key, value in defaults.items() if not vars(self)[key]})
        if self.param_device not in ("cpu", "gpu", "auto"):
            raise ArgumentError(f"`param_device` must be cpu, gpu or auto: {self.param_device!r}")
        try:
            inspect.signature(self.op).bind_partial(None, None)
        except TypeError:
            raise ArgumentError(f"`{self.name}` must take the data and a parameter") from None

    def augmentation(self, *values: Any, augmentation_cls: Any = None, **changes: Any) -> Any:
        """A copy with other values for some arguments of ``@augmentation``."""
        names = "mag_range", "randomly_negate", "mag_to_param", "param_device", "name"
        changed = replace(self, **dict(zip(names, values, strict=False)), **changes)
        return augmentation_cls(**vars(changed)) if augmentation_cls else changed

    def _options(self) -> dict[str, inspect.Parameter]:
        """The function's arguments after the data and the parameter."""
        parameters = [*inspect.signature(self.op).parameters.values()][2:]
        return {p.name: p for p in parameters if p.kind is not p.VAR_POSITIONAL}

    def _takes(self, name: str) -> bool:
        options = self._options()
        return name in options or any(p.kind is p.VAR_KEYWORD for p in options.values())

    def _magnitudes(self, count: int | None) -> np.ndarray:
        if isinstance(self.mag_range, np.ndarray):
            if count not in (None, len(self.mag_range)):
                raise ArgumentError(
                    f"`{self.name}` lists {len(self.mag_range)} magnitudes for {count} bins"
                )
            return self.mag_range
        if count is None:
            raise ArgumentError(
                f"`{self.name}` has a `mag_range`, so it needs `num_magnitude_bins`"
            )
        if self.mag_range is None or len(self.mag_range) != 2:
            raise ArgumentError(f"the `mag_range` of `{self.name}` must be two numbers or an array")
        return np.linspace(*self.mag_range, count, dtype=np.float32)

    def _parameter(self, data: DataNode, chosen: Any, count: int | None) -> DataNode | None:
        if self.mag_range is None:
            return None
        magnitudes = self._magnitudes(count)
        if chosen is None:
            raise ArgumentError(f"`{self.name}` has a `mag_range`, so it needs a `magnitude_bin`")
        if self.randomly_negate and not isinstance(chosen, SignedBin):
            chosen = signed_bin(chosen)
        indices = [chosen.random_sign] if self.randomly_negate else []
        index = chosen.bin if isinstance(chosen, SignedBin) else chosen
        if isinstance(index, DataNode):
            indices.insert(0, index)
        elif 0 <= index < len(magnitudes):
            magnitudes = magnitudes[index]
        else:
            raise ArgumentError(f"`magnitude_bin` must be below {len(magnitudes)}, but is {index}")
        if self.randomly_negate:
            magnitudes = np.stack([magnitudes, -magnitudes], axis=len(indices) - 1)
        table = self._table(magnitudes, len(indices))
        device: Any = data.device if self.param_device == "auto" else self.param_device
        if not indices:
            return types.Constant(table, device=device)
        return Pick.create(table=table, device=device).record(*indices)

    def _table(self, magnitudes: np.ndarray, axes: int) -> np.ndarray:
        shape = np.shape(magnitudes)[:axes]
        parameters = [np.asarray(self.mag_to_param(magnitudes[i])) for i in np.ndindex(shape)]
        if len({(parameter.shape, parameter.dtype) for parameter in parameters}) > 1:
            raise ArgumentError(f"the parameters of `{self.name}` must have one shape and type")
        constant = Constant(value=np.reshape(parameters, shape + parameters[0].shape))
        constant.check()  # It narrows the type as for any constant.
        return constant.value.numpy()

    def __call__(
        self,
        data: DataNode,
        *,
        magnitude_bin: int | DataNode | SignedBin | None = None,
        num_magnitude_bins: int | None = None,
        **kwargs: Any,
    ) -> DataNode:
        """Call the function with the bin's parameter and those of ``kwargs`` that it takes."""
        for name, option in self._options().items():
            is_required = option.default is option.empty and option.kind is not option.VAR_KEYWORD
            if is_required and name not in kwargs:
                raise ArgumentError(f"the augmentation `{self.name}` needs the argument `{name}`")
        parameter = self._parameter(data, magnitude_bin, num_magnitude_bins)
        options = {name: value for name, value in kwargs.items() if self._takes(name)}
        return convert(self.op)(data, parameter, **options)


def augmentation(
    function: Callable[..., DataNode] | None = None,
    *,
    mag_range: tuple[float, float] | np.ndarray | None = None,
    randomly_negate: bool | None = None,
    mag_to_param: Callable[[Any], Any] | None = None,
    param_device: str | None = None,
    name: str | None = None,
    augmentation_cls: Any = None,
) -> Any:
    """Make an augmentation of ``function(data, parameter, **options)``, which uses operators.

    Args:
        mag_range: the first and last magnitude, or an array with one for each bin. Without it the
            parameter is ``None``.
        randomly_negate: negate the magnitude for half of the samples.
        mag_to_param: turns a magnitude into the parameter. It runs when the graph is defined.
        param_device: "cpu", "gpu", or "auto" for the data's device.
    """
    settings = {name: value for name, value in locals().items() if name != "function"}
    if function is None:
        return functools.partial(augmentation, **settings)
    if isinstance(function, Augmentation):
        raise ArgumentError(
            f"`{function.name}` is an augmentation already; see its .augmentation()"
        )
    return (settings.pop("augmentation_cls") or Augmentation)(function, **settings)
