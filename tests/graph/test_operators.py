"""What every operator promises."""

import functools
import inspect
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from support import ROOT
from support.images import encode, picture
from support.pipelines import assert_equal, build, run

import torchdali
from torchdali import OperatorError, fn, ops, types
from torchdali._graph.registry import function_path, public_operators

PACKAGE = Path(torchdali.__file__).parent
OPERATORS = public_operators()
IMAGES = [picture(24, 30, seed=seed) for seed in range(3)]
FILES = [np.frombuffer(encode(image), np.uint8).copy() for image in IMAGES]
# DALI's Python layer fills these in, for every operator.
DALI_INTERNAL = {"max_batch_size", "num_threads", "checkpointing", "inplace", "preserve_name"}
DALI_INTERNAL |= {"default_cuda_stream_priority"}


def find(module, path):
    return functools.reduce(getattr, path.split("."), module)


def as_arrays(tensors):
    return [tensor.cpu().numpy() for tensor in tensors]


@pytest.mark.parametrize("make", [lambda: ops.Flip(vertical=1), lambda: ops.Hue(hue=20)])
def test_eager_calls_take_a_sample_a_list_or_a_stack(device, make):
    tensors = [torch.tensor(image, device="cuda" if device == "gpu" else "cpu") for image in IMAGES]
    want = run(lambda lib, x: make()(x), IMAGES, device=device)
    for results in (make()(tensors), make()(torch.stack(tensors)), [*map(make(), tensors)]):
        assert results[0].device == tensors[0].device
        assert_equal(as_arrays(results), want)


def test_modules_compose_and_follow_torchs_seed():
    model = torch.nn.Sequential(
        ops.decoders.Image(), ops.RandomResizedCrop(size=8), ops.CropMirrorNormalize()
    )

    def output(seed):
        torch.manual_seed(seed)
        return model(FILES[0].tobytes())

    assert (output(1).shape, output(1).dtype) == ((3, 8, 8), torch.float32)
    assert output(1).tolist() == output(1).tolist() != output(2).tolist()
    assert "size=8" in repr(model)


def test_eager_arguments_may_differ_between_samples():
    stack = torch.tensor(np.stack(IMAGES))
    got = fn.flip(stack, horizontal=torch.tensor([0, 1, 0]))
    assert_equal(as_arrays(got), [IMAGES[0], IMAGES[1][:, ::-1], IMAGES[2]])


def test_an_eager_input_that_is_a_number_serves_every_sample():
    got = fn.full_like(IMAGES, types.Constant(3).uint8())
    assert_equal(as_arrays(got), [np.full_like(image, 3) for image in IMAGES])


def test_arguments_of_a_call_do_not_stay():
    resize = ops.Resize(size=8)
    assert [resize(IMAGES[0], size=4).shape, resize(IMAGES[0]).shape] == [(4, 4, 3), (8, 8, 3)]


def test_an_operator_applies_to_each_of_a_list_of_nodes():
    outputs = build(torchdali, lambda lib, x: fn.cast([x, x + 1], dtype=9), [np.ones(1)]).run()
    assert_equal([output.at(0) for output in outputs], np.float32([[1], [2]]))


@pytest.mark.parametrize(
    "old, new",
    [
        ("FileReader", "readers.File"),
        ("CaffeReader", "readers.Caffe"),
        ("Caffe2Reader", "readers.Caffe2"),
        ("MXNetReader", "readers.MXNet"),
        ("TFRecordReader", "readers.TFRecord"),
        ("COCOReader", "readers.COCO"),
        ("NumpyReader", "readers.Numpy"),
        ("NemoAsrReader", "readers.NemoAsr"),
        ("SequenceReader", "readers.Sequence"),
        ("VideoReader", "readers.Video"),
        ("VideoReaderResize", "readers.VideoResize"),
        ("ImageDecoder", "decoders.Image"),
        ("ImageDecoderCrop", "decoders.ImageCrop"),
        ("ImageDecoderRandomCrop", "decoders.ImageRandomCrop"),
        ("ImageDecoderSlice", "decoders.ImageSlice"),
        ("Uniform", "random.Uniform"),
        ("NormalDistribution", "random.Normal"),
        ("CoinFlip", "random.CoinFlip"),
    ],
)
def test_old_operator_names(old, new):
    assert find(ops, old) is find(ops, new)
    functions = (find(fn, function_path(path)) for path in (old, new))
    assert inspect.signature(next(functions)) == inspect.signature(next(functions))


def test_old_argument_names():
    old = {"output_dtype": types.FLOAT16, "image_type": types.RGB, "output_layout": types.NHWC}
    got = fn.crop_mirror_normalize(IMAGES[0], **old)
    assert_equal([got.numpy()], [IMAGES[0].astype(np.float16)])
    with pytest.raises(ValueError, match="`output_dtype` is the old name of `dtype`"):
        ops.CropMirrorNormalize(dtype=types.FLOAT, **old)


