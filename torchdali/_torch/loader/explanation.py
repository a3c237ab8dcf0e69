"""Says in words what a loader runs where."""

from typing import Any

from torch.utils.data import default_collate

from torchdali._kernels import cuda
from torchdali._torch.loader.batches import steps_of
from torchdali._torch.loader.fused.source import reads_ahead
from torchdali._torch.loader.fused.tree import SampleTree
from torchdali._torch.loader.graph import Plan
from torchdali._torch.loader.recipe import Recipe
from torchdali._torch.loader.runtime import Runtime
from torchdali._torch.transforms.catalogue import name_of


def _table(headline: str, rows: list[tuple[str, str]]) -> str:
    return "\n".join([headline, *(f"  {step + ':':<11}{text}" for step, text in rows if text)])


def _listed(steps: list[Any]) -> str:
    return ", ".join(map(name_of, steps))


def _engine_rows(runtime: Runtime, plans: list[Plan]) -> list[tuple[str, str]]:
    device = runtime.workspace.device
    if cuda.is_available(device):
        decoding, how = f"JPEGs on {device}, other formats on the threads", f"fused, on {device}"
    else:
        decoding, how = "with Pillow, on the threads", "fused, on the threads"
        how = how if device.type == "cpu" else "one image at a time, as NVRTC is missing"
    origins, later = [plan.origin for plan in plans if plan.decodes], plans[0].recipe.remaining
    if len({*origins}) < len(origins):
        decoding += "; once for the images that come from the same file"
    return [
        ("decode", decoding * bool(origins)),
        *(("transform", f"{', '.join(plan.recipe.names())}: {how}") for plan in plans),
        ("batch", f"{_listed(later)}: on {runtime.device}" * bool(later)),
    ]


def describe_fused(loader: Any, runtime: Runtime, tree: SampleTree, plans: list[Plan]) -> str:
    names = ", ".join(dict.fromkeys(type(leaf.dataset).__name__ for leaf in tree.leaves))
    kinds = dict.fromkeys("files" if plan.decodes else "arrays" for plan in plans)
    rows = [("read", f"{' and '.join(kinds)}, on {runtime.threads} threads")]
    rows += _engine_rows(runtime, plans)
    if any(leaf.dataset.target_transform for leaf in tree.leaves):
        rows.insert(1, ("targets", "target_transform runs in this process, for each sample"))
    if loader.collate_fn is not default_collate:
        where = "the CPU, as it fails on the device" if runtime.collates_on_host else runtime.device
        rows.insert(-1, ("collate", f"collate_fn runs in this process, on tensors on {where}"))
    if not reads_ahead(loader):
        rows.append(
            ("sampler", "it is your own, so batches are only made ahead if num_workers > 0")
        )
    if loader.worker_init_fn is not None and loader.num_workers:
        rows.append(("workers", "worker_init_fn only seeds, so it needs no processes"))
    return _table(f"One fused pipeline, because torchdali knows {names} and every transform.", rows)


def describe_workers(loader: Any, runtime: Runtime, reason: str) -> str:
    where = f"{loader.num_workers} worker processes" if loader.num_workers else "this process"
    steps = steps_of(loader.transform)
    rows = [("samples", f"made by the dataset, in {where}"), ("move", f"to {runtime.device}")]
    if runtime.has_decoded:
        rows += _engine_rows(runtime, [Plan(Recipe([[]], steps, channels=3), 0)])
    else:
        rows.append(("decode", f"any torchdali.EncodedImage in a sample, on {runtime.device}"))
        rows.append(("batch", f"{_listed(steps)}: on {runtime.device}" * bool(steps)))
    return _table(f"torch's DataLoader runs the dataset, because {reason}.", rows)
