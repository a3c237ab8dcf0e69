"""Small data sets for the examples. Each lies in a temporary folder until the program ends."""

import atexit
import csv
import io
import json
import shutil
import tempfile
import wave
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

COLOURS = ("blue", "green", "red", "yellow")
PHOTO_CREDIT = "Photographs by danielbuechele and vultilion on Flickr, CC BY 2.0, modified"


def _new_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="torchdali-example-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _gray_noise(rng: np.random.Generator) -> Image.Image:
    return Image.fromarray(rng.integers(90, 160, (*rng.integers(120, 200, 2), 3), np.uint8))


def image_folders(train: int = 96, val: int = 15) -> Path:
    """train/ and val/ with that many images per class: circles of the class's colour."""
    root, rng = _new_folder(), np.random.default_rng(0)
    for split, count in {"train": train, "val": val}.items():
        for colour in COLOURS:
            (root / split / colour).mkdir(parents=True)
            for number in range(count):
                image = _gray_noise(rng)
                for centre in rng.integers(image.size, size=(12, 2)).tolist():
                    ImageDraw.Draw(image).circle(centre, 14, colour)
                image.save(root / split / colour / f"{number}.jpg")
    return root


def attribute_list() -> Path:
    """A CSV file that names gray images, with the brightness and the width of each."""
    root, rng = _new_folder(), np.random.default_rng(0)
    with open(root / "list.csv", "w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["path", "brightness", "width"])
        for number, (brightness, width) in enumerate(rng.integers(40, 240, (10, 2)).tolist()):
            Image.new("L", (width, 100), brightness).save(root / f"{number}.jpg")
            rows.writerow([f"{number}.jpg", brightness, width])
    return root / "list.csv"


def digit_databases() -> Path:
    """scikit-learn's handwritten digits (UCI, CC BY 4.0) as two LMDBs, train/ and val/."""
    import lmdb
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    root, digits = _new_folder(), load_digits()
    splits = train_test_split(range(len(digits.target)), test_size=0.2, random_state=0)
    for split, indices in zip(("train", "val"), splits, strict=True):
        with lmdb.open(str(root / split)) as database, database.begin(write=True) as writer:
            for index in indices:
                png = io.BytesIO()
                Image.fromarray(np.uint8(digits.images[index] * 255 / 16)).save(png, "PNG")
                writer.put(b"%08d" % index, _caffe_datum(png.getvalue(), digits.target[index]))
    return root


def _caffe_datum(image: bytes, label: int) -> bytes:
    """The protobuf fields data, label and encoded, for under 16 KiB and labels under 128."""
    length = [0x80 | len(image) % 128, len(image) // 128]
    return bytes([4 << 3 | 2, *length]) + image + bytes([5 << 3, label, 7 << 3, 1])


def photographs() -> Path:
    """The folder of scikit-learn's two sample photographs."""
    import sklearn.datasets

    return Path(sklearn.datasets.__file__).parent / "images"


def coloured_axes() -> np.ndarray:
    """A DHWC volume with three bars from one corner: red along x, green along y, blue along z."""
    volume = np.full((96, 96, 96, 3), 40, np.uint8)
    volume[20:32, 20:32, 20:84, 0] = 255
    volume[20:32, 20:72, 20:32, 1] = 255
    volume[20:60, 20:32, 20:32, 2] = 255
    return volume


def coco() -> Path:
    """Images of two ellipses, labelled with their colours, in the layout of COCO 2017."""
    root, rng = _new_folder(), np.random.default_rng(0)
    (root / "train2017").mkdir()
    (root / "annotations").mkdir()
    images, objects = [], []
    for number in range(16):
        image, name = _gray_noise(rng), f"{number}.jpg"
        for left in (0, image.width // 2):
            width, height = rng.integers(30, 60, 2).tolist()
            x, y = rng.integers((image.width // 2 - width + 1, image.height - height)).tolist()
            box, category = [left + x, y, width, height], int(rng.integers(len(COLOURS)))
            corners = (left + x, y, left + x + width - 1, y + height - 1)
            ImageDraw.Draw(image).ellipse(corners, COLOURS[category])
            objects.append(
                {"id": len(objects), "image_id": number, "category_id": category + 1, "bbox": box}
            )
        image.save(root / "train2017" / name, quality=95)
        images.append(
            {"id": number, "file_name": name, "width": image.width, "height": image.height}
        )
    categories = [{"id": number, "name": name} for number, name in enumerate(COLOURS, 1)]
    annotations = {"images": images, "annotations": objects, "categories": categories}
    (root / "annotations/instances_train2017.json").write_text(json.dumps(annotations))
    return root


def sounds() -> Path:
    """WAV files of up to two seconds of sound, between half seconds of silence."""
    root, rate = _new_folder(), 22050
    time = np.arange(2 * rate) / rate
    frequencies = {
        "falling": np.geomspace(6000, 200, len(time)),
        "rising": np.geomspace(200, 6000, len(time)),
        "siren": 1500 + 700 * np.sin(4 * np.pi * time),
        "steady": np.full(rate, 1000),
    }
    for name, hertz in frequencies.items():
        signal = np.pad(np.sin(2 * np.pi * np.cumsum(hertz) / rate), rate // 2)
        with wave.open(str(root / f"{name}.wav"), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((signal * 20000).astype("<i2").tobytes())
    return root


def videos() -> Path:
    """A folder for each direction, with an MP4 file of a ball that moves that way."""
    import av

    root = _new_folder()
    for name, direction in {"down": (0, 1), "right": (1, 0)}.items():
        (root / name).mkdir()
        with av.open(root / name / "ball.mp4", "w") as file:
            stream = file.add_stream("mpeg4", rate=24, width=192, height=160)
            for number in range(36):
                image = Image.new("RGB", (192, 160), "navy")
                centre = np.add((96, 80), np.multiply(direction, 2.5 * (number - 18)))
                ImageDraw.Draw(image).circle(centre.tolist(), 12, "orange")
                file.mux(stream.encode(av.VideoFrame.from_image(image)))
            file.mux(stream.encode())
    return root
