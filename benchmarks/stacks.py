"""Short profiles of a process's threads and of a worker, from samples of their stacks."""

import os
import re
import signal
import sys
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path
from types import FrameType

_INTERVAL = 0.001


class _Profile:
    """Seconds by the innermost line, and by each function on the stack."""

    def __init__(self) -> None:
        self.lines, self.functions = Counter(), Counter()

    def add(self, frame: FrameType, seconds: float) -> None:
        self.lines[frame.f_code, frame.f_lineno] += seconds
        stack, outer = {}, frame
        while outer is not None:
            stack[outer.f_code], outer = seconds, outer.f_back
        self.functions.update(stack)

    def describe(self, title: str, rows: int) -> str:
        total = self.lines.total()
        lines = [
            f"{seconds / total:.0%} {Path(code.co_filename).stem}:{line} {code.co_name}"
            for (code, line), seconds in self.lines.most_common(rows)
        ]
        # Of functions that take the same time, the innermost says the most, and was seen first.
        shares: dict[str, str] = {}
        for code, seconds in self.functions.most_common():
            name = f"{Path(code.co_filename).stem}.{code.co_name}"
            shares.setdefault(f"{seconds / total:.0%}", name)
        functions = [f"{share} {name}" for share, name in shares.items()][: 2 * rows]
        return f"  {title}\n    at: {', '.join(lines)}\n    in: {', '.join(functions)}"


def of_threads(seconds: float) -> str:
    """Watches the other threads. Those whose names differ only in a number count as one."""

    def cpu_seconds(thread: threading.Thread) -> float:
        return time.clock_gettime(time.pthread_getcpuclockid(thread.ident))

    threads = [one for one in threading.enumerate() if one is not threading.current_thread()]
    names = {thread: re.sub(r"[-_]?\d+", "", thread.name) for thread in threads}
    before = {thread: cpu_seconds(thread) for thread in threads}
    profiles, cores, start = defaultdict(_Profile), Counter(), time.perf_counter()
    while time.perf_counter() < start + seconds:
        time.sleep(5 * _INTERVAL)  # Each sample takes the interpreter's lock from them.
        frames = sys._current_frames()
        for thread in threads:
            if thread.ident in frames:
                profiles[names[thread]].add(frames[thread.ident], 1)
    for thread in filter(threading.Thread.is_alive, threads):
        cores[names[thread]] += (cpu_seconds(thread) - before[thread]) / seconds
    return "\n".join(
        profiles[name].describe(f"{name}: {used:.2f} cores", 5)
        for name, used in cores.most_common()
        if used > 0.05
    )


class WorkerProfile:
    """Make it before the workers are forked, so that they inherit its signal handler."""

    def __init__(self, seconds: float) -> None:
        self._seconds, (self._reader, self._writer) = seconds, os.pipe()
        signal.signal(signal.SIGUSR1, self._begin)

    def start(self, pid: int) -> None:
        os.kill(pid, signal.SIGUSR1)

    def result(self) -> str:
        return os.read(self._reader, 2**16).decode()

    def _begin(self, *_: object) -> None:
        self._profile, self._cpu = _Profile(), time.process_time()
        signal.signal(signal.SIGALRM, self._sample)
        self._start = self._last = time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, _INTERVAL)

    def _sample(self, _: int, frame: FrameType) -> None:
        self._profile.add(frame, time.perf_counter() - self._last)  # A call into C delays it.
        self._last = time.perf_counter()
        if (elapsed := self._last - self._start) < self._seconds:
            signal.setitimer(signal.ITIMER_REAL, _INTERVAL)
        else:
            title = f"a worker: {(time.process_time() - self._cpu) / elapsed:.2f} cores"
            os.write(self._writer, self._profile.describe(title, 10).encode())
