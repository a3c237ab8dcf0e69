"""Transforms that convert each value alone. For bytes, torchvision itself fills a table."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from torchdali._image.sampler.sampling import has_kernels
from torchdali._image.view import ImageView
from torchdali._torch.transforms.catalogue import draws, is_v1, with_torchvision
from torchdali._torch.transforms.spec import ImageSpec, is_annotation, planes_of
from torchdali._torch.transforms.trace import Edit, Trace


@dataclass
class Convert(Edit):
    transform: Any
    keeps_values: bool
    memo: dict[Any, Any]

    moves_annotations: ClassVar[bool] = True

    def extend(self, view: ImageView) -> bool:
        if self.keeps_values:
            return True
        from_bytes = view.dtype == torch.uint8 and has_kernels(view.dtype, view.device)
        if not (self.active.all() and (from_bytes or view.ends_in_table)):
            return False
        view.look_up(self._convert_table)
        return True

    def _convert_table(self, rows: torch.Tensor) -> torch.Tensor:
        key = id(self.transform), self.spec, rows.view(torch.uint8).numpy().tobytes()
        if key not in self.memo:
            image = self.spec.wrap(rows[:, None].clone())  # Normalize may work in place.
            self.memo[key] = planes_of(self.on_sample(0, image))[:, 0].contiguous()
        return self.memo[key]

    def on_sample(self, index: int, value: Any) -> Any:
        if is_annotation(value) and is_v1(self.transform):
            return value
        return with_torchvision(self.transform, value)

    def ignores(self, annotation: Any) -> bool:
        return self.on_sample(0, annotation) is annotation

    def on_stack(self, images: torch.Tensor) -> torch.Tensor | None:
        if self.spec.is_pillow or not self.active.all():
            return None
        return planes_of(self.on_sample(0, self.spec.wrap(images)))


def _add(transform: Any, trace: Trace, keeps_values: bool) -> None:
    if (key := (id(transform), trace.spec)) not in trace.memo:
        trace.memo[key] = ImageSpec.of(with_torchvision(transform, trace.spec.specimen()))
    trace.add(Convert(transform, keeps_values, trace.memo), spec=trace.memo[key])


@draws("ToImage", "PILToTensor", "ToPureTensor")
def _change_class(transform: Any, trace: Trace) -> None:
    _add(transform, trace, keeps_values=True)


@draws("ToTensor", "ToDtype", "ConvertImageDtype", "Normalize")
def _change_values(transform: Any, trace: Trace) -> None:
    _add(transform, trace, keeps_values=False)
