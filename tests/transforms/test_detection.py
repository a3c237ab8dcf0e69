"""The transforms of detection recipes, against torchvision's."""

import numpy as np
import PIL.Image
import pytest
import torch
from support.datasets import assert_same_batches
from support.transforms import (
    assert_alike,
    assert_same_shares,
    both,
    device_of,
    edits_of,
    in_form,
    key_points,
    levels_apart,
    run_on,
    tensors,
    traced,
)
from torch.utils._pytree import tree_leaves, tree_map_only
from torchvision import tv_tensors
from torchvision.transforms import v2

from torchdali import DataLoader, EncodedImage, fn, transforms
from torchdali._torch.transforms import catalogue
from torchdali._torch.transforms.drawers import iou_crop
from torchdali._torch.versions import MAKE_PARAMS, TORCHVISION

ROWS = [[5.0, 4, 40, 30], [50, 20, 88, 58], [30, 25, 36, 31]]


def boxes_of(rows, size=(60, 90), format="XYXY", dtype=torch.float32):
    corners = torch.tensor(rows, dtype=torch.float64).view(-1, 4)
    values = v2.functional.convert_bounding_box_format(corners, "XYXY", format).to(dtype)
    return tv_tensors.BoundingBoxes(values, format=format, canvas_size=size)


def target_for(size, rng, count, **kind):
    """Some boxes are empty, thin or partly off the canvas."""
    corners = np.sort(rng.uniform(-0.1, 1.1, (count, 2, 2)), 1) * size[::-1]
    corners[::3, 1] = corners[::3, 0] + rng.uniform(0, 4, corners[::3, 0].shape)
    return {
        "boxes": boxes_of(corners.tolist(), size, **kind),
        "labels": torch.arange(count),
        "crowd": torch.arange(count) % 2,
        "masks": tv_tensors.Mask(rng.integers(0, 2, (count, *size), "u1")),
        # torchvision before 0.25 cannot sanitise beside a mask of one plane.
        "classes": tv_tensors.Mask(rng.integers(0, 9, size, "u1")) if TORCHVISION >= "0.25" else 0,
        "points": key_points(rng.uniform(-9, 70, (count, 2, 2)), canvas_size=size),
        "name": "kept",
    }


def samples_on(backend, seed, form="uint8", **kind):
    rng, images = np.random.default_rng(seed), tensors() * 4
    targets = [target_for(tuple(x.shape[1:]), rng, at % 7, **kind) for at, x in enumerate(images)]
    samples = [*zip(in_form(images, form), targets, strict=True)]
    return tree_map_only(torch.Tensor, lambda x: x.to(device_of(backend)), samples)


def assert_same_targets(got, want):
    for ours, theirs in zip(tree_leaves(got), tree_leaves(want), strict=True):
        assert type(ours) is type(theirs)
        if isinstance(theirs, torch.Tensor):
            assert vars(ours) == vars(theirs)
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def assert_fused(backend, taken, count):
    assert taken["annotation.batched"]
    assert taken[backend.sample_path] >= count
    assert not taken["transform.torchvision"]


