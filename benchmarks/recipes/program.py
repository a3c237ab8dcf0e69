"""What a recipe gives, and the transforms that most recipes share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.utils.data import IterableDataset, RandomSampler
from torchvision import transforms

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass
class Program:
    """A dataset, and how its loader is made.

    Attributes:
        largest_batch: for recipes that train on small batches, because their samples are large.
    """

    dataset: Any
    collate_fn: Callable[[list[Any]], Any] | None = None
    largest_batch: int = 1024

    def loader(self, kind: Callable[..., Any], batch_size: int, passes: int, **options: Any) -> Any:
        """A loader of that class, whose epoch goes over the data that many times."""
        if not isinstance(self.dataset, IterableDataset):
            options["sampler"] = RandomSampler(self.dataset, num_samples=passes * len(self.dataset))
        return kind(self.dataset, batch_size, collate_fn=self.collate_fn, **options)


def to_normalized_tensor() -> list[Any]:
    return [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]


def imagenet_transform(is_random: bool) -> transforms.Compose:
    if is_random:
        steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    else:
        steps = [transforms.Resize(256), transforms.CenterCrop(224)]
    return transforms.Compose([*steps, *to_normalized_tensor()])
