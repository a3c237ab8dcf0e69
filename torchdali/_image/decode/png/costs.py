"""Shares a wave's PNG files between the kernels and the host, by the time that each would take."""

import numpy as np

# All in microseconds. Of one file: a fixed time, and times for each byte of the compressed stream
# and of the inflated rows.
_HOST_FILE = np.array([150, 0.020, 0.006])
_GPU_FILE = np.array([100, 0.005, 0.0015])
# The kernels' cost for a wave, and how many files they decode at once at the speed of one.
_GPU_WAVE, _GPU_FILES_AT_ONCE = 200, 132
# The host's threads also read the files and decode the other formats, and each file that they
# take costs several turns with the GIL.
_SHARE_OF_THREADS = 0.1
# A file that takes longer on the GPU would hold up its wave.
_LONG_FILE = 4000


def _times(stream_bytes: np.ndarray, inflated_bytes: np.ndarray, costs: np.ndarray) -> np.ndarray:
    return costs[0] * (stream_bytes > 0) + costs[1] * stream_bytes + costs[2] * inflated_bytes


def are_early(
    stream_bytes: np.ndarray, inflated_bytes: np.ndarray, threads: int, room: int
) -> np.ndarray:
    """A mask of the files to decode ahead of a group's waves. They inflate to at most ``room``.

    One launch for all the files takes little longer than each wave's own would. If they do not
    fit, it has the slowest ones, unless files that are about as slow would be left.
    """
    fits = inflated_bytes.sum() <= room
    if fits and suits_the_gpu(stream_bytes[None], inflated_bytes[None], threads, room).any():
        return stream_bytes > 0
    times = _times(stream_bytes, inflated_bytes, _GPU_FILE) * (inflated_bytes <= room)
    order = np.argsort(-times)
    left = times[order][inflated_bytes[order].cumsum() > room]
    return times > max(_LONG_FILE, 1.25 * left.max(initial=0))


def suits_the_gpu(
    stream_bytes: np.ndarray, inflated_bytes: np.ndarray, threads: int, room: int
) -> np.ndarray:
    """A mask. Each row is a wave, and files that the kernels cannot take have sizes of 0.

    A wave waits for its slowest file on the GPU, while the host works ahead of the waves. So the
    host gets as many of the largest files as makes the slower side quickest. That can be all.
    What is left must inflate to no more than ``room`` bytes.
    """
    on_gpu, on_host = (_times(stream_bytes, inflated_bytes, c) for c in (_GPU_FILE, _HOST_FILE))
    order = np.argsort(-on_gpu, axis=1)
    on_gpu, on_host, sizes = np.take_along_axis(
        np.stack([on_gpu, on_host, inflated_bytes]), order[None], axis=2
    )
    # Column k is the time if the host takes the first k files.
    rest, rest_bytes = (each[:, ::-1].cumsum(axis=1)[:, ::-1] for each in (on_gpu, sizes))
    gpu = np.maximum(on_gpu, rest / _GPU_FILES_AT_ONCE) + _GPU_WAVE * (on_gpu > 0)
    gpu[rest_bytes > room] = np.inf
    host = on_host.cumsum(axis=1) / (threads * _SHARE_OF_THREADS)
    times = np.maximum(np.pad(gpu, [(0, 0), (0, 1)]), np.pad(host, [(0, 0), (1, 0)]))
    return (stream_bytes > 0) & (order.argsort(axis=1) >= times.argmin(axis=1)[:, None])
