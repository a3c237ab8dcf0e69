import gc
import importlib
import subprocess
import sys
import weakref

import numpy as np
import pytest
import tensorflow as tf
import torch
from support.iterators import counting
from support.pipelines import build

import torchdali
from torchdali import ArgumentError, fn
from torchdali._runtime.memory import recycling
from torchdali._runtime.tensors import as_batch
from torchdali.plugin.tf import DALIDataset, DALIIterator, DALIRawIterator, serialize_pipeline
from torchdali.plugin.tf._outputs import to_tensorflow
from torchdali.plugin.tf.experimental import DALIDatasetWithInputs

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
# A dataset that waits for another must not need a second thread.
tf.config.threading.set_inter_op_parallelism_threads(1)
NO_GPU = -99999


@pytest.fixture(scope="module")
def both(dali):
    """Runs a program with DALI's plug-in and with ours, and gives the result that they agree on."""
    pytest.importorskip("nvidia.dali_tf_plugin")

    def run(program):
        theirs, ours = (
            program(lib, importlib.import_module(f"{lib.__name__}.plugin.tf"))
            for lib in (dali, torchdali)
        )
        assert ours == theirs
        return ours

    return run


def pipeline(graph, lib=torchdali, batch_size=2):
    return build(lib, graph, batch_size=batch_size)


def dataset(plugin, pipe, dtypes, shapes, batch_size):
    outputs = {"output_dtypes": dtypes, "output_shapes": shapes}
    return plugin.DALIDataset(pipe, **outputs, batch_size=batch_size, device_id=None)


def listed(data, count=9):
    return [[tensor.numpy().tolist() for tensor in step] for step in data.take(count)]


def test_each_iterator_starts_over_with_the_datasets_batch_size(both):
    def program(lib, plugin):
        data = dataset(plugin, counting(5, 2, lib), tf.int32, (3,), 3)
        return data.element_spec, int(data.cardinality()), listed(data, 2), listed(data, 1)

    assert both(program)[2] == [[[0, 1, 2]], [[3, 4, 0]]]


def test_images_and_all_types(both, photo_folder):
    names = ["UINT8", "INT8", "UINT16", "INT16", "INT32", "INT64", "FLOAT16", "FLOAT"]
    dtypes = tuple(tf.as_dtype(name.lower()) for name in names)

    def program(lib, plugin):
        def graph(lib):
            files, _ = lib.fn.readers.file(file_root=str(photo_folder))
            images = lib.fn.crop(lib.fn.decoders.image(files), crop=(3, 5))
            return [lib.fn.cast(images, dtype=getattr(lib.types, name)) for name in names]

        data = dataset(plugin, pipeline(graph, lib), dtypes, None, 5)
        return data.element_spec, listed(data, 3)

    both(program)


@pytest.mark.parametrize(
    "real, declared, fits",
    [
        ((2, 1), (None,), True),
        ((2, 1), (2, 1, 1), False),
        ((2, 1), (3, 1), False),
        ((1, 1), (), True),
        ((1, 3, 1, 4), (3, 4), True),
        ((1, 3, 1, 4), (1, None, None), True),
        ((1, 3, 1, 4), (3, None, 4), True),
        ((1, 3, 1, 4), (None, None, None), False),
        ((2, 3, 1, 4), (None, None, None), True),
        ((2, 3, 1, 4), (2, 12), False),
        ((2, 3, 4), (2, 4, None), False),
        ((2, 1, 4, 1), (2, None, None), False),
    ],
)
def test_shapes_are_squeezed_to_fit(both, real, declared, fits):
    def program(lib, plugin):
        pipe = pipeline(lambda lib: lib.types.Constant(np.zeros(real[1:], np.int32)), lib)
        data = dataset(plugin, pipe, tf.int32, declared, real[0])
        try:
            return next(iter(data))[0].shape.as_list()
        except tf.errors.InvalidArgumentError:
            return None

    assert (both(program) is not None) == fits


