"""Dynamic mode gives what DALI's does, and what our pipelines do."""

import copy
import functools
import inspect
import pickle
from types import ModuleType

import numpy as np
import pytest
import torch
from support.cases import EXAMPLES, Case
from support.images import picture
from support.pipelines import assert_equal, assert_resampled_alike

import torchdali.experimental.dynamic as ndd
from torchdali import ArgumentError
from torchdali._graph.registry import function_path

IMAGE = picture(6, 8)


def plain(result):
    if isinstance(result, tuple | list):
        return [*map(plain, result)]
    if hasattr(result, "batch_size"):
        return "batch", result.shape, str(result.dtype), result.layout, [*map(plain, result)]
    if hasattr(result, "layout") and not isinstance(result, torch.Tensor):
        return result.shape, str(result.dtype), result.layout, np.asarray(result.cpu()).tolist()
    return (result.dtype, result.tolist()) if isinstance(result, torch.Tensor) else result


# `t` is an image, and `b` a batch of two images that differ in height.
EXPRESSIONS = """
m.tensor(1), m.tensor(1.5), m.tensor(True), m.tensor(2**31), m.tensor([]), m.tensor([[1], [2]])
m.tensor(np.zeros(1)), m.tensor(np.int64(2)), m.tensor(torch.ones(2, dtype=torch.int16))
m.tensor(np.array([1.7, 300, -1.5]), dtype=m.uint8)
m.tensor([0.1], m.float64), m.tensor([1.7], m.int8)
m.tensor(b, pad=True), m.as_tensor(m.batch([[1], [2]])), m.as_tensor(t, layout="CHW"), t
m.batch([1, 2]), m.batch([[1.5], [2, 3]]), m.batch(np.zeros((2, 1))), m.batch(b, m.float32)
m.Batch.broadcast([1, 2], 3), m.as_batch([t, t]), m.batch([], m.int32).batch_size
b.select(-1), b.tensors[0], len(b.tensors), b.ndim, b.torch(pad=True), t.torch()
b.slice[0], b.slice[..., 1], b.slice[m.batch([1, 0]) :, ::-1], t[..., 0], t[-1:], t[1:3, ::2]
t.size, t.nbytes, t.itemsize, t[0, 0, 1].item(), repr(t[0, 0]), repr(b.slice[0, 0])
t + 1, t * 0.5, t + t, 2 - b, -t, t > 99, t / 2, t // 2, b + True, t & 7, b == 3, t + b.slice[:1]
b + [1, 2, 3], b + np.ones(3), b + np.float64(1), b + np.uint8(1), torch.ones(3) + t
m.math.sqrt(4), m.math.clamp(b, 20, 90), m.math.max(np.ones(2), 3), m.math.pow(t, 2)
m.flip(image), m.flip(t, horizontal=m.batch([0, 1])), m.flip(t, batch_size=2)
m.flip(b, batch_size=3), m.flip(b, horizontal=m.tensor(0)), m.flip([image, image])
m.flip(b, horizontal=m.batch([0.4, 0.6])), m.slice(t, start=[0.5, 1], shape=[2, 2])
m.crop(t, crop=np.array([2, 2])), m.rotate(b, angle=m.batch([90, 0])), m.cast(t, dtype=m.int16)
m.warp_affine(image, matrix=[[1, 0, 1], [0, 1, 0]]), m.crop_mirror_normalize(image, std=2)
m.zeros(shape=[2]), m.zeros(shape=m.batch([[1], [2]])), m.ones_like(b), m.cat(t, t, axis=1)
m.permute_batch(b, indices=m.batch([1, 0])), m.reductions.sum(b), m.stack(t, t, batch_size=2)
m.random.uniform(shape=[2]).shape, m.random.coin_flip(probability=1, batch_size=2)
m.ExternalSource([b], dtype=m.float32)(), m.ExternalSource(lambda: [1, 2])(batch_size=2)
m.ExternalSource(lambda: (b, 7), 2)(batch_size=2), m.ExternalSource([image], layout="HWC")()
[(str(d), d.bits, d.bytes, d.kind.name, d.exponent_bits) for d in (m.uint16, m.float16, m.bool)]
"""


@pytest.mark.parametrize("expression", EXPRESSIONS.strip().splitlines())
def test_an_expression_gives_what_it_does_in_dali(theirs, expression):
    def result(m):
        t, b = m.tensor(IMAGE, layout="HWC"), m.batch([IMAGE, IMAGE[:4]], layout="HWC")
        return plain(eval(expression, {"np": np, "torch": torch, "image": IMAGE, **locals()}))

    assert result(ndd) == result(theirs)


def test_it_has_dalis_names(theirs):
    def names(module, prefix=""):
        for name, member in vars(module).items():
            origin = getattr(member, "__module__", None) or getattr(member, "__name__", "")
            if name.startswith("_") or not origin.startswith(theirs.__name__):
                continue
            yield prefix + name
            if isinstance(member, ModuleType):
                yield from names(member, f"{prefix}{name}.")

    def has(name):
        return functools.reduce(lambda m, part: getattr(m, part, None), name.split("."), ndd)

    wanted = {name for name in names(theirs) if not name.startswith("pytorch.")}
    assert len(wanted) > 200
    assert not {name for name in wanted if has(name) is None}
    assert {"batch_size", "rng"} < {*inspect.signature(ndd.random.uniform).parameters}


