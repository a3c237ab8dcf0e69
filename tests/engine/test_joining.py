"""Encoded images from external sources, which are planned together as a reader's are."""

import contextlib
import gc
import threading
import weakref

import numpy as np
import pytest
import torch
from support import images
from support.batches import assert_same_batches, take, use_groups
from support.pipelines import arrays, assert_equal, paths

from torchdali import OperatorError, fn, pipeline_def
from torchdali._engine import executor
from torchdali._ops.sources import external

FILES = [images.encode(images.picture(24 + index, 40, seed=index)) for index in range(7)]


@pytest.fixture(autouse=True)
def small_batches_are_staged(monkeypatch):
    monkeypatch.setattr(external, "_LEAST_FILE_BYTES", 100)


@pipeline_def(batch_size=2, num_threads=2, seed=5, prefetch_queue_depth=8)
def cropped(source, device, **options):
    files, labels = fn.external_source(source, num_outputs=2, **options)
    return fn.decoders.image_random_crop(files, device=device), labels


def batch_at(number):
    """The epoch has a bad file, a failure of the source and a short batch."""
    if number == 22:
        raise StopIteration
    if number == 17:
        raise OperatorError("the source has failed")
    files = [FILES[(2 * number + row) % 7] for row in range(2 - (number == 19))]
    files[0] = files[0][:700] if number == 13 else files[0]
    return files, np.full((len(files), 1), number, np.int32)


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_joining_changes_neither_the_batches_nor_the_calls(kernels, monkeypatch, on_error):
    def two_epochs():
        events, batches = [], []

        def source(info):
            events.append((info, len(batches), threading.current_thread()))
            return batch_at(info.iteration)

        pipe = cropped(source, kernels.decoder_device, batch_info=True, on_error=on_error)
        for _ in range(2):
            for _ in range(22):
                batches.extend(take(pipe, 1))
                events.append(pipe.state_dict()["progress"])
            with pytest.raises(StopIteration):
                pipe.run()
            pipe.reset()
        return batches, [*events, pipe.skipped], paths(pipe)

    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: False)
    want, events, _ = two_epochs()
    use_groups(monkeypatch, wave=4, group=16)
    got, same_events, taken = two_epochs()
    assert_same_batches(got, want)
    assert same_events == events
    assert taken["wave.joined"] >= 40 and taken["source.staged"] and taken["decode.cuda"]


def test_fed_batches_are_joined_and_none_waits_for_more(kernels, monkeypatch):
    use_groups(monkeypatch, wave=2, group=8)

    @pipeline_def(batch_size=2, num_threads=2, prefetch_queue_depth=8)
    def define():
        return fn.decoders.image(fn.external_source(name="files"), device=kernels.decoder_device)

    pipe = define()
    for count in (1, 7):
        fed = [[FILES[number], FILES[number - 1]] for number in range(count)]
        for files in fed:
            pipe.feed_input("files", files)
        pipe.schedule_run()
        for files in fed:
            assert_equal(arrays(pipe.outputs()[0]), [*map(images.pillow, files)])
    assert paths(pipe)["wave.joined"]


@pytest.mark.parametrize("batch", [True, False])
@pytest.mark.parametrize("kind", [np.asarray, torch.from_numpy])
def test_a_source_may_reuse_the_memory_of_its_files(backend, batch, kind):
    memory = np.zeros((2, max(map(len, FILES))), np.uint8)

    def file_at(number, row):
        file = np.frombuffer(FILES[number % 7], np.uint8)
        memory[row, : len(file)] = file
        return kind(memory[row, : len(file)])

    def source(index):
        if batch:
            return [file_at(2 * index + row, row) for row in range(2)]
        return file_at(index.idx_in_epoch, 0)

    @pipeline_def(batch_size=2, num_threads=2, prefetch_queue_depth=4)
    def define():
        files = fn.external_source(source, batch=batch)
        return files, fn.decoders.image(files, device=backend.decoder_device)

    pipe = define()
    for first in (0, 2, 4):
        files, pixels = map(arrays, pipe.run())
        assert [file.tobytes() for file in files] == FILES[first : first + 2]
        assert_equal(pixels, [*map(images.pillow, FILES[first : first + 2])])
    assert paths(pipe)["source.staged"]


def test_waiting_batches_do_not_keep_a_pipeline_alive(monkeypatch):
    use_groups(monkeypatch)
    pipe = cropped(lambda: batch_at(0), "cpu")
    collector = weakref.ref(pipe._work_source.collector)
    assert any(pipe.run() and collector()._waiting for _ in range(8))
    with contextlib.ExitStack() as stack:
        gc.disable()
        stack.callback(gc.enable)
        del pipe
        assert collector() is None
