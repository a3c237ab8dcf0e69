"""What only a real GPU can show: streams, memory and nvJPEG."""

import gc

import numpy as np
import pytest
import torch
from support import images
from support.datasets import assert_same_batches, evaluation
from support.pipelines import arrays, assert_equal, assert_resampled_alike, build, paths
from torchvision.datasets import ImageFolder

import torchdali
from torchdali import fn, pipeline_def, types
from torchdali._image.decode.jpeg import nvjpeg
from torchdali._kernels import cuda
from torchdali._runtime.cuda import scratch_pool, streams
from torchdali._runtime.workspace import Workspace
from torchdali.plugin.pytorch import DALIGenericIterator, feed_ndarray

pytestmark = pytest.mark.gpu


@pipeline_def(batch_size=4, num_threads=2, seed=3)
def recipe(root, device, **decoding):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True, name="files")
    decoded = fn.decoders.image_random_crop(files, device=device, **decoding)
    resized = fn.resize(decoded, size=[64, 64])
    return fn.crop_mirror_normalize(
        resized, mirror=fn.random.coin_flip()
    ), labels.gpu() if device == "mixed" else labels


def keep_the_stream_busy(milliseconds):
    torch.cuda._sleep(milliseconds * 1_500_000)


def test_the_recipe_equals_the_cpus(photo_folder):
    on_gpu, on_cpu = recipe(photo_folder, "mixed"), recipe(photo_folder, "cpu")
    for _ in range(6):
        (got, got_labels), (want, want_labels) = on_gpu.run(), on_cpu.run()
        assert_resampled_alike(arrays(got), arrays(want))
        assert_equal(arrays(got_labels), arrays(want_labels))
    assert set(paths(on_gpu)) == {"read.native", "decode.cuda", "sample.cuda"}


def test_waves_on_several_streams_share_their_decodes(photo_folder):
    @pipeline_def(batch_size=64, num_threads=2, seed=3)
    def views():
        files, _ = fn.readers.file(file_root=photo_folder, random_shuffle=True)
        decoded = fn.decoders.image(files, device="mixed")
        crops = [fn.random_resized_crop(decoded, size=size) for size in (64, 32, 32)]
        return *crops[:2], fn.hsv(crops[2], hue=20)

    shared, unfused = views(), views(fuse=False)
    for _ in range(80):
        for got, want in zip(shared.run(), unfused.run(), strict=True):
            assert torch.equal(torch.from_dlpack(got), torch.from_dlpack(want))
    assert paths(shared)["decode.shared"] >= 80 * 64 and not paths(shared)["wave.retried"]


@pytest.mark.parametrize("decoding", [{}, {"nvjpeg_share": 1.0}], ids=["ours", "engines"])
@pytest.mark.parametrize("side_stream", [False, True])
def test_a_slow_consumer_sees_no_overwrite(photo_folder, decoding, side_stream):
    reference = recipe(photo_folder, "mixed", **decoding)
    want = [torch.from_dlpack(reference.run()[0]).cpu() for _ in range(24)]
    iterator = DALIGenericIterator(recipe(photo_folder, "mixed", **decoding), ["images", "labels"])
    copies = []
    with torch.cuda.stream(torch.cuda.Stream() if side_stream else None):
        keep_the_stream_busy(400)
        for _ in want:
            # The batch is freed while the copy of it is still queued.
            copies.append(next(iterator)[0]["images"].clone())
    torch.cuda.synchronize()
    assert all(torch.equal(a.cpu(), b) for a, b in zip(copies, want, strict=True))


def test_fetching_does_not_overwrite_the_inputs_of_a_slow_kernel(photo_folder):
    pipe = recipe(photo_folder, "mixed", nvjpeg_share=0.5)
    pipe.run()
    values = torch.arange(1 << 18, device="cuda")
    keep_the_stream_busy(200)
    result = values * 2
    del values
    for _ in range(10):
        pipe.run()
    assert torch.equal(result.cpu(), torch.arange(1 << 18) * 2)


