"""Lightning's loops, its checkpoints, and two real ranks."""

import json
import os
import subprocess
import sys

import lightning
import numpy as np
import pytest
import torch
from support import FIXTURES, TESTS
from support.datasets import write_numbered
from support.training import Listener, iterator, make_trainer, recipe, source
from torchvision.transforms import v2

from torchdali import DataLoader, fn, pipeline_def
from torchdali._torch.lightning.pipelines import PipelineLoader
from torchdali._torch.lightning.shards import ExactShard, Share
from torchdali.plugin.lightning import DALIDataModule, LastBatchPolicy

pytestmark = pytest.mark.filterwarnings("ignore")
# On two ranks, one has three batches of four and the other one sample more.
COUNT = 25
EVERY = list(range(COUNT))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("numbered"), COUNT)


def flat(batches):
    return [label for batch in batches for label in batch]


def data_for(kind, root, device="cpu"):
    """The arguments of `fit`."""
    if kind == "loader":
        dataset = source("dataset", root)
        loaders = DataLoader(dataset, 4, shuffle=True), DataLoader(dataset, 4)
    elif kind == "iterator":
        loaders = iterator(root, LastBatchPolicy.FILL), iterator(root, LastBatchPolicy.PARTIAL)
    else:
        data = source(kind, root, "mixed" if device == "gpu" else "cpu")
        return {"datamodule": DALIDataModule(data, data, data, data, batch_size=4, num_threads=1)}
    return dict(zip(["train_dataloaders", "val_dataloaders"], loaders, strict=True))


@pytest.mark.parametrize("limit", [1.0, 3])
@pytest.mark.parametrize("kind", ["dataset", "sharding factory", "loader", "iterator"])
def test_three_epochs_with_sanity_validation_and_limits(device, root, kind, limit):
    model, limits = Listener(), {"limit_val_batches": limit, "limit_train_batches": limit}
    make_trainer(accelerator=device, max_epochs=3, **limits).fit(
        model, **data_for(kind, root, device)
    )
    assert len(model.labels["sanity"]) == 2
    for epoch in range(3):
        train, val = model.labels[f"train{epoch}"], model.labels[f"val{epoch}"]
        assert len(train) == len(val) == (3 if limit == 3 else 7)
        if limit == 3:
            assert len(set(flat(train))) == len(set(flat(val))) == 12
        else:
            assert sorted(set(flat(train))) == sorted(flat(val)) == EVERY
    assert model.labels["train0"] != model.labels["train1"]


@pytest.mark.parametrize("kind", ["dataset", "factory"])
def test_testing_and_prediction_see_each_sample_once(root, kind):
    model, trainer = Listener(), make_trainer()
    trainer.test(model, **data_for(kind, root))
    trainer.predict(model, **data_for(kind, root))
    assert sorted(flat(model.labels["test0"])) == sorted(flat(model.labels["predict0"])) == EVERY


def test_stages_may_be_left_out_and_outputs_named(root):
    model = Listener()
    module = DALIDataModule(lambda: recipe(root, batch_size=5), output_map=["x", "y"])
    make_trainer(max_epochs=1).fit(model, module)
    assert list(model.labels) == ["train0"]
    assert list(next(iter(module.train_dataloader()))) == ["x", "y"]


@pipeline_def(batch_size=4, num_threads=1)
def without_a_reader():
    numbers = fn.external_source([np.full((4, 1), n, np.float32) for n in range(7)], cycle="raise")
    return numbers + fn.random.uniform(), numbers


