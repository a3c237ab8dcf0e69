"""A plain torchvision training script, in which only the import of DataLoader is changed."""

import argparse
from pathlib import Path

import sample_data
import torch
from torch import nn
from torchvision import datasets, transforms

from torchdali import DataLoader  # in place of: from torch.utils.data import DataLoader


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="has train/ and val/, with a folder per class")
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    root = options.data or sample_data.image_folders()
    augment = [transforms.RandomResizedCrop(32), transforms.RandomHorizontalFlip()]
    centre = [transforms.Resize(36), transforms.CenterCrop(32)]
    normalize = [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
    train_set = datasets.ImageFolder(root / "train", transforms.Compose(augment + normalize))
    val_set = datasets.ImageFolder(root / "val", transforms.Compose(centre + normalize))
    train_loader = DataLoader(train_set, batch_size=32, shuffle=True)
    val_loader = DataLoader(val_set, batch_size=32)

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, stride=2),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(1),
        nn.Flatten(),
        nn.Linear(32, len(train_set.classes)),
    ).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

    for epoch in range(1, options.epochs + 1):
        for images, labels in train_loader:
            loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        with torch.no_grad():
            correct = sum(
                (model(images.to(device)).argmax(1) == labels.to(device)).sum().item()
                for images, labels in val_loader
            )
        print(f"epoch {epoch}: accuracy {correct / len(val_set):.1%}")


if __name__ == "__main__":
    main()
