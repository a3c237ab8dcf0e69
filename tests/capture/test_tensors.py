"""Deferred tensors in the usual recipes."""

import copy
import pickle
import random
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from support.tensors import captured, jpeg, opened
from torch.nn.functional import pad
from torch.utils.data import default_collate
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import functional as F
from torchvision.transforms import v2

from torchdali._torch.capture.fetch import Fetch, fetching
from torchdali._torch.capture.tensors.assignment import canvases
from torchdali._torch.capture.tensors.tensor import DeferredTensor

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FILES = [jpeg(seed) for seed in range(4)]
RECIPES = {
    "v1": [v1.ToTensor(), v1.Normalize(MEAN, STD)],
    "v1 bytes": [
        v1.PILToTensor(),
        v1.ConvertImageDtype(torch.float),
        v1.Normalize(MEAN, STD, True),
    ],
    "v2": [v2.ToImage(), v2.ToDtype(torch.float32, True), v2.Normalize(MEAN, STD)],
    "v2 pure": [v2.PILToTensor(), v2.ToDtype(torch.float16, True), v2.ToPureTensor()],
    "by hand": [v1.PILToTensor(), lambda x: x.float() / 255 - torch.tensor(MEAN)[:, None, None]],
    "there and back": [
        v1.ToTensor(),
        v1.ToPILImage(),
        v1.PILToTensor(),
        v1.ToPILImage(),
        v1.ToTensor(),
    ],
    "moves": [v2.ToImage(), v2.RandomCrop(16), v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()],
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_usual_batch_is_made_by_the_engine_alone(name, backend):
    steps = v1.Compose(RECIPES[name])
    outcome = captured(lambda: default_collate([steps(opened(f)) for f in FILES]), backend).check()
    assert (outcome.causes, outcome.calls, len(outcome.images)) == ([], 0, 1)


def image(seed=0, to=F.to_tensor):
    return to(opened(FILES[seed]))


def samples(to=F.to_tensor):
    return [(image(seed, to), seed) for seed in range(4)]


def ragged():
    return [image(seed)[:, seed:, : 30 - 2 * seed] for seed in range(4)]


def cat_list(images):
    sides = tuple(map(max, zip(*[own.shape for own in images], strict=True)))
    batch = images[0].new(len(images), *sides).fill_(0.5)
    for own, place in zip(images, batch, strict=True):
        place[..., : own.shape[-2], : own.shape[-1]].copy_(own)
    return batch


def nested(images):
    with canvases():
        batch = torch.zeros(
            (len(images), 3, 24, 30), dtype=images[0].dtype, device=images[0].device
        )
        mask = torch.ones((len(images), 24, 30), dtype=torch.bool)
        for own, place, hidden in zip(images, batch, mask, strict=True):
            place[:3, : own.shape[1], : own.shape[2]].copy_(own)
            hidden[: own.shape[1], : own.shape[2]] = False
    return batch, mask


def shuffled_mix():
    batch, order = default_collate(samples())[0], torch.randperm(4)
    batch[:, :, 2:9, 4:20] = batch[order, :, 2:9, 4:20]
    return np.float64(0.3) * batch + 0.7 * batch[order, :]


COLLATIONS = {
    "MixUp": lambda: v2.MixUp(num_classes=4)(*default_collate(samples())),
    "CutMix": lambda: v2.CutMix(num_classes=4)(*default_collate(samples())),
    "by hand": shuffled_mix,
    "some real": lambda: torch.stack([image(0), torch.rand(3, 24, 32), image(1)]),
    "cat_list": lambda: cat_list(ragged()),
    "nested": lambda: nested(ragged()),
    "padded": lambda: torch.stack(
        [pad(i, (0, 30 - i.shape[2], 0, 24 - i.shape[1])) for i in ragged()]
    ),
    "noise": lambda: torch.stack([(x + torch.randn_like(x)).clamp(0, 1) for x, _ in samples()]),
    "noise in HWC": lambda: torch.rand_like(image(0, F.pil_to_tensor).float()),
    "ten crops": lambda: default_collate([torch.stack(v2.TenCrop(9)(x)) for x, _ in samples()]),
    "made anew": lambda: torch.tensor(image(), dtype=torch.bfloat16),
    "gray thrice": lambda: [
        spread(F.to_tensor(opened(jpeg(0, mode="L"))))
        for spread in (
            lambda x: x.repeat(3, 1, 1),
            lambda x: x.expand(3, -1, -1),
            lambda x: torch.cat([x] * 3),
        )
    ],
    "copied": lambda: torch.as_tensor(image(0, F.pil_to_tensor), dtype=torch.float32),
}


@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("name", COLLATIONS)
def test_what_collate_functions_do_needs_no_pixels(name, backend):
    assert captured(COLLATIONS[name], backend).check().causes == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("mode", ["batch", "pair", "elem"])
def test_timm_mixes_deferred_batches(mode, seed):
    data = pytest.importorskip("timm.data")
    settings = {"mixup_alpha": 0.8, "cutmix_alpha": 1.0, "mode": mode, "num_classes": 4}

    def mix():
        fast = data.FastCollateMixup(**settings)(samples(F.pil_to_tensor))
        return fast, data.Mixup(**settings)(*default_collate(samples()))

    outcome = captured(mix, seed=seed).check()
    assert outcome.causes == []
    assert mode != "batch" or len(outcome.images) == 2


def test_timms_fast_collate_is_one_stack():
    collate = pytest.importorskip("timm.data.loader").fast_collate
    outcome = captured(lambda: collate(samples(F.pil_to_tensor))).check()
    assert (outcome.causes, outcome.calls, len(outcome.images)) == ([], 0, 1)


@pytest.mark.parametrize("mode", ["const", "rand", "pixel", "v1", "v2"])
def test_erased_images_stay_one_stack(mode, backend):
    if mode in ("v1", "v2"):
        erase = (
            v1.RandomErasing(0.8, value=0.5)
            if mode == "v1"
            else v2.RandomErasing(0.8, value="random")
        )
    else:
        kind = pytest.importorskip("timm.data.random_erasing").RandomErasing
        erase = kind(0.8, mode=mode, max_count=3, device="cpu")
    outcome = captured(lambda: torch.stack([erase(x) for x, _ in samples()]), backend).check()
    assert (outcome.causes, len(outcome.images)) == ([], 1)
    assert outcome.calls == (mode in ("pixel", "v2"))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViT", {"size": {"height": 16, "width": 16}}),
        ("CLIP", {"size": {"shortest_edge": 18}, "crop_size": 16}),
        ("CLIP", {"size": {"shortest_edge": 18}, "crop_size": 16, "disable_grouping": False}),
        ("Detr", {"size": {"shortest_edge": 18, "longest_edge": 40}}),
    ],
)
def test_the_processors_of_transformers_stay_in_the_engine(name, settings):
    processor = getattr(pytest.importorskip("transformers"), f"{name}ImageProcessor")(**settings)
    files = [*FILES[:2], jpeg(5, (30, 21))]
    outcome = captured(lambda: dict(processor([*map(opened, files)], return_tensors="pt"))).check()
    assert outcome.causes == []
    assert [len(images.records) for images in outcome.images] == [3]


