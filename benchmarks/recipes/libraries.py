"""Datasets and transforms from timm, Albumentations, lightly, open_clip and webdataset."""

from collections.abc import Callable
from typing import Any

from PIL import Image
from torch.utils.data import default_collate
from torchvision import transforms

from recipes.data import CLASSES, Data
from recipes.hand_written import Arrays, Table
from recipes.program import Program, to_normalized_tensor


def timm_training(data: Data, is_random: bool) -> Program:
    """With DeiT's settings."""
    from timm.data import ImageDataset, create_transform

    transform = create_transform(
        224,
        is_training=True,
        no_aug=not is_random,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )
    return Program(ImageDataset(data.folder, transform=transform))


def timm_evaluation(data: Data, is_random: bool) -> Program:
    from timm.data import ImageDataset, create_transform

    transform = create_transform(224, interpolation="bicubic", crop_pct=0.95)
    return Program(ImageDataset(data.folder, transform=transform))


def timm_mixup(data: Data, is_random: bool) -> Program:
    from timm.data import Mixup

    mix = Mixup(mixup_alpha=0.8, cutmix_alpha=1.0, prob=float(is_random), num_classes=CLASSES)
    dataset = timm_training(data, is_random).dataset
    return Program(dataset, lambda samples: mix(*default_collate(samples)))


def albumentations(data: Data, is_random: bool) -> Program:
    import albumentations as album
    import cv2
    from albumentations.pytorch import ToTensorV2

    cv2.setNumThreads(0)  # Its threads would compete with the workers.
    steps = [album.SmallestMaxSize(256), album.CenterCrop(224, 224)]
    if is_random:
        steps = [album.RandomResizedCrop((224, 224)), album.HorizontalFlip()]
        steps += [album.RandomBrightnessContrast()]
    transform = album.Compose([*steps, album.Normalize(), ToTensorV2()], seed=0)
    return Program(Arrays(data.paths, data.labels, transform))


def lightly_views(data: Data, is_random: bool) -> Program:
    """DINO's two large and six small views."""
    from lightly.data import LightlyDataset
    from lightly.transforms import DINOTransform
    from lightly.transforms.multi_view_transform import MultiViewTransform

    views = [[transforms.Resize((side, side)), *to_normalized_tensor()] for side in (224, 96)]
    fixed = MultiViewTransform([*map(transforms.Compose, views)])
    return Program(LightlyDataset(data.folder, DINOTransform() if is_random else fixed))


class Pairs(Table):
    tokenize: Callable[[list[str]], Any]

    def __getitem__(self, index: int) -> Any:
        image = self.transform(Image.open(self.frame["path"][index]))
        return image, self.tokenize([self.frame["caption"][index]])[0]


def open_clip_table(data: Data, is_random: bool) -> Program:
    import open_clip

    dataset = Pairs(data.table, open_clip.image_transform(224, is_train=is_random))
    dataset.tokenize = open_clip.tokenize
    return Program(dataset)


class BatchingItself(Program):
    def loader(self, kind: Callable[..., Any], batch_size: int, passes: int, **options: Any) -> Any:
        return kind(self.dataset.batched(batch_size), batch_size=None, **options)


def open_clip_shards(data: Data, is_random: bool) -> Program:
    import open_clip
    import webdataset

    dataset = webdataset.WebDataset(data.shards, shardshuffle=False)
    if is_random:
        dataset = dataset.shuffle(200, initial=50, seed=0)
    dataset = dataset.decode("pilrgb").rename(image="jpg;png", text="txt")
    dataset = dataset.map_dict(
        image=open_clip.image_transform(224, is_train=is_random),
        text=lambda text: open_clip.tokenize(text)[0],
    )
    return BatchingItself(dataset.to_tuple("image", "text"))
