"""Trains a small JAX model on a folder of images, or on generated ones, on all local devices."""

import argparse
import os
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import sample_data
import torch

from torchdali import fn
from torchdali.pipeline import DataNode
from torchdali.plugin.jax import data_iterator

# JAX would otherwise take most of the GPU's memory when it starts.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
Weights = dict[str, jax.Array]


def training_recipe(root: Path, shard_id: int, num_shards: int) -> tuple[DataNode, DataNode]:
    sharding = {"shard_id": shard_id, "num_shards": num_shards, "pad_last_batch": True}
    files, labels = fn.readers.file(file_root=root, random_shuffle=True, name="files", **sharding)
    device = "mixed" if torch.cuda.is_available() else "cpu"
    images = fn.resize(fn.decoders.image_random_crop(files, device=device), size=(32, 32))
    mirror = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(images, mirror=mirror, mean=128, std=64, output_layout="HWC")
    return images, labels[0]


def loss_and_accuracy(weights: Weights, batch: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
    layouts = "NHWC", "HWIO", "NHWC"
    features = jax.lax.conv_general_dilated(
        batch["images"], weights["filters"], (2, 2), "SAME", dimension_numbers=layouts
    )
    scores = jax.nn.relu(features).mean((1, 2)) @ weights["head"]
    truth = jax.nn.one_hot(batch["labels"], scores.shape[1])
    loss = -(truth * jax.nn.log_softmax(scores)).sum(1).mean()
    return loss, (scores.argmax(1) == batch["labels"]).mean()


@jax.jit
def step(weights: Weights, batch: dict[str, jax.Array]) -> tuple[Weights, Any]:
    gradients, accuracy = jax.grad(loss_and_accuracy, has_aux=True)(weights, batch)
    return jax.tree.map(lambda weight, slope: weight - 0.5 * slope, weights, gradients), accuracy


def train(root: Path, epochs: int, batch_size: int) -> None:
    mesh = jax.sharding.Mesh(jax.devices(), ("batch",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("batch"))
    make_loader = data_iterator(
        training_recipe, ["images", "labels"], reader_name="files", sharding=sharding
    )
    loader = make_loader(root, batch_size=batch_size, seed=0)
    classes = sum(path.is_dir() for path in root.iterdir())
    filters = 0.2 * jax.random.normal(jax.random.key(0), (3, 3, 3, 32))
    weights = {"filters": filters, "head": jnp.zeros((32, classes))}
    for epoch in range(1, epochs + 1):
        accuracies = []
        for batch in loader:
            weights, accuracy = step(weights, batch)
            accuracies.append(accuracy)
        print(f"epoch {epoch}: training accuracy {jnp.stack(accuracies).mean():.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with one subfolder per class")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=32, help="over all devices")
    options = parser.parse_args()
    root = options.data or sample_data.image_folders(val=0) / "train"
    train(root, options.epochs, options.batch_size)


if __name__ == "__main__":
    main()
