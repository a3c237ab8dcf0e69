"""Transforms that convert each value alone. For bytes, torchvision itself fills a table."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from torchdali._image.sampler.sampling import has_kernels
from torchdali._image.view import ImageView
from torchdali._torch.transforms.catalogue import draws, is_v1, with_torchvision
from torchdali._torch.transforms.form import Form, is_annotation, planes_of
from torchdali._torch.transforms.scene import Edit, Scene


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
        key = id(self.transform), self.form, rows.view(torch.uint8).numpy().tobytes()
        if key not in self.memo:
            image = self.form.wrap(rows[:, None].clone())  # Normalize may work in place.
            self.memo[key] = planes_of(self.on_sample(0, image))[:, 0].contiguous()
        return self.memo[key]

    def on_sample(self, index: int, value: Any) -> Any:
        if is_annotation(value) and is_v1(self.transform):
            return value
        return with_torchvision(self.transform, value)

    def ignores(self, annotation: Any) -> bool:
        return self.on_sample(0, annotation) is annotation

    def on_stack(self, images: torch.Tensor) -> torch.Tensor | None:
        if self.form.is_pillow or not self.active.all():
            return None
        return planes_of(self.on_sample(0, self.form.wrap(images)))


def _add(transform: Any, scene: Scene, keeps_values: bool) -> None:
    if (key := (id(transform), scene.form)) not in scene.memo:
        scene.memo[key] = Form.of(with_torchvision(transform, scene.form.specimen()))
    scene.add(Convert(transform, keeps_values, scene.memo), form=scene.memo[key])


@draws("ToImage", "PILToTensor", "ToPureTensor")
def _change_class(transform: Any, scene: Scene) -> None:
    _add(transform, scene, keeps_values=True)


@draws("ToTensor", "ToDtype", "ConvertImageDtype", "Normalize")
def _change_values(transform: Any, scene: Scene) -> None:
    _add(transform, scene, keeps_values=False)
