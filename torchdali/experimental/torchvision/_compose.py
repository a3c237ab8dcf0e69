"""Runs a list of steps."""

from collections.abc import Sequence
from typing import Any

import PIL.Image
import torch

from torchdali import transforms
from torchdali._engine.pipeline import Pipeline
from torchdali.experimental.torchvision._images import as_pillow, placed
from torchdali.experimental.torchvision._steps import Step, chain, checked, seeded


class Compose:
    """Applies steps to a Pillow image, a CHW tensor or an NCHW batch. Neighbouring ones are fused.

    The result has the input's type, unless there is a step such as ``PILToTensor``. Each sample
    gets its own random draws.

    Args:
        batch_size, num_threads: have no effect.
        dali_pipeline_kwargs: those of a ``Pipeline``. Only ``seed`` and ``device_id`` have an
            effect. Without a seed, the random numbers come from torch's generator.
    """

    def __init__(
        self,
        op_list: Sequence[Step],
        batch_size: int = 16,
        num_threads: int | None = None,
        **dali_pipeline_kwargs: Any,
    ) -> None:
        self.op_list = steps = checked(op_list)
        settings = Pipeline(batch_size, num_threads, **dali_pipeline_kwargs)
        self._transform = seeded(chain(steps), settings.seed)
        self._device = next((step.device for step in steps if str(step.device) != "cpu"), "cpu")
        if self._device == "gpu" and settings.device_id is not None:
            self._device = f"gpu:{settings.device_id}"
        choices = [step.gives_pillow for step in steps if step.gives_pillow is not None]
        self._gives_pillow = choices[-1] if choices else None

    def __call__(self, data_input: Any) -> Any:
        result = self._transform(placed(data_input, self._device))
        if isinstance(result, list):
            raise RuntimeError("the images of the batch have come to differ in size")
        gives_pillow = self._gives_pillow
        if gives_pillow is None:
            gives_pillow = isinstance(data_input, PIL.Image.Image)
        if isinstance(result, PIL.Image.Image):
            return result if gives_pillow else transforms.functional.pil_to_tensor(result)
        if not gives_pillow:
            return result.as_subclass(torch.Tensor)
        images = [*map(as_pillow, result if result.ndim == 4 else [result])]
        return images if images[1:] else images[0]
