import gc
import importlib
import itertools
import weakref

import jax
import numpy as np
import pytest
import torch
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from support.iterators import counting
from support.pipelines import arrays, assert_equal, build

import torchdali
from torchdali import ArgumentError, OperatorError, fn, types
from torchdali.plugin.base_iterator import LastBatchPolicy
from torchdali.plugin.jax import DALIGenericIterator, _arrays, data_iterator
from torchdali.plugin.jax.fn import jax_function

CPUS = jax.devices("cpu")
pytestmark = pytest.mark.filterwarnings("ignore:epochs will drift", "ignore:Please set")


def plugin_of(lib):
    return importlib.import_module(f"{lib.__name__}.plugin.jax")


def over(devices, *spec):
    devices = np.array(devices)
    return NamedSharding(Mesh(devices, ("a", "b")[: devices.ndim]), PartitionSpec(*spec))


def numbers(shard_id=0, num_shards=1):
    """Sixteen samples. Each is its number, twice."""
    sharding = {"shard_id": shard_id, "num_shards": num_shards}
    _, labels = fn.readers.file(files=[__file__] * 16, name="r", **sharding)
    return fn.cat(labels, labels)


def described(array):
    return array.shape, array.dtype, array.sharding, array.tolist()


@pytest.mark.parametrize("policy", ["FILL", "DROP"])
@pytest.mark.parametrize(
    "shards, settings",
    [(1, {}), (2, {}), (1, {"pmap_compatible": True}), (1, {"sharding": over(CPUS[:1], "a")})],
)
def test_epochs_and_arrays_equal_dalis(dali, policy, shards, settings):
    def play(lib):
        plugin = plugin_of(lib)
        pipes = [counting(11, 3, lib, shard_id=at, num_shards=shards) for at in range(shards)]
        ending = {"last_batch_policy": plugin.iterator.LastBatchPolicy[policy], "auto_reset": True}
        iterator = plugin.DALIGenericIterator(pipes, ["x"], -1, "r", **ending, **settings)
        return [(len(iterator), [described(step["x"]) for step in iterator]) for _ in range(3)]

    assert play(torchdali) == play(dali)


def test_the_decorator_and_jax_function_equal_dalis(dali, photo_folder):
    def play(lib):
        plugin = plugin_of(lib)

        @plugin.fn.jax_function(num_outputs=2)
        @jax.jit
        @jax.vmap
        def change(image, label):
            return image[::-1] // 2, label[0] > 1

        @plugin.data_iterator(output_map=["image", "is_last", "layouts"], reader_name="r")
        def photos(size):
            files, labels = lib.fn.readers.file(file_root=str(photo_folder), name="r")
            image = lib.fn.crop(lib.fn.decoders.image(files), crop=(size, size))
            image, is_last = change(image, labels)
            return image, is_last, lib.fn.get_property(image, key="layout")

        steps = photos(9, batch_size=4, num_threads=1, device_id=None)
        return [{name: described(array) for name, array in step.items()} for step in steps]

    assert play(torchdali) == play(dali)


@pytest.mark.parametrize(
    "sharding, want",
    [
        (over(CPUS, "a"), [0, 4, 8, 12]),
        (over(CPUS[::-2], "a", None), [0, 1, 8, 9]),
        (over([CPUS[:2], CPUS[2:]], "b"), [0, 1, 8, 9]),
        (over([CPUS[:2], CPUS[2:]], "a", "b"), [0, 1, 8, 9]),
        (over([CPUS[:2], CPUS[2:]], ("b", "a")), [0, 4, 8, 12]),
        (over(CPUS), [0, 1, 2, 3]),
        (jax.sharding.SingleDeviceSharding(CPUS[2]), [0, 1, 2, 3]),
    ],
)
def test_each_device_gets_its_part_and_an_epoch_has_every_sample_once(sharding, want):
    iterator = data_iterator(numbers, ["x"], reader_name="r", sharding=sharding)(batch_size=4)
    steps = [step["x"] for step in iterator]
    assert steps[0].sharding == sharding
    for shard in steps[0].addressable_shards:
        assert shard.data.tolist() == np.column_stack([want, want])[shard.index].tolist()
    assert sorted(np.concatenate(steps)[:, 0]) == [*range(16)]


