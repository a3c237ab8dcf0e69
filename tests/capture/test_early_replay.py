"""On the CPU, images that are smaller than their files are made while their batch is fetched."""

import pytest
import torch
from PIL import Image
from support import images
from support.comparison import seed_everything
from support.datasets import assert_same_batches
from support.profiles import tune
from torch.utils import data
from torchvision import io
from torchvision.transforms import v2

from torchdali import DataLoader
from torchdali._torch.capture import early, packed
from torchdali._torch.loader.workers.captured import Replaying

COUNT = 12
SHRINK = v2.Compose([v2.RandomResizedCrop(6), v2.RandomHorizontalFlip(), v2.PILToTensor()])


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    files = [folder / f"{number}.jpg" for number in range(COUNT)]
    for number, path in enumerate(files):
        path.write_bytes(images.encode(images.picture(60, 70, seed=number), quality=95))
    return files * 3


@pytest.fixture(autouse=True)
def arrived(monkeypatch):
    """How many files each batch has brought. A fetch may hold only one."""
    counts, finish = [], Replaying.finish

    def counted(self, arrival, outputs):
        counts.append(arrival.packed.sources)
        return finish(self, arrival, outputs)

    tune(monkeypatch, most_part_bytes=1)
    monkeypatch.setattr(Replaying, "finish", counted)
    return counts


def opened(path, mode="RGB"):
    return Image.open(path).convert(mode)


def with_noise(path):
    image = v2.RandomErasing(1, value="random")(SHRINK(opened(path)) / 255)
    return image + torch.rand(())


def used_after_the_next_file(path):
    first = SHRINK(opened(path))
    row, second = first[:, 2], SHRINK(opened(path))
    first.clamp_(max=200)
    return {"row": row, "both": torch.cat([first.flip(-1), second])}


MAKERS = {
    "plain": lambda path: SHRINK(opened(path)),
    "gray": lambda path: SHRINK(opened(path, "L")),
    "views": lambda path: [SHRINK(image := opened(path)), v2.ToImage()(SHRINK(image))],
    "tensor": lambda path: v2.RandomCrop(5)(io.read_image(str(path))).clone(),
    "noise": with_noise,
    "later": used_after_the_next_file,
}


class Files(data.Dataset):
    def __init__(self, files, make):
        self.files, self.make = files, make

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.make(self.files[index]), index


class Stream(data.IterableDataset):
    def __init__(self, files, make):
        self.samples = Files(files, make)

    def __iter__(self):
        return map(self.samples.__getitem__, range(len(self.samples)))


def compared(dataset, workers=0):
    """Our loader, after it has given torch's batches."""
    seed_everything(0)
    want = [*data.DataLoader(dataset, COUNT, num_workers=workers)]
    seed_everything(0)
    loader = DataLoader(dataset, COUNT, num_workers=workers, device="cpu")
    assert_same_batches([*loader], want)
    return loader


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", MAKERS)
@pytest.mark.parametrize(("kind", "workers"), [(Files, 0), (Files, 1), (Stream, 1)])
def test_a_batch_brings_only_its_last_file(files, arrived, name, kind, workers):
    tally = compared(kind(files, MAKERS[name]), workers)._runtime.tally
    assert tally.captured == tally.samples == len(files) and arrived == [1] * 3


def test_images_that_are_larger_than_their_files_wait(files, arrived):
    compared(Files(files, lambda path: v2.PILToTensor()(opened(path))))
    assert arrived == [COUNT] * 3


def test_max_pixels_is_refused_as_for_small_files(files):
    loader = DataLoader(Files(files, MAKERS["plain"]), COUNT, device="cpu", max_pixels=100)
    with pytest.raises(ValueError, match="cannot limit the images that a dataset decodes"):
        next(iter(loader))


def test_the_engine_is_checked_against_the_libraries(files, monkeypatch):
    """It stands in for a Pillow that computes other pixels."""
    expected, known = packed._expected, []
    monkeypatch.setattr(packed, "_expected", lambda record: expected(record) + 9)
    monkeypatch.setattr(early, "Known", lambda *arguments: known.append(arguments))
    assert "other pixels" in compared(Files(files, MAKERS["plain"]))._runtime.obstacle
    assert not known
