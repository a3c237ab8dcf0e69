"""A Lightning data module for pipelines and datasets."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import Dataset, IterableDataset

from torchdali._engine.epochs import LastBatchPolicy
from torchdali._engine.pipeline import Pipeline
from torchdali._engine.saving.states import is_distributed
from torchdali._engine.trainers import lightning_sets_up_data
from torchdali._runtime.errors import ArgumentError
from torchdali._runtime.workspace import CPU
from torchdali._torch.lightning.factories import seed_after_resharding
from torchdali._torch.lightning.pipelines import PipelineLoader
from torchdali._torch.lightning.shards import EpochSampler, ExactShard, Share
from torchdali._torch.loader.loader import DataLoader
from torchdali._torch.transforms.mixing import mixes_samples

__all__ = ["DALIDataModule", "LastBatchPolicy"]

_Source = Callable[..., Pipeline] | Dataset[Any]
_STAGES = ("train", "val", "test", "predict")


def _bases() -> list[type]:
    """Lightning comes under two names, and a trainer only accepts classes from its own."""
    bases = []
    for name in sorted(
        ("lightning.pytorch", "pytorch_lightning"), key=lambda n: n not in sys.modules
    ):
        with contextlib.suppress(ImportError):
            bases.append(importlib.import_module(name).LightningDataModule)
    if not bases:
        raise ModuleNotFoundError(
            "torchdali.plugin.lightning needs Lightning: pip install lightning"
        )
    return bases


class _TrainersOwn:
    """A hook as the trainer's package has it. The other's would pass for one of the user's."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._bases, self._name = owner.__bases__, name

    def __get__(self, module: Any, owner: type) -> Any:
        trainers = type(getattr(module, "trainer", None)).__mro__
        packages = {cls.__module__.partition(".")[0] for cls in trainers}
        own = (base for base in self._bases if base.__module__.partition(".")[0] in packages)
        return getattr(next(own, self._bases[0]), self._name).__get__(module, owner)


if TYPE_CHECKING:
    from lightning.pytorch import LightningDataModule as _EitherDataModule
else:

    class _EitherDataModule(*_bases()):
        prepare_data = _TrainersOwn()
        transfer_batch_to_device = _TrainersOwn()
        on_before_batch_transfer = _TrainersOwn()
        on_after_batch_transfer = _TrainersOwn()


