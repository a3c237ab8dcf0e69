"""From any step, the rest is the same."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import FIXTURES, resumable
from support.batches import assert_same_batches, take, use_groups
from torchvision.transforms import v2

from torchdali import ArgumentError, fn, pipeline_def, transforms, types
from torchdali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy

pytestmark = pytest.mark.filterwarnings("ignore:.*epochs")
OTHERWISE = {"num_threads": 1, "prefetch_queue_depth": 4}


@pytest.fixture
def root(tmp_path):
    return resumable.write(tmp_path / "data")


def assert_resumes_from_every_step(make, steps, advance=take, save=lambda pipe: pipe.checkpoint()):
    first, saved, want = make(None), [], []
    for _ in range(steps):
        saved.append(save(first))
        want += advance(first, 1)
    for step, checkpoint in enumerate(saved):
        resumed = make(checkpoint)
        assert save(resumed) == checkpoint
        assert_same_batches(advance(resumed, steps - step), want[step:])
        assert save(resumed) == save(first)


@pytest.mark.parametrize(
    "reading",
    [
        {"random_shuffle": True, "num_shards": 3, "shard_id": 1},
        {"shuffle_after_epoch": True, "num_shards": 2, "pad_last_batch": True},
        {"num_shards": 4, "shard_id": 3, "stick_to_shard": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_pipeline_without_a_seed(device, root, monkeypatch, reading, on_error):
    (root / "1/10.png").write_bytes(b"")
    use_groups(monkeypatch, wave=6, group=12)

    def make(checkpoint):
        settings = {
            "checkpoint": checkpoint,
            "on_error": on_error,
            **(OTHERWISE if checkpoint else {}),
        }
        return resumable.recipe(root, device, enable_checkpointing=True, **settings, **reading)

    assert_resumes_from_every_step(make, 8)


def by_sample(info):
    if info.idx_in_epoch >= 7:
        raise StopIteration
    return np.int32([info.epoch_idx, info.idx_in_epoch])


def by_batch(info):
    if info.iteration == 1:
        return np.float32([]) if info.epoch_idx else np.int32([[7, 7]])
    if info.iteration == 3:
        raise StopIteration
    return np.int32([[info.epoch_idx, info.iteration]] * 3)


def generator():
    yield from np.arange(24, dtype=np.int32).reshape(4, 3, 2)


@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        (by_sample, {"batch": False}),
        (by_sample, {"batch": False, "parallel": True, "prefetch_queue_depth": 2}),
        (by_batch, {"batch_info": True}),
        (generator, {"cycle": "raise"}),
        (generator, {"cycle": "quiet", "parallel": True}),
    ],
)
def test_external_sources(root, source, arguments):
    @pipeline_def(batch_size=3, num_threads=2, py_num_workers=2)
    def define():
        values = fn.external_source(source, **arguments)
        return values + fn.random.uniform(), fn.readers.file(file_root=root, random_shuffle=True)[1]

    def make(checkpoint):
        return define(checkpoint=checkpoint, **(OTHERWISE if checkpoint else {}))

    assert_resumes_from_every_step(make, 9)


def test_a_one_shot_source_resumes_in_a_new_pipeline():
    def make(source):
        return pipeline_def(lambda: fn.external_source(source), batch_size=3)()

    first = make(generator())
    first.run()
    with pytest.raises(ArgumentError, match="cannot start over"):
        first.load_state_dict(first.state_dict())
    second = make(generator())
    second.load_state_dict(first.state_dict())
    assert_same_batches(take(second, 4), take(first, 4))


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("differs_from", [0, 3])
def test_a_source_that_does_not_repeat_itself_is_refused(parallel, differs_from):
    def make(order, **settings):
        batches = iter(np.int32(order)[:, None, None])
        define = pipeline_def(lambda: fn.external_source(batches, parallel=parallel), batch_size=1)
        return define(**settings)

    order = [*range(8)]
    take(first := make(order), 5)
    assert make(order, checkpoint=first.checkpoint()).run()[0].as_array() == 5
    order[differs_from:] = reversed(order[differs_from:])
    resumed = make(order, checkpoint=first.checkpoint())
    for _ in range(2):
        with pytest.raises(ArgumentError, match="does not repeat the batches"):
            resumed.run()
    unchecked = {key: value for key, value in first.state_dict().items() if key != "sources"}
    with pytest.warns(UserWarning, match="no record of this source"):
        make(order, checkpoint=unchecked).run()


def steps_of(loader, count):
    steps = []
    for _ in range(count):
        step = next(loader, None)
        steps.append("end" if step is None else [t.cpu().numpy() for s in step for t in s.values()])
    return steps


@pytest.mark.parametrize("policy", LastBatchPolicy)
@pytest.mark.parametrize("pads", [False, True])
def test_an_iterator_over_two_pipelines(root, policy, pads):
    def make(saved):
        reading = {"random_shuffle": True, "num_shards": 3, "pad_last_batch": pads}
        given = saved if saved and pads else [None, None]
        pipes = [
            resumable.recipe(root, "cpu", shard_id=rank, checkpoint=given[rank], **reading)
            for rank in range(2)
        ]
        loader = DALIGenericIterator(
            pipes, "xy", reader_name="files", auto_reset=True, last_batch_policy=policy
        )
        if saved and not pads:
            loader.load_state_dict(json.loads(saved))
        return loader

    def save(loader):
        return loader.checkpoints() if pads else json.dumps(loader.state_dict())

    assert_resumes_from_every_step(make, 9, steps_of, save)


def test_an_iterator_whose_epochs_end_with_their_source():
    def make(saved):
        define = pipeline_def(lambda: fn.external_source(by_sample, batch=False), batch_size=3)
        return DALIGenericIterator(define(checkpoint=saved and saved[0]), "x", auto_reset=True)

    assert_resumes_from_every_step(make, 7, steps_of, lambda loader: loader.checkpoints())


@pytest.mark.parametrize("steps", [1, 2])
def test_a_loop_over_a_resumed_iterator_ends_with_the_epoch(steps):
    def make(**settings):
        define = pipeline_def(lambda: fn.external_source(by_sample, batch=False))
        return DALIGenericIterator(define(batch_size=np.int64(3), **settings), "x")

    first = make()
    steps_of(first, steps)
    epochs = [step["x"][0, 0].item() for (step,) in make(checkpoint=first.checkpoints()[0])]
    assert epochs == ([0] if steps == 1 else [1, 1])


@pytest.mark.parametrize(
    "step",
    [
        lambda x, n: x[n:],
        lambda x, n: x + np.ones(2, [np.uint8, np.int8][n]),
        lambda x, n: x * types.Constant(2, [types.UINT8, types.FLOAT][n]),
        lambda x, n: transforms.Compose([v2.RandomApply([v2.Resize(4 + n)])])(x),
    ],
)
def test_all_kinds_of_argument_are_compared(root, step):
    @pipeline_def(batch_size=2, num_threads=1)
    def define(number):
        return step(fn.decoders.image(fn.readers.file(file_root=root)[0]), number)

    saved = define(0).checkpoint()
    define(0, checkpoint=saved).build()
    with pytest.raises(ArgumentError, match="another graph"):
        define(1, checkpoint=saved).build()


def test_arrays_that_are_read_late_are_compared(tmp_path):
    def make(value, **reading):
        np.save(tmp_path / "a.npy", np.full(3, value))
        return pipeline_def(lambda: fn.readers.numpy(file_root=tmp_path, **reading))(batch_size=1)

    saved, same = make(1).state_dict(), make(1, cache="host")
    same.load_state_dict(saved), same.build()
    (other := make(2)).build()
    with pytest.raises(ArgumentError, match="other contents"):
        other.load_state_dict(saved)


def test_the_stored_version_1_checkpoint_in_a_new_process(root):
    """It was saved after three batches. The data set has moved since."""
    stored = FIXTURES / "pipeline-checkpoint-1.json"
    want = resumable.stored_recipe(root, seed=1)
    take(want, 3)
    command = [sys.executable, resumable.__file__, root, stored]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert printed.strip() == resumable.summary(want)


def test_the_file_is_json_and_is_replaced_whole(root, tmp_path):
    pipe, path = resumable.recipe(root, "cpu"), tmp_path / "saved/state.json"
    path.parent.mkdir()
    path.write_text("old")
    assert pipe.checkpoint(path) == path.read_bytes()
    assert json.loads(path.read_text()) == pipe.state_dict() and pipe.state_dict()["version"] == 1
    assert [*path.parent.iterdir()] == [path]
    torch.save(pipe.state_dict(), path)
    resumed = resumable.recipe(root, "cpu", checkpoint=torch.load(path, weights_only=True))
    assert resumed.is_restored_from_checkpoint and not pipe.is_restored_from_checkpoint
    assert_same_batches(take(resumed, 1), take(pipe, 1))


def rewrite(root):
    for path in root.glob("*/*"):
        path.write_bytes(path.read_bytes() + b" ")


@pytest.mark.parametrize(
    ("change", "arguments", "message"),
    [
        (None, {"size": 9}, r"another graph: it had `.*Resize.*size=8.*has `.*size=9"),
        (None, {"random_shuffle": True}, "another graph.*random_shuffle=True"),
        (None, {"batch_size": 2}, "batch size was 3, but this one's is 2"),
        (None, {"shard_id": 1}, r"another shard: `shard_id` was \[0\], but is \[1\]"),
        (None, {"debug": True}, "debug=True"),
        (lambda root: (root / "0/00.png").unlink(), {}, "had 11 samples, and now has 10"),
        (lambda root: (root / "0/00.png").rename(root / "0/0.png"), {}, "other files"),
        (lambda root: (root / "00").mkdir(), {}, "other labels"),
        (rewrite, {}, "other contents"),
    ],
)
def test_a_checkpoint_from_elsewhere_is_refused(root, change, arguments, message):
    saved = resumable.recipe(root, "cpu", num_shards=2).checkpoint()
    change and change(root)
    with pytest.raises(ArgumentError, match=message):
        resumable.recipe(root, "cpu", num_shards=2, checkpoint=saved, **arguments).build()


def test_what_may_change_between_runs(device, root, tmp_path):
    first = resumable.recipe(root, "cpu", seed=1)
    take(first, 1)
    moved = shutil.copytree(root, tmp_path / "elsewhere")
    (moved / "0/00.png").write_bytes(b"")
    settings = {"cache": "host", "on_error": "skip", "fuse": False, "seed": 2, "num_shards": 1}
    second = resumable.recipe(moved, device, checkpoint=first.checkpoint(), **settings)
    for got, want in zip(take(second, 2), take(first, 2), strict=True):
        assert_same_batches([got[:3] + got[6:]], [want[:3] + want[6:]])
        np.testing.assert_allclose(got[3:6], want[3:6], atol=1.001)


def test_ranks_can_share_the_first_ones_checkpoint(root, monkeypatch):
    def make(rank, **settings):
        reading = {"shard_id": rank, "num_shards": 2, "random_shuffle": True}
        return resumable.recipe(root, "cpu", **reading, **settings)

    first, second = make(0, seed=1), make(1, seed=2)
    take(first, 1), take(second, 1)
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_rank", lambda: 0)
    assert_same_batches(take(make(1, seed=2, checkpoint=first.checkpoint()), 4), take(second, 4))
    with pytest.raises(ArgumentError, match="without a `seed` this rank cannot tell"):
        make(1, checkpoint=first.checkpoint()).build()
    make(1, checkpoint=make(0).checkpoint()).build()


def test_damaged_checkpoints_are_refused_and_nothing_is_lost(root):
    pipe, same = (resumable.recipe(root, "cpu", seed=1) for _ in range(2))
    loader, state = DALIGenericIterator(pipe, "xy", reader_name="files"), same.state_dict()
    damaged = [b"", b"\x80\x04K\x01.", same.checkpoint()[:-9], "[1]", 5, state | {"version": 2}]
    damaged += [state | {key: "x"} for key in state] + [state | {"seeds": [1]}]
    damaged += [state | {"data": []}, state | {"skipped": [["a"]]}, state | {"progress": {}}]
    for checkpoint in damaged:
        with pytest.raises(ArgumentError, match="checkpoint"):
            pipe.load_state_dict(checkpoint)
    other = DALIGenericIterator(same, "xy", reader_name="files", fill_last_batch=False)
    with pytest.raises(ArgumentError, match=r"another iterator: .*PARTIAL.*FILL"):
        loader.load_state_dict(other.state_dict())
    assert_same_batches(steps_of(loader, 2), steps_of(other, 2))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("stop", "limit"), [(2, None), (4, None), (2, 2)])
def test_lightning_resumes_an_iterator(root, tmp_path, stop, limit):
    lightning = pytest.importorskip("lightning")

    class Recorder(lightning.LightningModule):
        def training_step(self, batch):
            seen.append(batch[0]["y"].tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD([self.weight])

    def fit(saves=False, size=8, **resuming):
        model, pipe = Recorder(), resumable.recipe(root, "cpu", size, seed=1, pad_last_batch=True)
        model.weight = torch.nn.Parameter(torch.zeros(1))
        saving = {"every_n_train_steps": stop, "save_top_k": -1, "filename": "{step}"}
        callbacks = [lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, **saving)] * saves
        settings = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": saves}
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=3,
            limit_train_batches=limit,
            callbacks=callbacks,
            **settings,
        )
        trainer.fit(model, DALIGenericIterator(pipe, "xy", reader_name="files"), **resuming)
        return [seen.pop(0) for _ in range(len(seen))]

    seen, saved = [], tmp_path / f"step={stop}.ckpt"
    rest = fit(saves=True)[stop:]
    assert fit(ckpt_path=saved) == rest
    if (stop, limit) == (2, None):
        with pytest.raises(ArgumentError, match="another graph"):
            fit(size=9, ckpt_path=saved)
    else:  # Between epochs the pipeline may change, and the order goes on.
        with pytest.warns(UserWarning, match="another graph"):
            assert fit(size=9, ckpt_path=saved) == rest
