"""Says in words what a loader runs where."""

import linecache
from typing import Any

from torch.utils.data import default_collate

from torchdali._kernels import cuda
from torchdali._runtime import profile
from torchdali._runtime.redaction import safe_line
from torchdali._torch.capture.fetch import AN_ARRAY, NO_ROOM, Cause
from torchdali._torch.capture.tally import Tally
from torchdali._torch.capture.template import IN_THE_BATCH
from torchdali._torch.loader.batches import steps_of
from torchdali._torch.loader.fused.source import reads_ahead
from torchdali._torch.loader.fused.tree import SampleTree
from torchdali._torch.loader.graph import Plan
from torchdali._torch.loader.recipe import Recipe
from torchdali._torch.loader.runtime import Runtime
from torchdali._torch.transforms.catalogue import name_of

_MOST_CAUSES = 3


def _table(headline: str, rows: list[tuple[str, str]]) -> str:
    return "\n".join([headline, *(f"  {step + ':':<11}{text}" for step, text in rows if text)])


def _listed(steps: list[Any]) -> str:
    return ", ".join(map(name_of, steps))


def _places(runtime: Runtime, decoding: str) -> tuple[str, str]:
    """Where images are decoded, and where they are transformed. ``decoding`` takes the device."""
    device = runtime.workspace.device
    if cuda.is_available(device):
        return decoding.format(device), f"fused, on {device}"
    obstacle = profile.of(runtime.device).obstacle
    return "with Pillow, on the threads", "fused, on the threads" + f", as {obstacle}" * bool(
        obstacle
    )


def _engine_rows(runtime: Runtime, plans: list[Plan]) -> list[tuple[str, str]]:
    decoding, how = _places(runtime, "JPEGs and PNGs on {}, other formats on the threads")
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


def _advice(cause: Cause) -> str:
    if cause == NO_ROOM:
        return "use fewer workers, a lower prefetch_factor, or a larger /dev/shm"
    if cause.call == IN_THE_BATCH:
        return "turn it into a tensor in the dataset"
    if cause.call == AN_ARRAY:
        return (
            "NumPy's work cannot be recorded, so make the tensor with torchvision's pil_to_tensor "
            "or to_tensor, or give the step a batched version with torchdali.register_batched"
        )
    return (
        "use Pillow's or torchvision's own calls there, move the step to the loader's `transform`, "
        "or give it a batched version with torchdali.register_batched"
    )


def _forced_by(cause: Cause) -> str:
    if not cause.file:
        return cause.call
    place = f"{safe_line(cause.file)}:{cause.line}"
    line = safe_line(linecache.getline(cause.file, cause.line).strip())
    return f"{cause.call or 'the line'} at {place}" + f" (`{line}`)" * bool(line)


def _capture_rows(tally: Tally) -> list[tuple[str, str]]:
    rows = [("off", tally.obstacle)]
    causes = tally.forced.most_common(_MOST_CAUSES)
    for cause, count in causes:
        images = f"{count} images were" if count > 1 else "1 image was"
        rows.append(("forced", f"{images} computed in the dataset, because of {_forced_by(cause)}"))
    rows += [("advice", text) for text in dict.fromkeys(_advice(cause) for cause, _ in causes)]
    if not (tally.captured or causes or tally.obstacle):
        rows += [
            (
                "cause",
                "no tensor in the batches comes from a file that Pillow or torchvision opened",
            ),
            (
                "advice",
                "open images with PIL.Image.open or torchvision.io, in __getitem__ or __iter__",
            ),
        ]
    return rows


def require_captured(batch: Tally, so_far: Tally) -> None:
    """A batch may lack images because its files were bad, unless all batches have lacked them."""
    if batch.has_decoded or batch.obstacle or not so_far.captured:
        missed = f"{batch.samples - batch.captured} of a batch's {batch.samples} samples"
        raise RuntimeError(
            _table(f"`require_fast`: {missed} were not captured.", _capture_rows(batch))
        )


def describe_workers(loader: Any, runtime: Runtime, reason: str) -> str:
    where = f"{loader.num_workers} worker processes" if loader.num_workers else "this process"
    steps, tally = steps_of(loader.transform), runtime.tally
    rows = [("samples", f"made by the dataset, in {where}")]
    if runtime.has_decoded:
        rows += _engine_rows(runtime, [Plan(Recipe([[]], steps, channels=3), 0)])
        return _table(f"torch's DataLoader runs the dataset, because {reason}.", rows)
    if not loader.capture:
        rows.append(("captured", "nothing, because `capture` is false"))
    elif not tally.samples:
        rows.append(("captured", "not known yet; ask again after the first batch"))
    else:
        share = 100 * tally.captured // tally.samples
        rows.append(("captured", f"{share}% ({tally.captured} of {tally.samples} samples)"))
    if tally.captured:
        decoding, how = _places(runtime, "JPEGs on {}")
        others = ", ".join(f"{count} {name}" for name, count in tally.formats.items())
        rows += [
            (
                "decode",
                decoding + f"; the dataset decoded other files itself ({others})" * bool(others),
            ),
            ("replay", f"what the dataset did to its images: {how}"),
        ]
    rows += _capture_rows(tally) if tally.samples else []
    rows += [("move", f"to {runtime.device}")]
    rows += [("batch", f"{_listed(steps)}: on {runtime.device}" * bool(steps))]
    if tally.captured:
        return _table(f"The dataset is captured. It is not fused, because {reason}.", rows)
    if loader.capture and tally.samples:
        reason = f"nothing was captured. It is not fused, because {reason}"
    return _table(f"torch's DataLoader runs the dataset, because {reason}.", rows)
