"""Changes torch's class in place, so it does not matter who has imported it, or when.

A call of the class gives our loader. A subclass keeps its own class and attributes, which could
clash with ours, and only its iterator comes from a loader of ours.
"""

import functools
import sys
from typing import Any

from torch.utils.data import DataLoader

from torchdali._torch.loader.swap import loader as swapped
from torchdali._torch.versions import HAS_IN_ORDER

_SETTINGS = (
    *("dataset", "batch_size", "sampler", "batch_sampler", "num_workers", "collate_fn"),
    *("pin_memory", "drop_last", "timeout", "worker_init_fn", "multiprocessing_context"),
    *("generator", "prefetch_factor", "persistent_workers", "pin_memory_device"),
    *["in_order"] * HAS_IN_ORDER,
    *("_dataset_kind", "_IterableDataset_len_called"),
)
# A subclass that changes one of these, as torchdata's does, needs torch's own iterator.
_INTERNALS = "_get_iterator", "_index_sampler", "_auto_collation"
_torchs_iter = DataLoader.__iter__


def _stays_torchs() -> bool:
    """torchdali runs datasets in loaders of torch's own."""
    caller = sys._getframe(2).f_globals.get("__name__", "")
    return caller.startswith("torchdali.") or swapped.is_inside_a_dataset()


@functools.wraps(DataLoader.__init__)
def _new(cls: type, /, *args: Any, **settings: Any) -> Any:
    # `pickle` and `copy` give no arguments, and then put in the attributes of torch's class.
    swaps = cls is DataLoader and (args or settings) and not _stays_torchs()
    return object.__new__(swapped.SwappedDataLoader if swaps else cls)


def _stand_in(loader: Any) -> swapped.SwappedDataLoader:
    if (ours := vars(loader).get("_torchdali")) is None:
        ours = vars(loader)["_torchdali"] = swapped.SwappedDataLoader(loader.dataset)
    for name in _SETTINGS:  # torch's `__setattr__` refuses some of them.
        object.__setattr__(ours, name, getattr(loader, name))
    return ours


def _iter(loader: Any) -> Any:
    kind = type(loader)
    if _stays_torchs() or any(getattr(kind, n) is not getattr(DataLoader, n) for n in _INTERNALS):
        return _torchs_iter(loader)
    return iter(_stand_in(loader))


def _explain(loader: Any) -> str:
    return _stand_in(loader).explain()


def swap_dataloader(
    *, on_device: bool = False, require_fast: bool = False, explain: bool = False
) -> None:
    """Make torch's ``DataLoader`` give torchdali's loaders from now on, also inside libraries.

    Batches come on the host, as torch gives them. After its first batch, each loader says on
    stderr which route it takes.

    Args:
        on_device: leave the batches on the GPU, which saves two copies.
        require_fast: raise an error if a loader's images do not take the fast path.
        explain: print all of each loader's ``explain()``, and not only its first line.
    """
    swapped.options = swapped.Options(on_device, require_fast, explain)
    for name, method in ("__new__", staticmethod(_new)), ("__iter__", _iter), ("explain", _explain):
        setattr(DataLoader, name, method)
