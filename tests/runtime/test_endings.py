"""However a run ends, it ends soon, with the real error, and leaves nothing behind."""

import ctypes
import itertools
import json
import multiprocessing
import operator
import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial

import numpy as np
import psutil
import pytest
from support import TESTS
from support.batches import assert_same_batches, take, use_groups
from support.waiting import soon

from torchdali import fn, pipeline_def
from torchdali._engine.executor import Executor
from torchdali._runtime.concurrency.threads import Threads
from torchdali.plugin.pytorch import DALIGenericIterator


def test_programs_end_without_waiting_for_their_work(device, photo_folder):
    command = [sys.executable, TESTS / "support/endings.py", device, photo_folder]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    reports = {name: r for line in printed.splitlines() for name, r in json.loads(line).items()}
    print({name: round(report["seconds"], 2) for name, report in reports.items()})
    expected = {
        "ctrl_c_while_waiting": (-signal.SIGINT, "KeyboardInterrupt"),
        "ctrl_c_with_busy_workers": (-signal.SIGINT, "KeyboardInterrupt"),
        "error_in_the_loop": (1, "KeyError: 'in the loop'"),
        "error_in_a_worker": (1, "KeyError: 'in the source'"),
        "killed_worker": (1, "has died, with signal 9, which often means that memory ran out"),
        "leaving_in_mid_epoch": (0, ""),
    }
    for name, (code, last_words) in expected.items():
        report = reports[name]
        assert (report["code"], report["left"]) == (code, []), report
        assert report["output"].endswith(last_words), report
        assert "During handling" not in report["output"] and "ignored" not in report["output"]


ENDS_WITH_A_TASK_UNDER_WAY = """
import sys, threading, time, torch
from torchdali._runtime.concurrency.threads import Threads, exiting

def computes():
    while time.monotonic() < end:
        torch.ones(200, 200) @ torch.ones(200, 200)

def waits_in_torch():
    future.wait()
    answerer.join()  # It calls torch too, and the exit waits only for torchdali's threads.

def answer():
    exiting.wait()
    time.sleep(1.5)
    future.set_result(None)

def task():
    global end
    exiting.wait()
    end = time.monotonic() + 1.5
    {"computes": computes, "waits in torch": waits_in_torch, "is stuck": hang}[sys.argv[1]]()
    print("finished")

hang, future = threading.Event().wait, torch.futures.Future()
answerer = threading.Thread(target=answer, daemon=True)
answerer.start()
Threads(1, "test").submit(task)
"""


@pytest.mark.parametrize("state", ["computes", "waits in torch", "is stuck"])
def test_the_exit_waits_for_a_thread_that_would_abort_it(state):
    command = [sys.executable, "-c", ENDS_WITH_A_TASK_UNDER_WAY, state]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "" if state == "is stuck" else "finished\n")


def own_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("torchdali")]


def test_a_thread_that_wakes_late_for_a_task_that_is_gone_still_ends():
    pool, meeting = Threads(4, "late"), threading.Barrier(4)
    for future in [pool.submit(meeting.wait) for _ in range(4)]:
        future.result()
    time.sleep(0.05)
    # As a long collection would, this keeps the GIL from the woken thread until after its deadline.
    keep_the_gil = partial(ctypes.PyDLL(None).usleep, 700_000)
    call = operator.methodcaller("__call__")
    list(map(call, [partial(pool._tasks.put, None), keep_the_gil, pool._tasks.get_nowait]))
    assert soon(lambda: not pool._threads)


def test_a_break_leaves_no_thread_and_deleting_no_process_and_no_work(device):
    calls, children = [], set(psutil.Process().children())

    def slow(sample):
        time.sleep(0.02 * (len(calls) >= 50))
        calls.append(1)
        return sample

    @pipeline_def(batch_size=50, num_threads=2, prefetch_queue_depth=8, py_num_workers=2)
    def define(function):
        values = fn.external_source(lambda i: np.int32(1), batch=False, parallel=True)
        values = fn.python_function(values, function=function)
        return values.gpu() if device == "gpu" else values

    kept = DALIGenericIterator(define(np.copy), "x")
    next(kept)
    assert own_threads() and soon(lambda: not own_threads())
    assert next(kept)[0]["x"].sum() == 50
    for _ in DALIGenericIterator(define(slow), "x"):
        break
    del kept
    assert soon(lambda: not own_threads() and set(psutil.Process().children()) <= children)
    assert len(calls) < 150