def test_random_factors_do_not_become_tables():
    outcome = captured(lambda: [image() * random.random() for _ in range(20)]).check()
    assert outcome.calls >= 12


def summed(x):
    x[0] += 1
    return x.sum(0)


def with_gradient(x):
    x.requires_grad_()
    (x * x).sum().backward()
    return x.grad


def through_numpy(x):
    row = x[1]
    x.numpy()[1] = 7
    return row


def pickled_for_a_process(x):
    return pickle.loads(ForkingPickler.dumps(x))


USES = {
    "numpy": through_numpy,
    "asarray": lambda x: torch.from_numpy(np.asarray(x)),
    "tolist": lambda x: torch.tensor(x.tolist()),
    "repr": lambda x: torch.tensor([*f"{x!r} {x} {tv_tensors.Image(image())!r}".encode()]),
    "pointer": lambda x: torch.tensor([x[1].data_ptr() - x.data_ptr()]),
    "dlpack": torch.from_dlpack,
    "autograd": with_gradient,
    "parameter": lambda x: torch.nn.Parameter(x).data,
    "script": lambda x: (torch.jit.script(summed)(x), x),
    "out": lambda x: (torch.mul(torch.ones(3, 24, 32), 2, out=x[:]), x),
    "reshaped in place": lambda x: (x.unsqueeze_(0), x),
    "pickle": lambda x: pickle.loads(pickle.dumps([x, tv_tensors.Image(image(1))])),
    "shared": pickled_for_a_process,
    "copies": lambda x: (copy.copy(x), copy.deepcopy(image(1)), copy.deepcopy(v2.ToImage()(x))),
    "constructors": lambda x: (
        torch.Tensor(x),
        torch.FloatTensor(image(1)),
        x.new_tensor(image(2)),
    ),
    "as an index": lambda x: torch.arange(256)[(x * 255).long()],
    "mask": lambda x: x[x > 0.5],
    "in a real one": lambda x: torch.zeros(3, 24, 32).add_(x),
    "with a mask": lambda x: x * tv_tensors.Mask(torch.ones(24, 32)),
    "unknown kernel": lambda x: v2.functional.adjust_gamma(v2.ToImage()(x), 0.5),
    "its class": lambda x: x.sqrt().as_subclass(type(v2.ToImage()(image(1)))).clone(),
    "its class again": lambda x: type(v2.ToImage()(image(1)))(x.sqrt())[0],
    "video": lambda x: tv_tensors.Video(x[None]),
}


