"""Images with work pending. Operators add their steps, and one kernel does them all."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

from torchdali._graph.call import Call
from torchdali._graph.operator import Operator
from torchdali._image.effects import effects
from torchdali._image.sampler import sampling
from torchdali._image.sampler.sampling_plan import (
    Normalisation,
    Raster,
    Resampling,
    Sampling,
    column,
    spatial_axes,
)
from torchdali._image.source import Fetch, SharedSource, Window, raster_of, swap_pairs
from torchdali._runtime.batch import Batch, volumes
from torchdali._runtime.concurrency.shared import Shared
from torchdali._runtime.deferred import Allocate, Deferred, Waves
from torchdali._runtime.errors import require
from torchdali._runtime.strings import StringTable
from torchdali._runtime.workspace import Workspace


class ImageView(Deferred, Shared):
    """A source of pixels and a plan for them. Its methods change it.

    Only the pixels that the final plan depends on are fetched, which for a decoder means decoded.
    A step that does not fit the plan makes the plan so far the source of a new one.

    Attributes:
        passes: if it is set, ``prepare`` adds the back end of each pass of the sampler to it.
    """

    def __init__(
        self,
        fetch: Fetch,
        size: np.ndarray,
        frames: np.ndarray,
        channels: np.ndarray,
        layout: str,
        dtype: torch.dtype,
        device: torch.device,
        workspace: Workspace,
        sources: StringTable | None,
    ) -> None:
        self._fetch, self._source_size, self.workspace = fetch, size, workspace
        self._window, self._converted = Window(), False
        self._shared: SharedSource | None = None
        self._same_as: Deferred | None = None
        self._restarted: ImageView | None = None
        self.passes: list[str] | None = None
        self._effects: list[effects.Effect] = []
        self._earlier: Deferred | None = None
        self.device, self.sources = device, sources
        first, direction = np.zeros_like(size), np.ones_like(size)
        self._plan = Sampling(
            size, first, direction, size, frames, channels, channels, layout, dtype
        )

    @classmethod
    def of(cls, batch: Batch | Deferred, layout: str, workspace: Workspace) -> ImageView:
        letters = set(layout)
        if len(letters) < len(layout) or not {"H", "W"} <= letters <= set("FDHWC"):
            raise ValueError(
                "expected images with a layout made of H, W and any of F, D and C, but got "
                + (f"the layout {layout!r}" if layout else f"{batch.ndim}-D samples")
            )
        shapes = batch.shapes
        view = cls(
            lambda start, size, waves: raster_of(batch, layout, start, waves),
            shapes[:, spatial_axes(layout)],
            column(shapes, layout, "F", 1),
            column(shapes, layout, "C", 1),
            layout,
            batch.dtype,
            batch.device,
            workspace,
            batch.sources,
        )
        if isinstance(batch, Deferred):
            view._earlier = batch
        return view

    def copy(self) -> ImageView:
        view = copy.copy(self)
        view._plan, view._effects, view.result = copy.copy(self._plan), [*self._effects], None
        view._same_as = view.passes = None
        return view

    def share(self) -> tuple[ImageView, SharedSource]:
        """A view whose copies all get their pixels from one fetch. This one must only crop."""
        view = self.copy()
        view._shared = SharedSource(self, self._fetch_window)
        view._earlier = view._same_as = self
        view._make_window_the_source()
        view._window = Window()
        return view, view._shared

    def _fetch_window(self, start: np.ndarray, size: np.ndarray, waves: int) -> Raster:
        return self._fetch(self._plan.first + start, size, waves)

    def __len__(self) -> int:
        return len(self.size)

    @property
    def shapes(self) -> np.ndarray:  # type: ignore[override]
        return self._plan.shapes

    @property
    def size(self) -> np.ndarray:
        """The (depth,) height and width of each image."""
        return self._plan.size

    @property
    def frames(self) -> np.ndarray:
        return self._plan.frames

    @property
    def channels(self) -> np.ndarray:
        return self._plan.target_channels

    @property
    def layout(self) -> str:  # type: ignore[override]
        return self._plan.layout

    @property
    def dtype(self) -> torch.dtype:  # type: ignore[override]
        return self._plan.dtype

    @property
    def ends_in_table(self) -> bool:
        """Whether the last step looks values up from bytes."""
        return self._plan.table is not None and not self._effects

    def _own_bytes(self) -> np.ndarray:
        plan = self._plan
        pixels = np.maximum(volumes(self._source_size), volumes(plan.size) * plan.dtype.itemsize)
        return pixels * plan.frames * plan.channels

    @property
    def nbytes(self) -> int:
        staged = max((4 * int(step.staged_values.sum()) for step in self._effects), default=0)
        earlier = 0 if self._earlier is None else self._earlier.nbytes
        return max(int(self._own_bytes().sum()), staged, earlier)

    @property
    def sample_bytes(self) -> np.ndarray:
        own = self._own_bytes()
        return own if self._earlier is None else np.maximum(own, self._earlier.sample_bytes)

    def compute(self) -> Batch:
        if self._same_as is not None:
            self.result = self._same_as.compute()
        return super().compute()

    def prepare(self, waves: int, allocate: Allocate) -> Waves:
        start, size = self._plan.footprint(self._source_size)
        plan, window, workspace, device = self._plan, self._window, self.workspace, self.device
        passes, self.passes = self.passes, None  # Each branch of a conditional may prepare it.
        if self._restarted is not None:
            self._restarted.passes = passes

        def sample_from(raster: Raster) -> Waves:
            raster = window.seen(raster, size)
            if passes is not None:
                passes.append(sampling.choose_path(raster, size, plan))
            sample = sampling.prepare(raster, start, size, plan, waves, allocate, workspace)
            return sample if raster.device == device else lambda wave: sample(wave).to(device)

        if self._shared is None:
            sample = sample_from(self._fetch(*window.in_source(start, size), waves))
        else:
            sample = self._shared.request(*window.in_source(start, size), waves, sample_from)
        if not self._effects:
            return sample
        finish = effects.prepare(self._effects, plan, waves, self.device, workspace)

        def compute(wave: int) -> Batch:
            batch = sample(wave)
            finish(wave, batch.data)
            return batch

        return compute

    def require_pixels(self, size: np.ndarray, reason: str) -> None:
        """Refuse an empty image from which values for an image of ``size`` would have to come."""
        if not self.size.all():
            has_values = size.all(axis=1) & (self.channels > 0) & (self.frames > 0)
            require(self.size.all(axis=1) | ~has_values, lambda i: reason)

    def _restart(self) -> None:
        so_far = self.copy()
        vars(self).update(vars(ImageView.of(so_far, self.layout, self.workspace)))
        self._restarted = so_far

    def settle(self) -> None:
        """Make the plan fit for any conversion: without one, or fill values, which come last."""
        if self._plan.resamples_with_tables:
            self._restart()
        self._drop_last_steps()

    def _drop_last_steps(self) -> None:
        if self._converted or self._effects or self._plan.border != "none":
            self._restart()

    def _make_window_the_source(self) -> None:
        plan = self._plan
        if plan.resampling is not None:
            return self._restart()
        first, backwards = plan.first, plan.direction < 0
        if self._source_size is not plan.size or backwards.any():
            self._window = self._window.narrowed(first, backwards)
            self._source_size = plan.extent = plan.size
            plan.first, plan.direction = np.zeros_like(first), np.ones_like(first)

    def crop(
        self,
        start: np.ndarray,
        size: np.ndarray,
        border: str = "none",
        fill: tuple[float, ...] | np.ndarray = (0.0,),
    ) -> None:
        """Keep a window. It may reach outside the image only if there is a ``border``.

        An array for ``fill`` has a row of bytes for each image, and needs ``has_kernels``.
        """
        if self._effects:
            self._restart()
        if border != "none":
            self._drop_last_steps()
            if (self._plan.size != self._plan.extent).any():
                self._make_window_the_source()
            self._plan.border = border
            if isinstance(fill, np.ndarray):
                self._plan.colours = fill
            else:
                self._plan.fill = fill
        plan = self._plan
        plan.first, plan.size = plan.first + plan.direction * start, size

    def crop_frames(self, first: np.ndarray, count: np.ndarray) -> None:
        """Keep a run of the frames of each sequence. It must lie within the sequence."""
        if self._effects:
            self._restart()
        if self._window.first_frame is not None:
            first = first + self._window.first_frame
        self._window, self._plan.frames = replace(self._window, first_frame=first), count

    def flip(self, axes: np.ndarray) -> None:
        """Reverse the axes that are marked true."""
        if self._effects:
            self._restart()
        plan = self._plan
        plan.first = plan.first + axes * plan.direction * (plan.size - 1)
        plan.direction = np.where(axes, -plan.direction, plan.direction)

    def swap_axes(self, images: np.ndarray) -> None:
        """Make the rows of the images that are marked true their columns. They must be 2-D."""
        if self._effects or self._plan.resampling is not None:
            self._restart()
        plan, self._window = self._plan, self._window.with_axes_swapped(images)
        self._source_size = swap_pairs(self._source_size, images)
        for name in ("extent", "first", "direction", "size"):
            setattr(plan, name, swap_pairs(getattr(plan, name), images))

    def resample(self, resampling: Resampling, size: np.ndarray) -> None:
        self.settle()
        self._make_window_the_source()
        plan = self._plan
        plan.resampling, plan.extent, plan.size = resampling, size, size
        plan.dtype = plan.dtype if resampling.quantise else torch.float32

    def convert(
        self,
        dtype: torch.dtype,
        normalisation: Normalisation | None = None,
        layout: str = "",
        channels: np.ndarray | None = None,
    ) -> None:
        """Set the last steps. Call ``settle`` first; a border added since is not normalised."""
        plan = self._plan
        plan.dtype, plan.normalisation, plan.layout = dtype, normalisation, layout or plan.layout
        plan.target_channels = plan.channels if channels is None else channels
        self._converted = True

    def cast_to_float(self, dtype: torch.dtype) -> None:
        if self.dtype != torch.float32 or self._effects or self._plan.needs_kernels:
            self.settle()
        self._plan.dtype, self._converted = dtype, True

    def look_up(self, convert: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """Convert each value alone. The values must be bytes, or the view end in a table.

        Args:
            convert: maps a host tensor that has one row for each channel.
        """
        if not self.ends_in_table and (self._converted or self._effects):
            self._restart()
        plan, table = self._plan, self._plan.table
        if table is None:
            table = torch.arange(256, dtype=torch.uint8, device="cpu")
            table = table.repeat(int(plan.channels.max()), 1)
        plan.table = convert(table).contiguous()
        plan.dtype, self._converted = plan.table.dtype, True

    def transpose(self, layout: str) -> None:
        self._plan.layout = layout

    def spread_first_channel(self, count: int) -> None:
        """Replace the channels by ``count`` copies of the first."""
        self._drop_last_steps()
        self._window, plan = replace(self._window, spreads=True), self._plan
        plan.channels = plan.target_channels = np.full_like(plan.channels, count)

    def change_planes(self, change: Callable[[Batch, int], Batch]) -> None:
        """Go on from what ``change`` makes of the CHW images so far. See ``mapped``."""
        layout, so_far = self.layout, self.copy()
        so_far.transpose("CHW")
        changed = so_far.mapped(change, so_far.shapes, "CHW", self.dtype)
        vars(self).update(vars(ImageView.of(changed, "CHW", self.workspace)))
        self.transpose(layout)

    def add_effect(self, step: effects.Effect) -> None:
        """Change the result in place. Needs ``effects.is_available``."""
        self._effects.append(step)


class ImageOperator(Operator):
    """An operator that only adds steps to a view, and so fuses with its neighbours."""

    inputs: ClassVar[tuple[str, ...]] = ("images",)
    extends_deferred = True
    samplewise = True
    sample_rank: ClassVar[int | None] = 3
    # What samples without a layout are taken to be, by rank.
    default_layouts: ClassVar[dict[int, str]] = {2: "HW", 3: "HWC", 4: "FHWC", 5: "FDHWC"}

    def view(self, call: Call, images: Batch | Deferred) -> ImageView:
        if isinstance(images, ImageView):
            return images.copy()
        layout = images.layout or self.default_layouts.get(images.ndim, "")
        return ImageView.of(images, layout, call.workspace)
