"""A tensor that records what is done to it, and becomes an ordinary one when that is impossible."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch.utils._pytree import tree_map
from torchvision import tv_tensors
from torchvision.tv_tensors import _torch_function_helpers as tv_rules

from torchdali._runtime import process
from torchdali._torch.capture.fetch import current
from torchdali._torch.capture.record import Record
from torchdali._torch.capture.steps import common
from torchdali._torch.capture.tensors.expression import Call, Images, Operand, evaluate
from torchdali._torch.capture.tensors.functions import cut, spread
from torchdali._torch.capture.tensors.layout import Layout, planar, select

_Handler = TypeVar("_Handler", bound=Callable[..., Any])
_CPU = torch.device("cpu")
_storage_of = torch._C._storage_address  # type: ignore[attr-defined]
_NO_MEMORY = (
    "C++ code has asked for the memory of an image that torchdali has not decoded yet. Call "
    "`tensor.numpy()` before you pass the tensor on, or give the DataLoader `capture=False`."
)

# Each takes the function and its arguments, and may return `NotImplemented`.
_handlers: dict[Any, Callable[..., Any]] = {}
_lock = threading.RLock()
process.reset_in_children(_lock)


def handles(*functions: Any) -> Callable[[_Handler], _Handler]:
    """Record calls of torch's functions. A name stands for the method and the function."""

    def register(handler: _Handler) -> _Handler:
        for given in functions:
            named = (vars(torch).get(given), getattr(torch.Tensor, str(given), None))
            for function in named if isinstance(given, str) else [given]:
                if callable(function):
                    _handlers[function] = handler
        return handler

    return register


class Buffer:
    """The memory that a tensor shares with its views. It is real once it has been forced."""

    __slots__ = ("__weakref__", "content", "dtype", "layout")

    def __init__(
        self, content: Images | Call | torch.Tensor, layout: Layout, dtype: torch.dtype
    ) -> None:
        self.content, self.layout, self.dtype = content, layout, dtype
        if (fetch := current.fetch) is not None and fetch.early is not None:
            fetch.buffers.append(weakref.ref(self))


class _Impostor(type(torch.Tensor)):  # type: ignore[misc]
    """Its classes are found in dicts such as ``{tv_tensors.Image: torch.float32}``."""

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.ordinary

    def __hash__(cls) -> int:
        return hash(cls.ordinary)


class _Handle:
    """What a fetch watches. The tensor itself loses ``make_real`` when it becomes real."""

    def __init__(self, tensor: DeferredTensor) -> None:
        self.tensor = weakref.ref(tensor)

    def make_real(self) -> None:
        if isinstance(tensor := self.tensor(), DeferredTensor):
            tensor.make_real()


