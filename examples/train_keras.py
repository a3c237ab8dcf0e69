"""Trains a small Keras model on a folder of images, or on generated ones."""

import argparse
from pathlib import Path

import keras
import sample_data
import tensorflow as tf
import torch

from torchdali import fn, pipeline_def
from torchdali.pipeline import DataNode
from torchdali.plugin.tf import DALIDataset

SIZE = 32


@pipeline_def
def training_recipe(root: Path) -> tuple[DataNode, DataNode]:
    files, labels = fn.readers.file(file_root=root, random_shuffle=True, name="files")
    device = "mixed" if torch.cuda.is_available() else "cpu"
    images = fn.resize(fn.decoders.image_random_crop(files, device=device), size=(SIZE, SIZE))
    # The images stay bytes, which are quicker to hand over than floats. The model scales them.
    return fn.flip(images, horizontal=fn.random.coin_flip()), labels


def train(root: Path, epochs: int, batch_size: int) -> None:
    pipe = training_recipe(root, batch_size=batch_size, seed=0)
    shapes = (batch_size, SIZE, SIZE, 3), (batch_size,)
    dataset = DALIDataset(pipe, (tf.uint8, tf.int32), shapes, batch_size=batch_size)
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [
            keras.layers.Rescaling(1 / 64, offset=-2),
            keras.layers.Conv2D(32, 3, strides=2, activation="relu"),
            keras.layers.GlobalAveragePooling2D(),
            keras.layers.Dense(len(pipe.class_to_idx("files")), activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", metrics=["acc"])
    steps = -(-pipe.epoch_size("files") // batch_size)
    run = model.fit(dataset, epochs=epochs, steps_per_epoch=steps, shuffle=False, verbose=2)
    print(f"training accuracy {run.history['acc'][-1]:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder with one subfolder per class")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=32)
    options = parser.parse_args()
    # TensorFlow would otherwise take nearly all of the GPU's memory.
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(gpu, True)
    root = options.data or sample_data.image_folders(val=0) / "train"
    train(root, options.epochs, options.batch_size)


if __name__ == "__main__":
    main()
