"""DALI's PyTorch proxy, and its loader evaluator."""

import collections
import dataclasses
import gc
import importlib
import json
import pickle
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from support.batches import use_groups
from support.pipelines import paths
from torch.utils.data import default_collate
from torchvision.datasets import ImageFolder

import torchdali
from torchdali import ArgumentError, OperatorError, fn
from torchdali._engine import executor
from torchdali.plugin.pytorch.experimental import proxy
from torchdali.plugin.pytorch.loader_evaluator import LoaderEvaluator

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def path_bytes(path):
    return np.frombuffer(path.encode(), np.int8)


def file_bytes(path):
    return np.fromfile(path, np.uint8)


def training(device="cpu", reads=True, **settings):
    with torchdali.Pipeline(2, 2, seed=4, **settings) as pipe:
        files = fn.external_source(name="images", no_copy=True)
        files = fn.io.file.read(files) if reads else files
        images = fn.decoders.image_random_crop(files, device={"gpu": "mixed"}.get(device, "cpu"))
        images = fn.resize(images, size=[16, 16])
        pipe.set_outputs(fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip()))
    return pipe


def loader_of(pipe, folder, read=path_bytes, **settings):
    server = proxy.DALIServer(pipe)
    return proxy.DataLoader(server, ImageFolder(folder, server.proxy, loader=read), 2, **settings)


def noisy_server(**settings):
    """Its outputs are `a + noise`, and `b + noise` with the same noise."""
    with torchdali.Pipeline(4, 1, seed=1, **settings) as pipe:
        noise = fn.random.uniform(range=(0, 0.5))
        pipe.set_outputs(*(fn.external_source(name=name) + noise for name in "ab"))
    return proxy.DALIServer(pipe)


class Numbers:
    def __init__(self, make, count=10):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


def test_batches_are_those_of_dali(dali, photo_folder):
    def epoch(library):
        module = importlib.import_module(f"{library.__name__}.plugin.pytorch.experimental.proxy")
        with library.Pipeline(5, 1, None) as pipe:
            files = library.fn.io.file.read(library.fn.external_source(name="images"))
            images = library.fn.crop(library.fn.decoders.image(files), crop=(9, 9))
            pipe.set_outputs(images, library.fn.peek_image_shape(files))
        server = module.DALIServer(pipe)
        dataset = ImageFolder(photo_folder, server.proxy, loader=path_bytes)
        loader = module.DataLoader(server, dataset, 5, num_workers=1)
        try:
            return [*loader]
        finally:
            if library is dali:  # Its thread only sees that it is stopped when a batch comes.
                server._thread_stop_event.set()
                default_collate([dataset[0]])
            server.stop_thread()

    with pytest.MonkeyPatch.context() as patch:
        for name in ("range_push", "range_pop"):
            patch.setattr(torch.cuda.nvtx, name, lambda *text: None)
        torch.testing.assert_close(epoch(torchdali), epoch(dali), rtol=0, atol=0)