@pytest.mark.parametrize("batch", [False, True, None])
def test_inputs_from_datasets_and_sources(both, batch):
    def program(lib, plugin):
        def graph(lib):
            rows = lib.fn.external_source(name="rows")
            counts = lib.fn.external_source(name="counts", batch=False)
            steps = lib.fn.external_source(lambda step: np.int32([step, step]))
            return lib.fn.reductions.sum(rows, axis_names="W") + counts, steps

        rows = tf.data.Dataset.range(7).map(lambda at: tf.fill((2, 3), at))
        rows = rows if batch is False else rows.batch(2)
        counts = tf.data.Dataset.from_generator(
            lambda: range(5), output_signature=tf.TensorSpec((), tf.int64)
        )
        inputs = {"rows": plugin.experimental.Input(rows, layout="HW", batch=batch)}
        data = plugin.experimental.DALIDatasetWithInputs(
            pipeline(graph, lib),
            output_dtypes=(tf.int64, tf.int32),
            input_datasets=inputs | {"counts": counts},
            batch_size=2,
            device_id=None,
        )
        return listed(data), listed(data)

    assert both(program)[1] == [[[[0, 0], [4, 4]], [0, 0]], [[[8, 8], [12, 12]], [1, 1]]]


def test_the_operation_in_eager_mode_in_a_function_and_in_a_session(both):
    def program(lib, plugin):
        def step(size):
            settings = {"shapes": [(3, 1)], "dtypes": [tf.int32], "device_id": NO_GPU}
            return plugin.DALIIterator()(pipeline=pipes[size], **settings)[0]

        pipes = {size: counting(size, 2, lib) for size in (4, 5, 7)}
        traced = tf.function(lambda: step(5))
        seen = [step(4), step(4), traced(), traced()]
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tensor = step(7)
            seen += [session.run(tensor) for _ in range(3)]
        return tensor.shape.as_list(), [np.ravel(batch).tolist() for batch in seen]

    assert both(program)[1][1::2] == [[3, 0, 1], [3, 4, 0], [3, 4, 5]]


def test_sparse_outputs(both):
    def program(lib, plugin):
        def graph(lib):
            _, labels = lib.fn.readers.file(files=[__file__] * 4)
            return lib.fn.ones(shape=lib.fn.cat(labels, 3 - labels)) * labels[0], labels

        settings = {"shapes": [(), (3, 1)], "dtypes": [tf.int32] * 2, "sparse": [True, False]}
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            outputs = plugin.DALIIterator()(
                pipeline=pipeline(graph, lib), batch_size=3, device_id=NO_GPU, **settings
            )
            sparse, labels = session.run(outputs)
        return [array.tolist() for array in (*sparse, labels)]

    assert both(program)[1:3] == [[1, 1, 2, 2], [3, 2, 3]]


def test_the_raw_operation_takes_a_serialised_pipeline():
    (batch,) = DALIRawIterator()(serialize_pipeline(counting(9, 4)), [None], [tf.int32])
    assert batch.numpy().ravel().tolist() == [0, 1, 2, 3]


def test_a_dataset_in_a_session_and_over_replicas():
    def shard(context):
        pipe = counting(8, 2, shard_id=context.input_pipeline_id, num_shards=2)
        with tf.device(f"/cpu:{context.input_pipeline_id}"):
            return DALIDataset(pipe, (tf.int32,), ((2,),), batch_size=2)

    strategy = tf.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"])
    options = tf.distribute.InputOptions(
        experimental_place_dataset_on_device=True,
        experimental_fetch_to_device=False,
        experimental_replication_mode=tf.distribute.InputReplicationMode.PER_REPLICA,
    )
    (step,) = next(iter(strategy.distribute_datasets_from_function(shard, options)))
    assert [part.numpy().tolist() for part in step.values] == [[0, 1], [4, 5]]
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        iterator = tf.compat.v1.data.make_initializable_iterator(
            shard(tf.distribute.InputContext())
        )
        for _ in range(2):
            session.run(iterator.initializer)
            assert session.run(iterator.get_next())[0].tolist() == [0, 1]


def test_a_short_last_batch_keeps_its_axis_and_strings_are_bytes():
    pipe = pipeline(lambda _: fn.external_source([np.ones((2, 3, 1)), np.ones((1, 3, 1))]))
    data = DALIDataset(pipe, tf.float64, (None, None), batch_size=2)
    assert [step[0].shape for step in data] == [(2, 3), (1, 3)]
    pipe = pipeline(lambda _: fn.external_source(name="text"))
    inputs = {"text": tf.data.Dataset.from_tensor_slices(["ab", "cd"])}
    data = DALIDatasetWithInputs(pipe, tf.uint8, batch_size=2, input_datasets=inputs)
    assert listed(data) == [[[[97, 98], [99, 100]]]]


