"""The user's own code as a step: functions, modules, operators and lists of them."""

import re
import sys
import threading
import time

import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT
from support.images import encode, picture
from support.pipelines import arrays, assert_alike, assert_equal, assert_parity, build, run
from torchvision.transforms import v2

import torchdali
from torchdali import Compose, OperatorError, fn, ops
from torchdali.plugin import pytorch

IMAGES = [picture(8 + seed % 2, 10, seed=seed) for seed in range(3)]


@pytest.mark.parametrize("batched", [False, True])
def test_python_function_as_in_dali(dali, batched):
    def change(a, b):
        return a[::-1].copy(), (a.mean() + b).astype("f4")

    def change_all(a, b):
        return tuple(map(list, zip(*map(change, a, b), strict=True)))

    def graph(lib, x, y):
        options = {"num_outputs": 2, "batch_processing": batched, "output_layouts": ["HWC"]}
        return lib.fn.python_function(x, y, function=change_all if batched else change, **options)

    assert_parity(dali, graph, IMAGES, [np.ones(n) for n in (1, 2, 3)])


def test_one_layout_serves_all_outputs(dali):
    def graph(lib, x):
        options = {"num_outputs": 2, "output_layouts": "HWC"}
        return lib.ops.PythonFunction(lambda a: (a, a), device="cpu", **options)(x)

    assert_parity(dali, graph, IMAGES)


def test_each_kind_of_function_gets_its_kind_of_array(device):
    def negate(tensor):
        assert tensor.is_cuda == (device == "gpu")
        return tensor.bitwise_not_()  # In place, which the other outputs must not see.

    def graph(lib, x):
        return (
            pytorch.fn.torch_python_function(x, function=negate),
            pytorch.TorchPythonFunction(lambda xs: [*map(negate, xs)], batch_processing=True)(x),
            fn.python_function(x, function=lambda array: ~array),
            fn.dl_tensor_python_function(
                x, function=lambda xs: [torch.to_dlpack(negate(torch.from_dlpack(c))) for c in xs]
            ),
            x,
        )

    *outputs, same = map(arrays, build(torchdali, graph, IMAGES, device=device).run())
    assert_equal(same, IMAGES)
    for output in outputs:
        assert_equal(output, [~image for image in IMAGES])


def test_functions_run_in_order_even_without_inputs_or_outputs():
    counter, seen = iter(range(100)), []

    def count():
        time.sleep(0.002)
        if (value := next(counter)) == 3:
            raise KeyError("three")
        return np.array(value)

    def graph(lib):
        numbers = fn.python_function(function=count)
        assert fn.python_function(numbers, function=seen.append, num_outputs=0) is None
        return numbers

    pipe = build(torchdali, graph, batch_size=2, prefetch_queue_depth=4)
    assert pipe.run()[0].as_array().tolist() == [0, 1]
    with pytest.raises(OperatorError, match="sample 1: KeyError: 'three'"):
        pipe.run()
    assert [pipe.run()[0].as_array().tolist() for _ in range(2)] == [[4, 5], [6, 7]]
    assert seen[:6] == [0, 1, 4, 5, 6, 7]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"function": lambda x: x, "num_outputs": 2}, "`num_outputs` is 2, but the function gave"),
        ({"function": lambda x: None}, "`num_outputs` is 1, but the function gave"),
        ({"function": lambda xs: xs[:2], "batch_processing": True}, "gave 2 samples, not 3"),
    ],
)
def test_wrong_outputs(options, message):
    with pytest.raises(OperatorError, match=message):
        run(lambda lib, x: fn.python_function(x, **options), IMAGES)


def test_a_module_in_mid_pipeline_and_eagerly(device):
    where = "cuda" if device == "gpu" else "cpu"
    convolution = torch.nn.Conv2d(3, 2, 3, dtype=torch.float64)
    steps = Compose(
        [
            ops.decoders.Image(),
            Compose([ops.CropMirrorNormalize(std=255, device=device, dtype=torch.float64)]),
            convolution,
            lambda x: x * 1,
            ops.Flip(),  # It must know that the channels now come first.
            lambda x: fn.cast(x, dtype=torch.float32),
        ]
    ).to(where)
    planes = [torch.tensor(image, device=where).permute(2, 0, 1).double() / 255 for image in IMAGES]
    want = [convolution(p).flip(2).float().detach().cpu().numpy() for p in planes]
    files = [encode(image, "PNG") for image in IMAGES]
    assert_alike(run(lambda lib, x: steps(x), files), want)
    assert_alike([tensor.cpu().numpy() for tensor in steps(files)], want)
    assert_alike([steps(files[0]).cpu().numpy()], want[:1])


