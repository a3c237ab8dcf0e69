import os
import random
import threading

import numpy as np
import pytest
import torch
from support.pipelines import arrays, assert_parity, build

import torchdali
from torchdali import OperatorError, fn, ops, types
from torchdali.tensors import TensorListGPU


def batch_of(value, size=2):
    return [np.array([value, index]) for index in range(size)]


BATCHES = [batch_of(value) for value in range(3)]


def batches():
    yield from BATCHES


def samples():
    yield from batch_of(7, 5)


def shrinking():
    yield from (batch_of(0, 2), batch_of(1, 1), batch_of(2, 2))


def by_number(iteration):
    if iteration >= 3:
        raise StopIteration
    return batch_of(iteration)


def by_batch_info(info):
    return [sample + 10 * info.epoch_idx for sample in by_number(info.iteration)]


def by_sample_info(info):
    if info.idx_in_epoch >= 5:
        raise StopIteration
    return np.array([info.idx_in_epoch, info.idx_in_batch, info.iteration, info.epoch_idx])


class Rewinding:
    def __iter__(self):
        self.rest = iter(BATCHES)
        return self

    def __next__(self):
        return next(self.rest)


def pipeline(source=None, lib=torchdali, settings=None, **arguments):
    def graph(lib):
        return lib.fn.external_source(source, **arguments)

    return build(lib, graph, batch_size=2, **settings or {})


def play(pipe, script):
    """Runs for each dot and resets for each R."""
    seen = []
    for action in script:
        try:
            seen.append(pipe.reset() if action == "R" else pipe.run()[0].as_array().tolist())
        except StopIteration:
            seen.append("end")
    return seen


SCRIPT = "....R.....R.R..R...R...."
CALLABLES = [(by_number, {}), (by_batch_info, {"batch_info": True})]
CALLABLES += [(by_sample_info, {"batch": False})]
ITERABLES = [(BATCHES, {}), (batches, {}), (shrinking, {}), (Rewinding(), {})]
CYCLING = [(s, {"cycle": cycle}) for s, _ in ITERABLES for cycle in (None, True, "raise")]


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(
    "source, arguments", [*CALLABLES, *CYCLING, (samples, {"batch": False, "cycle": "raise"})]
)
def test_epochs_equal_dalis(dali, source, arguments, depth):
    ours, theirs = (
        play(pipeline(source, lib, {"prefetch_queue_depth": depth}, **arguments), SCRIPT)
        for lib in (torchdali, dali)
    )
    assert ours == theirs


@pytest.mark.parametrize("source, arguments", [*CALLABLES, *CYCLING[3:6]])
def test_parallel_epochs_equal_dalis_serial_ones(dali, source, arguments):
    settings = {"py_num_workers": 2, "prefetch_queue_depth": 2}
    ours = pipeline(source, torchdali, settings, parallel=True, prefetch_queue_depth=2, **arguments)
    assert play(ours, SCRIPT) == play(pipeline(source, dali, settings, **arguments), SCRIPT)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_run_closures_in_other_processes(method):
    offset = 100

    def source(info):
        return torch.tensor(os.getpid()), np.array([info.idx_in_epoch + offset])

    settings = {"py_start_method": method}
    pipe = pipeline(source, settings=settings, parallel=True, batch=False, num_outputs=2)
    pipe.start_py_workers()
    processes, values = pipe.run()
    assert os.getpid() not in processes.as_array()
    assert values.as_array().tolist() == [[100], [101]]


def test_a_parallel_source_gives_batches_in_fn_and_samples_in_ops():
    def graph(lib):
        per_sample = ops.ExternalSource(by_sample_info, parallel=True)()
        return fn.external_source(by_number, parallel=True), per_sample

    outputs = build(torchdali, graph, batch_size=2).run()
    assert [output.shape() for output in outputs] == [[(2,)] * 2, [(4,)] * 2]


@pytest.mark.parametrize("parallel", [False, True])
def test_an_error_of_the_source_comes_in_its_turn(parallel):
    def source(iteration):
        return batch_of(iteration) if iteration != 1 else {}["key"]

    pipe = pipeline(source, settings={"prefetch_queue_depth": 3}, parallel=parallel)
    assert play(pipe, ".") == [[[0, 0], [0, 1]]]
    with pytest.raises(KeyError, match="key"):
        pipe.run()
    assert play(pipe, ".") == [[[2, 0], [2, 1]]]


def test_a_dead_worker_is_reported():
    with pytest.raises(RuntimeError, match=r"worker process .* has died"):
        pipeline(lambda index: os._exit(1), parallel=True).run()


@pytest.mark.parametrize("batch", [False, True])
def test_several_outputs(dali, batch):
    def graph(lib):
        data = np.ones((2, 3, 1), np.uint8), np.ones((2, 2), np.float32)
        return lib.fn.external_source(
            lambda: data if batch else [part[0] for part in data],
            2,
            batch=batch,
            layout=["HW"],
            dtype=[lib.types.UINT8, None],
            ndim=[None, 1],
        )

    assert_parity(dali, graph, batch_size=2)