class DeferredTensor(torch.Tensor, metaclass=_Impostor):
    """A view of a buffer. Make one with ``deferred``."""

    ordinary: type[torch.Tensor] = torch.Tensor
    detached_from: DeferredTensor
    _handle: _Handle

    # These are asked for all the time, and are ten times as fast without `__torch_function__`.
    shape = property(lambda self: self.placement.shape)
    ndim = property(lambda self: len(self.placement.shape))
    dtype = property(lambda self: self.buffer.dtype)

    # `view_of` sets these two. But a real tensor can get this class, too: torchvision gives each
    # result the class of its input. It then counts as forced, and loses the class on first use.
    @cached_property
    def buffer(self) -> Buffer:
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            values = self.detach()
        return Buffer(values, Layout(values.shape, values.stride()), values.dtype)

    @cached_property
    def placement(self) -> Layout:
        return self.buffer.layout

    @property
    def is_whole(self) -> bool:
        return self.placement == self.buffer.layout

    def images(self) -> Images | None:
        """What it shows, if the engine alone can make that."""
        buffer, layout = self.buffer, self.placement
        if type(content := buffer.content) is not Images:
            return None
        if layout == buffer.layout:
            return content
        if (selection := select(buffer.layout, layout)) is None:
            return None
        records = [content.records[place] for place in selection.images]
        if (window := selection.window) is not None:
            redo, step = partial(cut, *window), common.crop(*window)
            records = [record.then(redo, step, size=window[2:]) for record in records]
        if layout.shape[-3] != content.channels:
            records = [record.then(spread) for record in records]
        return Images(tuple(records), layout.shape[-3], content.dtype)

    def operand(self, is_output: bool = False) -> Operand:
        """Its present value."""
        buffer, content = self.buffer, self.buffer.content
        if isinstance(content, torch.Tensor):
            return Operand.snapshot(self.forced())
        if self.is_whole:
            return Operand(content, buffer.layout)
        # The parts of a batch are cheaper as views, for the engine would make them once more.
        is_alone = type(content) is Images and (is_output or len(content.records) == 1)
        if is_alone and (images := self.images()) is not None:
            return Operand(images, self.placement)
        return Operand(content, buffer.layout, self.placement)

    def forced(self, blames: bool = True) -> torch.Tensor:
        """An ordinary tensor that shares its memory from now on."""
        buffer = self.buffer
        with _lock, torch._C.DisableTorchFunction():
            if not isinstance(buffer.content, torch.Tensor):
                # The modes of this moment are not those in which the calls were recorded.
                with torch.inference_mode(False), torch.autocast("cpu", enabled=False):
                    buffer.content = evaluate(buffer.content, buffer.layout, blames)
            value = self.placement.view_of(buffer.content).detach()
        return value if self.ordinary is torch.Tensor else value.as_subclass(self.ordinary)

    def make_real(self) -> torch.Tensor:
        """Become an ordinary tensor, unless C++ code holds this one. Either way, return one."""
        with _lock:
            if not isinstance(self, DeferredTensor):  # Another thread was faster.
                return self
            value = self.forced()
            if self._use_count() > 1:  # type: ignore[attr-defined]
                return value
            # `swap_tensors` does the same, but refuses a tensor that has a weak reference.
            torch._C._swap_tensor_impl(self, value)
            self.__class__ = self.ordinary  # type: ignore[assignment]
            if isinstance(origin := vars(self).pop("detached_from", None), DeferredTensor):
                origin.make_real()  # `Parameter` insists that the two have one class.
            for name in ("buffer", "placement", "_handle"):
                vars(self).pop(name, None)
            return self

    def as_subclass(self, cls: Any) -> Any:
        if _is_forced(self):
            return self.make_real().as_subclass(getattr(cls, "ordinary", cls))
        if cls == torch.Tensor or cls == tv_tensors.Image:
            return view_of(self.buffer, self.placement, cls == tv_tensors.Image)
        return self.forced(blames=not issubclass(cls, tv_tensors.Mask)).as_subclass(cls)

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _DESCRIPTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if any(map(_is_forced, args)):
            args = [a.make_real() if _is_forced(a) else a for a in args]
            return func(*args, **kwargs)
        if (handler := _handlers.get(func)) and all(kind in _KINDS for kind in types):
            result = _recorded(handler, func, args, kwargs)
            if result is not NotImplemented:
                return _as_torchvision(result, func, args) if tv_tensors.Image in types else result
        args, kwargs = _with_real(DeferredTensor.make_real, (args, kwargs))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        """TorchScript and some constructors only come by here."""

        if func in _handlers and is_deferred(args[0]):
            result = _recorded(_handlers[func], func, args, kwargs or {})
            if result is not NotImplemented:
                return result

        def plain(tensor: DeferredTensor) -> torch.Tensor:
            return tensor.forced().as_subclass(torch.Tensor)

        args, kwargs = _with_real(plain, (args, kwargs or {}))
        return func(*args, **kwargs)


class DeferredImage(DeferredTensor, tv_tensors.Image):
    ordinary = tv_tensors.Image

    @classmethod
    def wrap(cls, tensor: torch.Tensor, like: Any, **kwargs: Any) -> Any:
        return tensor.as_subclass(tv_tensors.Image)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.make_real())