@pytest.mark.parametrize("format", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_steps_for_annotations_equal_torchvisions(backend, format, dtype):
    def steps(t):
        every = t.SanitizeBoundingBoxes(2, 9, lambda s: (s[1]["labels"], s[1]["crowd"]))
        first = [t.Pad((3, -4)), t.ClampBoundingBoxes(), every]
        then = [t.Resize(13), t.ConvertBoundingBoxFormat("xywh"), t.SanitizeBoundingBoxes(3)]
        last = [t.CenterCrop(9), t.ClampBoundingBoxes()]
        if TORCHVISION >= "0.23":
            first.insert(1, t.ClampKeyPoints())
            last = [t.SetClampingMode(None), t.CenterCrop(9), t.ClampBoundingBoxes("hard")]
        return t.Compose([*first, *then, *last])

    samples = samples_on(backend, 0, format=format, dtype=dtype)
    got, taken = run_on(backend, steps(transforms), samples)
    want = [*map(steps(v2), samples)]
    assert_same_targets([target for _, target in got], [target for _, target in want])
    assert 0 < sum(len(t["labels"]) for _, t in got) < sum(len(t["labels"]) for _, t in samples)
    assert_fused(backend, taken, len(samples))
    assert_same_targets(steps(transforms)(*samples[5])[1], want[5][1])


@pytest.mark.parametrize(
    "getter", [None, lambda s: s[1]["crowd"], lambda s: [s[1]["points"], s[1]["masks"]]]
)
def test_sanitising_drops_what_the_getter_names(backend, getter):
    ours, theirs = (
        t.Compose([t.Pad(1), t.SanitizeBoundingBoxes(labels_getter=getter), t.Pad(2)])
        for t in (transforms, v2)
    )
    samples = samples_on(backend, 1)
    assert_same_targets(run_on(backend, ours, samples)[0], [*map(theirs, samples)])


def test_sanitising_takes_boxes_of_any_kind_in_one_batch():
    turned = [[20.0, 20, 9, 5, 30], [20, 20, 0.5, 5, 10], [85, 3, 20, 20, 45]]
    rows = [*ROWS, [1, 1, 1, 9], [80, 50, 91, 55]]
    kinds = [boxes_of(rows), boxes_of(rows, format="XYWH", dtype=torch.int32), boxes_of([])]
    if TORCHVISION >= "0.23":
        kinds.append(tv_tensors.BoundingBoxes(turned, format="XYWHR", canvas_size=(60, 90)))
    samples = [(torch.zeros(3, 60, 90), {"b": b, "labels": torch.arange(len(b))}) for b in kinds]
    ours, theirs = both("SanitizeBoundingBoxes")
    assert_same_targets(ours(samples), [*map(theirs, samples)])


def test_sanitising_makes_stacks_ragged_and_keeps_maps_of_classes():
    images, masks = torch.zeros(2, 3, 2, 9), tv_tensors.Mask(torch.ones(2, 2, 2, 9))
    boxes = [boxes_of([[0, 0, 2, 2], [3, 0, 3 + width, 2]], (2, 9)) for width in (0, 4)]
    given = {"boxes": boxes, "labels": torch.tensor([[1, 2], [3, 4]]), "masks": masks}
    classes = tv_tensors.Mask(masks[:, 0])  # It has as many rows as there are boxes.
    _, got = transforms.SanitizeBoundingBoxes()(images, given | {"classes": classes})
    assert [labels.tolist() for labels in got["labels"]] == [[1], [3, 4]]
    assert [*map(len, got["boxes"])] == [*map(len, got["masks"])] == [1, 2]
    assert torch.equal(got["classes"], classes)


def test_sanitising_only_some_samples():
    sample = torch.zeros(3, 60, 90), {"b": boxes_of([*ROWS, [0] * 4]), "labels": torch.arange(4)}
    torch.manual_seed(0)
    got = transforms.RandomApply([transforms.SanitizeBoundingBoxes()])([sample] * 30)
    assert {(len(t["b"]), len(t["labels"])) for _, t in got} == {(3, 3), (4, 4)}


@pytest.mark.parametrize(
    "name, target, message",
    [
        ("SanitizeBoundingBoxes", {"labels": torch.arange(3)}, "No bounding boxes"),
        ("SanitizeBoundingBoxes", {"b": boxes_of(ROWS)}, "where the labels are"),
        ("SanitizeBoundingBoxes", {"b": boxes_of(ROWS), "labels": [1, 2, 3]}, "must be tensors"),
        ("SanitizeBoundingBoxes", {"b": boxes_of(ROWS), "labels": torch.arange(2)}, "3 boxes"),
        ("RandomIoUCrop", {}, "bounding boxes"),
    ],
)
def test_samples_that_torchvision_refuses_are_refused(name, target, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(transforms, name)()([(torch.zeros(3, 60, 90), target)] * 2)


def test_a_crop_that_cannot_be_found_is_an_error(monkeypatch):
    monkeypatch.setattr(iou_crop, "_MOST_ROUNDS", 20)
    with pytest.raises(ValueError, match="no window for an image with 0 boxes"):
        transforms.RandomIoUCrop(sampler_options=[0.5])(torch.zeros(3, 60, 90), boxes_of([]))


def test_a_pipeline_refuses_steps_for_boxes():
    with pytest.raises(TypeError, match="ClampBoundingBoxes needs tv_tensors"):
        transforms.RandomApply([v2.ClampBoundingBoxes()])(fn.external_source())


@pytest.mark.parametrize(
    "arguments",
    [{}, {"min_scale": 0.1, "max_aspect_ratio": 1.2, "sampler_options": [0.2, 0.6], "trials": 3}],
)
def test_iou_crops_have_torchvisions_distribution(arguments):
    ours, theirs = both("RandomIoUCrop", **arguments)
    boxes = boxes_of(ROWS, format="CXCYWH")
    crop, zero = edits_of(ours, boxes=[boxes] * 600, count=600)
    torch.manual_seed(0)
    draws = [getattr(theirs, MAKE_PARAMS)([boxes]) for _ in range(300)]
    want = [[d["top"], d["left"], d["height"], d["width"]] for d in draws if d]
    assert_alike(np.hstack([crop.start, crop.size])[crop.active], want)
    assert_same_shares(
        [int(kept.sum()) * crops for kept, crops in zip(zero.kept, zero.active, strict=True)],
        [int(d["is_within_crop_area"].sum()) if d else 0 for d in draws],
    )


def test_an_iou_crop_does_not_depend_on_the_rest_of_its_batch():
    steps = v2.Compose([v2.RandomIoUCrop(), v2.RandomCrop(5)])
    first, second = (
        traced(steps, boxes=[boxes_of(ROWS), *[boxes_of(others)] * 7], count=8).edits
        for others in (ROWS, [[1, 1, 2, 2]])
    )
    assert first[0].size[0].tolist() == second[0].size[0].tolist()
    assert first[-1].start[0].tolist() == second[-1].start[0].tolist()


def ssd(t):
    fill = {tv_tensors.Mask: 0, "others": (123, 117, 104)}
    crop = [t.RandomZoomOut(fill), t.RandomHorizontalFlip(1), t.RandomIoUCrop()]
    return [*crop, t.SanitizeBoundingBoxes(), t.Resize((30, 30)), t.ToImage()]


@pytest.mark.parametrize("form", ["pillow", "uint8"])
@pytest.mark.usefixtures("resizes_bytes")
def test_ssds_steps_equal_torchvisions_for_the_same_windows(backend, monkeypatch, form):
    traces, draw = [], catalogue.draw
    monkeypatch.setattr(catalogue, "draw", lambda *a: (traces.append(a[1]), draw(*a)))
    samples = samples_on(backend, 2, form)
    torch.manual_seed(0)
    got, taken = run_on(backend, transforms.Compose(ssd(transforms)), samples)
    assert_fused(backend, taken, len(samples))
    pad, _, crop, *_ = traces[0].edits
    assert 0 < crop.active.sum() < len(samples)
    zoom, flip, iou, *rest = ssd(v2)
    for at, (image, target) in enumerate(samples):
        padding = [*pad.before[at, ::-1].tolist(), *pad.after[at, ::-1].tolist()]
        zoom.p = int(pad.active[at])
        setattr(zoom, MAKE_PARAMS, lambda _, p=padding: {"padding": p})
        image, target = flip(*zoom(image, target))
        (top, left), (height, width) = crop.start[at].tolist(), crop.size[at].tolist()
        x, y = ((target["boxes"][:, :2] + target["boxes"][:, 2:]) / 2).T
        within = (x > left) & (x < left + width) & (y > top) & (y < top + height)
        assert within.any() or not crop.active[at]
        window = {"top": top, "left": left, "height": height, "width": width}
        drawn = window | {"is_within_crop_area": within} if crop.active[at] else {}
        setattr(iou, MAKE_PARAMS, lambda _, drawn=drawn: drawn)
        image, target = iou(image, target)
        image, target = v2.Compose(rest)(
            tree_map_only(torch.Tensor, torch.Tensor.cpu, image), target
        )
        assert_same_targets(got[at][1], target)
        assert levels_apart([got[at][0]], [image]).max() == 0


@pytest.mark.parametrize("library", [transforms, v2])
@pytest.mark.parametrize("collate", [None, lambda samples: tuple(zip(*samples, strict=True))])
def test_a_loader_keeps_boxes_on_their_objects(device, tmp_path, library, collate):
    pixels, rows = np.zeros((60, 90, 3), np.uint8), [[6, 6, 36, 30], [50, 30, 86, 56]]
    for channel, (left, top, right, bottom) in enumerate(rows):
        pixels[top:bottom, left:right, channel] = 255
    PIL.Image.fromarray(pixels).save(path := tmp_path / "objects.png")
    samples = [(EncodedImage(path), {"boxes": boxes_of(rows), "labels": torch.arange(2)})] * 24
    crop = [library.RandomZoomOut(side_range=(1, 2)), library.RandomIoUCrop()]
    last = [
        library.SanitizeBoundingBoxes(),
        library.RandomShortestSize([70, 90]),
        library.ToImage(),
    ]
    torch.manual_seed(0)
    settings = {"collate_fn": collate, "device": "cuda" if device == "gpu" else "cpu"}
    steps = library.Compose([*crop, *last])
    ((images, targets),) = DataLoader(samples, 24, transform=steps, **settings)
    columns = {key: [t[key] for t in targets] if collate else targets[key] for key in samples[0][1]}
    assert {*map(len, columns["labels"])} == {1, 2}
    for image, boxes, labels in zip(images, *columns.values(), strict=True):
        for box, label in zip(boxes.cpu(), labels, strict=True):
            y, x = (image[label] > 127).nonzero().cpu().T
            found = torch.stack([x.min(), y.min(), x.max() + 1, y.max() + 1])
            assert (found - box).abs().max() <= 1  # Edges fall on whole pixels.
    assert_same_batches([samples[0][1]["boxes"]], [boxes_of(rows)])
