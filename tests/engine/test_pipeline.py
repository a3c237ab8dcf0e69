import gc
import importlib
import itertools
import multiprocessing
import threading
import warnings
import weakref

import numpy as np
import pytest
import torch
from support.pipelines import arrays, assert_equal, assert_resampled_alike, build

import torchdali
from torchdali import Pipeline, fn, ops, pipeline_def, types

SETTINGS = {"batch_size": 4, "num_threads": 2, "device_id": None}
quietly = pytest.mark.filterwarnings("ignore")


def values(outputs):
    return [output.as_array().ravel().tolist() for output in outputs]


def thumbnails(lib, root):
    files, labels = lib.fn.readers.file(file_root=str(root), name="r")
    return lib.fn.resize(lib.fn.decoders.image(files), resize_shorter=32), labels


def decorated(lib, root):
    return lib.pipeline_def(thumbnails, num_threads=1)(lib, root, **SETTINGS)


def in_a_block(lib, root):
    with lib.Pipeline(**SETTINGS) as pipe:
        pipe.set_outputs(*thumbnails(lib, root))
    return pipe


def subclassed(lib, root):
    class Thumbnails(lib.Pipeline):
        def __init__(self):
            super().__init__(4, 2, None, seed=12, set_affinity=False, exec_dynamic=True)
            self._reader = lib.ops.FileReader(file_root=str(root), dont_use_mmap=True)
            self.decode = lib.ops.ImageDecoder(output_type=lib.types.RGB, host_memory_padding=0)
            self.resize = lib.ops.Resize(device="cpu")
            self.coin = lib.ops.CoinFlip(probability=1.0)

        def define_graph(self):
            files, labels = self._reader(name="r")
            return [self.resize(self.decode(files), resize_shorter=self.coin() * 32.0), labels]

    return Thumbnails()


@quietly
@pytest.mark.parametrize("style", [decorated, in_a_block, subclassed])
def test_the_three_styles(dali, photo_folder, style):
    ours, theirs = style(torchdali, photo_folder), style(dali, photo_folder)
    ours.build()
    ours.build()
    assert (ours.epoch_size("r"), ours.num_outputs) == (12, 2)
    assert ours.reader_meta("r") == theirs.reader_meta("r")
    for _ in range(4):
        got, want = ours.run(), theirs.run()
        assert_resampled_alike(arrays(got[0]), arrays(want[0]))
        assert_equal(arrays(got[1]), arrays(want[1]))
        ours.reset()
        theirs.reset()


def test_iter_setup_may_be_set_after_building():
    pipe = pipeline_def(lambda: fn.external_source(name="x"), **SETTINGS)()
    pipe.build()
    pipe.iter_setup = lambda: pipe.feed_input("x", [np.array([7])])
    assert pipe.run()[0].at(0).tolist() == [7]


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_iter_setup(dali, depth):
    def play(lib):
        class Fed(lib.Pipeline):
            calls = 0

            def define_graph(self):
                self.input = lib.ops.ExternalSource()()
                return self.input

            def iter_setup(self):
                self.calls += 1
                if self.calls % 4 == 0:
                    raise StopIteration
                self.feed_input(self.input, [np.array([self.calls])], layout="X")

        pipe, seen = Fed(**SETTINGS, prefetch_queue_depth=depth), []
        for _ in range(9):
            try:
                (batch,) = pipe.run()
                seen.append((batch.at(0).tolist(), batch.layout(), pipe.calls))
            except StopIteration:
                seen.append(pipe.reset())
        return seen

    assert play(torchdali) == play(dali)


@pytest.mark.parametrize("depth", [1, 2])
def test_a_hand_written_loop(dali, depth):
    def play(lib):
        def graph(lib):
            return lib.fn.external_source(np.arange(6).reshape(3, 2, 1), cycle="raise")

        pipe, seen = build(lib, graph, batch_size=2, prefetch_queue_depth=depth), []
        pipe.build()
        for _ in range(9):
            try:
                pipe.schedule_run()
                seen.append((values(pipe.share_outputs()), pipe.empty()))
                pipe.release_outputs()
            except StopIteration:
                seen.append(pipe.reset())
        return seen

    assert play(torchdali) == play(dali)


@pytest.mark.parametrize(
    "settings, ahead",
    [
        ({"prefetch_queue_depth": 1}, 1),
        ({"prefetch_queue_depth": 3}, 3),
        ({"prefetch_queue_depth": {"cpu_size": 3, "gpu_size": 2}}, 3),
        ({"prefetch_queue_depth": 3, "exec_pipelined": False, "exec_async": False}, 1),
    ],
)
def test_prefetch_depth(settings, ahead):
    counter = itertools.count()

    def graph(lib):
        return fn.external_source(lambda: [next(counter)])

    assert values(build(torchdali, graph, batch_size=1, **settings).run()) == [[0]]
    assert next(counter) == ahead


