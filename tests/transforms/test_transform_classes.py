"""``torchdali.transforms`` stands in for all of ``torchvision.transforms.v2``."""

import importlib
import inspect

import pytest
import torch
from support.datasets import assert_same_batches
from support.pipelines import build
from support.transforms import both, device_of, in_form, levels_apart, run_on, tensors
from torch.utils import data
from torch.utils._pytree import tree_leaves
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

import torchdali
from torchdali import DataLoader, fn, transforms
from torchdali._torch.transforms import catalogue, patches
from torchdali._torch.versions import TORCHVISION


def stack_on(device, count=3):
    return torch.stack(tensors([(20, 24)] * count)).to("cuda" if device == "gpu" else "cpu")


def test_every_public_name_of_v2_is_there():
    names = {name for name in dir(v2) if name[0] != "_"}
    assert set(transforms.__all__) == names | {"Batchwise"}
    for name in names:
        ours, theirs = getattr(transforms, name), getattr(v2, name)
        if inspect.isclass(theirs) and v2.Transform in theirs.__mro__[1:]:
            assert issubclass(ours, theirs)
            assert issubclass(ours, catalogue.Batched)
            assert patches.patch_of(ours) is None
        else:
            assert ours is theirs
    assert importlib.import_module("torchdali.transforms.functional") is v2.functional


@pytest.mark.parametrize(
    "name, arguments", [("AugMix", ()), ("ElasticTransform", (90, 2)), ("JPEG", ((5, 95),))]
)
def test_steps_that_torchvision_runs_draw_for_each_sample(device, name, arguments):
    ours, theirs = both(name, *arguments)
    copies = stack_on(device, 1).expand(4, -1, -1, -1)
    torch.manual_seed(0)
    got, labels = ours(copies, torch.arange(4))
    torch.manual_seed(0)
    want = torch.stack([theirs(x.cpu() if name == "JPEG" else x).to(x) for x in copies])
    assert_same_batches([got, labels], [want, torch.arange(4)])
    assert len(got.unique(dim=0)) == 4
    with pytest.raises(TypeError, match=f"cannot fuse {name}"):
        ours(fn.external_source())


@pytest.mark.parametrize(
    "name, arguments",
    [
        ("FiveCrop", (9,)),
        ("TenCrop", ((9, 12), True)),
        ("LinearTransformation", (torch.eye(1440).flip(0), torch.ones(1440))),
    ],
)
def test_steps_without_draws_take_an_image_a_stack_or_a_list(device, name, arguments):
    ours, theirs = both(name, *arguments)
    stack = stack_on(device).float()
    for given, want in [
        (stack[0], theirs(stack[0].cpu())),
        ((stack, torch.arange(3)), theirs(stack.cpu(), torch.arange(3))),
        ([*stack], [*map(theirs, stack.cpu())]),
    ]:
        got = ours(given)
        assert type(got) is type(want)
        assert_same_batches([x.cpu() for x in tree_leaves(got)], tree_leaves(want))
    with pytest.raises(TypeError, match=f"cannot fuse {name}"):
        ours(fn.external_source())


def test_crops_refuse_masks():
    stack = stack_on("cpu")
    with pytest.raises(TypeError, match="not supported by FiveCrop"):
        transforms.FiveCrop(9)(stack, tv_tensors.Mask(stack[:, 0]))


def test_a_loader_stacks_the_crops_of_each_image():
    def steps(t):
        return t.Compose([t.TenCrop(9), torch.stack, t.Lambda(lambda crops: crops.sum(0))])

    samples = [(image, 1) for image in stack_on("cpu")]
    want = data.DataLoader([(steps(v2)(image), 1) for image, _ in samples], 3)
    assert_same_batches(DataLoader(samples, 3, transform=steps(transforms), device="cpu"), want)


def test_frames_are_taken_from_each_clip():
    ours, theirs = both("UniformTemporalSubsample", 3)
    clip = stack_on("cpu", 7)
    for given in (clip, tv_tensors.Video(clip), tv_tensors.Video(torch.stack([clip, ~clip]))):
        assert_same_batches([ours(given)], [theirs(given)])


def test_functions_and_conversions_get_one_image_at_a_time(device):
    stack = stack_on(device)
    assert_same_batches([transforms.Lambda(lambda x: x.flip(0))(stack)], [stack.flip(1)])
    assert_same_batches([transforms.Identity()(stack)], [stack])
    assert levels_apart(transforms.ToPILImage()(stack), in_form(stack.cpu(), "pillow")).max() == 0


