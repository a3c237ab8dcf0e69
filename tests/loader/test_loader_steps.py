"""Each step of a loader's transform gets what it was written for."""

import copy
import pickle

import numpy as np
import PIL.Image
import PIL.ImageDraw
import PIL.ImageOps
import pytest
import torch
from support.datasets import assert_same_batches, evaluation, in_memory, labels_of, paths, where
from torch import nn
from torch.utils import data
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

import torchdali
from torchdali import DataLoader, EncodedImage, transforms


def to_bgr(image):
    return image.flip(0)


class ToBGR(nn.Module):
    def forward(self, image):
        return image.flip(0)


class Mirrored(v2.Transform):
    def forward(self, image):
        return image.flip(2)


def plain(batches):
    return [[x.as_subclass(torch.Tensor) for x in batch] for batch in batches]


@pytest.mark.parametrize(
    "step",
    [
        v1.Lambda(to_bgr),
        v2.Lambda(to_bgr),
        v1.Compose([to_bgr]),
        v2.Compose([Mirrored()]),
        v2.Compose([ToBGR(), v2.CenterCrop(5)]),
        transforms.Compose([transforms.CenterCrop(5), lambda image: image - image.max()]),
        nn.Sequential(v1.CenterCrop(5), ToBGR()),
        v1.RandomApply([to_bgr], 1),
        v2.RandomApply([to_bgr], 1),
        transforms.RandomChoice([to_bgr]),
        v1.Compose([v1.TenCrop(5), v1.Lambda(torch.stack)]),
        v2.Compose([v2.FiveCrop(5), torch.cat]),
        v1.Compose([v1.ToPILImage(), v1.CenterCrop(5), v1.PILToTensor()]),
        v1.Compose([lambda image: image.cpu().numpy()[0].copy()]),
        v1.Resize(40, v1.InterpolationMode.BICUBIC),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_for_one_image_gets_one_image(device, step):
    dataset = in_memory(datasets.CIFAR10, 3, v1.PILToTensor())
    want = plain(data.DataLoader([(step(x.to(where(device))), y) for x, y in dataset], 3))
    for samples in (dataset, list(dataset)):
        assert_same_batches(DataLoader(samples, 3, transform=step, device=where(device)), want)


def test_a_function_or_network_by_itself_gets_the_batch():
    shapes = []

    def note(images):
        shapes.append(images.shape)
        return images

    dataset = in_memory(datasets.CIFAR10, 4, v1.ToTensor())
    listed = v2.Compose([v2.RandomHorizontalFlip(), transforms.Batchwise(note)])
    for transform in (note, listed, v2.RandomApply([listed], 1)):
        list(DataLoader(dataset, 4, transform=transform))
    assert shapes == [(4, 3, 32, 32)] * 3
    network = nn.Sequential(nn.AvgPool2d(16), nn.Flatten())
    assert next(iter(DataLoader(dataset, 4, transform=network)))[0].shape == (4, 12)


def test_a_transform_with_its_own_forward_may_mix_unless_it_extends_one_for_samples():
    class Reversed(v2.Transform):
        def forward(self, batch):
            return [part.flip(0) for part in batch]

    class Crop(v2.RandomCrop):
        def forward(self, *inputs):
            return super().forward(*inputs)

    samples = [(torch.arange(400.0).view(1, 20, 20), label) for label in range(8)]
    torch.manual_seed(0)
    ((images, labels),) = DataLoader(samples, 8, transform=v2.Compose([Crop(2), Reversed()]))
    assert labels.tolist() == [*range(8)][::-1]
    assert len(images.unique(dim=0)) == 8


def test_images_without_an_axis_of_channels_are_still_apart():
    images = torch.arange(6.0).view(2, 3).expand(32, -1, -1)
    steps = [v1.Lambda(to_bgr), v2.RandomHorizontalFlip(), v2.Normalize([1], [1])]
    torch.manual_seed(0)
    (got,) = DataLoader(list(images), 32, transform=v2.Compose(steps), device="cpu")
    assert got.unique(dim=0).tolist() == [[[2, 3, 4], [-1, 0, 1]], [[4, 3, 2], [1, 0, -1]]]


def test_a_step_for_one_vector_gets_one_vector():
    rows = data.TensorDataset(torch.tensor([[1.0, 3], [2, 2]]), torch.arange(2))
    ((got, _),) = DataLoader(rows, 2, transform=v1.Lambda(lambda row: row / row.sum()))
    assert got.tolist() == [[0.25, 0.75], [0.5, 0.5]]


def files(root):
    return sorted(root.glob("*/*"))[:4]


def opened(path):
    return PIL.Image.open(path).convert("RGB")


@pytest.mark.parametrize("collate", [None, lambda samples: data.default_collate(samples)])
def test_a_step_before_the_conversion_gets_pillows_image(photo_folder, collate):
    steps = v1.Compose([v1.Resize((8, 8)), lambda image: image.rotate(90), v1.ToTensor()])
    samples = [*map(EncodedImage, files(photo_folder))]
    want = torch.stack([steps(opened(path)) for path in files(photo_folder)])
    assert_same_batches(DataLoader(samples, 4, transform=steps, collate_fn=collate), [want])


@pytest.mark.parametrize("image", [EncodedImage, opened])
@pytest.mark.parametrize("collate", [None, lambda samples: tuple(zip(*samples, strict=True))])
@pytest.mark.parametrize("getter", ["default", lambda sample: sample[1]["labels"]])
def test_boxes_are_sanitised_with_their_labels(photo_folder, image, collate, getter):
    def sample(path, width):
        rows, size = [[1, 1, 20, 20], [5, 5, 5 + width, 9]], opened(path).size[::-1]
        boxes = tv_tensors.BoundingBoxes(rows, format="XYXY", canvas_size=size)
        return image(path), {"boxes": boxes, "labels": torch.tensor([1, 2])}

    samples = [*map(sample, files(photo_folder), (0, 4))]
    steps = [
        v2.ToImage(),
        v2.RandomHorizontalFlip(),
        v2.SanitizeBoundingBoxes(labels_getter=getter),
    ]
    ((_, targets),) = DataLoader(samples, 2, transform=v2.Compose(steps), collate_fn=collate)
    for key in ("boxes", "labels"):
        column = [target[key] for target in targets] if collate else targets[key]
        assert [*map(len, column)] == [1, 2]
    assert [labels.tolist() for labels in column] == [[1], [1, 2]]


class Files(data.Dataset):
    def __init__(self, root, sample):
        self.paths, self.sample = files(root), sample

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.sample(self.paths[index])


@pytest.mark.parametrize(
    "steps",
    [
        evaluation(),
        v2.Resize((8, 8)),
        v1.Compose([v1.CenterCrop(8), v1.Pad(1), v1.Grayscale()]),
        v2.Compose([v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(0)]),
        lambda image: np.array(image)[:4, :4].copy(),
    ],
)
def test_a_datasets_own_transform_sees_pillows_image(photo_folder, steps):
    def eagerly(path):
        result = steps(opened(path))
        return v2.PILToTensor()(result)

    torch.manual_seed(0)
    got = list(DataLoader(Files(photo_folder, lambda path: steps(EncodedImage(path)))))
    torch.manual_seed(0)
    assert_same_batches(got, data.DataLoader(Files(photo_folder, eagerly)))


def test_an_encoded_image_stays_encoded_until_it_is_changed(photo_folder):
    path = files(photo_folder)[0]
    image, want = EncodedImage(path.read_bytes()), opened(path)
    assert (image.size, image.mode, image.getpixel((3, 3))) == (
        want.size,
        "RGB",
        want.getpixel((3, 3)),
    )
    copies = copy.copy(image), pickle.loads(pickle.dumps(image))
    assert {type(image), *map(type, copies)} == {EncodedImage}
    for each in (image, want):
        PIL.ImageDraw.Draw(each).rectangle((0, 0, 9, 9), "red")
        each.thumbnail((40, 40))
    assert pickle.loads(pickle.dumps(image)).tobytes() == want.tobytes()
    assert copies[0].tobytes() == opened(path).tobytes()


def test_reading_the_size_leaves_decoding_to_the_loader(photo_folder):
    loader = DataLoader(
        Files(photo_folder, lambda path: (x := EncodedImage(path), x.width)), device="cpu"
    )
    assert [(x.shape[-1], int(width)) for x, width in loader][:2] == [(190, 190), (181, 181)]
    assert paths(loader)["decode.host"] == 4


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixing_in_a_loader_is_torchvisions(name):
    def epoch(library):
        torch.manual_seed(0)
        mix = getattr(library, name)(num_classes=8)
        return list(DataLoader(in_memory(datasets.CIFAR10, 8, evaluation()), 4, transform=mix))

    assert_same_batches(epoch(transforms), epoch(v2))


@pytest.mark.parametrize("bad", [{1}, {1, 2, 3}, {4, 5, 6, 7}])
def test_errors_of_a_fused_target_transform_are_skipped_like_any_other(bad):
    dataset = in_memory(datasets.CIFAR10, 12, evaluation(), lambda y: y // (y not in bad))
    fused = DataLoader(dataset, 4, on_error="skip", device="cpu")
    other = DataLoader(Wrapped(dataset), 4, on_error="skip")
    assert_same_batches(batches := list(fused), other)
    assert not bad & set(labels_of(batches))
    assert fused.skipped == other.skipped
    assert len(fused.skipped) == len(bad)
    assert paths(fused)["sample.native"]
    with pytest.raises(ZeroDivisionError, match=f"index {min(bad)}"):
        list(DataLoader(dataset, 4))


class Wrapped(data.Subset):
    def __init__(self, dataset):
        super().__init__(dataset, range(len(dataset)))

    def __getitems__(self, indices):
        return [self[index] for index in indices]


def test_max_pixels_is_kept_or_refused(photo_folder):
    dataset = datasets.ImageFolder(photo_folder, v1.Compose([evaluation(), to_bgr]))
    with pytest.raises(ValueError, match=r"181 x 83 pixels.*`max_pixels` is 14000.*01\.jpg"):
        list(DataLoader(dataset, max_pixels=14000))
    with pytest.raises(torchdali.ArgumentError, match="`max_pixels` cannot limit"):
        list(DataLoader(Files(photo_folder, lambda path: np.array(opened(path))), max_pixels=14000))


def test_torchs_warnings_are_kept():
    class Short(data.IterableDataset):
        def __len__(self):
            return 1

        def __iter__(self):
            return iter(range(2))

    loader = DataLoader(Short())
    assert len(loader) == 1
    with pytest.warns(UserWarning, match="Length of IterableDataset"):
        list(loader)
    if torch.__version__ < "2.9":  # `pin_memory_device` is not deprecated yet.
        return
    loader = DataLoader(
        in_memory(datasets.MNIST, 1, v1.ToTensor()), pin_memory=True, pin_memory_device="cuda"
    )
    with pytest.warns(UserWarning, match="pin_memory"):
        list(loader)


@pytest.mark.parametrize("workers", [0, 1])
def test_looking_at_an_encoded_image_leaves_other_datasets_alone(photo_folder, workers):
    image = EncodedImage(files(photo_folder)[0])
    np.array(image)
    for batch in DataLoader(Files(photo_folder, opened), 4, num_workers=workers, collate_fn=list):
        assert {type(sample) for sample in batch} == {PIL.Image.Image}
        np.array(image)


def turned_files(folder, suffix):
    (exif := PIL.Image.Exif())[274] = 6
    for number in range(4):
        picture = PIL.Image.effect_noise((30, 20), 60).convert("RGB")
        picture.save(folder / f"{number}.{suffix}", exif=exif)
    return sorted(folder.iterdir())


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("make", [EncodedImage, lambda path: PIL.Image.open(path).convert("RGB")])
@pytest.mark.parametrize("collate", [None, lambda samples: data.default_collate(samples)])
@pytest.mark.parametrize(
    "steps",
    [
        [PIL.ImageOps.exif_transpose, v2.PILToTensor()],
        [v2.Resize(10), PIL.ImageOps.exif_transpose, v2.PILToTensor()],
        [np.array, v2.ToImage()],
    ],
)
def test_a_step_gets_metadata_and_may_give_arrays(device, tmp_path, suffix, make, collate, steps):
    if collate and make is not EncodedImage:
        collate = None  # It would get Pillow's images.
    files, transform = turned_files(tmp_path, suffix), v1.Compose(steps)
    want = torch.stack([transform(PIL.Image.open(file).convert("RGB")) for file in files])
    samples = [(make(file), number) for number, file in enumerate(files)]
    loader = DataLoader(samples, 4, collate_fn=collate, transform=transform, device=where(device))
    ((images, labels),) = loader
    assert torch.equal(images.cpu(), want) and labels.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("in_place", [False, True])
def test_an_encoded_image_has_its_files_metadata(tmp_path, suffix, in_place):
    file = turned_files(tmp_path, suffix)[0]
    want, image = PIL.ImageOps.exif_transpose(PIL.Image.open(file)), EncodedImage(file)
    got = PIL.ImageOps.exif_transpose(image, in_place=in_place) or image
    assert (got.size, got.tobytes(), got.getexif()) == (want.size, want.tobytes(), want.getexif())