def test_run_takes_inputs_and_its_outputs_stay_valid():
    @pipeline_def(batch_size=3)
    def difference():
        fn.external_source(name="unused")
        return fn.external_source(name="a") - fn.external_source(name="b")

    pipe = difference()
    results = [pipe.run(a=np.arange(n), b=np.ones(n), unused=[0]) for n in (3, 1, 2)]
    assert list(map(values, results)) == [[[-1, 0, 1]], [[-1]], [[-1, 0]]]


def test_readers_by_name(photo_folder):
    def graph(lib):
        padded = {"num_shards": 5, "pad_last_batch": True}
        return [
            ops.readers.File(file_root=photo_folder, name="early")()[1],
            ops.readers.File(file_root=photo_folder, **padded)(name="late")[1],
            fn.readers.file(files=[__file__], name="listed")[1],
        ]

    pipe = build(torchdali, graph, batch_size=2)
    assert pipe.epoch_size() == {"early": 12, "late": 15, "listed": 1}
    assert pipe.class_to_idx("late") == {"class0": 0, "class1": 1, "class2": 2}
    with pytest.raises(ValueError, match="do not come from folders"):
        pipe.class_to_idx("listed")
    with pytest.raises(ValueError, match="Did you mean 'early'"):
        pipe.epoch_size("Early")


def test_names_are_unique():
    pipe = build(torchdali, lambda lib: [fn.random.normal(name="n") for _ in "ab"], batch_size=1)
    with pytest.raises(ValueError, match="2 operators are named 'n'"):
        pipe.build()


def test_only_needed_and_preserved_operators_run():
    called = set()

    def graph(lib):
        def source(name, **arguments):
            return fn.external_source(lambda: called.add(name) or [0], **arguments)

        source("unused"), source("preserved", preserve=True)
        Pipeline.current().add_sink(source("sink"))
        return 1

    build(torchdali, graph, batch_size=1).run()
    assert called == {"preserved", "sink"}


@pytest.mark.parametrize(
    "function, defaults, args, kwargs",
    [
        (lambda a, b=2: (a, b), {"batch_size": 2}, [1], {"batch_size": 3, "seed": 4}),
        (lambda a, *, b: [a, b], {"batch_size": 2, "seed": 4}, [], {"a": 1.5, "b": True}),
        (lambda batch_size: batch_size, {"batch_size": 2}, [3], {}),
        (lambda batch_size=5: batch_size, {"batch_size": 2}, [], {}),
        (lambda batch_size=5: batch_size, {"batch_size": 2}, [], {"batch_size": 3}),
        (lambda seed: seed, {"batch_size": 2}, [], {"seed": 3}),
        (lambda: 1, {"batch_size": 2, "enable_conditionals": True}, [], {}),
    ],
)
def test_pipeline_def_shares_out_arguments(dali, function, defaults, args, kwargs):
    def result(lib):
        pipe = lib.pipeline_def(**defaults)(function)(*args, **kwargs, num_threads=1)
        return pipe.max_batch_size, pipe.seed, values(pipe.run())

    assert result(torchdali) == result(dali)


def test_pipeline_def():
    @pipeline_def
    def graph(batch_size):
        """Its own text."""
        Pipeline.current().set_outputs(batch_size)

    assert (graph.__name__, graph.__doc__) == ("graph", "Its own text.")
    assert values(graph(batch_size=2).run()) == [[2, 2]]
    with pytest.raises(TypeError, match="Did you mean 'num_threads'"):
        graph(2, num_thread=1)
    with pytest.raises(TypeError, match="missing 1 required"):
        graph()
    assert Pipeline.current() is None


