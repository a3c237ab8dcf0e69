"""Programs that end in every way, with minutes of work still queued.

Run it with a device and a folder of images. It prints, for each, what happened as a line of JSON.
"""

import json
import os
import signal
import sys
import tempfile
import threading
import time

import numpy as np
import psutil

from torchdali import fn, pipeline_def
from torchdali.plugin.pytorch import DALIGenericIterator

DEVICE, ROOT = sys.argv[1:3]
PATIENCE = 30


def slow_after(calls, seconds):
    def call(value, counter=iter(range(10**9))):  # noqa: B008
        time.sleep(seconds * (next(counter) >= calls))
        return value if isinstance(value, np.ndarray) else np.zeros((4, 1))

    return call


def loader(source=None, function=None, **arguments):
    @pipeline_def(batch_size=4, num_threads=2, prefetch_queue_depth=3, py_num_workers=2)
    def define():
        files, labels = fn.readers.file(file_root=ROOT)
        images = fn.decoders.image(files, device="mixed" if DEVICE == "gpu" else "cpu")
        labels = fn.python_function(labels, function=function) if function else labels
        return fn.resize(images, size=8), fn.external_source(
            source, **arguments
        ) if source else labels

    return DALIGenericIterator(define(), "xy")


def now():
    """The event that should end the program."""
    print(time.time(), flush=True)


def soon(action):
    threading.Timer(0.5, lambda: (now(), action())).start()


def interrupt(steps):
    next(steps)
    soon(lambda: os.killpg(0, signal.SIGINT))
    list(steps)


def ctrl_c_while_waiting():
    interrupt(loader(function=slow_after(4, 100)))


def ctrl_c_with_busy_workers():
    interrupt(loader(slow_after(2, 100), parallel=True))


def error_in_the_loop():
    for _ in loader(function=slow_after(4, 100)):
        now()
        raise KeyError("in the loop")


def error_in_a_worker():
    def source(number):
        time.sleep(100 * (number > 5))
        if number == 1:
            now()
            raise KeyError("in the source")
        return np.zeros((4, 1))

    list(loader(source, parallel=True))


def killed_worker():
    steps = loader(slow_after(2, 100), parallel=True)
    next(steps)
    soon(psutil.Process().children()[-1].kill)
    list(steps)


def leaving_in_mid_epoch():
    global kept
    kept = loader(slow_after(3, 100), parallel=True)
    next(kept)
    now()


def watch(program):
    with tempfile.TemporaryFile("w+") as output:
        if not (child := os.fork()):
            os.setsid()
            os.dup2(output.fileno(), 1), os.dup2(output.fileno(), 2)
            return program
        try:
            code = psutil.Process(child).wait(PATIENCE)
        except psutil.TimeoutExpired:
            code = "hung"
        ended, left = time.time(), []
        for process in psutil.process_iter(["status"]):
            try:
                if os.getsid(process.pid) == child and process.info["status"] != "zombie":
                    left.append(process.pid), process.kill()
            except (OSError, psutil.Error):
                continue
        output.seek(0)
        lines = output.read().splitlines()
    times = [float(line) for line in lines if line.replace(".", "").isdigit()]
    report = {"code": code, "left": left, "output": "\n".join(lines), "seconds": ended - times[0]}
    print(json.dumps({program.__name__: report}), flush=True)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for program in (
        *(ctrl_c_while_waiting, ctrl_c_with_busy_workers, error_in_the_loop),
        *(error_in_a_worker, killed_worker, leaving_in_mid_epoch),
    ):
        if watch(program):
            program()
            break