class DALIDataModule(_EitherDataModule):
    """Gives each rank its shard, on its device, and resumes from the trainer's checkpoints.

    All ranks take the same number of steps. In validation, testing and prediction every sample is
    seen exactly once. An ``IterableDataset`` has to shard itself.

    Args:
        train, val, test, predict: a dataset, or a function that returns a ``Pipeline``, such as one
            made by ``pipeline_def``. The function gets those of ``batch_size``, ``num_threads``,
            ``device_id``, ``seed``, ``shard_id`` and ``num_shards`` that it takes. The others are
            set on its pipeline and readers.
        batch_size: for each rank. A pipeline may have its own instead.
        num_threads: for each rank; a dataset's ``num_workers``.
        seed: decides the order and what torchdali draws, unless a pipeline has its own; by
            default torch's initial seed.
        output_map: makes a pipeline's batches dicts with these keys, in place of lists.
        last_batch_policy: for training. A dataset keeps its short last batch unless this is DROP.
        train_transform: for the training dataset, in place of the loaders' ``transform``.
        loader_arguments: for the ``DataLoader`` of each dataset. ``shuffle``, which is on by
            default, and ``drop_last`` only apply to training. A pipeline has its own ``on_error``.
    """

    def __init__(
        self,
        train: _Source | None = None,
        val: _Source | None = None,
        test: _Source | None = None,
        predict: _Source | None = None,
        *,
        batch_size: int | None = None,
        num_threads: int | None = None,
        seed: int | None = None,
        output_map: Sequence[str] | None = None,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        train_transform: Callable[..., Any] | None = None,
        **loader_arguments: Any,
    ) -> None:
        super().__init__()
        self.batch_size, self.num_threads, self.seed = batch_size, num_threads, seed
        self.output_map, self.last_batch_policy = output_map, last_batch_policy
        self.train_transform, self._loader_arguments = train_transform, loader_arguments
        # Of the last training, and how often that number has changed.
        self._ranks: int | None = None
        self._reshardings = 0
        self._sources = dict(zip(_STAGES, (train, val, test, predict), strict=True))
        for stage, source in self._sources.items():
            if not (source is None or callable(source) or _is_dataset(source)):
                raise TypeError(
                    f"`{stage}` must be a dataset or a function that returns a Pipeline, so that "
                    f"each rank can make its own, but is a {type(source).__name__}"
                )
            if source is None:  # Lightning then treats the hook as not defined.
                hook = f"{stage}_dataloader"
                if getattr(type(self), hook) is getattr(DALIDataModule, hook):
                    setattr(self, hook, None)
        if sampling := {"sampler", "batch_sampler", "generator"} & set(loader_arguments):
            raise ArgumentError(f"the data module orders the samples itself, so not {sampling}")
        if loader_arguments and not any(map(_is_dataset, self._sources.values())):
            raise ArgumentError(f"{sorted(loader_arguments)} only apply to datasets")
        if train_transform is not None and not _is_dataset(train):
            raise ArgumentError("`train_transform` only applies to a dataset")
        evaluates = any(map(_is_dataset, (val, test, predict)))
        if evaluates and mixes_samples(loader_arguments.get("transform")):
            raise ArgumentError("`transform` would also mix in evaluation; use `train_transform`")

    def train_dataloader(self) -> Any:
        return self._loader("train")

    def val_dataloader(self) -> Any:
        return self._loader("val")

    def test_dataloader(self) -> Any:
        return self._loader("test")

    def predict_dataloader(self) -> Any:
        return self._loader("predict")

    def state_dict(self) -> dict[str, Any]:
        """Lightning saves the position within an epoch itself, from the training loader."""
        return {"seed": self.seed, "ranks": self._ranks, "reshardings": self._reshardings}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seed = state_dict["seed"]
        self._ranks, self._reshardings = state_dict.get("ranks"), state_dict.get("reshardings", 0)

    def _share(self) -> Share:
        sizes = self.batch_size, self.num_threads
        if (trainer := self.trainer) is None:
            gpu = torch.cuda.is_available()
            device = torch.device("cuda", torch.cuda.current_device()) if gpu else CPU
            return Share(0, 1, device, *sizes)
        # Under model parallelism several ranks get the same samples.
        shard = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        return Share(shard["rank"], shard["num_replicas"], trainer.strategy.root_device, *sizes)

    def _loader(self, stage: str) -> Any:
        source: Any = self._sources[stage]
        share, trains = self._share(), stage == "train"
        if self.seed is None:
            own = torch.initial_seed() % 2**62
            self.seed = own if self.trainer is None else self.trainer.strategy.broadcast(own)
        # After a restart at the end of an epoch, current_epoch has not moved on yet.
        trainer: Any = self.trainer if trains else None
        epoch = 0 if trainer is None else trainer.fit_loop.epoch_progress.current.processed
        if _is_dataset(source):
            return self._dataset_loader(source, share, trains, self.seed, epoch)
        policy = self.last_batch_policy if trains else LastBatchPolicy.PARTIAL
        seed = self._training_seed(self.seed, share.ranks) if trains else self.seed
        loader = PipelineLoader(source, share, seed, policy, self.output_map, not trains)
        # The trainer lets all ranks wait for each other after this hook, so none can be missing.
        if trains and is_distributed() and lightning_sets_up_data():
            loader.gather_seeds()
        if loader.has_epochs:  # An external source might never end.
            loader.skip(epoch)
        return loader

    def _training_seed(self, seed: int, ranks: int) -> int:
        self._reshardings += self._ranks not in (None, ranks)
        self._ranks = ranks
        for _ in range(self._reshardings):
            seed = seed_after_resharding(seed)
        return seed

    def _dataset_loader(
        self, dataset: Any, share: Share, trains: bool, seed: int, epoch: int
    ) -> Any:
        if share.batch_size is None:
            raise ArgumentError("a data module with datasets needs a `batch_size`")
        settings = {"num_workers": share.num_threads or 0, "device": share.device}
        settings |= self._loader_arguments
        if trains and self.train_transform is not None:
            settings["transform"] = self.train_transform
        drops = settings.pop("drop_last", self.last_batch_policy == LastBatchPolicy.DROP)
        shuffles = bool(settings.pop("shuffle", True))
        options: dict[str, Any] = {**settings, "drop_last": bool(drops) and trains}
        options["batch_size"] = share.batch_size
        if isinstance(dataset, IterableDataset) or (share.ranks == 1 and not trains):
            return DataLoader(dataset, **options)
        if not trains:
            return ExactShard(dataset, share, share.batch_size, **settings)
        sampler = EpochSampler(dataset, share.ranks, share.rank, shuffles, seed)
        sampler.set_epoch(epoch)
        return DataLoader(dataset, sampler=sampler, generator=sampler.generator, **options)


def _is_dataset(source: Any) -> bool:
    return isinstance(source, Dataset) or hasattr(source, "__getitem__")