def test_declared_outputs_are_checked():
    def pipe(**declared):
        return build(torchdali, lambda lib, x: [x, 1.5], [np.uint8([1])], layout="X", **declared)

    good = pipe(output_dtype=[types.UINT8, None], output_ndim=[1, 0], output_layout=["X", None])
    assert values(good.run()) == [[1], [1.5]]
    assert (good.output_dtype(), good.output_ndim()) == ([types.UINT8, None], [1, 0])
    for declared, message in [
        ({"output_dtype": types.UINT8}, "output 1 has the dtype DALIDataType.FLOAT"),
        ({"output_ndim": 0}, "output 0 has the ndim 1"),
        ({"output_layout": ["Y", None]}, "output 0 has the layout X"),
        ({"output_ndim": [1]}, "1 values for 2 outputs"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            pipe(**declared).run()


def test_without_cuda_a_gpu_pipeline_runs_on_the_cpu_with_one_warning(photo_folder, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)

    @pipeline_def(batch_size=2, device_id=0, seed=1)
    def graph(gpu):
        files, labels = fn.readers.file(file_root=photo_folder)
        images = fn.decoders.image(files, device="mixed" if gpu else "cpu")
        images = fn.random_resized_crop(images, size=8, device="gpu" if gpu else "cpu")
        return images, labels.gpu() if gpu else labels

    def batches(pipe):
        return [values(pipe.run()) for _ in range(3)]

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        want = batches(graph(False))
    with pytest.warns(UserWarning, match="no CUDA device") as caught:
        assert batches(graph(True)) == want
    assert len(caught) == 1


def test_transfers(device):
    def graph(lib, x):
        return x, x.cpu(), x.shape()

    outputs = build(torchdali, graph, [np.ones(2)], device=device).run()
    on_gpu = [isinstance(output, torchdali.tensors.TensorListGPU) for output in outputs]
    assert on_gpu == [device == "gpu", False, False]
    assert values(output.as_cpu() for output in outputs) == [[1, 1], [1, 1], [2]]


def test_threads_and_workers_end_with_their_pipeline(photo_folder):
    def graph(lib):
        numbers = fn.external_source(lambda index: [index] * 4, parallel=True)
        return *thumbnails(lib, photo_folder), numbers

    before = {*threading.enumerate(), *multiprocessing.active_children()}
    pipe = build(torchdali, graph, batch_size=4, prefetch_queue_depth=3)
    pipe.run()
    threads = set(threading.enumerate()) - before
    (worker,) = set(multiprocessing.active_children()) - before
    del pipe
    for thread in threads:
        thread.join()
    assert threads and not worker.is_alive()


def test_a_pipeline_whose_source_is_its_own_method_is_freed():
    class Counting(Pipeline):
        def batch(self, iteration):
            return [iteration]

        def define_graph(self):
            return fn.external_source(self.batch)

    pipe = Counting(1, prefetch_queue_depth=1)
    pipe.run()
    # Its thread holds the graph until the last task has been wound up.
    for thread in pipe._work_source.executor._lanes._threads.copy():
        thread.join()
    reference = weakref.ref(pipe)
    del pipe
    gc.collect()
    assert reference() is None


@pytest.mark.parametrize(
    "settings, outputs, message",
    [
        ({"batch_size": None}, [1], "`batch_size` must be a positive integer"),
        ({"num_threads": 0}, [1], "`num_threads` must be a positive integer"),
        ({"prefetch_queue_depth": 0}, [1], "`prefetch_queue_depth` must be"),
        ({"prefetch_queue_depth": {"cpu": 2}}, [1], "needs cpu_size and gpu_size"),
        ({}, [], "at least one output"),
        ({}, None, "has no outputs"),
        ({}, [1, None], "output 1 must be one DataNode"),
        ({"on_error": "ignore"}, [1], "must be .raise. or .skip."),
        ({"max_skipped": -1}, [1], "must be a count of samples"),
    ],
)
def test_bad_settings(settings, outputs, message):
    with pytest.raises((RuntimeError, TypeError), match=message):
        pipeline_def(lambda: outputs)(**SETTINGS | settings).build()


@pytest.mark.parametrize(
    "name, value, kind",
    [
        ("batch_size", 0, ValueError),
        ("batch_size", 2.5, TypeError),
        ("num_threads", -2, ValueError),
        ("device_id", "0", TypeError),
        ("seed", 0.5, TypeError),
        ("prefetch_queue_depth", 1.5, TypeError),
        ("py_num_workers", -1, ValueError),
        ("py_start_method", "thread", ValueError),
        ("output_ndim", -1, ValueError),
        ("output_ndim", [1, "2"], TypeError),
        ("output_dtype", int, TypeError),
        ("output_dtype", [types.FLOAT, "pixels"], TypeError),
        ("output_dtype", types.NO_TYPE, ValueError),
        ("output_layout", [3], TypeError),
    ],
)
def test_impossible_settings_are_refused_at_once(name, value, kind):
    with pytest.raises(kind, match=f"`{name}` must be"):
        torchdali.Pipeline(**{name: value})


@pytest.mark.parametrize(
    "use, message",
    [
        (torch.sin, "use fn.torch_module"),
        (lambda node: 1 if node else 0, "`if`, `and`, `or` and `not`"),
        (lambda node: [*node], "has one output"),
        (lambda node: node + None, "None cannot be combined"),
        (lambda node: fn.decoders.imag(node), "no operator 'imag'. Did you mean 'image'"),
        (lambda node: ops.Resise(), "no operator 'Resise'. Did you mean 'Resize'"),
    ],
)
def test_what_a_graph_cannot_do(use, message):
    with pytest.raises((TypeError, AttributeError), match=message):
        use(fn.random.coin_flip())


@pytest.mark.parametrize(
    "module, names",
    [
        ("pipeline", "Pipeline pipeline_def DataNode do_not_convert"),
        ("fn", "readers decoders random io external_source"),
        ("fn.readers", "file"),
        ("fn.io.file", "read"),
        ("ops.decoders", "Image"),
        ("external_source", "ExternalSource external_source"),
        ("types", "Constant ScalarConstant SampleInfo BatchInfo CPU_ONLY_DEVICE_ID NCHW"),
        ("backend", "TensorListCPU TensorGPU"),
        ("data_node", "DataNode"),
        ("plugin.base_iterator", "LastBatchPolicy"),
        ("plugin.pytorch", "DALIGenericIterator LastBatchPolicy feed_ndarray to_torch_type"),
    ],
)
def test_dalis_import_paths(module, names):
    assert set(names.split()) <= set(dir(importlib.import_module(f"torchdali.{module}")))
