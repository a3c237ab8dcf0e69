"""Runs a program on several threads and CUDA streams at once."""

import copy
import threading
from concurrent.futures import Future
from typing import Any

import torch

from torchdali._engine import pending
from torchdali._engine.division import Division
from torchdali._engine.program import Slot, Step, slot_of
from torchdali._engine.shortcuts.refusals import Refusals
from torchdali._engine.statistics import OutputSizes
from torchdali._engine.work import Outcome, Work, without_buffers
from torchdali._graph.call import Call
from torchdali._graph.node import Node
from torchdali._image.source import SharedSource
from torchdali._image.view import ImageView
from torchdali._runtime import parts, profile, stages
from torchdali._runtime.batch import Batch
from torchdali._runtime.concurrency import python_lock
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.cuda import streams
from torchdali._runtime.cuda.streams import synchronize
from torchdali._runtime.deferred import Allocate, Deferred, Waves, computed
from torchdali._runtime.interop import as_stream
from torchdali._runtime.memory import budget, empty, empty_output
from torchdali._runtime.workspace import CPU, Workspace
from torchdali._showing.routes import Route, routes

# For each output, a function that gives one wave of it. They must be called in this order.
Plan = list[Waves]

# Reading and planning are each hidden behind one earlier group.
GROUPS_AHEAD = 2


def gains_from_groups(workspace: Workspace) -> bool:
    return workspace.device.type == "cuda"