class ToPlanes(torch.nn.Module):
    def forward(self, images):
        return images.permute(0, 3, 1, 2)


class Cropping(torch.nn.Module):
    def __init__(self, *steps):
        super().__init__()
        self.before, self.crop = torch.nn.Sequential(*steps), v2.CenterCrop(2)

    def forward(self, images):
        return self.crop(self.before(images))


def test_torchvisions_steps_get_channels_first(device):
    image = np.arange(8 * 6 * 3, dtype=np.uint8).reshape(8, 6, 3)
    middle, crop = image[3:5, 2:4], v2.CenterCrop(2)

    def piped(*steps):
        graph = lambda _, images: Compose(steps)(images)  # noqa: E731
        pipe = build(torchdali, graph, [image], layout="HWC", device=device)
        return pipe.run()[0].as_cpu().as_array()[0]

    assert np.array_equal(Compose([crop])(Image.fromarray(image)), middle)
    for step in (crop, v2.Compose([crop]), torch.nn.Sequential(torch.nn.Identity(), crop)):
        assert np.array_equal(piped(step), middle)
    for steps in (
        [ToPlanes(), crop],
        [torch.nn.Sequential(ToPlanes(), crop)],
        [Cropping(ToPlanes())],
    ):
        assert np.array_equal(piped(*steps), middle.transpose(2, 0, 1))
    with pytest.raises(OperatorError, match="CenterCrop in Cropping needs channels first"):
        piped(Cropping())


def test_a_module_may_reuse_its_buffer():
    buffer = torch.zeros(3)
    pipe = build(
        torchdali,
        lambda lib, x: fn.torch_module(x, module=lambda _: buffer.add_(1)),
        IMAGES[::2] + IMAGES[:1],
    )
    assert [int(output.at(0)) for (output,) in [pipe.run() for _ in range(3)]] == [1, 2, 3]


def test_an_exit_from_a_function_leaves_no_thread_waiting():
    pipe = build(
        torchdali,
        lambda lib: fn.python_function(function=sys.exit),
        batch_size=1,
        prefetch_queue_depth=2,
    )
    with pytest.raises(SystemExit):
        pipe.run()
    assert isinstance(pipe._scheduler._waves[1].future.exception(timeout=60), SystemExit)


def test_a_module_runs_ahead_of_the_consumer():
    calls = threading.Semaphore(0)

    def module(stack):
        assert threading.current_thread() is not threading.main_thread()
        calls.release()
        return stack

    def graph(lib):
        return fn.torch_module(fn.random.uniform(), module=module)

    pipe = build(torchdali, graph, batch_size=2, prefetch_queue_depth=2)
    pipe.run()
    assert all(calls.acquire(timeout=60) for _ in range(3))


def test_compose_as_in_dali(dali):
    def graph(lib, x):
        inner = lib.ops.Compose([lib.ops.Crop(), lib.ops.Flip()])
        steps = lib.ops.Compose([inner, lib.ops.Cast(dtype=lib.types.FLOAT)])
        return steps(x, crop=(4, 5))

    assert_parity(dali, graph, IMAGES, layout="HWC")


def test_the_manuals_own_operator(device):
    manual = (ROOT / "docs/operators.md").read_text()
    (example,) = re.findall(r"```python\n(import torch\n.*?)```", manual, re.DOTALL)
    exec(example, names := {})
    solarize, limits = names["Solarize"], [np.float32(t) for t in (0, 100, 200)]

    def expected(image, limit):
        return np.where(image < limit, image, 255 - image)

    got = run(lambda lib, x, t: solarize()(x, threshold=t), IMAGES, limits, device=device)
    assert_equal(got, [*map(expected, IMAGES, limits)])
    assert_equal([solarize(threshold=50)(IMAGES[0]).numpy()], [expected(IMAGES[0], 50)])
    with pytest.raises(TypeError, match="Solarize has no argument 'treshold'"):
        solarize(treshold=1)


def test_functions_that_share_state_finish_a_batch_before_the_next_begins():
    calls = []

    def choose(data):
        calls.append("choose")
        return data

    def slow(data):
        time.sleep(0.01)  # The next batch has time to overtake.
        calls.append("use")
        return data

    @torchdali.pipeline_def(batch_size=1, num_threads=2, prefetch_queue_depth=3)
    def recipe():
        chosen = fn.python_function(fn.random.uniform(), function=choose)
        return fn.python_function(chosen, function=slow)

    pipe = recipe()
    for _ in range(5):
        pipe.run()
    assert calls[:10] == ["choose", "use"] * 5