def test_an_error_does_not_look_like_the_end_of_the_data():
    pipe = pipeline(
        lambda _: fn.external_source(lambda at: np.array([1 // (at - 1)])), batch_size=1
    )
    steps = iter(DALIDataset(pipe, tf.int64))
    assert next(steps)[0] == -1
    with pytest.raises(tf.errors.OpError, match="ZeroDivisionError"):
        next(steps)
    assert next(steps)[0] == 1


def test_inputs_never_fall_out_of_step():
    pipe = pipeline(lambda _: [fn.external_source(name=name) for name in "xy"], batch_size=1)
    numbers = tf.data.Dataset.range(9)
    inputs = {"x": numbers.map(lambda at: 1 // (at - 1)), "y": numbers}
    steps = iter(DALIDatasetWithInputs(pipe, (tf.int64,) * 2, input_datasets=inputs))
    next(steps)
    for message in ("division by zero", "out of step"):
        with pytest.raises(tf.errors.OpError, match=message):
            next(steps)


def test_an_iterator_frees_its_pipeline(monkeypatch):
    built, build_it = [], torchdali.Pipeline.build

    def note(pipe):
        built.append(weakref.ref(pipe))
        build_it(pipe)

    monkeypatch.setattr(torchdali.Pipeline, "build", note)
    pipe = pipeline(lambda _: fn.external_source(name="x"))
    inputs = {"x": tf.data.Dataset.range(99)}
    data = DALIDatasetWithInputs(pipe, tf.int64, batch_size=2, input_datasets=inputs)
    steps = iter(data)
    next(steps)
    assert built[0]() is not None
    del steps
    gc.collect()
    assert built[0]() is None


def test_mistakes_are_named():
    pipe, fed = counting(4, 1), pipeline(lambda _: fn.external_source(name="x"), batch_size=1)
    other = {"y": tf.data.Dataset.range(3)}
    for mistake, message in [
        (lambda: DALIDataset(pipe, (tf.int32, tf.int32)), "has 1 outputs, but 2 types"),
        (lambda: DALIDataset(pipe, (tf.int32,), (None, None)), "2 shapes for 1 types"),
        (lambda: DALIDataset(pipe, tf.int32, dtypes=tf.int32), "old name"),
        (lambda: DALIDataset(pipe, tf.int32, batch_size=0), "positive integer"),
        (lambda: DALIDataset(fed, tf.int32), "nothing feeds"),
        (lambda: DALIDatasetWithInputs(fed, tf.int32, input_datasets=other), "named 'y'"),
        (lambda: DALIIterator()(dtypes=[tf.int32]), "give either"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            mistake()
    with pytest.raises(tf.errors.InvalidArgumentError, match="has the type int32, not int64"):
        next(iter(DALIDataset(pipe, tf.int64)))
    with pytest.warns(UserWarning, match="batches have 1 sample and not 2"):
        assert listed(DALIDataset(counting(4, 2), tf.int32), 1) == [[[[0]]]]


def test_the_example_learns(run_example):
    assert run_example("train_keras.py") > 90


def test_the_manuals_code_runs(run_page):
    assert run_page("tensorflow.md")["small"].shape == (8, 32, 32, 3)


def saveable(photo_folder, lib=torchdali, **settings):
    @lib.pipeline_def(batch_size=5, num_threads=1, device_id=None, enable_checkpointing=True)
    def recipe():
        _, labels = lib.fn.readers.file(file_root=str(photo_folder), random_shuffle=True)
        return labels, lib.fn.random.uniform()

    plugin = importlib.import_module(f"{lib.__name__}.plugin.tf")
    return dataset(plugin, recipe(**settings), (tf.int32, tf.float32), ((5,), (5,)), 5)


def taken(steps, count=4):
    return [[tensor.numpy().tolist() for tensor in next(steps)] for _ in range(count)]


@pytest.mark.parametrize("before", [0, 1, 7])
def test_an_iterator_goes_back_to_its_checkpoint(both, photo_folder, tmp_path, before):
    def program(lib, _):
        steps = iter(saveable(photo_folder, lib, seed=1))
        taken(steps, before)
        checkpoint = tf.train.Checkpoint(steps)
        path, first = checkpoint.save(tmp_path / lib.__name__), taken(steps)
        checkpoint.restore(path)
        return taken(steps) == first != taken(steps)

    assert both(program)


def test_a_checkpoint_needs_no_seed_and_passes_through_other_datasets(photo_folder, tmp_path):
    def start(folder):
        return iter(saveable(folder).map(lambda x, y: (y, x)).prefetch(2))

    taken(steps := start(photo_folder))
    path = tf.train.Checkpoint(steps).save(tmp_path / "saved")
    tf.train.Checkpoint(resumed := start(photo_folder)).restore(path)
    assert taken(resumed) == taken(steps)
    tf.train.Checkpoint(other := start(next(photo_folder.iterdir()))).restore(path)
    with pytest.raises(tf.errors.OpError, match="another data set"):
        taken(other)


def test_saveable_iterators_are_built_seldom_and_not_kept(photo_folder, monkeypatch):
    want = taken(iter(saveable(photo_folder, seed=2, enable_checkpointing=False)), 8)
    data, built, start = saveable(photo_folder, seed=2), [], torchdali.Pipeline._start_from

    def note(pipe, states):
        built.append(weakref.ref(pipe))
        start(pipe, states)

    def alive():
        gc.collect()
        return sum(pipe() is not None for pipe in built)

    monkeypatch.setattr(torchdali.Pipeline, "_start_from", note)
    one, other = iter(data), iter(data)
    assert [(*taken(one, 1), *taken(other, 1)) for _ in want] == [*zip(want, want, strict=True)]
    assert len(built) == 3
    assert [taken(iter(data), 1) for _ in range(3)] == [want[:1]] * 3
    assert alive() == 1
    del one, other, data
    assert alive() == 0


def test_a_saveable_iterator_goes_on_after_a_bad_batch(photo_folder, tmp_path):
    (bad := tmp_path / "bad.jpg").write_bytes(b"no image")
    good = next(photo_folder.glob("*/*"))

    @torchdali.pipeline_def(num_threads=1, enable_checkpointing=True)
    def recipe():
        files, labels = fn.readers.file(files=[bad, good, bad, good])
        return labels, fn.decoders.image(files)

    steps = iter(DALIDataset(recipe(), (tf.int32, tf.uint8)))
    for label in 1, 3:
        with pytest.raises(tf.errors.OpError, match=r"bad\.jpg"):
            next(steps)
        assert next(steps)[0] == label


def address(tensor):
    return np.asarray(memoryview(tensor)).ctypes.data


@pytest.fixture
def made(monkeypatch):
    """The address of the first output of each step. It keeps no batch alive."""
    addresses, run = [], torchdali.Pipeline.run

    def note(pipe):
        outputs = run(pipe)
        addresses.append(as_batch(outputs[0]).data.data_ptr())
        return outputs

    monkeypatch.setattr(torchdali.Pipeline, "run", note)
    return addresses


def stepper(route, photo_folder, side):
    """A function that gives the next batch of images."""

    @torchdali.pipeline_def(
        batch_size=2, num_threads=1, seed=side, enable_checkpointing=route == "saveable"
    )
    def recipe():
        if route == "inputs":
            files = fn.external_source(name="files")
        else:
            files, _ = fn.readers.file(file_root=str(photo_folder))
        return fn.resize(fn.decoders.image_random_crop(files), size=(side, side))

    if route in ("eager", "function"):
        pipe = recipe()
        step = lambda: DALIIterator()(pipe, dtypes=[tf.uint8])[0]  # noqa: E731
        return step if route == "eager" else tf.function(step)
    if route == "inputs":
        files = tf.data.Dataset.list_files(f"{photo_folder}/*/*").map(tf.io.read_file).repeat()
        inputs = {"files": files}
        data = DALIDatasetWithInputs(recipe(), tf.uint8, batch_size=2, input_datasets=inputs)
    else:
        data = DALIDataset(recipe(), tf.uint8, batch_size=2)
    steps = iter(data)
    return lambda: next(steps)[0]


@pytest.mark.parametrize("side", [128, 1024])
@pytest.mark.parametrize("route", ["dataset", "saveable", "inputs", "eager", "function"])
def test_batches_are_shared_and_not_reused_while_held(route, side, photo_folder, made, monkeypatch):
    capsules, dlpack = [], tf.experimental.dlpack
    take = dlpack.from_dlpack
    monkeypatch.setattr(dlpack, "from_dlpack", lambda c: capsules.append(c) or take(c))
    spares, spare = [], recycling._batches._spare
    monkeypatch.setattr(
        recycling._batches, "_spare", lambda size: spares.append(spare(size)) or spares[-1]
    )
    step = stepper(route, photo_folder, side)
    held = [step(), step()]
    assert [*map(address, held)] == made
    assert len(capsules) == (0 if route == "saveable" else 2)
    before = [tensor.numpy().copy() for tensor in held]
    for _ in range(8):
        step()
    assert not {*made[:2]} & {*made[2:]}
    np.testing.assert_array_equal(held, before)
    assert side < 1024 or any(block is not None for block in spares)


@pytest.mark.parametrize("shape", [(), (1,), (2, 1, 3), (0,), (2, 0, 3)])
@pytest.mark.parametrize("start", [0, 1, 64])
def test_each_type_and_shape_is_shared_if_it_is_aligned(shape, start):
    integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    for name in ["bool", "float16", "float32", "float64", *integers]:
        values = np.arange(-start - 1, 9).astype(name)
        whole = torch.from_numpy(values).clone()
        part = whole[start : start + int(np.prod(shape))].view(shape)
        tensor = to_tensorflow(part)
        np.testing.assert_array_equal(tensor, part.numpy(), strict=True)
        if part.numel():
            assert (address(tensor) == part.data_ptr()) == (start != 1)


def test_strided_and_empty_outputs_and_the_rare_types():
    def graph(_):
        x = fn.external_source([np.arange(24, dtype=np.uint64).reshape(2, 3, 4)])
        return x[1:, ::-2], x[:0], x[0] > 1

    (step,) = DALIDataset(pipeline(graph), (tf.uint64, tf.uint64, tf.bool), batch_size=2)
    x = np.arange(24, dtype=np.uint64).reshape(2, 3, 4)
    for got, want in zip(step, [x[:, 1:, ::-2], x[:, :0], x[:, 0] > 1], strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


def test_tensorflow_never_writes_to_a_batch_and_frees_it():
    owner = torch.ones(1024).numpy()
    shared, alive = torch.from_numpy(owner), weakref.ref(owner)
    variable = tf.Variable(to_tensorflow(shared))
    variable.assign_add(tf.ones(1024))
    assert owner.max() == 1
    tensor = to_tensorflow(shared)[:512]
    del owner, shared, variable
    assert alive() is not None
    del tensor
    assert alive() is None


def test_a_source_may_refill_the_buffers_that_it_has_lent(both):
    def program(lib, plugin):
        buffers = torch.zeros(8, 2, 16, dtype=torch.int32).numpy()

        def source(at):
            buffers[at % 8] = at
            return buffers[at % 8]

        pipe = pipeline(lambda lib: lib.fn.external_source(source, no_copy=True), lib)
        data = plugin.experimental.DALIDatasetWithInputs(
            pipe, output_dtypes=tf.int32, batch_size=2, device_id=None
        )
        return [int(batch[0, 0]) for (batch,) in list(data.take(12))]

    assert both(program) == [*range(12)]


def test_a_gradient_tape_keeps_no_batch(monkeypatch):
    kept, pipe = [], pipeline(lambda _: fn.random.uniform(shape=[16], seed=3))
    monkeypatch.setattr(
        "torchdali.plugin.tf._outputs.aligned",
        lambda t: kept.append(weakref.ref(a := t.clone().numpy())) or torch.from_numpy(a),
    )
    with tf.GradientTape():
        DALIIterator()(pipe, dtypes=[tf.float32])
    assert kept[0]() is None


def test_a_program_without_eager_mode():
    code = """if True:
        import tensorflow.compat.v1 as tf
        from torchdali import fn, pipeline_def
        from torchdali.plugin.tf import DALIDataset, DALIIterator
        tf.disable_eager_execution()
        ones = pipeline_def(lambda: fn.ones(shape=[1 << 20]), batch_size=2, num_threads=1)
        data = DALIDataset(ones(), tf.int32, batch_size=2).prefetch(2)
        steps = tf.data.make_initializable_iterator(data)
        total = tf.reduce_sum(steps.get_next()[0] + DALIIterator()(ones(), dtypes=[tf.int32])[0])
        with tf.Session() as session:
            session.run(steps.initializer)
            assert [session.run(total) for _ in range(9)] == [4 << 20] * 9
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_a_program_ends_while_tensorflow_prefetches():
    code = """if True:
        import time, numpy as np, tensorflow as tf
        from torchdali import fn, pipeline_def
        from torchdali.plugin.tf import DALIDataset
        def source():
            for _ in range(300):
                time.sleep(0.001)
            return np.zeros((1, 16))
        pipe = pipeline_def(lambda: fn.external_source(source), batch_size=1, num_threads=1)()
        steps = iter(DALIDataset(pipe, tf.float64).prefetch(1000))
        next(steps)
    """
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