class Executor(Shared):
    """Runs work in waves: one or more batches, on a thread and a stream of their own."""

    def __init__(self, workspace: Workspace, lanes: int) -> None:
        self._workspace = workspace
        self._lanes = workspace.workers.pool(lanes, "lane")
        self._planners = workspace.workers.pool(3, "planner")
        # On the CPU the operators themselves are the work, and should overlap.
        self._python_lock = threading.Lock() if workspace.device.type == "cuda" else None
        self._wave_bytes_per_sample = 0
        self._passed: dict[Node, threading.Event] = {}
        self._refusals = Refusals(workspace)
        self.output_sizes: OutputSizes | None = None

    @property
    def _profile(self) -> profile.Profile:
        return profile.of(self._workspace.device)

    def grouping(self, batch_size: int, samples_are_small: bool = False) -> tuple[int, int]:
        """Batches per wave and waves per group, going by the memory that samples have needed."""
        deferred_bytes, peaks = self._wave_bytes_per_sample, self._workspace.memory.bytes_per_sample
        if not deferred_bytes or not gains_from_groups(self._workspace):
            return 1, 1
        most = self._profile
        larger = min(most.group_factor * most.group_samples, most.kept_bytes // (peaks["kept"] + 1))
        limits = most.wave_samples, max(most.group_samples, larger)
        if samples_are_small:
            limits = most.array_wave_samples, most.array_group_samples
        samples = min(limits[1], most.group_factor * most.group_host_bytes // (peaks["cpu"] + 1))
        in_a_wave = min(samples, most.wave_gpu_bytes // (peaks["cuda"] + 1))
        samples = min(samples, most.group_gpu_bytes // (peaks["cuda"] + 1))
        # If no group can share the cost of planning, a larger wave has to.
        in_a_wave = min(in_a_wave, limits[0]) if samples >= 2 * limits[0] else in_a_wave
        for kind in peaks:
            peaks[kind] -= peaks[kind] // 512  # One huge image is forgotten in time.
        batches = max(min(in_a_wave, most.wave_bytes // deferred_bytes) // batch_size, 1)
        return batches, max(samples // (batches * batch_size), 1)

    def submit(self, work: Work, batches: int) -> Future[list[Outcome]]:
        """Run ``work`` as one wave of that many batches."""
        work.predecessors = self._passed
        work.passed = {node: threading.Event() for node in work.program.ordered}
        future = self._lanes.submit(self._run_in_order, work, batches)
        self._passed = work.passed  # Only now is it sure that they will be set.
        return future

    def run_here(self, work: Work) -> Outcome:
        """Run one batch on this thread. It is finished on return, on any stream."""
        if (device := self._workspace.device).type != "cuda":
            return self._run_alone(work, 1)[0]
        # These give the thread its own device and stream back.
        with torch.cuda.device(device), torch.cuda.stream(torch.cuda.current_stream(device)):
            return self._run_alone(work, 1)[0]

    def plan(self, work: Work, waves: int) -> Future[Plan | None]:
        """Do all of ``work`` but the computing of deferred outputs, for several waves at once."""
        return self._planners.submit(self._plan_ahead, work, waves)

    def submit_planned(
        self, plan: Future[Plan | None], work: Work, wave: int, waves: int, batches: int
    ) -> Future[list[Outcome]]:
        return self._lanes.submit(self._run_planned, plan, work, wave, waves, batches)

    def _plan_ahead(self, work: Work, waves: int) -> Plan | None:
        self._try_suspects(work)
        with work.keeping_loads():
            while True:
                try:
                    with (
                        python_lock.holding(self._python_lock),
                        streams.borrowed(self._workspace.device, "plan"),
                    ):
                        return self.plan_now(work, waves)
                except Exception as error:
                    if not self._refusals.allow_replanning(work, without_buffers(error)):
                        return None

    def _run_planned(
        self, plan: Future[Plan | None], work: Work, wave: int, waves: int, batches: int
    ) -> list[Outcome]:
        outputs, own = plan.result(), work.part(wave, waves)
        try:
            if outputs is not None and work.is_planned(wave, waves):
                with streams.borrowed(self._workspace.device, "run"):
                    results = _compute(outputs, wave, self._workspace)
                return own.outcomes(results, batches)
        except Exception as error:
            self._refusals.replace_blamed(own, without_buffers(error))
        self._workspace.workers.stop_if_abandoned()
        # Without the other waves it will either succeed, or say what is wrong with it.
        self._workspace.paths.add("wave.retried", own.size)
        return self._run_alone(own, batches)

    def _run_in_order(self, work: Work, batches: int) -> list[Outcome]:
        try:
            self._try_suspects(work)
            return self._run_alone(work, batches)
        finally:
            for node, event in work.passed.items():  # The next batch must not wait for ever.
                if node in work.predecessors:
                    work.predecessors[node].wait()
                event.set()

    def _run_alone(self, work: Work, batches: int) -> list[Outcome]:
        try:
            outputs = work.run_skipping(self._run) if batches == 1 else self._run(work)
            return work.outcomes(outputs, batches)
        except Exception as error:
            if batches == 1:
                return [work.failure(error)]
            without_buffers(error)
        # Only the batch with the bad sample may fail.
        return [self._run_alone(work.part(index, batches), 1)[0] for index in range(batches)]

    def _run(self, work: Work, role: str = "run") -> list[Batch]:
        with python_lock.holding(self._python_lock), streams.borrowed(self._workspace.device, role):
            return Division(self._run_whole, self._run_steps, self._workspace).run(work)

    def _run_whole(self, work: Work) -> list[Batch]:
        return _compute(work.owning(self.plan_now(work, 1)), 0, self._workspace)

    def _run_steps(self, work: Work, steps: list[Step], values: dict[Slot, Batch]) -> list[Batch]:
        planning = _Planning(work, 1, empty_output, self._workspace, values)
        for step in steps:
            planning.run(step, self.output_sizes)
        routes.update(planning.routes)
        return _compute(planning.outputs(), 0, self._workspace)

    def _try_suspects(self, work: Work) -> None:
        rows = work.suspect_rows()
        for row in rows and self._refusals.replace_known(work, rows):
            alone = copy.copy(self)
            alone._workspace = self._workspace.unobserved()
            try:
                # Each further stream for waves would come to keep a wave's scratch memory.
                alone._run(work.part(row, work.size), "plan")
                work.acquit(row)
            except Exception as error:
                self._workspace.paths.add("sample.tried_alone", work.replace_sample(error))

    def plan_now(self, work: Work, waves: int, allocate: Allocate = empty_output) -> Plan:
        """The same as ``plan``, on this thread and its current stream."""
        planning = _Planning(work, waves, allocate, self._workspace, {})
        run = planning.run if budget.current() is None else planning.run_within_budget
        for step in work.program.schedule:
            run(step, self.output_sizes)
        self._learn_size(wave_bytes := planning.nbytes, work.size)
        if (
            0 < work.batch_length < work.size // waves
            and wave_bytes // waves > self._profile.most_wave_bytes
        ):
            raise MemoryError("the samples are larger than foreseen, so the batches must run alone")
        self._workspace.memory.end_plan(planning.part_bytes)
        routes.update(planning.routes)
        return planning.outputs()

    def _learn_size(self, nbytes: int, samples: int) -> None:
        """Keep a running mean, because one small batch says little about the next wave."""
        earlier = self._profile.wave_samples if self._wave_bytes_per_sample else 0
        total = earlier * self._wave_bytes_per_sample + nbytes
        self._wave_bytes_per_sample = max(total // (earlier + samples), 1)


class _Planning:
    """One run of a program, which leaves its deferred outputs to the waves.

    Attributes:
        nbytes, part_bytes: what those outputs need in all, and at one time.
        routes: of the nodes that have not run before.
    """

    def __init__(
        self,
        work: Work,
        waves: int,
        allocate: Allocate,
        workspace: Workspace,
        values: dict[Slot, Any],
    ) -> None:
        self._work, self._waves, self._allocate, self._workspace = work, waves, allocate, workspace
        self._values = values
        self._planned: dict[Slot, Waves] = {}
        self._shared: list[SharedSource] = []
        self._waiting: dict[Slot, tuple[Step, Call]] = {}
        self.nbytes = self.part_bytes = 0
        self.routes: dict[Node, Route] = {}

    def run(self, step: Step, sizes: OutputSizes | None) -> None:
        work, workspace, node = self._work, self._workspace, step.node
        workspace.workers.stop_if_abandoned()
        if node in work.predecessors:
            # The user's functions may share state, so those of one device go batch by batch.
            with python_lock.released():
                for other, event in work.predecessors.items():
                    if other.device == node.device:
                        event.wait()
        with stages.Stage(step.stage, workspace.stopwatch):
            call, results = run_node(node, step.seed, self._values, work, workspace, defer=True)
            if sizes is not None:
                sizes.note(step, call, results)
            first = results[0] if results else None
            if first is not None and node not in routes:
                self.routes[node] = Route.of(first)
            if step.shares and isinstance(first, ImageView):
                first, source = first.share()
                self._values[node, 0] = first
                self._shared.append(source)
            elif isinstance(first, Deferred) and (step.shares or not step.defers):
                with call.reporting():
                    self._values[node, 0] = first = first.compute()
        # A batch that may run again keeps its turn until it is done.
        if node in work.passed and work.policy is None:
            synchronize(call.device)  # The next batch is on another stream.
            work.passed[node].set()
        if isinstance(first, Batch):
            workspace.memory.observe(first.device, first.nbytes // work.size)
            workspace.memory.note_need(first.nbytes // self._waves)
        elif first is not None and step.waits:
            self._waiting[node, 0] = step, call
        elif first is not None and step.final:
            self._leave_to_waves({(node, 0): call}, [])
        for slot in step.expired:
            del self._values[slot]
        if step is work.program.ends_waiting:
            self._end_sharing()

    def run_within_budget(self, step: Step, sizes: OutputSizes | None) -> None:
        """Raises ``OverBudget`` only if running again in parts would help, and would not show."""
        if step.node.operator.is_ordered:
            budget.lift()
        with budget.limited(budget.current() if step.divides else None):
            self.run(step, sizes)

    def _leave_to_waves(self, calls: dict[Slot, Call], shared: list[SharedSource]) -> None:
        outputs = [self._values.pop(slot) for slot in calls]
        nbytes, waves = parts.total_bytes(outputs), self._waves
        count, part_bytes = parts.choose(outputs[0], nbytes, waves, *outputs[1:])
        self.nbytes, self.part_bytes = self.nbytes + nbytes, self.part_bytes + part_bytes
        plans = pending.prepare(outputs, [*calls.values()], shared, waves, count, self._allocate)
        self._planned.update(zip(calls, plans, strict=True))

    def _end_sharing(self) -> None:
        """Every plan on the shared images has gone as far as it can without their pixels."""
        values, shared, calls = self._values, self._shared, {}
        kind = shared and (self._work.size, shared[0].images.device)
        for slot, (_, call) in self._waiting.items():
            if slot in values and (len(values[slot]), values[slot].device) == kind:
                calls[slot] = call
            elif slot in values:  # Its parts would not be those of the others.
                with call.reporting():
                    values[slot] = values[slot].compute()
        if calls and all(self._waiting[slot][0].final for slot in calls):
            in_order = {slot: calls[slot] for slot in self._work.program.outputs if slot in calls}
            self._leave_to_waves(in_order, shared)
        elif calls:
            outputs = [values[slot] for slot in calls]
            nbytes = parts.total_bytes(outputs)
            count, _ = parts.choose(outputs[0], nbytes, 1, *outputs[1:])
            plans = pending.prepare(outputs, [*calls.values()], shared, 1, count, empty)
            values.update((slot, plan(0)) for slot, plan in zip(calls, plans, strict=True))
            self._workspace.memory.observe(outputs[0].device, nbytes // self._work.size)
        self._shared, self._waiting = [], {}

    def outputs(self) -> Plan:
        slots = self._work.program.outputs
        made = [self._values[slot].packed() for slot in slots if slot not in self._planned]
        ready = iter(separate(made))
        return [
            self._planned.get(slot) or next(ready).split(self._waves).__getitem__ for slot in slots
        ]


def run_node(
    node: Node,
    seed: int,
    values: dict[Slot, Any],
    work: Work,
    workspace: Workspace,
    defer: bool = False,
) -> tuple[Call, list[Any]]:
    """Add a node's outputs to ``values``. In a branch that no sample takes they are ``None``."""
    call = Call(
        node.operator,
        work.size,
        CPU if node.device == "cpu" else workspace.device,
        workspace,
        {name: values[slot_of(data)] for name, data in node.arguments.items()},
        (seed, work.position),
        node.location,
        batch_length=work.batch_length if work.has_several_batches else None,
        first=work.first,
    )
    if node in work.seeds:
        call.key, call.batch_seeds = (work.seeds[node][0], 0), work.seeds[node]
    if node.branch is not None:
        rows = values[slot_of(node.branch.rows)]
        call.batch_size = 0 if rows is None else len(rows)
        call.rows = None if rows is None else rows.data.numpy()[1::2]
    results: list[Any]
    if not call.batch_size:
        results = [None] * node.operator.output_count()
    elif node in work.chunks:
        with call.reporting():
            results = work.load(node, call)
            results[defer:] = map(computed, results[defer:])
        if budget.current() is not None and all(type(each) is Batch for each in results):
            work.given[node] = [*results]
    else:
        results = call.execute([values[slot_of(data)] for data in node.inputs], defer)
    values.update(((node, index), result) for index, result in enumerate(results))
    return call, results


def _compute(plan: Plan, wave: int, workspace: Workspace) -> list[Batch]:
    # If a later output fails, the earlier ones must still outlive their kernels.
    results = []
    try:
        for output in plan:
            results.append(output(wave))
    finally:
        with stages.Stage(None, workspace.stopwatch):
            synchronize(workspace.device)
    return results


def separate(outputs: list[Batch]) -> list[Batch]:
    """Copy outputs that share memory, so that the user can change one without the other."""
    addresses = set()
    for index, batch in enumerate(outputs):
        if batch.data.data_ptr() in addresses:
            outputs[index] = batch.with_data(batch.data.clone())
        addresses.add(batch.data.data_ptr())
    return outputs


def hand_over(outputs: list[Batch], stream: Any = None) -> None:
    """Keep the outputs' memory from being reused while the consumer's kernels still read it."""
    for batch in outputs:
        if batch.data.is_cuda:
            batch.data.record_stream(as_stream(stream, batch.device))