@pytest.mark.parametrize(("workers", "read"), [(0, path_bytes), (2, path_bytes), (2, file_bytes)])
def test_groups_give_what_a_fed_pipeline_gives(device, workers, read, photo_folder, monkeypatch):
    use_groups(monkeypatch, wave=4, group=8)
    monkeypatch.setattr("torchdali._torch.proxy.transport._MOST_PIPED_BYTES", 1000)
    pipe, sizes = training(device, read is path_bytes, prefetch_queue_depth=1), []
    plan = pipe._work_source.executor.plan
    pipe._work_source.executor.plan = lambda work, n: sizes.append(work.size) or plan(work, n)
    order = [*range(12), *range(11)]
    got = [*loader_of(pipe, photo_folder, read, sampler=order, num_workers=workers)]
    assert sizes and set(sizes) == {8} and not paths(pipe)["wave.retried"]
    assert paths(pipe)["sample.cuda" if device == "gpu" else "sample.native"] == 23
    assert torch.cat([labels for _, labels in got]).tolist() == [index // 4 for index in order]
    fed, files = training(device), sorted(map(str, photo_folder.glob("*/*")))
    for step, (images, _) in enumerate(got):
        (wanted,) = fed.run(images=[path_bytes(files[index]) for index in order[2 * step :][:2]])
        assert images.is_cuda == (device == "gpu")
        assert torch.equal(images, torch.from_dlpack(wanted))


def test_batches_with_random_tensors_are_combined(photo_folder, monkeypatch):
    def epoch():
        with torchdali.Pipeline(2, 2, seed=4) as pipe:
            files = fn.io.file.read(fn.external_source(name="images"))
            images = fn.resize(fn.decoders.image(files), size=[8, 8])
            noisy = images + fn.random.normal(shape=[8, 8, 3])
            pipe.set_outputs(images, fn.permute_batch(noisy, indices=fn.batch_permutation()))
        return [*loader_of(pipe, photo_folder, sampler=[*range(12)] * 2)]

    monkeypatch.setattr(executor, "gains_from_groups", lambda workspace: False)
    want, sizes, plan = epoch(), [], executor.Executor.plan
    use_groups(monkeypatch, wave=4, group=8)
    monkeypatch.setattr(executor.Executor, "plan", lambda *a: sizes.append(a[1].size) or plan(*a))
    torch.testing.assert_close(epoch(), want, rtol=0, atol=0)
    assert sizes


def test_only_small_plain_tensors_come_through_the_pipe(device):
    def collate(indices):
        whole = torch.arange(6)
        others = [whole[2:], torch.zeros(1 << 20), torch.ones(2, dtype=torch.bfloat16)]
        return [default_collate(indices), torch.tensor(2.5), *others]

    settings = {"num_workers": 1, "persistent_workers": True, "pin_memory": device == "gpu"}
    loader = proxy.DataLoader(noisy_server(), range(2), 2, collate_fn=collate, **settings)
    for batch in [*loader, *loader]:
        torch.testing.assert_close(batch, collate([0, 1]), rtol=0, atol=0)
        if device == "gpu":
            assert all(tensor.is_pinned() for tensor in batch)
        else:
            assert [tensor.is_shared() for tensor in batch] == [False, False, True, True, True]
    assert loader.collate_fn is collate


def test_an_epoch_does_not_depend_on_how_far_the_last_one_ran(photo_folder):
    loaders = [loader_of(training(), photo_folder) for _ in range(2)]
    first = [*loaders[0]]
    next(iter(loaders[1]))
    restored = training(checkpoint=loaders[1].dali_server._pipe.checkpoint())
    second, *others = ([*loader] for loader in [*loaders, loader_of(restored, photo_folder)])
    torch.testing.assert_close(others, [second] * 2, rtol=0, atol=0)
    assert not torch.equal(first[0][0], second[0][0])


def test_an_error_comes_in_the_turn_of_its_batch(photo_folder, tmp_path, monkeypatch):
    use_groups(monkeypatch, wave=4, group=8)
    folder = shutil.copytree(photo_folder, tmp_path / "photos")
    (folder / "class2" / "09.jpg").write_bytes(b"no image")

    def read(path):
        if path.endswith("02.jpg"):
            raise KeyError("the dataset's own")
        return path_bytes(path).astype(np.int16 if Path(path).stem in ("04", "05") else np.int8)

    batches = iter(loader_of(training(), folder, read))
    assert next(batches)[1].tolist() == [0, 0]
    with pytest.raises(KeyError, match="dataset's own"):
        next(batches)
    with pytest.raises(OperatorError, match="dtype changed"):
        next(batches)
    assert next(batches)[1].tolist() == [1, 1]
    with pytest.raises(OperatorError, match=r"09\.jpg"):
        next(batches)
    assert [labels.tolist() for _, labels in batches] == [[2, 2]]


@pytest.mark.parametrize("workers", [0, 1])
def test_outputs_of_one_call_share_their_draws_and_two_calls_do_not(workers):
    server = noisy_server()

    def sample(index):
        views = [server.proxy(a=np.float32(index), b=torch.tensor(100.0)) for _ in range(2)]
        return {"views": views, "index": index}

    for step in proxy.DataLoader(server, Numbers(sample), 4, num_workers=workers):
        (a, b), (other, _) = step["views"]
        assert torch.equal(a.long(), step["index"]) and torch.equal(other.long(), step["index"])
        torch.testing.assert_close(a - step["index"], b - 100, rtol=0, atol=1e-4)
        assert (a != other).all()


def test_kept_samples_are_augmented_anew_and_outputs_stay_together():
    server = noisy_server()
    samples = [server.proxy(a=np.float32(n), b=np.float32(n)) for n in range(4)]
    loader = proxy.DataLoader(server, samples, 4)
    ((a, b),), ((again, _),) = loader, loader
    assert torch.equal(a, b) and (a != again).all()
    first, second = default_collate(samples[::-1])
    assert torch.equal(server.produce_data(first), server.produce_data(second))
    default_collate([a for a, _ in samples])
    with pytest.raises(ValueError, match="same samples"):
        default_collate([b for _, b in samples[::-1]])


def test_kept_samples_do_not_keep_their_results():
    server = noisy_server()
    samples = [server.proxy(a=np.float32(n), b=np.float32(n)) for n in range(4)]
    first = default_collate([a for a, _ in samples])
    request, a = weakref.ref(first.request), server.produce_data(first)
    del first
    assert torch.equal(a, server.produce_data(default_collate([b for _, b in samples])))
    assert request() is None
    assert torch.equal(*server.produce_data(default_collate(pickle.loads(pickle.dumps(samples)))))


def test_produce_data_finds_references_anywhere():
    Pair = collections.namedtuple("Pair", "a text")
    Holder = dataclasses.make_dataclass("Holder", ["b", "itself"])
    server, other = noisy_server(), noisy_server()
    call = pickle.loads(pickle.dumps(server.proxy))
    a, b = default_collate([call(a=1.0, b=2.0)])
    foreign, _ = default_collate([other.proxy(a=3.0, b=4.0)])
    holder = Holder({"deep": [b]}, None)
    holder.itself = holder
    pair, same, left = server.produce_data((Pair(a, "text"), holder, foreign))
    assert (int(pair.a), pair.text, int(holder.b["deep"][0])) == (1, "text", 2)
    assert same is holder and int(other.produce_data(left)) == 3


def test_readers_and_python_functions_take_part(photo_folder):
    with torchdali.Pipeline(4, 1) as pipe:
        doubled = fn.python_function(fn.external_source(name="x"), function=lambda x: x * 2)
        pipe.set_outputs(doubled, fn.readers.file(file_root=photo_folder)[1])
    server = proxy.DALIServer(pipe)
    loader = proxy.DataLoader(server, Numbers(lambda n: server.proxy(np.array([n]))), 4)
    doubled, labels = (torch.cat(column).flatten().tolist() for column in zip(*loader, strict=True))
    assert doubled == [*range(0, 20, 2)] and labels == [n // 4 for n in range(10)]
    next(iter(loader))
    labels = torch.cat([labels for _, labels in loader]).flatten().tolist()
    assert labels == [n % 12 // 4 for n in range(14, 24)]


def test_a_dropped_epoch_frees_its_batches_at_once(photo_folder):
    batches = iter(loader_of(training(), photo_folder))
    for _ in range(len(batches) - 1):
        next(batches)
    source = weakref.ref(batches._source)
    gc.disable()
    try:
        del batches
        assert source() is None
    finally:
        gc.enable()


def test_what_cannot_work_is_refused():
    with pytest.raises(ArgumentError, match="label"):
        noisy_server(on_error="skip")
    with torchdali.Pipeline(2) as pipe:
        pipe.set_outputs(fn.external_source(lambda: np.zeros(2)))
    with pytest.raises(ArgumentError, match="`source`"):
        proxy.DALIServer(pipe)
    server = noisy_server()
    with pytest.raises(TypeError, match=r"\['a', 'b'\]"):
        server.proxy(1, 2)
    with pytest.raises(OperatorError, match="1 to 4 samples"):
        server.produce_data(default_collate([server.proxy(a=1, b=2)] * 5))
    with pytest.raises(RuntimeError, match="output 0 cannot be one tensor"):
        server.produce_data(default_collate([server.proxy(a=np.ones(n), b=2) for n in (1, 2)]))


@pytest.mark.parametrize("mode", ["log", "replay"])
def test_the_evaluator_gives_what_dalis_gives(dali, mode, tmp_path, capsys):
    theirs = importlib.import_module("nvidia.dali.plugin.pytorch.loader_evaluator").LoaderEvaluator

    def run(kind):
        evaluator = kind(torch.utils.data.DataLoader(range(9), 2), mode, 3, tmp_path / "metrics")
        before, batches = evaluator.get_metrics(), [batch.tolist() for batch in evaluator]
        evaluator.save_metrics()
        saved = json.loads((tmp_path / "metrics").read_text())
        assert saved == evaluator.get_metrics() and sum(saved["batch_times"]) < saved["total_time"]
        return before, batches, len(evaluator), {k: "time" in k or v for k, v in saved.items()}

    assert run(LoaderEvaluator) == run(theirs)
    for _ in (evaluator := LoaderEvaluator([1, 2, 3], mode)):
        evaluator.print_summary()
    assert "2 batches took" in capsys.readouterr().out
