"""A program's own settings of torch change no batch, and a loader changes nothing of torch's."""

import contextlib
import gc
import itertools
import time

import pytest
import torch
from support.cases import EXAMPLES, Case, first_output
from support.datasets import assert_same_batches, evaluation, in_memory, to_float
from support.pipelines import arrays, assert_equal
from support.profiles import tune
from support.waiting import soon
from torchvision import datasets
from torchvision.transforms import v2

import torchdali
from torchdali import fn, pipeline_def, transforms
from torchdali._runtime.cuda import scratch_pool
from torchdali._runtime.memory.pinned import staging
from torchdali._runtime.tensors import as_batch, wrap_batch
from torchdali._torch.loader.workers.upload import copy_stream
from torchdali.plugin.pytorch import DALIGenericIterator


@contextlib.contextmanager
def changed(setter, value, usual):
    setter(value)
    try:
        yield
    finally:
        setter(usual)


@contextlib.contextmanager
def default_device(name):
    try:
        with changed(torch.set_default_device, name, None):
            yield
    finally:  # Otherwise torch 2.5 fails in `get_default_device` from now on.
        vars(torch._GLOBAL_DEVICE_CONTEXT).clear()


def deterministic():
    return changed(torch.use_deterministic_algorithms, True, False)


@contextlib.contextmanager
def unusual_settings(device, dtype):
    """All at once, since each costs a run of everything."""
    with (
        deterministic(),
        default_device("cuda" if device == "gpu" else "meta"),
        changed(torch.set_default_dtype, dtype, torch.float32),
        changed(torch.set_float32_matmul_precision, "medium", "highest"),
        torch.autocast("cuda" if device == "gpu" else "cpu"),
        torch.inference_mode(),
    ):
        yield


each_default_type = pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)


@pytest.mark.parametrize("name", EXAMPLES)
def test_operators(backend, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # `dump_image` writes files.

    def results():
        case = Case(name, backend.device)
        if not case.example.inputs:
            return case.run()
        inputs = case.tensor_lists()
        if case.input_device == "gpu":
            inputs[0] = wrap_batch(as_batch(inputs[0]).to(torch.device("cuda", 0)))
        return case.run() + arrays(first_output(case.function(*inputs, **case.arguments)))

    want = results()
    for dtype in torch.float64, torch.bfloat16:
        with unusual_settings(backend.device, dtype):
            got = results()
        assert_equal(got, want)


@each_default_type
@pytest.mark.parametrize("kind", [torch.uint8, torch.float32], ids=str)
def test_transforms(device, dtype, kind):
    stack = torch.randint(256, (4, 3, 40, 50), generator=torch.Generator().manual_seed(0))
    stack = v2.functional.to_dtype(stack.byte(), kind, scale=True)
    stack = stack.to("cuda" if device == "gpu" else "cpu")
    steps = [
        transforms.RandomResizedCrop(32),
        transforms.RandomAffine(20, interpolation=v2.InterpolationMode.BILINEAR),
        transforms.ColorJitter(0.3, 0.3, 0.3, 0.1),
        transforms.GaussianBlur(3),
        transforms.RandAugment(),
        *to_float(transforms),
        transforms.Normalize([0.5], [0.2]),
        transforms.RandomErasing(1, value="random"),
    ]
    torch.manual_seed(0)
    want = transforms.Compose(steps)(stack)
    torch.manual_seed(0)
    with unusual_settings(device, dtype):
        got = transforms.Compose(steps)(stack)
    assert_same_batches([got], [want])


@pipeline_def(batch_size=4, num_threads=2, seed=3)
def recipe(root, device="gpu"):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True, name="files")
    decoded = fn.decoders.image_random_crop(files, device="mixed" if device == "gpu" else "cpu")
    images = fn.crop_mirror_normalize(fn.resize(decoded, size=64), mirror=fn.random.coin_flip())
    return images, labels.gpu() if device == "gpu" else labels


DOORS = ["pipeline", "folder", "arrays", "tensors", "pinned", "encoded"]


def batches(door, root, device="gpu", repeats=2):
    """An iterator of images and labels."""
    if door == "pipeline":
        steps = DALIGenericIterator(recipe(root, device), ["images", "labels"])
        return ([*step.values()] for (step,) in itertools.islice(steps, 3 * repeats))
    dataset, settings = datasets.ImageFolder(root, evaluation()), {}
    if door == "arrays":
        with torch.device("cpu"):
            dataset = in_memory(datasets.CIFAR10, 12, evaluation())
    elif door in ("tensors", "pinned"):
        settings["pin_memory"] = door == "pinned"
        dataset = [(torch.full((3, 64, 64), n, device="cpu"), n) for n in range(12)]
    elif door == "encoded":
        dataset = [(torchdali.EncodedImage(path), label) for path, label in dataset.samples]
        settings["transform"] = evaluation()
    loader = torchdali.DataLoader(
        torch.utils.data.ConcatDataset([dataset] * repeats),
        4,
        num_workers=2 if torch.empty(0).device.type == "cpu" else 0,
        device="cuda" if device == "gpu" else "cpu",
        **settings,
    )
    assert ("fused" in str(loader.explain())) or door in ("tensors", "pinned", "encoded")
    return iter(loader)


