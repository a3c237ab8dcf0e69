"""Hugging Face's datasets, image processors and Trainer."""

import tempfile
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

from recipes.data import Data
from recipes.program import Program, imagenet_transform


def _transformed(data: Data, is_random: bool, copies: int = 1) -> Any:
    import datasets

    transform = imagenet_transform(is_random)

    def add_pixels(rows: dict[str, Any]) -> dict[str, Any]:
        rows["pixel_values"] = [transform(image.convert("RGB")) for image in rows["image"]]
        return rows

    dataset = datasets.concatenate_datasets([datasets.load_from_disk(data.arrow)] * copies)
    return dataset.with_transform(add_pixels)


def _collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    return {
        "pixel_values": torch.stack([row["pixel_values"] for row in rows]),
        "labels": torch.tensor([row["label"] for row in rows]),
    }


def with_transform(data: Data, is_random: bool) -> Program:
    return Program(_transformed(data, is_random), _collate)


def with_processor(data: Data, is_random: bool) -> Program:
    import datasets
    from transformers import ViTImageProcessor

    processor = ViTImageProcessor()

    def process(rows: dict[str, Any]) -> Any:
        inputs = processor([image.convert("RGB") for image in rows["image"]], return_tensors="pt")
        inputs["labels"] = rows["label"]
        return inputs

    return Program(datasets.load_from_disk(data.arrow).with_transform(process))


class InTrainer(Program):
    def loader(self, kind: Callable[..., Any], batch_size: int, passes: int, **options: Any) -> Any:
        from transformers import Trainer, TrainingArguments

        is_pinned = options["pin_memory"]
        with tempfile.TemporaryDirectory() as folder:
            arguments = TrainingArguments(
                folder,
                per_device_train_batch_size=batch_size,
                remove_unused_columns=False,
                report_to="none",
                use_cpu=not is_pinned,
                accelerator_config={"non_blocking": is_pinned},
                **{f"dataloader_{name}": value for name, value in options.items()},
            )
            trainer = Trainer(torch.nn.Linear(1, 1), arguments, self.collate_fn, self.dataset)
        # The Trainer makes the loader, so that is where its class changes.
        with mock.patch("transformers.trainer.DataLoader", kind):
            return trainer.get_train_dataloader()


def trainer(data: Data, is_random: bool) -> Program:
    import transformers.trainer  # noqa: F401  It is slow to import, and may be missing.

    return InTrainer(_transformed(data, is_random, data.passes), _collate)
