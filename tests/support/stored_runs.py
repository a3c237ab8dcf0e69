"""Runs whose states a release has stored, with the batches that followed.

It uses only public names, so that a checkout of that release can write the file:
`python tests/support/stored_runs.py tests/fixtures/release-states.json.gz`.
"""

import gzip
import io
import itertools
import json
import random
import sys
import tarfile
import tempfile
import zlib
from pathlib import Path

import numpy as np
import torch
from torchvision import datasets
from torchvision.transforms import v2

import torchdali
from support.project import chdir
from torchdali import fn, pipeline_def, tfrecord
from torchdali.plugin.pytorch import DALIGenericIterator

COUNT, BATCH, STEPS_BEFORE, STEPS_AFTER = 14, 3, 2, 2


def write_data():
    """In the working folder. No encoder takes part, so the bytes are the same everywhere."""
    from tfrecord import TFRecordWriter

    records, names = TFRecordWriter("set.tfrecord"), []
    with tarfile.open("set.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        for index in range(COUNT):
            pixels = np.random.RandomState(index).randint(0, 256, (12, 16, 3), np.uint8)
            file = b"P6 16 12 255\n" + pixels.tobytes()
            names.append(f"c{index % 3}/{index:02}.ppm")
            for root in "photos", "scraped":
                Path(root, names[-1]).parent.mkdir(parents=True, exist_ok=True)
                Path(root, names[-1]).write_bytes(b"" if (root, index) == ("scraped", 3) else file)
            records.write({"image": (file, "byte")})  # protobuf would shuffle several features.
            for extension, data in ("ppm", file), ("cls", b"%02d" % index):
                (member := tarfile.TarInfo(f"{index:02}.{extension}")).size = len(data)
                archive.addfile(member, io.BytesIO(data))
    records.close()
    Path("list.csv").write_text("".join(f"{name},{at}\n" for at, name in enumerate(names)))
    images = [{"id": at, "file_name": n, "width": 16, "height": 12} for at, n in enumerate(names)]
    boxes = [
        {"id": at, "image_id": at, "category_id": 7, "bbox": [at / 2, 1, 4, 5]}
        for at in range(COUNT)
    ]
    coco = {"images": images, "annotations": boxes, "categories": [{"id": 7, "name": "cat"}]}
    Path("coco.json").write_text(json.dumps(coco))


def from_records(**reading):
    features = {"image": tfrecord.FixedLenFeature((), tfrecord.string, "")}
    return [fn.readers.tfrecord(path="set.tfrecord", features=features, **reading)["image"]] * 2


READERS = {
    "folder": lambda **r: fn.readers.file(file_root="photos", **r),
    "bad file": lambda **r: fn.readers.file(file_root="scraped", **r),
    "list": lambda **r: fn.readers.file(file_root="photos", file_list="list.csv", **r),
    "tar": lambda **r: fn.readers.webdataset(paths="set.tar", ext=["ppm", "cls"], **r),
    "tfrecord": from_records,
    "coco": lambda **r: fn.readers.coco(file_root="photos", annotations_file="coco.json", **r)[:2],
}


@pipeline_def(batch_size=BATCH, num_threads=1, on_error="skip")
def recipe(reader="folder", shuffle=True):
    files, labels = READERS[reader](random_shuffle=shuffle, name="reader")
    images = fn.decoders.image(files, hw_decoder_load=0.65, jpeg_fancy_upsampling=True)
    corner = {axis: fn.random.uniform(range=(0, 1)) for axis in ("crop_pos_x", "crop_pos_y")}
    return fn.crop_mirror_normalize(images, crop=(8, 8), **corner), labels


def steps():
    return v2.Compose([v2.RandomCrop(8), v2.RandomHorizontalFlip(), v2.PILToTensor()])


def seed_worker(worker):
    random.seed(torch.initial_seed())


def unchanged(image):
    return image


def loader(dataset, **settings):
    return torchdali.DataLoader(dataset, BATCH, shuffle=True, device="cpu", **settings)


def folder(root="photos", *first_steps):
    return datasets.ImageFolder(root, v2.Compose([*first_steps, steps()]))


def encoded():
    samples = [(torchdali.EncodedImage(path), label) for path, label in folder().samples]
    return loader(samples, transform=steps())


def data_module(source):
    from torchdali.plugin.lightning import DALIDataModule

    return DALIDataModule(source, batch_size=BATCH, seed=5).train_dataloader()


RUNS = {
    **{f"pipeline: {name}": lambda name=name: recipe(name, name != "bad file") for name in READERS},
    "pipeline: iterator": lambda: DALIGenericIterator(recipe(), ["x", "y"], reader_name="reader"),
    "loader: fused": lambda: loader(folder(), num_workers=2, worker_init_fn=seed_worker),
    "loader: bad file": lambda: loader(folder("scraped"), on_error="skip"),
    "loader: torch's": lambda: loader(folder("photos", v2.Lambda(unchanged))),
    "loader: workers": lambda: loader(folder("photos", v2.Lambda(unchanged)), num_workers=2),
    "loader: encoded": encoded,
    "data module: pipeline": lambda: data_module(lambda: recipe()),
    "data module: dataset": lambda: data_module(folder()),
}


def checksums(run):
    """Of each output of each further batch."""
    for batch in iter(run.run, None) if isinstance(run, torchdali.Pipeline) else run:
        outputs = batch[0].values() if isinstance(batch[0], dict) else batch
        tensors = (x if torch.is_tensor(x) else torch.from_dlpack(x.as_tensor()) for x in outputs)
        yield [zlib.crc32(tensor.cpu().contiguous().numpy()) for tensor in tensors]


def record(make):
    batches = checksums(run := make())
    for _ in range(STEPS_BEFORE):
        next(batches)
    state = json.loads(json.dumps(run.state_dict()))
    return {"state": state, "following": [*itertools.islice(batches, STEPS_AFTER)]}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_data()
        stored = {name: record(make) for name, make in RUNS.items()}
    Path(sys.argv[1]).write_bytes(gzip.compress(json.dumps(stored).encode(), mtime=0))