def test_steady_batches_allocate_nothing(photo_folder):
    pipe = recipe(photo_folder, "mixed")
    counts = []
    for _ in range(2):
        for _ in range(150):
            pipe.run()
        counts.append(torch.cuda.memory_stats()["num_device_alloc"])
    assert counts[1] - counts[0] <= 2


def test_scratch_memory_is_reused_and_goes_back_when_it_is_outgrown():
    device = torch.device("cuda", 0)
    workspace, stream = Workspace(device, 1), streams.create(device)
    scratch_pool.release_unused()
    before, sizes = scratch_pool.reserved_bytes(), []
    with torch.cuda.stream(stream):
        for mebibytes in (80, 90, 160, 320, 240, 20):
            sizes.append(len(workspace.memory.arena(mebibytes << 20).fill_(7)) >> 20)
        first, second = (
            workspace.memory.arena(320 << 20).fill_(1),
            workspace.memory.arena(20 << 20).fill_(2),
        )
        assert (first == 1).all() and (second == 2).all()
        del first, second
    stream.synchronize()
    assert sizes == [100, 100, 200, 400, 400, 25]
    assert 425 << 20 <= scratch_pool.reserved_bytes() - before < 525 << 20
    del workspace
    assert scratch_pool.reserved_bytes() <= before


def decode_with(files, **arguments):
    def graph(lib, encoded):
        return lib.fn.decoders.image_crop(encoded, crop=(70, 81), device="mixed", **arguments)

    pipe = build(torchdali, graph, files)
    return arrays(pipe.run()[0]), paths(pipe)


