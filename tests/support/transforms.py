"""Compares torchdali's transforms with torchvision's."""

import collections

import numpy as np
import PIL.Image
import torch
from scipy import stats
from torchvision import tv_tensors
from torchvision.transforms import v2

from support.images import picture
from torchdali import transforms
from torchdali._graph.eager import shared_workspace
from torchdali._runtime.workspace import CPU
from torchdali._torch.transforms import catalogue, dispatch
from torchdali._torch.transforms.spec import ImageSpec
from torchdali._torch.transforms.trace import Trace
from torchdali._torch.versions import TORCHVISION

SIZES = [(48, 64), (37, 29), (20, 75), (64, 64)]
COUNT = 2000
# Seeds are fixed, so this only decides how different two distributions must be to fail.
SIGNIFICANCE = 1e-4


def tensors(sizes=SIZES, channels=3):
    pictures = (picture(*size, seed=seed)[..., :channels] for seed, size in enumerate(sizes))
    return [torch.from_numpy(pixels.copy()).permute(2, 0, 1).contiguous() for pixels in pictures]


def key_points(points, canvas_size, **kind):
    """torchvision before 0.23 has none, so there they are a tensor that no step touches."""
    if TORCHVISION >= "0.23":
        return tv_tensors.KeyPoints(points, canvas_size=canvas_size, **kind)
    return torch.as_tensor(points, **kind)


def in_form(images, form):
    if form == "pillow":
        return [v2.functional.to_pil_image(image) for image in images]
    return [image / 255 for image in images] if form == "float" else images


def device_of(backend):
    return torch.device("cuda", 0) if backend.device == "gpu" else CPU


def both(name, *args, **kwargs):
    return [getattr(library, name)(*args, **kwargs) for library in (transforms, v2)]


def run_on(backend, transform, inputs):
    """The results, and how many samples took each path. Pillow's images go to the device too."""
    device = device_of(backend)
    counts = shared_workspace(device).paths
    counts.clear()
    return dispatch.TransformList([transform])(inputs, False, device), +counts


def values(image):
    if isinstance(image, PIL.Image.Image):
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).astype(float)
    return image.cpu().double().numpy() * (255 if image.is_floating_point() else 1)


def levels_apart(got, want):
    """The difference of each value, on a scale of 0 to 255."""
    assert len(got) == len(want)
    for a, b in zip(got, want, strict=True):
        assert isinstance(a, PIL.Image.Image) == isinstance(b, PIL.Image.Image)
        assert getattr(a, "dtype", None) == getattr(b, "dtype", None)
        assert values(a).shape == values(b).shape
    pairs = zip(got, want, strict=True)
    return np.concatenate([abs(values(a) - values(b)).ravel() for a, b in pairs])


def traced(transform, size=(60, 90), count=COUNT, **known):
    rng, spec = np.random.default_rng(0), ImageSpec(torch.Tensor, 3, torch.uint8)
    sizes = np.broadcast_to(size, (count, 2)).copy()
    trace = Trace(sizes, spec, lambda k: rng.random((count, k)), **known)
    catalogue.draw([transform], trace)
    return trace


def edits_of(*arguments, **named):
    return traced(*arguments, **named).edits


def assert_alike(ours, theirs):
    """Each column, and each product of neighbouring ones, has one distribution in both."""
    ours, theirs = (np.array(rows, float).reshape(len(rows), -1) for rows in (ours, theirs))
    assert ours.shape[1] == theirs.shape[1]
    columns = (np.hstack([x, x[:, 1:] * x[:, :-1]]).T.round(5) for x in (ours, theirs))
    for a, b in zip(*columns, strict=True):
        assert stats.ks_2samp(a, b, method="asymp").pvalue > SIGNIFICANCE


def assert_same_shares(ours, theirs):
    counts = [collections.Counter(outcomes) for outcomes in (ours, theirs)]
    assert set(counts[0]) == set(counts[1])
    table = [[count[key] for key in counts[0]] for count in counts]
    assert stats.chi2_contingency(table).pvalue > SIGNIFICANCE
