"""Takes batches from pipelines in a form that can be compared."""

import numpy as np

import torchdali
from support.pipelines import arrays, assert_equal
from support.profiles import tune
from torchdali._engine import executor


def take(pipe, count):
    """Each batch's outputs and file names, or its error."""
    batches = []
    for _ in range(count):
        try:
            outputs = pipe.run()
        except torchdali.OperatorError as error:
            batches.append(str(error))
        except StopIteration:
            batches.append("the epoch's end")
            pipe.reset()
        else:
            names = [np.array(sample.source_info()) for sample in outputs[0]]
            batches.append([*names, *(sample for output in outputs for sample in arrays(output))])
    return batches


def assert_same_batches(got, want):
    for a, b in zip(got, want, strict=True):
        if isinstance(b, str):
            assert a == b
        else:
            assert_equal(a, b)


def use_groups(monkeypatch, wave=6, group=18):
    """Plan several batches at once, as on a GPU, in waves and groups of that many samples."""
    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: True)
    tune(monkeypatch, wave_samples=wave)
    tune(monkeypatch, group_samples=group)


def use_parts(monkeypatch, most_bytes):
    """Divide waves that need more than that."""
    tune(monkeypatch, undivided_bytes=most_bytes, most_part_bytes=most_bytes, least_part_bytes=0)