@pytest.mark.skipif(TORCHVISION < "0.24", reason="torchvision 0.24 added SanitizeKeyPoints")
def test_key_points_are_sanitised_for_each_sample():
    def sample(x):
        points = tv_tensors.KeyPoints([[[1.0, 1]], [[x, 2]]], canvas_size=(9, 9))
        return torch.zeros(3, 9, 9), {"points": points, "labels": torch.arange(2)}

    got = transforms.SanitizeKeyPoints("default")([sample(3), sample(30)])
    assert [target["labels"].tolist() for _, target in got] == [[0, 1], [0]]


def test_rgb_takes_images_of_any_mode():
    (image,) = in_form(tensors()[:1], "pillow")
    images = [image.convert(mode) for mode in ("P", "RGBA", "L", "LA", "1", "RGB")] * 2
    images += [torch.cat(tensors()[:1] * 2)] * 2
    ours, theirs = both("RGB")
    assert levels_apart(ours(images), [*map(theirs, images)]).max() == 0


@pytest.mark.parametrize("form", ["uint8", "float"])
@pytest.mark.parametrize("arguments", [(0.1, 0.3, True), (-0.2, 0.5, False)])
def test_noise_has_torchvisions_distribution(backend, form, arguments):
    if form == "uint8" and TORCHVISION < "0.24":
        pytest.skip("torchvision before 0.24 adds no noise to bytes")
    (image,) = in_form([torch.full((3, 64, 64), 200, dtype=torch.uint8)], form)
    ours, theirs = both("GaussianNoise", *arguments)
    torch.manual_seed(0)
    got, taken = run_on(backend, ours, torch.stack([image] * 8).to(device_of(backend)))
    want = theirs(torch.stack([image] * 8))
    assert not taken["transform.torchvision"]
    assert (got.dtype, len(got.unique(dim=0))) == (want.dtype, 8)
    shares = torch.linspace(0.05, 0.95, 19)
    quantiles = [x.cpu().float().quantile(shares) for x in (got, want)]
    # About five standard errors of the outermost quantiles.
    assert (quantiles[0] - quantiles[1]).abs().max() <= (0.025 if form == "float" else 6)


def test_noise_depends_on_the_seed_of_its_image_alone(device):
    noise = transforms.RandomApply([transforms.GaussianNoise()])
    stack, results = stack_on(device, 8), []
    for images in ([*stack], [*stack[:7], stack[7, :, :5]]):  # The second cannot be a stack.
        torch.manual_seed(0)
        results.append(noise(images)[:7])
    assert_same_batches(*results)
    assert 0 < sum(map(torch.equal, results[0], stack)) < 7
    image = tv_tensors.Image(stack[0])
    assert not torch.equal(*transforms.GaussianNoise()(image, image))
    with pytest.raises(ValueError, match="not implemented for PIL"):
        transforms.GaussianNoise()(in_form(stack.cpu(), "pillow"))


def settled(t, order):
    """Their ranges leave no choice."""
    sizes = [t.ScaleJitter((70, 50), (0.75, 0.75)), t.RandomZoomOut(side_range=(1, 1))]
    sizes += [t.RandomShortestSize(33, 50), t.RandomResize(27, 28), t.CenterCrop(20)]
    flips = order.RandomOrder([order.RandomHorizontalFlip(1), order.RandomVerticalFlip(1)])
    colours = [
        t.Grayscale(),
        t.RGB(),
        t.RandomChannelPermutation(),
        t.RandomPhotometricDistort(p=0),
    ]
    noise = [t.GaussianNoise(0.1, 0)] * (TORCHVISION >= "0.24")
    return t.Compose([*sizes, flips, *colours, t.ToImage(), *noise])


@pytest.mark.parametrize("libraries", [(transforms, transforms), (v2, v2), (v2, v1)])
def test_an_image_folder_is_fused(device, photo_folder, libraries):
    dataset = datasets.ImageFolder(photo_folder, settled(*libraries))
    loader = DataLoader(dataset, 4, device="cuda" if device == "gpu" else "cpu")
    assert loader.explain().startswith("One fused pipeline")
    want = data.DataLoader(datasets.ImageFolder(photo_folder, settled(v2, v2)), 4)
    assert_same_batches(loader, want)


def test_a_pipeline_runs_them(backend):
    images = [image.permute(1, 2, 0).numpy() for image in tensors()]
    steps = settled(transforms, transforms)
    pipe = build(torchdali, lambda lib, x: steps(x), images, layout="HWC", device=backend.device)
    want = torch.stack([*map(settled(v2, v2), in_form(tensors(), "pillow"))])
    assert pipe.run()[0].as_cpu().as_array().tolist() == want.tolist()


def test_a_saved_state_names_a_random_order_without_its_members(photo_folder):
    """That is what the states of earlier releases hold."""
    steps = v2.Compose([v2.RandomOrder([v2.CenterCrop(9)]), v2.ToImage()])
    state = str(DataLoader(datasets.ImageFolder(photo_folder, steps), 4).state_dict())
    assert "RandomOrder" in state
    assert "CenterCrop" not in state