_KINDS = {torch.Tensor, tv_tensors.Image}
_METHODS = """size dim ndimension numel nelement stride storage_offset element_size is_contiguous
is_floating_point is_complex is_signed __len__ get_device""".split()  # noqa: SIM905
_ATTRIBUTES = """shape ndim dtype device layout requires_grad grad_fn is_leaf is_cuda is_cpu is_meta
is_mps is_xpu is_nested is_sparse is_quantized itemsize nbytes""".split()  # noqa: SIM905
_DESCRIPTIONS = {
    torch.numel,
    torch.is_floating_point,
    torch.is_complex,
    *(getattr(torch.Tensor, name) for name in _METHODS),
    *(getattr(torch.Tensor, name).__get__ for name in _ATTRIBUTES),
}


def _is_forced(value: Any) -> bool:
    return isinstance(value, DeferredTensor) and isinstance(value.buffer.content, torch.Tensor)


def is_deferred(value: Any) -> bool:
    return isinstance(value, DeferredTensor) and not isinstance(value.buffer.content, torch.Tensor)


def _recorded(handler: Callable[..., Any], func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    try:
        return handler(func, *args, **kwargs)
    except (TypeError, ValueError, IndexError, RuntimeError, OverflowError):
        # It has other arguments, or torch has refused them on a stand-in. The real call decides.
        return NotImplemented


def _with_real(convert: Callable[[DeferredTensor], torch.Tensor], value: Any) -> Any:
    def replace(leaf: Any) -> Any:
        if isinstance(leaf, DeferredTensor):
            return convert(leaf)
        if isinstance(leaf, list | tuple) and any(isinstance(v, DeferredTensor) for v in leaf):
            return [replace(item) for item in leaf]  # A subclass, which is a leaf to torch.
        if isinstance(leaf, slice):
            return slice(*map(replace, (leaf.start, leaf.stop, leaf.step)))
        return leaf

    return tree_map(replace, value)


def _as_torchvision(result: Any, func: Any, args: Any) -> Any:
    """Only a few calls on a ``tv_tensors.Image`` give one."""
    keeps = func in tv_rules._FORCE_TORCHFUNCTION_SUBCLASS and isinstance(args[0], tv_tensors.Image)
    if keeps or tv_rules._must_return_subclass():
        return tv_tensors.Image._wrap_output(result)
    return result.as_subclass(torch.Tensor) if isinstance(result, tv_tensors.Image) else result


def _forbid_memory(tensor: torch.Tensor) -> None:
    if hasattr(torch._C, "_set_storage_data_ptr_access_error_msg"):
        torch._C._set_storage_data_ptr_access_error_msg(_storage_of(tensor), _NO_MEMORY)
    elif hasattr(torch._C, "_set_storage_access_error_msg"):  # torch 2.5
        torch._C._set_storage_access_error_msg(tensor, _NO_MEMORY)
    else:  # Builds of torch without CUDA have neither.
        torch._C._set_throw_on_mutable_data_ptr(tensor)


def view_of(buffer: Buffer, layout: Layout, is_image: bool = False) -> DeferredTensor:
    tensor: Any = torch.Tensor._make_wrapper_subclass(
        DeferredImage if is_image else DeferredTensor, *layout, dtype=buffer.dtype, device=_CPU
    )
    tensor.buffer, tensor.placement = buffer, layout
    # C++ code that takes no notice of subclasses would otherwise read from a null pointer.
    _forbid_memory(tensor)
    if (fetch := current.fetch) is not None and fetch.watches_survivors:
        tensor._handle = _Handle(tensor)
        fetch.watch(tensor._handle)
    return tensor


def deferred(content: Images | Call, layout: Layout, dtype: torch.dtype) -> DeferredTensor:
    """A tensor in new memory, which must be dense."""
    return view_of(Buffer(content, layout, dtype), layout)


def of_record(
    record: Record, channels: int, dtype: torch.dtype, arrange: Callable[..., Layout] = planar
) -> DeferredTensor:
    return deferred(Images((record,), channels, dtype), arrange(channels, *record.size), dtype)
