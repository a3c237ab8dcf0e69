"""What transforms can be called with: images, batches, annotations and nodes."""

import copy
import inspect
import pickle

import numpy as np
import PIL.Image
import pytest
import torch
from support.datasets import MEAN, STD, assert_same_batches, evaluation, to_float
from support.pipelines import build, paths
from support.transforms import both, in_form, key_points, levels_apart, tensors
from torchvision import datasets, tv_tensors
from torchvision.transforms import v2

import torchdali
from torchdali import fn, transforms
from torchdali._torch.versions import TRANSFORM

CLASSES = [name for name in transforms.__all__ if hasattr(getattr(v2, name, None), "forward")]


def on(device, value):
    return value.cuda() if device == "gpu" else value


def steps(library):
    geometry = [library.Resize(30), library.Pad(2), library.RandomHorizontalFlip(1)]
    return library.Compose([*geometry, library.RandomRotation((10, 10)), library.CenterCrop(25)])


@pytest.mark.parametrize("name", CLASSES)
def test_classes_are_modules_with_torchvisions_arguments(name):
    ours, theirs = getattr(transforms, name), getattr(v2, name)
    assert issubclass(ours, torch.nn.Module)
    assert inspect.signature(ours).parameters == inspect.signature(theirs).parameters


def test_one_image_a_stack_and_a_list_agree(device):
    images = [on(device, image) for image in tensors([(40, 50)] * 3)]
    transform = pickle.loads(pickle.dumps(copy.deepcopy(steps(transforms))))
    want, stack = [transform(image) for image in images], torch.stack(images)
    assert want[0].device == stack.device
    assert_same_batches(transform(images), want)
    assert_same_batches([transform(stack)], [torch.stack(want)])
    assert_same_batches([transform(tv_tensors.Image(stack))], [tv_tensors.Image(torch.stack(want))])
    interleaved = transform(stack.contiguous(memory_format=torch.channels_last))
    assert interleaved.is_contiguous(memory_format=torch.channels_last)
    assert_same_batches(interleaved, want)
    assert transform(stack[:0]).shape == (0, 3, 25, 25)
    assert_same_batches(stack, images)


def test_results_of_different_sizes_come_as_a_list():
    turned = transforms.RandomRotation(90, expand=True)(torch.stack(tensors([(20, 30)] * 8)))
    assert isinstance(turned, list)
    assert len({image.shape for image in turned}) > 1


def test_images_that_the_kernels_do_not_take():
    image, (picture,) = tensors()[0], in_form(tensors()[:1], "pillow")
    odd = [image.double(), image.short(), torch.cat([image, image[:1]]), image[:1]]
    odd += [picture.convert(mode) for mode in ("P", "RGBA", "L", "I", "1")]
    ours, theirs = steps(transforms), steps(v2)
    for value in odd:
        assert levels_apart(ours([value, value]), [theirs(value)] * 2).max() <= 1
    assert levels_apart(ours(odd[:4]), list(map(theirs, odd[:4]))).max() <= 1
    clips = tv_tensors.Video(torch.stack([image] * 6).view(2, 3, *image.shape))
    assert_same_batches(
        [ours(clips), ours(tv_tensors.Video(clips[0]))],
        [theirs(clips), theirs(tv_tensors.Video(clips[0]))],
    )
    assert_same_batches([transforms.CenterCrop(9)(image[0])], [v2.CenterCrop(9)(image[0])])


def test_gradients_flow():
    images = torch.rand(2, 3, 40, 40, requires_grad=True)
    steps(transforms)(images).sum().backward()
    assert images.grad.abs().sum() > 0


def test_arrays_become_tensors():
    pixels = tensors()[0].permute(1, 2, 0).numpy()
    assert_same_batches([evaluation(transforms).transforms[2](pixels)], [v2.ToImage()(pixels)])
    ours, theirs = (lib.Compose([*to_float(lib), lib.CenterCrop(9)]) for lib in (transforms, v2))
    assert_same_batches(ours([pixels, pixels]), [theirs(pixels)] * 2)


