"""A real job of four ranks is killed in mid-epoch, and resumes on three.

It starts 42 processes, so CI leaves it to `make test-killed-job`. As a script, it is one rank.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch import distributed
from torchvision import datasets, transforms

from torchdali import DataLoader, fn, pipeline_def
from torchdali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

COUNT, GLOBAL_BATCH, SAVE_EVERY, KILL_AFTER = 499, 12, 3, 10
COLUMNS = ["image", "label"]
PIPELINES = ["iterator", "parquet iterator", "lightning pipeline"]
KINDS = [*PIPELINES, "loader", "lightning dataset", "lightning loader"]


@pipeline_def(num_threads=1)
def recipe(root, **reading):
    reading |= {"random_shuffle": True, "name": "files"}
    if tables := sorted(Path(root).glob("*.parquet")):
        own = {"paths": tables, "columns": COLUMNS, "shuffle_blocks": 4}
        files, labels = fn.readers.parquet(**own, **reading)
    else:
        files, labels = fn.readers.file(file_root=root, **reading)
    return fn.random_resized_crop(fn.decoders.image(files), size=8), labels


def folder_of(root):
    steps = transforms.Compose([transforms.RandomResizedCrop(8), transforms.ToTensor()])
    return datasets.ImageFolder(root, steps)


def note(folder, epoch, step, labels):
    distributed.all_reduce(torch.ones(1))  # Ranks that took different numbers of steps would hang.
    rank, ranks = distributed.get_rank(), distributed.get_world_size()
    with (folder / f"log-{ranks}-{rank}").open("a") as log:
        print(json.dumps([os.getpid(), epoch, step, labels.flatten().tolist()]), file=log)
    time.sleep(0.1 if ranks == 4 else 0)


def last_saved(folder, kind):
    """The newest step that all four ranks have saved, and its files."""
    for step in reversed(range(COUNT)):
        files = sorted(folder.glob(f"step={step}.*ckpt"))
        if len(files) == (1 if "lightning" in kind else 4):
            return step, files
    return 0, []


def train_by_hand(kind, root, folder, rank, ranks):
    distributed.init_process_group("gloo")
    if "iterator" in kind:  # It has no seed, so each rank draws its own.
        shard = {"shard_id": rank, "num_shards": ranks, "pad_last_batch": True}
        pipe = recipe(root, batch_size=GLOBAL_BATCH // ranks, **shard)
        ending = {"reader_name": "files", "last_batch_policy": LastBatchPolicy.PARTIAL}
        loader = DALIGenericIterator(pipe, "xy", **ending)
    else:
        sampler = torch.utils.data.DistributedSampler(dataset := folder_of(root))
        loader = DataLoader(dataset, GLOBAL_BATCH // ranks, sampler=sampler, device="cpu")
    step, files = last_saved(folder, kind)
    if files:
        loader.load_state_dict([torch.load(file, weights_only=True) for file in files])
    for epoch in range(2):
        for batch in loader:
            labels = batch[0]["y"] if "iterator" in kind else batch[1]
            note(folder, epoch, step := step + 1, labels)
            if ranks == 4 and step % SAVE_EVERY == 0:
                torch.save(loader.state_dict(), unfinished := folder / f"unfinished-{rank}")
                unfinished.replace(folder / f"step={step}.{rank}.ckpt")
    distributed.destroy_process_group()


def train_with_lightning(kind, root, folder, rank, ranks):
    import lightning
    from support.training import Listener, make_trainer

    from torchdali.plugin.lightning import DALIDataModule

    class Model(Listener):
        def training_step(self, batch, index):
            note(folder, self.current_epoch, self.global_step + 1, batch[1])
            return self.weight * 0

    when = {"save_top_k": -1, "every_n_train_steps": SAVE_EVERY if ranks == 4 else COUNT}
    saving = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", **when)
    settings = {"callbacks": [saving], "enable_checkpointing": True, "limit_val_batches": 0}
    trainer = make_trainer(devices=ranks, strategy="ddp", max_epochs=2, **settings)
    size = GLOBAL_BATCH // ranks
    if kind == "lightning loader":
        data = DataLoader(folder_of(root), size, shuffle=True, device="cpu")
    else:  # No other rank could work this seed out.
        source = folder_of(root) if "dataset" in kind else lambda: recipe(root, seed=os.getpid())
        data = DALIDataModule(source, batch_size=size, last_batch_policy=LastBatchPolicy.PARTIAL)
    trainer.fit(Model(), data, ckpt_path=next(iter(last_saved(folder, kind)[1]), None))


def write_tables(root):
    from support.data.streams import pa, pq

    table = pa.table([[f.read_bytes() for f in sorted(root.glob("*/*"))], range(COUNT)], COLUMNS)
    for first in range(0, COUNT, 15):
        pq.write_table(table.slice(first, 15), root / f"{first:03}.parquet")


def logged(folder, ranks):
    lines = (path.read_text().split("\n")[:-1] for path in folder.glob(f"log-{ranks}-*"))
    return [json.loads(line) for of_rank in lines for line in of_rank]


@pytest.mark.parametrize("kind", KINDS)
def test_no_sample_is_lost_or_repeated(kind, tmp_path):
    from support import TESTS
    from support.datasets import write_numbered

    def launch(ranks):
        command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        command += ["--standalone", "--local-addr=127.0.0.1", __file__, kind, root, tmp_path]
        search_path = os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")])
        settings = {"PYTHONPATH": search_path, "GLOO_SOCKET_IFNAME": "lo"}
        return subprocess.Popen(command, env=os.environ | settings)

    root = write_numbered(tmp_path / "data", COUNT)
    if "parquet" in kind:
        write_tables(root)
    job = launch(4)
    while not (late := [line for line in logged(tmp_path, 4) if line[2] > KILL_AFTER]):
        assert job.poll() is None
        time.sleep(0.02)
    os.kill(late[0][0], signal.SIGKILL)
    assert job.wait(300) != 0
    saved_at, _ = last_saved(tmp_path, kind)
    assert 0 < saved_at < COUNT // GLOBAL_BATCH
    assert launch(3).wait(600) == 0
    # What was trained on after the last checkpoint is lost with the model's weights.
    kept = [line for line in logged(tmp_path, 4) if line[2] <= saved_at] + logged(tmp_path, 3)
    first, second = (sorted(n for line in kept if line[1] == e for n in line[3]) for e in (0, 1))
    print(
        f"saved at step {saved_at}; {len(first)} samples in that epoch, {len(second)} in the next"
    )
    assert first == sorted({*second}) == [*range(COUNT)]
    # In a whole epoch, torch's sampler repeats samples to fill the ranks.
    assert len(second) == (COUNT if kind in PIPELINES else 501)


if __name__ == "__main__":
    train = train_with_lightning if "lightning" in sys.argv[1] else train_by_hand
    place = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    train(sys.argv[1], sys.argv[2], Path(sys.argv[3]), *place)