@pytest.mark.parametrize("path", OPERATORS)
def test_every_argument_of_dali_is_known(dali, path):
    operator = OPERATORS[path]
    try:
        their_function = find(dali.fn, function_path(path))
    except AttributeError:
        pytest.skip("DALI 2.4 has no operator of this name")
    per_sample = set()
    if path == "ExternalSource":
        names = set(inspect.signature(their_function).parameters) - {"kwargs"}
    else:
        schema = dali.backend.GetSchema(their_function._schema_name)
        names = {name for name in schema.GetArgumentNames(True) if name[0] != "_"} - DALI_INTERNAL
        per_sample = set(filter(schema.IsTensorArgument, names))
    assert names <= {*operator.fields, *operator.former_arguments}
    for name in per_sample:
        assert operator(**{name: fn.random.uniform()}).has(name)


def test_groups_name_arguments_and_subclasses_keep_rules():
    for operator in OPERATORS.values():
        groups = *operator.at_most_one_of, *operator.exactly_one_of, *operator.all_or_none_of
        assert {name for group in groups for name in group} <= set(operator.fields)
        for base in operator.__mro__:
            for name, field in getattr(base, "fields", {}).items():
                assert operator.fields[name].rule or not field.rule, (operator, name)


def test_only_hints_have_no_effect():
    """Add a name here only if it cannot change DALI's results, or only makes them less exact."""
    ignored = {
        name
        for operator in OPERATORS.values()
        for name, successor in operator.former_arguments.items()
        if successor is None
    }
    hints = {name for name in ignored if name.endswith("_hint") or "memory_padding" in name}
    assert ignored - hints == {
        "use_fast_idct",
        *("affine", "hybrid_huffman_threshold", "memory_stats", "split_stages", "image_type"),
        *("cache_batch_copy", "cache_debug", "cache_size", "cache_threshold", "cache_type"),
        *("use_chunk_allocator", "use_copy_kernel", "use_o_direct", "dont_use_mmap", "read_ahead"),
        *("prefetch_queue_depth", "tensor_init_bytes", "lazy_init", "skip_cached_images"),
        *("cache_header_information", "register_buffers", "check_output_size", "cache_objects"),
        *("additional_decode_surfaces", "skip_vfr_check", "build_index", "no_copy"),
        "normalize_text",  # It changes nothing in DALI 2.4 either.
        "initial_fill",  # The whole shard is shuffled, which no buffer size could improve on.
    }


@pytest.mark.parametrize("path", OPERATORS)
def test_a_misspelt_argument_names_the_nearest(path):
    name = max(OPERATORS[path].fields, key=len)
    for make in (find(ops, path), find(fn, function_path(path))):
        with pytest.raises(TypeError, match=f"no argument '{name[:-1]}'. Did you mean '{name}'"):
            make(**{name[:-1]: 1})


@pytest.mark.parametrize(
    "use, message",
    [
        (lambda x: fn.resize(x, size="big"), "fn.resize: `size` must be float"),
        (lambda x: fn.resize(x, size=8, mode="fit"), "`mode` must be one of"),
        (lambda x: fn.resize(x, size=8, antialias=x), "`antialias` must be a constant"),
        (lambda x: fn.resize(x, size=8, interp_type=types.FLOAT), "`interp_type` must be"),
        (lambda x: fn.flip(x, vertical=0.5), "`vertical` must be int"),
        (lambda x: fn.one_hot(x, num_classes=-1), "`num_classes` must be from 0 to"),
        (lambda x: fn.one_hot(x, num_classes=2**31), "`num_classes` must be from 0 to"),
        (lambda x: fn.segmentation.random_object_bbox(x, k_largest=0), "must be positive"),
        (lambda x: fn.decoders.image(x, nvjpeg_share=np.nan), "must be from 0 to 1, but is nan"),
        (lambda x: fn.flip(x, x), r"takes 1 input\(s\), but got 2"),
        (lambda x: fn.flip(x, device="mixed"), "`device` must be one of"),
        (lambda x: fn.flip(x.gpu(), device="cpu"), r"call \.cpu\(\)"),
        (lambda x: fn.cast(x), "needs the argument `dtype`"),
        (lambda x: fn.decoders.image_slice([x, x], [x], x), "differ in length"),
    ],
)
def test_mistakes_are_reported_when_the_graph_is_defined(use, message):
    with pytest.raises((TypeError, ValueError), match=message):
        use(fn.external_source())


@pytest.mark.parametrize("fuse", [True, False])
def test_an_error_names_the_operator_the_line_and_the_file(device, photo_folder, fuse):
    def graph(lib):
        files, _ = fn.readers.file(file_root=photo_folder)
        images = fn.decoders.image(files, device="mixed" if device == "gpu" else "cpu")
        images = fn.crop(images, crop=(10, 175))
        return fn.flip(images)

    with pytest.raises(OperatorError) as caught:
        build(torchdali, graph, batch_size=4, fuse=fuse).run()
    message = str(caught.value)
    assert message.startswith("fn.crop failed on sample 2 (class0/02.jpg): the window")
    assert f'File "{__file__}", line {graph.__code__.co_firstlineno + 3}' in message
    assert message.endswith("images = fn.crop(images, crop=(10, 175))")


def test_the_stubs_are_up_to_date():
    wanted = runpy.run_path(str(ROOT / "tools/write_stubs.py"))["stubs"]()
    found = {path.relative_to(PACKAGE): path.read_text() for path in PACKAGE.rglob("*.pyi")}
    assert found == wanted, "run tools/write_stubs.py"