def annotated(image):
    size = tuple(image.shape[-2:])
    boxes = tv_tensors.BoundingBoxes([[2.0, 3, 15, 18]], format="XYXY", canvas_size=size)
    points = key_points([[5.0, 7]], canvas_size=size)
    return {"boxes": boxes, "points": points, "mask": tv_tensors.Mask(image[0] // 64), "id": 7}


def test_annotations_get_torchvisions_results_in_any_arrangement():
    images = [tv_tensors.Image(image) for image in tensors()]
    targets = list(map(annotated, images))
    dtypes = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    ours, theirs = (
        lib.Compose([steps(lib), lib.RandomInvert(1), lib.ToDtype(dtypes)])
        for lib in (transforms, v2)
    )
    want = [theirs(*sample)[1] for sample in zip(images, targets, strict=True)]
    assert_same_batches([ours(images[0], targets[0])[1]], want[:1])
    assert_same_batches(ours(images, targets)[1], want)
    assert_same_batches(ours({"x": tuple(images), "y": tuple(targets)})["y"], want)
    assert_same_batches([y for _, y in ours(list(zip(images, targets, strict=True)))], want)
    assert ours(images, targets)[1][2]["boxes"].canvas_size == (25, 25)


GEOMETRY = [
    ("RandomResizedCrop", {"size": 50, "scale": (0.7, 1)}),
    ("RandomCrop", {"size": 56, "padding": 6}),
    ("RandomHorizontalFlip", {}),
    ("RandomVerticalFlip", {}),
    ("RandomRotation", {"degrees": 60}),
    ("RandomRotation", {"degrees": 60, "expand": True}),
    ("RandomAffine", {"degrees": 20, "translate": (0.1, 0.1), "scale": (0.8, 1.2), "shear": 10}),
    ("RandomPerspective", {"p": 0.8}),
]


@pytest.mark.parametrize("name, arguments", GEOMETRY, ids=str)
def test_masks_and_boxes_follow_each_samples_own_draw(device, name, arguments):
    images = on(device, torch.zeros(12, 3, 60, 70, dtype=torch.uint8))
    images[..., 20:36, 24:50] = 255
    box = tv_tensors.BoundingBoxes([[24.0, 20, 50, 36]], format="XYXY", canvas_size=(60, 70))
    torch.manual_seed(0)
    transform = getattr(transforms, name)(**arguments)
    results = transform(images, tv_tensors.Mask(images[:, 0] // 255), [box] * 12)
    assert len({tuple(boxes[0].tolist()) for boxes in results[2]}) > 1
    for image, mask, boxes in zip(*results, strict=True):
        for bright in (image[0] > 127, mask):
            rows, columns = bright.nonzero().cpu().T
            found = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
            # A turned rectangle loses its corners to the pixel grid.
            assert (found - boxes[0]).abs().max() <= 2


def test_annotations_that_cannot_follow_are_refused():
    stack = torch.stack(tensors([(20, 20)] * 3))
    with pytest.raises(TypeError, match="needs a list of as many BoundingBoxes"):
        transforms.RandomHorizontalFlip()(stack, annotated(stack[0])["boxes"])
    with pytest.raises(TypeError, match="RandAugment does not support masks"):
        transforms.RandAugment()(stack, tv_tensors.Mask(stack[:, 0]))


def test_the_images_of_one_sample_share_a_draw_and_labels_pass():
    image = tv_tensors.Image(tensors()[0])
    first, second = transforms.RandomResizedCrop(20)(image, image.clone())
    assert torch.equal(first, second)
    stack, labels = torch.stack(tensors([(20, 20)] * 2)), torch.eye(2)
    batch = transforms.CenterCrop(5)([stack, labels, ["a", "b"]])
    assert_same_batches(batch, [v2.CenterCrop(5)(stack), labels, ["a", "b"]])
    assert transforms.CenterCrop(1)({"label": labels, "image": stack})["label"] is labels


def test_other_steps_run_in_their_place():
    shapes = []

    def note(images):
        shapes.append(tuple(images.shape))
        return images + 1

    stack = torch.zeros(64, 3, 9, 9)
    transform = transforms.Compose([transforms.CenterCrop(5), note, transforms.Pad(1)])
    assert transform(stack)[0, 0, 1].tolist() == [0, 1, 1, 1, 1, 1, 0]
    transform([stack[0], stack[1]])
    assert shapes == [(3, 5, 5)] * 66
    torch.manual_seed(0)
    assert transforms.RandomApply([note])(stack).unique().tolist() == [0, 1]
    copies = torch.rand(3, 9, 9).expand(6, -1, -1, -1)
    assert len(transforms.Compose([v2.ElasticTransform(sigma=1)])(copies).unique(dim=0)) == 6
    sometimes = transforms.RandomApply([transforms.Grayscale()])(stack)
    assert {len(image) for image in sometimes} == {1, 3}


def test_steps_after_a_change_of_size_give_a_stack_again():
    unknown = v2.Lambda(v2.RandomZoomOut(p=1))
    transform = transforms.Compose([unknown, transforms.Resize((5, 5))])
    assert transform(torch.rand(6, 3, 9, 9)).shape == (6, 3, 5, 5)


def test_a_step_that_changes_labels_is_not_lost():
    class Relabel(v2.Transform):
        def forward(self, images, labels):
            return images, labels + 10

    batch = torch.zeros(2, 1, 3, 3), torch.arange(2)
    assert transforms.Compose([Relabel()])(*batch)[1].tolist() == [10, 11]
    with pytest.raises(TypeError, match="belongs to the whole batch"):
        transforms.RandomApply([Relabel()], p=1)(*batch)


@pytest.mark.parametrize("second", [lambda image: image.convert("L"), np.array])
@pytest.mark.parametrize("conversion", ["PILToTensor", "ToImage"])
def test_each_step_finds_the_images_that_torchvisions_would(conversion, second):
    (image,) = in_form(tensors()[:1], "pillow")
    ours, theirs = (
        t.Compose([t.CenterCrop(9), getattr(t, conversion)(), t.ToDtype(torch.float32, True)])
        for t in (transforms, v2)
    )
    got, want = (transform(image, second(image)) for transform in (ours, theirs))
    assert_same_batches(*([torch.as_tensor(x) for x in results] for results in (got, want)))


def test_a_subclass_keeps_its_own_behaviour():
    class Named(transforms.CenterCrop):
        def __init__(self):
            super().__init__(3)

    class Brighter(Named):
        def transform(self, inpt, params):
            return getattr(super(), TRANSFORM)(inpt, params) + 1

        _transform = transform

    class Twice(Named):
        def forward(self, images):
            return super().forward(images + 1) * 2

    for kind, value in [(Named, 0), (Brighter, 1), (Twice, 2)]:
        for transform in (kind(), transforms.Compose([kind()])):
            assert torch.equal(transform(torch.zeros(2, 1, 5, 5)), torch.full((2, 1, 3, 3), value))


def test_only_random_transforms_advance_torchs_generator():
    before = torch.get_rng_state()
    evaluation(transforms)(tensors())
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixing_keeps_images_and_labels_in_step(device, name):
    labels = on(device, torch.arange(8))
    images = torch.eye(8).to(labels.device)[..., None, None].expand(-1, -1, 10, 12)
    ours, theirs = both(name, num_classes=8)
    torch.manual_seed(0)
    mixed = ours({"images": images, "labels": labels.int()})
    torch.manual_seed(0)
    assert_same_batches([mixed], [theirs({"images": images, "labels": labels})])
    torch.testing.assert_close(mixed["images"].mean((2, 3)), mixed["labels"])
    partners = (torch.eye(8) + torch.eye(8).roll(1, 0)).bool()
    for result in (mixed["labels"], theirs(images, labels)[1]):
        assert not result.cpu()[~partners].any()
        torch.testing.assert_close(result.sum(1).cpu(), torch.ones(8))
    if name == "CutMix":
        pasted = mixed["images"][range(8), range(8)] == 0
        assert torch.equal(pasted, pasted.any(1, keepdim=True) & pasted.any(2, keepdim=True))


def test_transforms_fuse_inside_a_pipeline(backend, photo_folder):
    def graph(lib):
        files, _ = fn.readers.file(file_root=photo_folder)
        return evaluation(transforms)(fn.decoders.image(files, device=backend.decoder_device))

    pipe = build(torchdali, graph, batch_size=12, exec_pipelined=False)
    (images,) = pipe.run()
    want = torch.stack([image for image, _ in datasets.ImageFolder(photo_folder, evaluation())])
    assert images.layout() == "CHW"
    assert np.array_equal(images.as_cpu().as_array(), want)
    pipe._take()
    taken = paths(pipe)
    assert taken[backend.sample_path] == taken[backend.decode_path]


@pytest.mark.parametrize("fuse", [True, False])
def test_transforms_mix_with_dalis_operators(backend, fuse):
    def graph(lib, images):
        images = transforms.RandomInvert(1)(transforms.Resize((20, 30))(fn.flip(images)))
        images = fn.crop_mirror_normalize(images, crop=(10, 30), mirror=1)
        return fn.cast(transforms.Normalize(MEAN, STD)(images), dtype=lib.types.FLOAT16)

    inputs = [image.permute(1, 2, 0).numpy() for image in tensors()]
    pipe = build(torchdali, graph, inputs, layout="HWC", device=backend.device, fuse=fuse)
    want = torch.stack(transforms.Resize((20, 30))([image.flip(-1) for image in tensors()]))
    want = v2.Normalize(MEAN, STD)(255.0 - want[:, :, 5:15].flip(-1)).half()
    assert np.array_equal(pipe.run()[0].as_cpu().as_array(), want)


def test_random_transforms_and_mixing_in_a_pipeline_follow_its_seed(device):
    mix = [transforms.MixUp(num_classes=8), transforms.CutMix(num_classes=8)]
    transform = transforms.Compose([transforms.RandomCrop(9), transforms.RandomChoice(mix)])
    images = [np.full((12, 12, 3), label, np.float32) for label in range(8)]

    def first(seed):
        labels = [np.array([label], np.int32) for label in range(8)]
        pipe = build(
            torchdali, lambda lib, *x: transform(*x), images, labels, device=device, seed=seed
        )
        return [output.as_cpu().as_array() for output in pipe.run()]

    mixed, weights = first(1)
    np.testing.assert_allclose(mixed.mean((1, 2, 3)), weights @ np.arange(8), atol=1e-5)
    assert first(1)[1].tolist() == weights.tolist() != first(3)[1].tolist()
    assert len(set(weights.diagonal())) == 1
    with pytest.raises(TypeError, match="cannot fuse <lambda>"):
        transforms.Compose([lambda x: x])(fn.external_source())


def test_an_encoded_image_is_decoded_by_a_transform(photo_folder):
    path = next(photo_folder.glob("*/03.jpg"))
    want = evaluation()(PIL.Image.open(path))
    assert_same_batches([evaluation(transforms)(torchdali.EncodedImage(path))], [want])