def test_other_operators_follow_a_changing_batch_size():
    def graph(lib):
        _, labels = fn.readers.file(files=[__file__] * 9)
        return labels, fn.external_source(shrinking), fn.random.uniform(), types.Constant([1])

    pipe = build(torchdali, graph, batch_size=4)
    steps = [pipe.run() for _ in range(3)]
    assert [set(map(len, step)) for step in steps] == [{2}, {1}, {2}]
    assert [step[0].as_array().ravel().tolist() for step in steps] == [[0, 1], [2], [3, 4]]


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("form", ["array", "list", "sample"])
def test_the_source_may_reuse_its_buffer(form, parallel):
    buffer = np.zeros((2, 1), np.int64)

    def source(info):
        if form == "sample":
            buffer[0] = info.idx_in_epoch
            return buffer[0]
        buffer[:, 0] = 2 * info, 2 * info + 1
        return buffer if form == "array" else list(buffer)

    settings = {"prefetch_queue_depth": 3}
    pipe = pipeline(source, settings=settings, batch=form != "sample", parallel=parallel)
    assert np.ravel(play(pipe, "...")).tolist() == list(range(6))


@pytest.mark.parametrize("form", [lambda x: x, list], ids=["tensor", "list"])
def test_torch_input(device, form):
    data = torch.arange(6.0, device="cuda" if device == "gpu" else "cpu").view(2, 3)
    (output,) = pipeline(lambda: form(data), device=device, layout="X").run()
    assert (isinstance(output, TensorListGPU), output.layout()) == (device == "gpu", "X")
    assert [sample.tolist() for sample in arrays(output)] == data.tolist()


@pytest.mark.gpu
def test_gpu_input_waits_for_its_stream():
    stream, data = torch.cuda.Stream(), torch.zeros(2, 3, device="cuda")
    pipe = pipeline(name="x", device="gpu")
    pipe.build()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)
        data.fill_(1)
    pipe.feed_input("x", data, cuda_stream=stream)
    with torch.cuda.stream(stream):
        data.fill_(2)
    assert pipe.run()[0].as_cpu().as_array().tolist() == [[1] * 3] * 2


def test_one_pipeline_feeds_another(photo_folder):
    files, _ = build(
        torchdali, lambda lib: fn.readers.file(file_root=photo_folder), batch_size=2
    ).run()
    (output,) = pipeline(name="x").run(x=files)
    assert [sample.source_info() for sample in output] == ["class0/00.jpg", "class0/01.jpg"]
    assert output.at(1).tobytes() == (photo_folder / "class0/01.jpg").read_bytes()


def test_fed_batches_queue_up_and_the_last_may_repeat():
    pipe = pipeline(name="x", repeat_last=True, settings={"prefetch_queue_depth": 2})
    pipe.feed_input("x", batch_of(0))
    pipe.feed_input("x", batch_of(1))
    seen = play(pipe, "...")
    pipe.feed_input("x", batch_of(2))
    assert [batch[0][0] for batch in seen + play(pipe, "..")] == [0, 1, 1, 2, 2]


def test_a_blocking_source_waits_for_another_thread():
    pipe = pipeline(name="x", blocking=True)
    pipe.build()
    threading.Timer(0.05, pipe.feed_input, ["x", batch_of(4, 1)]).start()
    assert play(pipe, ".") == [[[4, 0]]]


def test_feeding_mistakes():
    with pytest.raises(OperatorError, match="no data was fed to 'images'"):
        pipeline(name="images").run()
    with pytest.raises(ValueError, match="Did you mean 'images'"):
        pipeline(name="images").run(image=BATCHES[0])
    with pytest.raises(ValueError, match="cannot also be fed"):
        pipeline(BATCHES, name="images").run(images=BATCHES[0])


@pytest.mark.parametrize(
    "source, arguments, message",
    [
        ([batch_of(0, 3)], {}, "1 to 2 samples, not 3"),
        ([[]], {}, "at least one sample"),
        ([["a", "b"]], {}, "array of numbers"),
        ([np.zeros(2), np.zeros(2, "f")], {}, "dtype changed"),
        ([np.zeros(2), np.zeros((2, 1))], {}, "ndim changed"),
        (BATCHES, {"dtype": types.UINT8}, "`dtype` says"),
        (BATCHES, {"ndim": 3}, "`ndim` says 3"),
        (BATCHES, {"layout": "HWC"}, "layout 'HWC' does not fit"),
        (BATCHES, {"num_outputs": 3}, "`num_outputs` is 3"),
        ([(batch_of(0, 1), batch_of(0, 2))], {"num_outputs": 2}, "differ in batch size"),
        (3, {}, "callable or iterable"),
        (lambda a, b: a, {}, "no argument or one"),
        (by_number, {"cycle": True}, "`cycle` needs"),
        (batches(), {"cycle": True}, "`cycle` needs"),
        (iter(BATCHES), {"cycle": "sometimes"}, "`cycle` must be one of"),
        (samples, {"parallel": True, "batch": False}, "a parallel `source` must"),
    ],
)
def test_bad_sources(source, arguments, message):
    with pytest.raises(RuntimeError, match=f"fn.external_source.*{message}"):
        play(pipeline(source, **arguments), "..")


def test_sources_must_agree_on_the_batch_size():
    with pytest.raises(OperatorError, match="differ in batch size"):
        build(torchdali, lambda lib, a, b: [a, b], batch_of(0, 2), batch_of(0, 1)).run()


def test_parallel_workers_draw_apart_and_follow_the_programs_seeds():
    def draw(info):
        return np.float64([np.random.rand(), torch.rand(1).item(), random.random()])

    def make(**settings):
        random.seed(0), np.random.seed(0), torch.manual_seed(0)
        graph = lambda: torchdali.fn.external_source(draw, batch=False, parallel=True)  # noqa: E731
        return torchdali.pipeline_def(graph, batch_size=4, py_num_workers=2)(**settings)

    first = make()
    drawn = first.run()[0].as_array()
    assert np.array_equal(drawn, make().run()[0].as_array())
    resumed = make(checkpoint=first.checkpoint()).run()[0].as_array()
    assert len(np.unique([drawn, resumed])) == 24
