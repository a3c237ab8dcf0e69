"""Capture beside torch's modes and compilers, C++ code, and calls that change an image's kind."""

import contextlib
import threading
import weakref

import pytest
import torch
from PIL import Image
from support.datasets import assert_same_batches
from torch.utils import data, dlpack
from torchvision import transforms as v1
from torchvision.transforms import functional as F
from torchvision.transforms import v2

from torchdali import DataLoader
from torchdali._torch.capture.record import Record, Source

NORMALIZE = v1.Normalize([0.5] * 3, [0.2] * 3)
CONVERT = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])


class Photos(data.Dataset):
    def __init__(self, root, make):
        self.paths, self.make = sorted(root.glob("*/*.jpg"))[:4], make

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.make(Image.open(self.paths[index]).convert("RGB").resize((20, 16)))


def both(dataset, **settings):
    loader = DataLoader(dataset, 2, device="cpu", **settings)
    assert_same_batches([*loader], [*data.DataLoader(dataset, 2, **settings)])
    return loader


def with_alpha(image):
    image.putalpha(9)
    return F.to_tensor(image)


def forced_in_inference_mode(image):
    tensor = F.to_tensor(image)
    with torch.inference_mode():
        tensor.sum()
    return tensor.mul_(2)


def blurred_in_autocast(image):
    with torch.autocast("cpu"):
        return F.gaussian_blur(F.to_tensor(image), 3)


def forced_in_autocast(image):
    blurred = F.gaussian_blur(F.to_tensor(image), 3)
    with torch.autocast("cpu"):
        return blurred.max()


PROGRAMS = {
    "alpha": with_alpha,
    "inference": forced_in_inference_mode,
    "autocast": blurred_in_autocast,
    "before autocast": forced_in_autocast,
    "real part": lambda image: F.to_tensor(image).real,
    "trace": lambda image: torch.jit.trace(lambda x: x * 2, F.to_tensor(image))(torch.ones(2)),
    "script": lambda image: torch.jit.script(NORMALIZE)(F.to_tensor(image)),
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_give_torchs_batches(photo_folder, name):
    both(Photos(photo_folder, PROGRAMS[name]))


@pytest.mark.filterwarnings("ignore:Dynamo detected")
def test_compiled_transforms(photo_folder):
    normalize, convert = (torch.compile(step, backend="eager") for step in (NORMALIZE, CONVERT))
    if torch.__version__ < "2.8":  # It cannot compile the making of a `tv_tensors.Image`.
        convert = torch.compile(v1.ToTensor(), backend="eager")
    both(Photos(photo_folder, lambda image: (normalize(F.to_tensor(image)), convert(image.copy()))))


def test_hooks_wait_for_another_threads_compiler(photo_folder):
    loader = DataLoader(Photos(photo_folder, F.to_tensor), 2, device="cpu")
    thread, has_waited = threading.Thread(target=list, args=(loader,)), []

    def backend(graph, inputs):
        thread.start()
        thread.join(1)
        has_waited.append(thread.is_alive())
        return graph

    assert torch.compile(lambda x: x + 1, backend=backend)(torch.ones(1)) == 2
    thread.join()
    assert has_waited == [True] and "100%" in loader.explain()


def test_a_worker_has_a_default_type_of_its_own(photo_folder):
    def make(image):
        levels = F.pil_to_tensor(image)
        return levels / 255, levels.permute(1, 2, 0) * 0.1, torch.where(levels > 9, 0.1, 0.2)

    def start(_):
        torch.set_default_dtype(torch.float64)

    both(Photos(photo_folder, make), num_workers=1, worker_init_fn=start)


def as_data(tensor):
    (other := torch.zeros(1)).data = tensor
    return other.clone()


@pytest.mark.parametrize("read", [as_data, lambda x: dlpack.from_dlpack(dlpack.to_dlpack(x))])
def test_native_code_gets_an_error_whose_advice_helps(photo_folder, read):
    refused = pytest.raises(RuntimeError, match=r"tensor\.numpy\(\).*capture=False")
    # An older `to_dlpack` takes a view first, and so gets the real pixels.
    with refused if read is as_data or torch.__version__ >= "2.9" else contextlib.nullcontext():
        both(Photos(photo_folder, lambda image: read(F.to_tensor(image))))

    def advised(image):
        (tensor := F.to_tensor(image)).numpy()
        return read(tensor)

    both(Photos(photo_folder, advised))


def test_capture_with_a_torch_that_was_built_without_cuda(photo_folder, monkeypatch):
    for name in "_set_storage_data_ptr_access_error_msg", "_set_storage_access_error_msg":
        monkeypatch.delattr(torch._C, name, raising=False)
    loader = DataLoader(dataset := Photos(photo_folder, F.to_tensor), 2, require_fast=True)
    assert_same_batches([batch.cpu() for batch in loader], [*data.DataLoader(dataset, 2)])


def test_explain_names_torchs_function(photo_folder):
    text = both(Photos(photo_folder, lambda image: F.to_tensor(image).max())).explain()
    assert "nothing was captured" in text and f"because of torch.Tensor.max at {__file__}" in text


def test_forced_views_share_a_decode_but_few_photographs_are_kept():
    decoded = []

    def decode():
        decoded.append(weakref.ref(pixels := torch.ones(1)))
        return pixels

    photos = [Record.of(Source(b"", (3000, 4000)), decode) for _ in range(50)]
    views = [photo.then(torch.neg, size=(9, 9)) for photo in photos for _ in range(3)]
    assert [view.compute().item() for view in views] == [-1] * 150 and len(decoded) == 50
    assert sum(pixels() is not None for pixels in decoded) <= 4
    assert views[0].compute().item() == -1


class Batched(data.Dataset):
    def __len__(self):
        return 4

    def __getitems__(self, indices):
        draws = [torch.rand(1) for _ in indices]
        if 1 in indices:
            raise ValueError("bad")
        return draws


def test_the_search_for_a_bad_sample_leaves_the_draws_alone():
    def after_the_error(kind, **settings):
        torch.manual_seed(0)
        batches = iter(kind(Batched(), 2, **settings))
        with pytest.raises(ValueError, match="bad"):
            next(batches)
        return next(batches)

    assert after_the_error(DataLoader, device="cpu").equal(after_the_error(data.DataLoader))
