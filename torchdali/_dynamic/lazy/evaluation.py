"""Decides when calls run: as late as is safe, so that they fuse."""

import contextlib
import threading
import weakref
from collections.abc import Sequence

import torch

from torchdali._dynamic import settings, streams
from torchdali._dynamic.devices import Device
from torchdali._dynamic.lazy.expression import Data, Invocation, Template, Value
from torchdali._dynamic.lazy.runner import ReaderRunner, shared_runner
from torchdali._dynamic.lazy.trace import Trace
from torchdali._engine.executor import hand_over
from torchdali._runtime.batch import Batch
from torchdali._runtime.errors import ArgumentError, OperatorError
from torchdali._runtime.workspace import CPU, accelerator

# Beyond these, results are computed although nobody has asked, so that memory stays bounded.
_MOST_DEPTH, _MOST_WAITING, _MOST_HELD_BYTES = 48, 256, 256 << 20
# A result on the way to another is not kept, for it may never exist in full. One that has been
# needed this often is.
_MOST_RUNS = 2


class _Ends(threading.local):
    """This thread's values that have no data, and that no call has taken. The oldest is first."""

    def __init__(self) -> None:
        self._references: list[weakref.ref[Value]] = []

    def add(self, values: Sequence[Value]) -> None:
        self._references += map(weakref.ref, values)

    def get(self) -> list[tuple[Value, Invocation]]:
        ends, kept = [], []
        for reference in self._references:
            value = reference()
            if value and not value.is_operand and isinstance(source := value.source, Invocation):
                ends.append((value, source))
                kept.append(reference)
        self._references = kept
        return ends

    def drop(self, value: Value) -> None:
        self._references = [other for other in self._references if other() is not value]


_ends = _Ends()


def invoke(
    template: Template,
    operands: Sequence[Value],
    size: int | None,
    gpu: int | None = None,
    counter: int | None = None,
    reader: ReaderRunner | None = None,
) -> list[Value]:
    """Note a call. ``gpu`` is the one that the user has chosen for it."""
    gpus = {gpu, *(value.device.device_id for value in operands)} - {None}
    if len(gpus) > 1:
        title = template.node.operator.title()
        raise ArgumentError(f"{title}: the operands must be on one GPU, but are on {gpus}")
    gpu = gpus.pop() if gpus else settings.current_gpu() if template.node.uses_gpu else None
    devices = [Device.CPU if side == "cpu" else Device("gpu", gpu) for side in template.outputs]
    call = Invocation(template, [], size, gpu, counter, reader, reads=reader is not None)
    call.operands = [_as_operand(value, call) for value in operands]
    values = [Value(call, size, device, index) for index, device in enumerate(devices)]
    if settings.EvalMode.current().is_synchronous:
        evaluate(values)
    else:
        _bound_memory()
        _ends.add(values)
    return values


def _as_operand(value: Value, call: Invocation) -> Value:
    if isinstance(source := value.source, Invocation):
        on_other_gpu = None not in (source.gpu, call.gpu) and source.gpu != call.gpu
        is_costly_tensor = source.size != call.size and (source.reads or source.gpu is not None)
        if on_other_gpu or is_costly_tensor or source.depth >= _MOST_DEPTH:
            evaluate([value])
    if value.is_shared:
        value = Value(_copy_of(value), value.size, value.device)
    value.is_operand = True
    if isinstance(source := value.source, Data):
        call.held_bytes += source.batch.nbytes
    else:
        call.gpu = source.gpu if call.gpu is None else call.gpu
        call.reads, call.depth = call.reads or source.reads, max(call.depth, source.depth + 1)
        call.held_bytes = max(call.held_bytes, source.held_bytes)
    return value


def _bound_memory() -> None:
    ends = _ends.get()
    held = sum(call.held_bytes for _, call in ends)
    for number, (value, call) in enumerate(ends):
        if held <= _MOST_HELD_BYTES and len(ends) - number <= _MOST_WAITING:
            return
        held -= call.held_bytes
        _ends.drop(value)
        with contextlib.suppress(OperatorError):  # It comes again when the value is used.
            evaluate([value])


def evaluate_all() -> None:
    for value, _ in _ends.get():
        _ends.drop(value)
        evaluate([value])


def evaluate(values: Sequence[Value]) -> None:
    """Give data to values of one size, and to the other ends of the calls that this runs."""
    if not (values := [value for value in values if isinstance(value.source, Invocation)]):
        return
    trace = Trace(values)
    for value, call in reversed(trace.waiting):
        is_popular = call.runs >= _MOST_RUNS and not call.reader and value not in values
        if is_popular and _is_taken_by_new_call(value, trace):
            evaluate([value])
            return evaluate(values)
    if others := _other_ends(values, trace):
        try:
            return _run([*values, *others], Trace([*values, *others]))
        except OperatorError:  # The fault may be one of theirs.
            for value in others:
                _ends.drop(value)
    _run(values, trace)


def _is_taken_by_new_call(value: Value, trace: Trace) -> bool:
    return any(value in call.operands for call in trace.invocations if call.runs < _MOST_RUNS)


def _other_ends(values: Sequence[Value], trace: Trace) -> list[Value]:
    """Such as the labels beside the images, or a second crop. They share a read or a decode."""
    size = values[0].size
    calls = {call for call in trace.invocations if call.size == size}
    gpus, found = {call.gpu for call in calls} | {None}, []
    for value, call in _ends.get():
        is_candidate = value.size == size and value not in values and len(gpus | {call.gpu}) <= 2
        if is_candidate and not calls.isdisjoint(Trace([value]).invocations):
            gpus.add(call.gpu)
            found.append(value)
    return found


def _run(values: Sequence[Value], trace: Trace) -> None:
    gpu = next((call.gpu for call in trace.invocations if call.gpu is not None), None)
    device = CPU if gpu is None else accelerator(gpu)
    for data in trace.data:
        if data.ready is not None:
            data.ready.synchronize()
    readers = [call.reader for call in trace.invocations if call.reader]
    if readers and all([reader.serves(device) for reader in readers]):  # noqa: C419
        batches = readers[0].run(trace)
    else:
        batches = shared_runner(device, settings.current_threads()).run(trace)
    for call in trace.invocations:
        call.runs += 1
    for value, batch in zip(values, batches, strict=True):
        result = Data(batch, is_finished=True)
        if any(_overlaps(batch, data.batch) for data in trace.data):
            hand_over([batch])
            result = Data(batch.with_data(batch.data.clone()))
        if isinstance(value.source, Invocation):
            value.source = result


def _overlaps(result: Batch, operand: Batch) -> bool:
    return 0 <= result.data.data_ptr() - operand.data.data_ptr() < operand.nbytes


def read(value: Value) -> Batch:
    """Its data, for use on torch's current stream. It must not be changed."""
    evaluate([value])
    data = value.source
    assert isinstance(data, Data)
    if data.ready is not None:
        torch.cuda.current_stream(data.batch.device).wait_event(data.ready)
    hand_over([data.batch])
    return data.batch


def _copy_of(value: Value) -> Data:
    batch = read(value)
    with streams.in_order(batch.device):
        packed = batch.packed()
        return Data(packed.with_data(packed.data.clone()) if packed is batch else packed)


def shared(value: Value) -> Value:
    """The same data in memory that the user may write to. It replaces ``value`` in its holder."""
    batch = read(value)
    if value.is_operand or not batch.is_packed:
        value = Value(_copy_of(value), value.size, value.device)
    value.is_shared = True
    return value
