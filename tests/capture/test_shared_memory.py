"""Workers read files straight into the shared memory that sends them, whatever the dataset does."""

import copy
import errno
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from PIL import Image
from support import images
from support.datasets import assert_same_batches, paths
from torch.utils import data
from torchvision.transforms import functional as F

from torchdali import DataLoader
from torchdali._torch.capture import buffers
from torchdali._torch.capture.pillow.core import record_of
from torchdali._torch.loader import loader as loader_module


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    files = [folder / f"{number}.jpg" for number in range(8)]
    for number, path in enumerate(files):
        path.write_bytes(images.encode(images.picture(60, 70, seed=number), quality=95))
    return files


def opened(path):
    return Image.open(path).convert("RGB")


def small(image):
    return F.to_tensor(image.resize((9, 9)))


class Files(data.Dataset):
    def __init__(self, files, make=small, repeats=4):
        self.paths, self.make = files * repeats, make

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.make(opened(self.paths[index]))


def both(dataset, batch_size=4, **settings):
    """Our loader, after it has given torch's batches."""
    loader = DataLoader(dataset, batch_size, num_workers=1, device="cpu", **settings)
    assert_same_batches([*loader], [*data.DataLoader(dataset, batch_size)])
    return loader


def is_shared(image):
    return (record := record_of(image)) is not None and type(record.source.data) is memoryview


def flagged(image):
    return small(image), is_shared(image)


@pytest.mark.parametrize("has_preadv", [True, False])
def test_files_are_read_straight_into_it_where_the_system_can(files, monkeypatch, has_preadv):
    if not has_preadv:
        monkeypatch.delattr(os, "preadv")
    dataset = Files(files, flagged)
    got = [*DataLoader(dataset, 4, num_workers=1, device="cpu", require_fast=True)]
    assert [flags.tolist() for _, flags in got] == [[False] * 4] + [[has_preadv] * 4] * 7
    assert_same_batches([x for x, _ in got], [x for x, _ in data.DataLoader(dataset, 4)])


def test_copies_and_other_threads_outlive_the_batch(files):
    kept = []

    def make(image):
        with torch.inference_mode():  # A slot may be made here.
            image, tensor = opened(files[len(kept) % 7]), small(image)
        kept.append((copy.copy(image), copy.deepcopy(tensor), image))
        shallow, tensor, image = kept[len(kept) // 3]
        with ThreadPoolExecutor(1) as thread:
            others = [*thread.map(small, (shallow, opened(files[0])))]
        return tensor, others, small(pickle.loads(pickle.dumps(image))), small(copy.deepcopy(image))

    class Stream(data.IterableDataset):  # What it keeps stays deferred, on the CPU too.
        def __iter__(self):
            return ((make(opened(path)), small(opened(path))) for path in files * 4)

    assert paths(both(Stream()))["decode.host"]


def test_errors_in_the_middle_of_a_batch(files, tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "cut.jpg").write_bytes(files[0].read_bytes()[:-300])
    dataset = Files([*files[:6], tmp_path / "cut.jpg", *files, tmp_path / "empty.jpg", *files])
    batches = iter(DataLoader(dataset, 4, num_workers=1, device="cpu", require_fast=True))
    for number in range(len(dataset) // 4):
        if number % 6 in (1, 3):
            with pytest.raises(OSError, match=r"truncated|cannot identify"):
                next(batches)
        else:
            assert next(batches).equal(torch.stack([dataset[4 * number + k] for k in range(4)]))


@pytest.mark.parametrize("is_whole", [True, False])
def test_files_that_are_not_sent_take_no_more_than_the_room(files, tmp_path, monkeypatch, is_whole):
    (other := tmp_path / "other.jpg").write_bytes(files[0].read_bytes()[: None if is_whole else -2])

    def make(image):
        for _ in range(6):
            try:
                opened(other)
            except OSError:
                continue
        return small(image), torch.zeros(size // 2, dtype=torch.uint8)

    room = 5 * (size := files[0].stat().st_size)
    monkeypatch.setattr(loader_module, "room_for_each", lambda batches: room)
    loader = both(dataset := Files(files, make), persistent_workers=True)
    slots = loader._workers.collator.recorder._pool.received.values()
    assert max(map(len, slots)) < 1.5 * (room + 2 * size + 4 * dataset[0][0].nbytes)


def test_kept_images_hold_two_slots_at_most():
    pool, kept = buffers.Pool(), []
    for _ in range(6):  # The training process has not got to any of these batches yet.
        kept.append((arena := buffers.Arena(pool)).memory)
        pool.take(100, arena.slot)
    assert sum(map(bool, kept)) == 2


def test_the_slots_of_images_that_a_child_inherits_are_not_used_again():
    pool = buffers.Pool()
    pool.take(100, None)
    arena = buffers.Arena(pool)
    assert arena.memory
    pool.hold_lent()
    slot, arena = arena.slot, None
    assert pool.lend() is not slot


def no_memory(*arguments):
    raise RuntimeError("unable to allocate shared memory")


def no_pages(*arguments):
    raise OSError(errno.EFAULT, "Bad address")


@pytest.mark.parametrize("fault", [(buffers.Pool, "lend", no_memory), (os, "preadv", no_pages)])
def test_a_lack_of_it_does_not_pass_for_a_bad_file(files, monkeypatch, fault):
    class Forgiving(Files):
        def __getitem__(self, index):
            try:
                return super().__getitem__(index)
            except Exception:
                return torch.zeros(3, 9, 9)

    monkeypatch.setattr(*fault)
    both(Forgiving(files), require_fast=True)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_process_that_the_dataset_forks_leaves_it_alone(files):
    def make(image):
        wait, go = os.pipe()
        if not (child := os.fork()):
            try:
                os.read(wait, 1)
                opened(files[1])
            finally:
                os._exit(0)
        other = opened(files[0])
        os.write(go, b"1")
        os.waitpid(child, 0)
        os.close(wait), os.close(go)
        return small(image), small(other)

    both(Files(files[:4], make, 1), 1, require_fast=True)
