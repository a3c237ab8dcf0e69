"""Trains EfficientNet-B0 with AutoAugment's ImageNet policy, drawn anew for each image."""

import argparse
from pathlib import Path

import sample_data
import torch
import torchvision

from torchdali import fn, pipeline_def, types
from torchdali.auto_aug import auto_augment
from torchdali.pipeline import DataNode
from torchdali.plugin.pytorch import DALIClassificationIterator

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


@pipeline_def(seed=0)
def recipe(root: Path, size: int) -> tuple[DataNode, DataNode]:
    files, labels = fn.readers.file(
        file_root=root, random_shuffle=True, pad_last_batch=True, name="files"
    )
    images = fn.decoders.image_random_crop(files, device="mixed" if ON_GPU else "cpu")
    images = fn.resize(images, size=size, interp_type=types.INTERP_CUBIC)
    images = fn.flip(images, horizontal=fn.random.coin_flip())
    images = auto_augment.auto_augment(images, "image_net", shape=(size, size))
    images = fn.crop_mirror_normalize(
        images, mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]
    )
    return images, labels.gpu() if ON_GPU else labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with one subfolder per class")
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=224 if ON_GPU else 48, help="of the crops")
    options = parser.parse_args()

    root = options.data or sample_data.image_folders(val=0) / "train"
    pipe = recipe(root, options.size, batch_size=options.batch_size)
    loader = DALIClassificationIterator(pipe, reader_name="files", auto_reset=True)
    torch.manual_seed(0)
    model = torchvision.models.efficientnet_b0(num_classes=len(pipe.class_to_idx("files")))
    # torchvision's initial weights are far too large for a head with few classes.
    torch.nn.init.zeros_(model.classifier[-1].weight)
    model.to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)

    for epoch in range(1, options.epochs + 1):
        losses = []
        for (batch,) in loader:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=ON_GPU):
                scores, labels = model(batch["data"]), batch["label"][:, 0].long()
                loss = torch.nn.functional.cross_entropy(scores, labels, label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.detach())
        print(f"epoch {epoch}: loss {torch.stack(losses).mean():.3f}")


if __name__ == "__main__":
    main()