@each_default_type
@pytest.mark.parametrize("door", ["pipeline", "folder", "arrays"])
def test_loaders(device, door, dtype, photo_folder):
    want = [*batches(door, photo_folder, device)]
    with unusual_settings(device, dtype):
        got = [*batches(door, photo_folder, device)]
    assert_same_batches(got, want)


@pytest.mark.gpu
@pytest.mark.parametrize("door", DOORS)
def test_deterministic_mode_beside_a_busy_model(door, photo_folder, monkeypatch):
    tune(monkeypatch, wave_samples=4)  # Each batch is made while the model runs.
    want, got = [*batches(door, photo_folder, repeats=6)], []
    with deterministic():
        for batch in batches(door, photo_folder, repeats=6):
            torch.cuda._sleep(20_000_000)
            got.append([part.clone() for part in batch])
    assert_same_batches(got, want)


@pytest.mark.gpu
@pytest.mark.parametrize("door", DOORS)
def test_a_graph_is_captured_beside_a_running_loader(door, photo_folder):
    want = [*batches(door, photo_folder, repeats=40)]
    got = [next(source := batches(door, photo_folder, repeats=40))]
    for _ in range(4):
        got += itertools.islice(source, 7)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            doubled = got[-1][0] * 2
            time.sleep(0.05)
        graph.replay()
        assert torch.equal(doubled, got[-1][0] * 2)
    assert_same_batches([*got, *source], want)


@pytest.mark.gpu
@pytest.mark.parametrize("door", DOORS)
def test_a_loader_is_deleted_during_a_capture(door, photo_folder, monkeypatch):
    tune(monkeypatch, pooled_bytes=1)
    images = next(source := batches(door, photo_folder, repeats=40))[0].clone()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        del source
        gc.collect()
        time.sleep(0.1)
        doubled = images * 2
    graph.replay()
    assert torch.equal(doubled, images * 2)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore")  # The compiler's, about its own parts.
def test_a_model_that_is_compiled_to_graphs(photo_folder):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.Flatten()).cuda()
    compiled = torch.compile(model, mode="reduce-overhead")
    for door in "folder", "pipeline", "tensors":
        want, got = [*batches(door, photo_folder, repeats=20)], []
        for images, labels in batches(door, photo_folder, repeats=20):
            torch.compiler.cudagraph_mark_step_begin()
            (scores := compiled(images.float())).sum().backward()
            model.zero_grad()
            torch.testing.assert_close(scores, model(images.float()), atol=0.5, rtol=0.01)
            got.append([images, labels])
        assert_same_batches(got, want)
    from torch._inductor import cudagraph_trees

    assert cudagraph_trees.get_manager(0, create_if_none_exists=False).roots
    torch.compiler.reset()


@pytest.mark.gpu
@pytest.mark.parametrize("door", DOORS)
def test_deleting_a_loader_leaves_the_models_cache(door, photo_folder, monkeypatch):
    tune(monkeypatch, pooled_bytes=1)
    torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    torch.empty(64 << 20, dtype=torch.uint8, pin_memory=True)

    def frees():
        return torch.cuda.memory_stats()["num_device_free"], torch.cuda.host_memory_stats()[
            "num_host_free"
        ]

    before = frees()
    assert len([*batches(door, photo_folder)]) == 6
    gc.collect()
    assert soon(lambda: not scratch_pool.reserved_bytes())
    assert frees() == before


@pytest.mark.gpu
def test_our_streams_are_not_among_those_that_torch_hands_out(photo_folder):
    ours = set()

    def note_stream(image):
        ours.add(torch.cuda.current_stream().cuda_stream)
        return image

    @pipeline_def(batch_size=2, num_threads=2)
    def define():
        return fn.torch_python_function(fn.random.uniform().gpu(), function=note_stream)

    pipe = define()
    for _ in range(8):
        pipe.run()
    ours.add(copy_stream(torch.device("cuda", 0)).cuda_stream)
    torchs = {torch.cuda.Stream(priority=p).cuda_stream for p in (0, -1) for _ in range(32)}
    assert len(ours) > 1 and not ours & {*torchs, 0}


@pytest.mark.gpu
def test_files_are_read_into_pinned_memory_in_deterministic_mode():
    with deterministic():
        memory = staging(1000, torch.device("cuda", 0))
    assert memory.is_pinned() and (memory.shape, memory.dtype) == ((1000,), torch.uint8)


@pytest.mark.gpu
def test_a_generator_on_the_default_device_gives_torchs_order(photo_folder):
    dataset = datasets.ImageFolder(photo_folder, evaluation())
    with default_device("cuda"):
        ours, theirs = (
            kind(dataset, 5, shuffle=True, generator=torch.Generator("cuda").manual_seed(1))
            for kind in (torchdali.DataLoader, torch.utils.data.DataLoader)
        )
        assert_same_batches([*ours, *ours], [*theirs, *theirs])
        assert "fused" in str(ours.explain())
