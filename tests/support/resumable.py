"""A data set and pipelines for checkpoints. As a program, it resumes from a stored one."""

import sys
import zlib
from pathlib import Path

from torchdali import fn, pipeline_def


def write(root):
    """The files are not compressed, so their bytes never change with a library's version."""
    for index in range(11):
        path = root / f"{index // 6}/{index:02}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        pixels = bytes((index + 3) * at * at % 251 for at in range(3 * 12 * (10 + index)))
        path.write_bytes(b"P6 12 %d 255 " % (10 + index) + pixels)
    return root


@pipeline_def(batch_size=3, num_threads=2, enable_conditionals=True)
def recipe(root, device, size=8, **reading):
    files, labels = fn.readers.file(file_root=root, name="files", **reading)
    images = fn.decoders.image_random_crop(files, device="mixed" if device == "gpu" else "cpu")
    images = fn.resize(images, size=size)
    if fn.random.coin_flip():
        images = fn.flip(images)
    labels = labels * 2 + fn.random.uniform()
    return images, labels.gpu() if device == "gpu" else labels


def stored_recipe(root, **settings):
    return recipe(root, "cpu", random_shuffle=True, **settings)


def summary(pipe):
    outputs = (output.as_array().tobytes() for _ in range(6) for output in pipe.run())
    return str(zlib.crc32(b"".join(outputs)))


if __name__ == "__main__":
    checkpoint = Path(sys.argv[2]).read_bytes()
    print(summary(stored_recipe(sys.argv[1], checkpoint=checkpoint, prefetch_queue_depth=5)))