@pytest.mark.parametrize("limit", [1.0, 5])
@pytest.mark.parametrize("kind", ["dataset", "sharding factory", "loader"])
def test_resuming_from_checkpoints(root, tmp_path, kind, limit):
    def fit(seed, path=None, callbacks=()):
        lightning.seed_everything(seed, verbose=False)
        model, settings = Listener(), {"enable_checkpointing": bool(callbacks)}
        trainer = make_trainer(
            max_epochs=3, limit_train_batches=limit, callbacks=list(callbacks), **settings
        )
        trainer.fit(model, **data_for(kind, root), ckpt_path=path)
        return model, trainer.global_step

    saving = lightning.pytorch.callbacks.ModelCheckpoint
    by_step = saving(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
    whole, steps = fit(0, callbacks=[by_step, saving(tmp_path, "{epoch}", save_top_k=-1)])
    length = steps // 3
    resumed, total = fit(1, tmp_path / f"step={length + 2}.ckpt")
    assert total == steps
    assert resumed.labels["train1"] == whole.labels["train1"][2:]
    assert resumed.sums["train1"] == whole.sums["train1"][2:]
    for name in ("epoch=0", f"step={length}"):
        resumed, total = fit(1, tmp_path / f"{name}.ckpt")
        assert total == steps
        assert "train0" not in resumed.labels
        assert len(set(flat(resumed.labels["train1"]))) == len(set(flat(whole.labels["train1"])))
        if kind != "loader":
            assert resumed.labels["train1"] == whole.labels["train1"]
            assert resumed.sums["train1"] == whole.sums["train1"]
            assert resumed.sums["train2"] == whole.sums["train2"]


def share(rank=0, ranks=1, batch_size=None):
    return Share(rank, ranks, torch.device("cpu"), batch_size, 1)


def test_a_pipeline_without_a_reader_resumes():
    first, second = (
        PipelineLoader(without_a_reader, share(), seed, LastBatchPolicy.FILL, None, False)
        for seed in (1, 2)
    )
    assert len(list(first)) == 7
    batches = iter(first)
    next(batches), next(batches)
    second.load_state_dict(first.state_dict())
    assert [x.tolist() for x, _ in second] == [x.tolist() for x, _ in batches]
    assert len(list(second)) == 7


@pytest.mark.parametrize("has_reader", [False, True])
def test_a_source_that_does_not_repeat_itself_is_refused(root, has_reader):
    def loader(order):
        @pipeline_def(batch_size=1)
        def graph():
            numbers = fn.external_source(iter(np.int32(order)[:, None]))
            return numbers, *(fn.readers.file(file_root=root, name="files") if has_reader else ())

        return PipelineLoader(graph, share(), 0, LastBatchPolicy.FILL, None, False)

    next(iter(first := loader(EVERY)))
    (same := loader(EVERY)).load_state_dict(first.state_dict())
    assert next(iter(same))[0].item() == 1
    with pytest.raises(ValueError, match="does not repeat the batches"):
        loader(EVERY[::-1]).load_state_dict(first.state_dict())


@pytest.mark.parametrize("policy", LastBatchPolicy)
@pytest.mark.parametrize("batch_size", [1, 4, 5])
def test_training_epochs_take_nothing_from_the_next(root, policy, batch_size):
    shares = (share(rank, 2, batch_size) for rank in range(2))
    ranks = [PipelineLoader(source("factory", root), s, 0, policy, None, False) for s in shares]
    for _ in range(3):
        seen = flat(labels.flatten().tolist() for loader in ranks for _, labels in loader)
        if policy == LastBatchPolicy.DROP:
            assert len(set(seen)) == len(seen) == 12 // batch_size * batch_size * 2
            assert len(ranks[0]) == 12 // batch_size
        else:
            assert sorted(set(seen)) == EVERY


def test_a_state_of_an_unpadded_reader_resumes_unpadded(root):
    def loader():
        factory = source("factory", root)
        return PipelineLoader(factory, share(0, 1, 4), 0, LastBatchPolicy.FILL, None, False)

    (first := loader())._open(0, pads=False)
    list(first), next(rest := iter(first))
    state = {key: value for key, value in first.state_dict().items() if key != "pads"}
    (resumed := loader()).load_state_dict(state)
    assert [y.tolist() for _, y in resumed] == [y.tolist() for _, y in rest]


def test_a_stored_version_1_state_resumes(root):
    stored = json.loads((FIXTURES / "pipeline-loader-state-1.json").read_text())
    loader = DALIDataModule(source("sharding factory", root), batch_size=4).train_dataloader()
    loader.load_state_dict(stored["state"])
    assert [x.mean().item() for x, _ in loader] == pytest.approx(stored["means"], abs=1e-3)


def test_a_pipeline_with_a_bad_file(tmp_path):
    def module(on_error):
        return DALIDataModule(*[lambda: recipe(tmp_path, on_error=on_error)] * 2, batch_size=4)

    (write_numbered(tmp_path, COUNT) / "007/image.jpg").write_bytes(b"")
    batches, good = iter(module("raise").val_dataloader()), []
    with pytest.raises(RuntimeError, match="007/image"):
        good.extend(batches)
    assert len([*good, *batches]) == 6
    first, second = (module("skip").train_dataloader() for _ in range(2))
    list(first)
    second.load_state_dict(first.state_dict())
    assert second.skipped == first.skipped != []


@pytest.mark.parametrize("ranks, batch_size", [(2, 4), (3, 8), (4, 1), (6, 2), (30, 3)])
def test_shards_are_exact_and_even(root, ranks, batch_size):
    shares = [share(rank, ranks, batch_size) for rank in range(ranks)]
    kinds = [[ExactShard(source("dataset", root), s, batch_size) for s in shares]]
    if ranks <= COUNT:
        settings = 0, LastBatchPolicy.PARTIAL, None, True
        kinds.append([PipelineLoader(source("factory", root), s, *settings) for s in shares])
    for loaders in kinds * 2:
        seen = [[labels.flatten().tolist() for _, labels in loader] for loader in loaders]
        assert {len(batches) for batches in seen} == {len(loader) for loader in loaders}
        assert len({len(batches) for batches in seen}) == 1
        assert sorted(flat(flat(seen))) == EVERY
        assert all(flat(seen)) or batch_size == 1 or ranks > COUNT


@pytest.mark.parametrize("collate", [None, lambda samples: tuple(zip(*samples, strict=True))])
def test_an_empty_last_batch_holds_nothing_of_any_sample(collate):
    samples = [(torch.ones(3), f"file{index}") for index in range(3)]
    _, (values, names) = ExactShard(samples, share(1, 2), 1, collate_fn=collate)
    assert len(values) == len(names) == 0


def test_mixing_is_for_training_alone(root):
    mix, dataset = v2.MixUp(num_classes=COUNT), source("dataset", root)
    module = DALIDataModule(dataset, dataset, batch_size=4, train_transform=mix)
    loaders = module.train_dataloader(), module.val_dataloader()
    assert [next(iter(loader))[1].shape for loader in loaders] == [(4, COUNT), (4,)]
    with pytest.raises(ValueError, match="use `train_transform`"):
        DALIDataModule(dataset, dataset, batch_size=4, transform=mix)


def test_mistakes_are_named(root):
    with pytest.raises(TypeError, match="function that returns a Pipeline"):
        DALIDataModule(recipe(root))
    with pytest.raises(ValueError, match="needs a `batch_size`"):
        DALIDataModule(source("dataset", root)).train_dataloader()
    with pytest.raises(ValueError, match="only apply to datasets"):
        DALIDataModule(without_a_reader, shuffle=False)
    with pytest.raises(ValueError, match="all 2 ranks would read the same samples"):
        PipelineLoader(without_a_reader, share(0, 2), 0, LastBatchPolicy.FILL, None, False)


def test_two_ranks_under_torchrun(root, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    launch += ["--local-addr=127.0.0.1", "-m", "support.training", root, tmp_path]
    search_path = os.pathsep.join([str(TESTS), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": search_path, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(launch, env=environment, check=True, timeout=240)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first.pop("pixels") != second.pop("pixels")
    assert set(first["dataset"]) == {"sanity", "train0", "train1", "val0", "val1", "predict2"}
    for kind, stages in first.items():
        for stage, batches in stages.items():
            others = second[kind][stage]
            assert len(batches) == len(others)
            if stage.startswith(("val", "predict")):
                assert sorted(flat(batches + others)) == EVERY
                assert all(batches + others) or kind == "iterator"
            elif stage.startswith("train"):
                assert sorted(set(flat(batches + others))) == EVERY
        assert stages.get("train0", 0) != stages.get("train1")
