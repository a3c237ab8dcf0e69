"""Trains ResNet-50 on ImageNet, in one process or in one for each GPU.

torchrun --standalone --nproc-per-node=gpu resnet50_imagenet.py --data imagenet
"""

import argparse
import os
from pathlib import Path
from typing import Any

import sample_data
import torch
import torch.distributed as dist
import torchvision
from torch import nn

from torchdali import fn, pipeline_def
from torchdali.pipeline import DataNode
from torchdali.plugin.pytorch import DALIClassificationIterator, LastBatchPolicy

RANK, RANKS = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
ON_GPU = torch.cuda.is_available()
DEVICE = torch.device(f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if ON_GPU else "cpu")
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


@pipeline_def
def recipe(root: Path, size: int, training: bool) -> tuple[DataNode, DataNode]:
    files, labels = fn.readers.file(
        file_root=root,
        shard_id=RANK,
        num_shards=RANKS,
        shuffle_after_epoch=training,
        pad_last_batch=True,  # All ranks then take the same number of steps.
        name="files",
    )
    decoder = "mixed" if ON_GPU else "cpu"
    if training:
        images = fn.resize(fn.decoders.image_random_crop(files, device=decoder), size=size)
    else:
        images = fn.resize(fn.decoders.image(files, device=decoder), resize_shorter=size * 8 // 7)
    images = fn.crop_mirror_normalize(
        images,
        crop=(size, size),
        mirror=fn.random.coin_flip() if training else 0,
        mean=MEAN,
        std=STD,
        output_layout="HWC",
    )
    return images, labels.gpu() if ON_GPU else labels


def forward(model: nn.Module, batch: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    images = batch["data"].permute(0, 3, 1, 2)  # NHWC seen as NCHW is channels_last, with no copy.
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=ON_GPU):
        return model(images).float(), batch["label"][:, 0].long()


def train(
    model: nn.Module, loader: DALIClassificationIterator, optimizer: torch.optim.Optimizer
) -> float:
    """Runs one epoch, and returns this rank's mean loss."""
    model.train()
    losses = []
    for (batch,) in loader:
        loss = nn.functional.cross_entropy(*forward(model, batch), label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()


@torch.no_grad()
def validate(model: nn.Module, loader: DALIClassificationIterator) -> list[int]:
    """Counts the right answers and the images, over all ranks."""
    model.eval()
    counts = torch.zeros(2, dtype=torch.long, device=DEVICE)
    for (batch,) in loader:
        scores, labels = forward(model, batch)
        counts[0] += (scores.argmax(1) == labels).sum()
        counts[1] += len(labels)
    if RANKS > 1:
        dist.all_reduce(counts)
    return counts.tolist()


def save(path: Path, shared: dict[str, Any], loader: DALIClassificationIterator) -> None:
    positions = [loader.state_dict()] * RANKS
    if RANKS > 1:
        dist.all_gather_object(positions, positions[RANK])
    if RANK == 0:
        state = {name: part.state_dict() for name, part in shared.items()}
        torch.save(state | {"loaders": positions}, f"{path}.new")
        os.replace(f"{path}.new", path)  # A crash while saving leaves the last checkpoint whole.


def load(path: Path, shared: dict[str, Any], loader: DALIClassificationIterator) -> None:
    state = torch.load(path, map_location="cpu")
    loader.load_state_dict(state["loaders"])  # The number of ranks may have changed.
    for name, part in shared.items():
        part.load_state_dict(state[name])


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="has train/ and val/, with a folder per class")
    parser.add_argument("--model", default="resnet50", help="one of torchvision's classifiers")
    parser.add_argument("--epochs", type=int, default=90)
    parser.add_argument("--batch-size", type=int, default=256, help="for each rank")
    parser.add_argument("--size", type=int, default=224, help="of the crops")
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
    parser.add_argument("--resume", action="store_true", help="carry on from the checkpoint")
    if parser.parse_args().data is None:
        parser.set_defaults(data=sample_data.image_folders(), epochs=3, batch_size=16, size=32)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if ON_GPU:
        torch.cuda.set_device(DEVICE)  # Pipelines run on torch's current device.
        torch.backends.cudnn.benchmark = True
    if RANKS > 1:
        dist.init_process_group("nccl" if ON_GPU else "gloo")

    threads = max(1, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    settings = {"size": options.size, "batch_size": options.batch_size, "num_threads": threads}
    # Training replaces bad files. Validation must not, or it would count some images twice.
    train_pipe = recipe(
        options.data / "train", training=True, seed=RANK, on_error="skip", **settings
    )
    train_loader = DALIClassificationIterator(
        train_pipe, reader_name="files", last_batch_policy=LastBatchPolicy.DROP, auto_reset=True
    )
    if len(train_loader) == 0:
        raise SystemExit(f"{options.data / 'train'} has too few images; lower --batch-size")
    val_loader = DALIClassificationIterator(
        recipe(options.data / "val", training=False, **settings),
        reader_name="files",
        last_batch_policy=LastBatchPolicy.PARTIAL,  # Drops the padding: each image counts once.
        auto_reset=True,
    )

    torch.manual_seed(0)
    classes = len(train_pipe.class_to_idx("files"))
    network = torchvision.models.get_model(options.model, num_classes=classes)
    network.to(DEVICE, memory_format=torch.channels_last)
    model = nn.parallel.DistributedDataParallel(network) if RANKS > 1 else network
    rate = 0.1 * options.batch_size * RANKS / 256
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, step_size=30)
    shared = {"model": network, "optimizer": optimizer, "schedule": schedule}
    if options.resume:
        load(options.checkpoint, shared, train_loader)

    for epoch in range(schedule.last_epoch + 1, options.epochs + 1):
        loss = train(model, train_loader, optimizer)
        schedule.step()
        save(options.checkpoint, shared, train_loader)
        correct, seen = validate(model, val_loader)
        if RANK == 0:
            print(f"epoch {epoch}: loss {loss:.4f}, accuracy {correct / seen:.1%} of {seen} images")
    if RANKS > 1 and ON_GPU:  # Ending a Gloo group right after an all-reduce can hang torch 2.5.
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