def test_devices_give_what_pmap_takes_and_checkpoints_resume():
    @data_iterator(output_map=["x"], reader_name="r", devices=CPUS)
    def make(shard_id, num_shards, device_id):
        return numbers(shard_id, num_shards)

    first = make(batch_size=8)
    array = next(first)["x"]
    assert [shard.device for shard in array.addressable_shards] == CPUS
    assert jax.pmap(lambda x: x[:, 0].sum())(array).tolist() == [1, 9, 17, 25]
    second = make(batch_size=8, checkpoints=first.checkpoints())
    assert [step["x"][:, 0, 0].tolist() for step in second] == [[2, 6, 10, 14]]


@pytest.fixture
def on_the_device(device, monkeypatch):
    """The way of a GPU's tensors. On the CPU it takes host tensors."""
    if device == "cpu":
        monkeypatch.setattr(_arrays, "_is_shared", lambda tensor: True)
    assert device == "cpu" or jax.default_backend() == "gpu"
    return device


@pytest.mark.parametrize("spec", [("a",), ("a", "b"), None])
def test_a_mesh_that_the_program_has_set_changes_nothing(monkeypatch, spec):
    monkeypatch.setattr(_arrays, "_is_shared", lambda tensor: True)
    mesh = jax.make_mesh((2, 2), ("a", "b"), devices=CPUS)
    where = {"sharding": NamedSharding(mesh, PartitionSpec(*spec))} if spec else {"devices": CPUS}
    make = data_iterator(numbers, ["x"], reader_name="r", **where)
    with jax.set_mesh(mesh):
        got = next(make(batch_size=4))["x"]
    assert described(got) == described(next(make(batch_size=4))["x"])


def test_photographs_equal_those_for_torch(on_the_device, photo_folder):
    def recipe(shard_id=0, num_shards=1):
        files, labels = fn.readers.file(file_root=photo_folder, random_shuffle=True, name="r")
        is_gpu = on_the_device == "gpu"
        images = fn.decoders.image_random_crop(files, device="mixed" if is_gpu else "cpu")
        return fn.resize(images, size=(24, 24)), labels

    sharding = over(jax.devices(on_the_device)[:1], "a")
    make = data_iterator(recipe, "xy", reader_name="r", sharding=sharding)
    iterator = make(batch_size=4, seed=1)
    pipe = torchdali.pipeline_def(recipe)(batch_size=4, seed=1)
    for step in [*iterator, *iterator]:
        assert step["x"].sharding == step["y"].sharding == sharding
        for got, want in zip(step.values(), pipe.run(), strict=True):
            assert_equal([*np.array(got)], arrays(want))


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int64", "uint64", "float16", "f8", "bool"])
def test_types_are_those_that_jax_gives_the_same_array(on_the_device, dtype):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    pipe = build(torchdali, lambda _, x: x, values, device=on_the_device)
    got = next(DALIGenericIterator(pipe, ["x"]))["x"]
    assert got.device.platform == on_the_device
    np.testing.assert_array_equal(np.array(got), np.array(jax.numpy.array(values)), strict=True)


@pytest.mark.parametrize("value", [np.int64(2**31), np.int64(-(2**31) - 1), np.uint64(2**63)])
def test_integers_never_wrap_around(value):
    iterator = DALIGenericIterator(build(torchdali, lambda _, x: x, [value]), ["x"])
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        next(iterator)
    with jax.enable_x64(True):
        assert next(iterator)["x"].tolist() == [value]


def test_jax_owns_its_copy_and_the_tensor_outlives_the_copying(on_the_device):
    importer = _arrays.Importer()
    whole = torch.arange(9.0, device=on_the_device.replace("gpu", "cuda"))
    tensor = whole[:4]
    kept, copies = weakref.ref(tensor), [importer.array(tensor), importer.array(whole[1:])]
    assert copies[0].unsafe_buffer_pointer() != tensor.data_ptr()
    del tensor
    gc.collect()
    assert kept() is not None
    doubled = jax.jit(lambda x: 2 * x, donate_argnums=0)(copies[1])
    importer.release()
    whole.zero_()
    assert kept() is None and copies[0].tolist() == [0, 1, 2, 3] and doubled[-1] == 16