def test_the_validation_recipe_agrees_with_dali(theirs, photo_folder):
    def epoch(m):
        for files, labels in m.readers.File(file_root=str(photo_folder)).next_epoch(5):
            images = m.resize(m.decoders.image(files), resize_shorter=40)
            yield m.crop(images, crop=(32, 32)).torch().numpy(), labels.torch().numpy()

    for (images, labels), (their_images, their_labels) in zip(
        epoch(ndd), epoch(theirs), strict=True
    ):
        assert_resampled_alike(images, their_images)
        assert_equal(labels, their_labels)
    paths = sorted(photo_folder.glob("*/*"))[:2]
    assert plain(ndd.imread(paths)) == plain(theirs.imread(paths))
    assert ndd.imread(paths[0]).shape == (70, 190, 3)


def test_every_operator_gives_what_it_does_in_a_pipeline(device, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # `dump_image` writes files.
    for name in {name.partition("/")[0]: name for name in EXAMPLES}.values():
        case = Case(name, device)
        if case.operator.is_ordered:
            continue
        path = function_path(name.partition("/")[0])
        inputs = [*map(ndd.as_batch, case.tensor_lists())] if case.example.inputs else []
        inputs[:1] = [first.to_device(case.input_device) for first in inputs[:1]]
        arguments = {key: value for key, value in case.arguments.items() if key != "seed"}
        got = functools.reduce(getattr, path.split("."), ndd)(*inputs, batch_size=3, **arguments)
        got = [[np.asarray(t) for t in o.cpu()] for o in (got if type(got) is tuple else [got])]
        for ours, wanted in zip(got, case.outputs(), strict=True):
            if case.operator.is_random:
                assert [(a.dtype, a.ndim) for a in ours] == [(a.dtype, a.ndim) for a in wanted], (
                    name
                )
            else:
                assert_equal(ours, wanted)


def test_where_dali_loses_data_it_is_kept():
    assert plain(ndd.batch([1, 2.5]).torch()) == (torch.float32, [1, 2.5])
    assert ndd.batch([1, 2, 3]).select([2, 0]).torch().tolist() == [3, 1]
    assert not ndd.tensor(0) and ndd.tensor(2**40).item() == 2**40
    with pytest.raises(TypeError, match="neither true nor false"):
        bool(ndd.batch([0]) > 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda b: ndd.flip(b, horizontal=ndd.batch([0, 1, 1])), ArgumentError, r"\[2, 3\]"),
        (lambda b: ndd.flip(b, horisontal=1), TypeError, "Did you mean 'horizontal'"),
        (lambda b: ndd.random.uniform(seed=3), TypeError, "rng="),
        (lambda b: ndd.cast(b, dtype=b), TypeError, "same for all samples"),
        (lambda b: ndd.cast(b, dtype=ndd.bfloat16), TypeError, "bfloat16"),
        (lambda b: b.torch(), ValueError, "pad=True"),
        (lambda b: b.select(2), IndexError, "no sample 2"),
        (lambda b: b.select(0)[6], IndexError, "no index 6"),
        (lambda b: ndd.imread("absent.jpg"), RuntimeError, "absent.jpg"),
        (lambda b: ndd.device("tpu"), ArgumentError, "tpu"),
        (lambda b: ndd.ExternalSource([b])(batch_size=3), ValueError, "must agree"),
    ],
)
def test_a_wrong_call_fails_at_once(call, error, message):
    with pytest.raises(error, match=message):
        call(ndd.batch([IMAGE, IMAGE[:4]]))


def test_results_can_be_pickled_and_copied():
    flipped = ndd.flip(ndd.batch([IMAGE, IMAGE[:4]]))
    assert plain(pickle.loads(pickle.dumps(flipped))) == plain(copy.deepcopy(flipped))
    assert plain(copy.deepcopy(flipped)) == plain(flipped)


def test_a_generator_decides_the_random_numbers():
    def draw(rng):
        return ndd.random.uniform(batch_size=4, rng=rng).torch().tolist()

    rng = ndd.random.RNG(5)
    first, state, clone = draw(rng), str(rng.state), rng.clone()
    second = draw(rng)
    assert len({*first, *second}) == 8
    assert draw(clone) == draw(ndd.random.RNG(state=state)) == second
    rng.seed = 5
    rng.advance(1)
    assert draw(rng) == second
    ndd.random.set_seed(5)
    assert draw(None) == first
    # Stored states depend on these numbers.
    assert first[0] == pytest.approx(0.9214617, abs=1e-6)
    with pytest.raises(ArgumentError, match="DALI's own"):
        rng.state = "Philox_0000000000000005"


def test_an_external_source_cycles_and_copies():
    buffer = np.zeros(1)

    def fill():
        for buffer[0] in range(2):
            yield buffer

    source = ndd.ExternalSource(fill, cycle="raise")
    items = [source(), source()]
    with pytest.raises(StopIteration):
        source()
    assert [item.item() for item in [*items, source()]] == [0, 1, 0]
    assert [b.torch().tolist() for b in ndd.ExternalSource([1, 2]).captured(2)] == [[1, 1], [2, 2]]


@pytest.mark.parametrize(
    ("samples", "dtype"),
    [
        ([[2**24 + 1], []], ndd.int32),
        ([[], [3]], ndd.int32),
        ([[-1], [2**31]], ndd.int64),
        ([np.uint16([9]), np.int8([-1])], ndd.int32),
        ([np.uint32([9]), [0.5]], ndd.float32),
    ],
)
def test_the_type_of_a_batch_holds_all_its_values(samples, dtype):
    batch = ndd.batch(samples)
    assert batch.dtype == dtype
    assert [sample.torch().tolist() for sample in batch] == [[*sample] for sample in samples]
