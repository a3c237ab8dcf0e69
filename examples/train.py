"""Trains a small ResNet on a folder of images, or on generated ones, with a torchdali pipeline."""

import argparse
from pathlib import Path

import sample_data
import torch
import torchvision
from tqdm import tqdm

from torchdali import fn, pipeline_def
from torchdali.pipeline import DataNode
from torchdali.plugin.pytorch import DALIClassificationIterator, LastBatchPolicy


@pipeline_def
def training_recipe(root: Path, size: int, on_gpu: bool) -> tuple[DataNode, DataNode]:
    files, labels = fn.readers.file(
        file_root=root, random_shuffle=True, pad_last_batch=True, name="files"
    )
    images = fn.decoders.image_random_crop(files, device="mixed" if on_gpu else "cpu")
    images = fn.crop_mirror_normalize(
        fn.resize(images, size=size),
        mirror=fn.random.coin_flip(),
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
    )
    return images, labels.gpu() if on_gpu else labels


def train(root: Path, options: argparse.Namespace) -> None:
    on_gpu = torch.cuda.is_available()
    size = options.size or (224 if on_gpu else 64)
    pipe = training_recipe(root, size, on_gpu, batch_size=options.batch_size, seed=0)
    loader = DALIClassificationIterator(
        pipe, reader_name="files", last_batch_policy=LastBatchPolicy.FILL, auto_reset=True
    )
    classes = len(pipe.class_to_idx("files"))
    device = "cuda" if on_gpu else "cpu"
    print(f"{pipe.epoch_size('files')} images in {classes} classes, on {device}")
    torch.manual_seed(0)
    model = torchvision.models.resnet18(num_classes=classes).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)

    for epoch in range(1, options.epochs + 1):
        correct, seen = torch.zeros((), device=device), 0
        for (batch,) in tqdm(loader, desc=f"epoch {epoch}", unit="batch"):
            labels = batch["label"][:, 0].long()
            scores = model(batch["data"])
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(scores, labels).backward()
            optimizer.step()
            correct, seen = correct + (scores.argmax(1) == labels).sum(), seen + len(labels)
        print(f"epoch {epoch}: training accuracy {correct.item() / seen:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with one subfolder per class")
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, help="of the crops: 224 on a GPU, else 64")
    options = parser.parse_args()
    if options.data is not None and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    train(options.data or sample_data.image_folders(val=0) / "train", options)


if __name__ == "__main__":
    main()