def test_a_slow_model_sees_every_batch_whole(on_the_device):
    side = 2048 if on_the_device == "gpu" else 64

    def graph(_):
        labels = numbers()[:1]
        labels = labels.gpu() if on_the_device == "gpu" else labels
        image = labels + types.Constant(0.0, shape=(side // 8, side // 8))
        return image, labels, jax_function(lambda x: x + 1)(image)

    @jax.jit
    def model(step, weights):
        weights = jax.lax.fori_loop(0, 20, lambda _, w: jax.numpy.tanh(w @ w), weights)
        return weights, jax.tree.map(lambda x: (x.min(), x.max()), step)

    iterator = DALIGenericIterator(build(torchdali, graph, batch_size=1), "xyz")
    weights, seen = jax.numpy.eye(side), []
    for step in itertools.islice(iterator, 100):
        weights, extremes = model(step, weights)
        seen.append(extremes)
    for at, got in enumerate(jax.device_get(seen)):
        assert got == {"x": (at % 16,) * 2, "y": (at % 16,) * 2, "z": (at % 16 + 1,) * 2}


def test_jax_function_in_a_branch_with_a_sharding_and_without_inputs_or_outputs():
    seen, sharding = [], over(CPUS[1:2], "a")

    @torchdali.pipeline_def(batch_size=4, enable_conditionals=True, prefetch_queue_depth=1)
    def graph():
        x = numbers()
        jax_function(lambda x: seen.append(x.sharding), 0, sharding=sharding)(x)
        if x[0] > 1:
            x = jax_function(jax.numpy.negative)(x)
        return x[0], jax_function(lambda: jax.numpy.ones((4, 2)), output_layouts="W")()

    changed, ones = graph().run()
    assert changed.as_array().tolist() == [0, 1, -2, -3] and seen[0] == sharding
    assert_equal(arrays(ones), [np.ones(2, np.float32)] * 4)
    assert ones.layout() == "W"


def test_mistakes_are_named():
    sharded = data_iterator(numbers, ["x"], sharding=over(CPUS, "a"))
    for mistake, message in [
        (lambda: sharded(batch_size=6), "multiple of the 4 shards, but is 6"),
        (lambda: sharded(batch_size=4, shard_id=1), "sets `shard_id`"),
        (lambda: sharded(batch_size=4, checkpoints=[b""]), "1 checkpoints, 4 pipelines"),
        (lambda: data_iterator(sharding=over(CPUS), devices=CPUS), "not both"),
        (lambda: DALIGenericIterator(counting(4, 2), "x", sharding=over(CPUS, "a")), "4 shard"),
        (lambda: DALIGenericIterator(counting(4, 2), "xy"), "has 1 outputs"),
        (lambda: DALIGenericIterator([], "x", last_batch_policy=LastBatchPolicy.PARTIAL), "FILL"),
        (lambda: jax_function(abs, sharding=over(CPUS)), "one device in each process"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            mistake()
    ragged = [np.zeros(1), np.zeros(2)]
    with pytest.raises(RuntimeError, match="'x' cannot be one array"):
        next(DALIGenericIterator(build(torchdali, lambda _, x: x, ragged), "x"))
    for function, message in [(lambda x: x[:1], "for 2 samples"), (np.array, "must give JAX")]:
        with pytest.raises(OperatorError, match=f"jax_function failed.*{message}"):
            build(torchdali, lambda _, x, f=function: jax_function(f)(x), np.zeros((2, 3))).run()


@pytest.mark.gpu
def test_the_example_learns_on_a_gpu(run_example):
    assert jax.default_backend() == "gpu" and run_example("train_jax.py") > 90


def test_the_example_learns(run_example):
    assert run_example("train_jax.py") > 90


def test_the_manuals_code_runs(run_page):
    assert run_page("jax.md")["batch"]["images"].shape == (8, 224, 224, 3)