@pytest.mark.filterwarnings("ignore:To copy construct", "ignore:`torch.jit.script`")
@pytest.mark.parametrize("name", USES)
def test_any_other_use_gets_the_real_tensor(name):
    assert captured(lambda: USES[name](image())).check().causes


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x[3],
        lambda x: x.view(5, -1),
        lambda x: x.permute(1, 2, 0).view(-1),
        lambda x: x + torch.ones(5),
        lambda x: x.byte().div_(2),
        lambda x: x.byte().fill_(300),
        lambda x: x[:1].expand(3, -1, -1).add_(1),
        lambda x: torch.stack([x, x[:2]]),
        lambda x: F.normalize(x, MEAN, (1, 0, 1)),
        lambda x: F.normalize(x.byte(), MEAN, STD),
        lambda x: F.normalize(x[:1], MEAN, STD),
        lambda x: F.adjust_hue(x, 0.7),
        lambda x: F.gaussian_blur(x, 51),
        lambda x: F.pad(x, 30, padding_mode="reflect"),
        lambda x: F.to_pil_image(x, "L"),
    ],
)
def test_mistakes_raise_torchs_errors(mistake):
    with pytest.raises((RuntimeError, ValueError, TypeError, IndexError)) as eager:
        mistake(image())
    with fetching(Fetch(False)), pytest.raises(eager.type) as deferred:
        mistake(image())
    assert str(deferred.value) == str(eager.value)


def test_dicts_that_are_keyed_by_type_find_deferred_tensors():
    steps = v2.Compose(
        [
            v2.ToImage(),
            v2.Pad(2, fill={tv_tensors.Image: 7, "others": 0}),
            v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True),
        ]
    )
    assert captured(lambda: steps(opened(FILES[0]))).check().causes == []
    with fetching(Fetch(False)):
        kind = type(image())
    assert kind is DeferredTensor and kind == torch.Tensor and kind != tv_tensors.Image
    assert not isinstance(torch.ones(1), kind)


def test_a_mask_is_computed_without_blame():
    assert (
        captured(lambda: tv_tensors.Mask(opened(FILES[0]), dtype=torch.int64)).check().causes == []
    )


def test_survivors_become_ordinary_and_still_share_memory():
    with fetching(fetch := Fetch(watches_survivors=True)):
        whole = v2.ToImage()(opened(FILES[0]))
        whole.note, row = "kept", whole[1]
    for survivor in fetch.survivors():
        survivor.make_real()
    assert type(whole) is tv_tensors.Image and type(row) is torch.Tensor
    assert vars(whole) == {"note": "kept"}
    assert whole.equal(image(0, F.pil_to_tensor))
    assert row.zero_() is row and not whole[1].any()


def test_a_worker_collates_without_pixels(monkeypatch):
    monkeypatch.setattr(torch.utils.data._utils.worker, "_worker_info", object())
    outcome = captured(lambda: default_collate(samples(v2.ToImage()))).check()
    assert (outcome.causes, outcome.calls, len(outcome.images)) == ([], 0, 1)


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad, canvases])
def test_a_dataset_may_enter_modes_and_force_what_went_back_to_pillow(mode):
    def run():
        first = image()
        with mode():
            batch = torch.stack([first, image(1)])[:, :, 2:9].contiguous().mul_(2)
            back = F.to_pil_image(image(2))
            return batch, batch.view(2, -1).sum(1), torch.from_numpy(np.array(back)), image(3)[0]

    assert len(captured(run).check().images) == 1