def assert_near_pillow(got, files):
    for image, file in zip(got, files, strict=True):
        whole = images.pillow(file)
        top, left = ((np.array(whole.shape[:2]) - [70, 81] + 1) // 2).tolist()
        # nvJPEG rounds and upsamples in its own way; a window one pixel off would differ by 6.
        assert abs(image.astype(int) - whole[top : top + 70, left : left + 81]).mean() < 2


# Sharp in brightness but smooth in colour, where the ways to upsample chroma agree.
PIXELS = (images.picture(100, 131, 1) // 2 + np.arange(131)[:, None] * [0.9, 0.2, 0.5]).astype("u1")
FILES = [
    *(images.encode(PIXELS, subsampling=s % 3, orientation=1 + s) for s in range(6)),
    images.encode(PIXELS[..., :1]),
    images.encode(PIXELS, "BMP"),
]


@pytest.mark.parametrize(("load", "on_engines"), [(0.0, 0), (1.0, 7)])
def test_hardware_engines_take_their_share(load, on_engines):
    if nvjpeg.open_decoder(torch.device("cuda", 0)) is None:
        pytest.skip("this GPU has no JPEG engines")
    got, taken = decode_with(FILES, nvjpeg_share=load)
    assert_near_pillow(got, FILES)
    assert (taken["decode.nvjpeg"], taken["decode.cuda"]) == (on_engines, 7 - on_engines)
    gray, exact = (decode_with(FILES, output_type=types.GRAY, nvjpeg_share=s)[0] for s in (load, 0))
    assert abs(np.array(gray, int) - exact).max() <= 2


def test_a_share_of_the_files_goes_to_the_engines():
    if nvjpeg.open_decoder(torch.device("cuda", 0)) is None:
        pytest.skip("this GPU has no JPEG engines")
    files = [images.encode(PIXELS, quality=quality) for quality in range(20, 100)]
    got, taken = decode_with(files, nvjpeg_share=0.25)
    assert_near_pillow(got, files)
    assert 8 <= taken["decode.nvjpeg"] == 80 - taken["decode.cuda"] <= 32


def test_fancy_upsampling_keeps_files_off_the_engines():
    assert decode_with(FILES, nvjpeg_share=1.0, jpeg_fancy_upsampling=True)[1]["decode.cuda"] == 7


def test_the_engines_do_not_hide_a_truncated_file():
    with pytest.raises(torchdali.OperatorError, match=r"sample 1.*truncated"):
        decode_with([FILES[0], FILES[0][:2000]], nvjpeg_share=1.0)


def test_dalis_tuning_hint_leaves_the_decoder_as_it_is():
    got, taken = decode_with(FILES, hw_decoder_load=1.0)
    assert_equal(got, decode_with(FILES)[0])
    assert taken == {"decode.cuda": 7, "decode.host": 1, "sample.cuda": 8}


def test_without_nvrtc_the_host_decodes_the_same_pixels(monkeypatch):
    want = decode_with(FILES)[0]
    monkeypatch.setattr(cuda, "is_available", lambda device: False)
    got, taken = decode_with(FILES)
    assert_equal(got, want)
    assert taken == {"decode.host": 8, "sample.native": 8}


@pytest.mark.parametrize("side_stream", [False, True])
def test_gpu_input_is_taken_in_stream_order(side_stream):
    buffer = torch.zeros(3, 1000, device="cuda")
    stream = torch.cuda.Stream() if side_stream else None
    torch.cuda.synchronize()

    def source(iteration):
        with torch.cuda.stream(stream):
            keep_the_stream_busy(10)
            return buffer.fill_(iteration)

    def graph(lib):
        return lib.fn.external_source(source, device="gpu", cuda_stream=stream) + 1

    pipe = build(torchdali, graph, batch_size=3, prefetch_queue_depth=3)
    for iteration in range(6):
        assert (pipe.run()[0].as_cpu().as_array() == iteration + 1).all()


def test_gpu_tensors():
    data = torch.arange(24, dtype=torch.float32, device="cuda").view(2, 3, 4)
    batch = torchdali.tensors.TensorListGPU(data, "HW")
    assert (batch.device_id(), batch[1].layout(), batch.at(0).shape()) == (0, "HW", [3, 4])
    assert torch.from_dlpack(batch.as_tensor()).data_ptr() == data.data_ptr()
    assert batch[1].__cuda_array_interface__["shape"] == (3, 4)
    for stream in (None, torch.cuda.Stream()):
        first, second = torch.zeros_like(data), torch.zeros_like(data)
        torch.cuda.synchronize()
        feed_ndarray(batch, first, stream)
        batch.copy_to_external(second.data_ptr(), stream and stream.cuda_stream)
        torch.cuda.synchronize()
        assert torch.equal(first, data)
        assert torch.equal(second, data)


@pytest.mark.parametrize("route", ["fused", "workers", "encoded"])
@pytest.mark.parametrize("side_stream", [False, True])
def test_a_slow_consumer_of_a_dataloader_sees_no_overwrite(photo_folder, route, side_stream):
    dataset, settings = ImageFolder(photo_folder, evaluation()), {}
    want = list(torch.utils.data.DataLoader(torch.utils.data.ConcatDataset([dataset] * 20), 4))
    if route == "workers":
        dataset = list(dataset)
    if route == "encoded":
        dataset = [(torchdali.EncodedImage(path), label) for path, label in dataset.samples]
        settings["transform"] = evaluation()
    loader = torchdali.DataLoader(
        torch.utils.data.ConcatDataset([dataset] * 20), 4, num_workers=2, **settings
    )
    with torch.cuda.stream(torch.cuda.Stream() if side_stream else None):
        batches = iter(loader)
        keep_the_stream_busy(400)
        copies = [[part.clone() for part in batch] for batch in batches]
    torch.cuda.synchronize()
    assert all(part.is_cuda for part in copies[0])
    assert_same_batches(copies, want)


def test_forked_workers_leave_the_parents_garbage_alone(photo_folder):
    gc.disable()
    try:
        cycle = list(torchdali.DataLoader(ImageFolder(photo_folder, evaluation()), 4))
        cycle.append(cycle)
        del cycle
        loader = torchdali.DataLoader(
            [1, 2], 2, num_workers=1, worker_init_fn=lambda _: gc.collect()
        )
        assert [batch.tolist() for batch in loader] == [[1, 2]]
    finally:
        gc.enable()