@pytest.mark.parametrize("through_iterator", [False, True])
def test_ctrl_c_in_a_source_loses_nothing(through_iterator):
    def make(interrupts, **settings):
        def second(number):
            if number == 3 and interrupts:
                raise interrupts.pop()
            return np.int32([number])

        def define():
            first = fn.external_source(lambda number: np.int32([number]))
            return first + fn.random.uniform(), fn.external_source(second)

        return pipeline_def(define, batch_size=1, seed=1)(**settings)

    pipe, steps = make([KeyboardInterrupt]), 0
    step = DALIGenericIterator(pipe, "xy").next if through_iterator else pipe.run
    with pytest.raises(KeyboardInterrupt):
        while step():
            steps += 1
    want = take(make([]), steps + 4)[steps:]
    assert_same_batches(take(make([], checkpoint=pipe.checkpoint()), 4), want)
    assert_same_batches(take(pipe, 4), want)


def test_ctrl_c_while_groups_are_scheduled_loses_nothing(photo_folder, monkeypatch):
    def interrupted(*arguments):
        future = submit(*arguments)
        if next(calls) == 2:
            raise KeyboardInterrupt
        return future

    define = pipeline_def(lambda: fn.readers.file(file_root=photo_folder)[1] + fn.random.uniform())
    want, got = take(define(batch_size=3, seed=1), 20), []
    use_groups(monkeypatch)
    submit, calls, pipe = Executor.submit_planned, itertools.count(), define(batch_size=3, seed=1)
    monkeypatch.setattr(Executor, "submit_planned", interrupted)
    with pytest.raises(KeyboardInterrupt):
        while True:
            got += take(pipe, 1)
    assert_same_batches(got + take(pipe, 20 - len(got)), want)


class Stubborn(Exception):
    def __init__(self, two, arguments):
        super().__init__("cannot be unpickled")


def test_a_workers_error_arrives_with_its_traceback_even_if_it_cannot_be_pickled():
    def source(number):
        if number == 0:
            raise Stubborn(1, 2)
        return np.zeros(1) if number == 1 else os._exit(3)

    pipe = pipeline_def(lambda: fn.external_source(source, parallel=True), batch_size=1)()
    with pytest.raises(RuntimeError, match=r"(?s)Stubborn: cannot be.*raise Stubborn\(1, 2\)"):
        pipe.run()
    assert len(pipe.run()[0]) == 1
    for _ in range(3):
        with pytest.raises(RuntimeError, match="has died, with exit code 3"):
            pipe.run()


@pipeline_def(batch_size=4, num_threads=2, seed=1, py_num_workers=2)
def with_workers(root, device):
    files, _ = fn.readers.file(file_root=root)
    numbers = fn.external_source(lambda i: np.int32(i.idx_in_epoch), batch=False, parallel=True)
    return fn.decoders.image(files, device="mixed" if device == "gpu" else "cpu"), numbers


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_start_while_the_device_is_in_use(device, photo_folder, method):
    first = with_workers(photo_folder, device)
    want = take(first, 2)
    second = with_workers(photo_folder, device, py_start_method=method, py_num_workers=1)
    assert_same_batches(take(second, 2), want)


def test_after_a_fork_a_new_pipeline_works_and_an_old_one_says_what_to_do(device, photo_folder):
    def in_child():
        with pytest.raises(RuntimeError, match=r"before the process forked.*spawn"):
            old.run()
        assert_same_batches(take(unbuilt, 2), want)
        if device == "gpu":
            with pytest.raises(RuntimeError, match="spawn"):
                with_workers(photo_folder, device).run()

    old, unbuilt = with_workers(photo_folder, device), with_workers(photo_folder, "cpu")
    want, got = take(with_workers(photo_folder, "cpu"), 2), take(old, 1)
    child = multiprocessing.get_context("fork").Process(target=in_child)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
    assert_same_batches(got + take(old, 1), want)


FORKS_WITH_GARBAGE = """
import gc, os
from torchdali._runtime import process

class Garbage:
    def __del__(self, parent=os.getpid()):
        if os.getpid() != parent:
            os._exit(1)

os.register_at_fork(after_in_child=lambda: [[] for _ in range(100_000)])
process.protect_children()
for is_collecting in (True, False):
    gc.collect()
    (gc.enable if is_collecting else gc.disable)()
    cycle = Garbage()
    cycle.own = cycle
    del cycle
    if not (child := os.fork()):
        gc.collect()
        os._exit(2 * (gc.isenabled() != is_collecting))
    assert os.waitpid(child, 0)[1] == 0 and gc.isenabled() == is_collecting
"""


def test_no_hook_in_a_forked_child_collects_the_parents_garbage():
    subprocess.run([sys.executable, "-c", FORKS_WITH_GARBAGE], check=True)
