"""The mappings of a warp, from pixels of the target to points of the source.

Each has a struct of its name in warp_maps.cuh, which rounds in exactly the same way.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch

from torchdali._kernels.random import Random
from torchdali._runtime.batch import Batch

# A tensor for each of x, y and perhaps z. They broadcast to the shape of the target.
Coordinates = list[torch.Tensor]


class Mapping(ABC):
    @abstractmethod
    def describe(self, jobs: np.ndarray) -> np.ndarray | None:
        """Write its part of each frame's job. Returns the kernel's table, if it needs one."""

    @abstractmethod
    def points(self, index: int, pixels: Coordinates, is_nearest: bool) -> Coordinates:
        """For the pixel numbers of one frame. In the result, pixel i reaches from i to i + 1."""


@dataclass
class _Matrices(Mapping):
    """``matrices`` is float32: an array or, only for the kernel, a batch on its device."""

    matrices: np.ndarray | Batch

    def describe(self, jobs: np.ndarray) -> None:
        if isinstance(self.matrices, Batch):
            jobs["inputs"][:, 0] = self.matrices.addresses
        else:
            _, rows, columns = self.matrices.shape
            jobs["parameters"][:, : rows * columns] = self.matrices.reshape(-1, rows * columns)

    def products(self, index: int, coordinates: Coordinates) -> Coordinates:
        assert isinstance(self.matrices, np.ndarray)
        results = []
        for *factors, total in self.matrices[index].tolist():
            for factor, values in zip(factors[::-1], coordinates[::-1], strict=True):
                total = values * factor + total
            results.append(total)
        return results


class Affine(_Matrices):
    def points(self, index: int, pixels: Coordinates, is_nearest: bool) -> Coordinates:
        return self.products(index, [numbers + 0.5 for numbers in pixels])


@dataclass
class Perspective(_Matrices):
    """
    Attributes:
        origin: the coordinate of the first pixel's centre.
        steps: for each frame, to how many places per pixel the points are rounded; 0 for any.
    """

    origin: float
    steps: np.ndarray

    def describe(self, jobs: np.ndarray) -> None:
        super().describe(jobs)
        jobs["parameters"][:, 9], jobs["parameters"][:, 10] = self.origin, self.steps

    def points(self, index: int, pixels: Coordinates, is_nearest: bool) -> Coordinates:
        x, y, weight = self.products(index, [numbers + self.origin for numbers in pixels])
        scale = weight.reciprocal_()
        points = [at.mul_(scale).sub_(self.origin) for at in (x, y)]
        if steps := float(self.steps[index]):
            points = [at.mul_(steps).round_().div_(steps) for at in points]
        return [at.add_(0.5) for at in points]


class Lookup(Mapping):
    """Maps of float32, in which whole numbers are corners of pixels or else their centres."""

    def __init__(self, xs: Batch, ys: Batch, is_centred: bool) -> None:
        self.maps = [(batch, batch.offsets) for batch in (xs, ys)]
        self.is_centred = is_centred

    def describe(self, jobs: np.ndarray) -> None:
        for axis, (batch, _) in enumerate(self.maps):
            jobs["inputs"][:, axis] = batch.addresses
        jobs["parameters"][:, 0] = self.is_centred

    def points(self, index: int, pixels: Coordinates, is_nearest: bool) -> Coordinates:
        width, height = (numbers.numel() for numbers in pixels)
        points = [
            batch.data[offsets[index] :][: height * width].view(height, width)
            for batch, offsets in self.maps
        ]
        if not self.is_centred:
            return points
        return [(at.round() if is_nearest else at) + 0.5 for at in points]


@dataclass
class Waves(Mapping):
    """``shifts`` is a float32 pair for each i: how far row i moves in x, and column i in y."""

    shifts: np.ndarray

    def describe(self, jobs: np.ndarray) -> np.ndarray:
        return self.shifts

    def points(self, index: int, pixels: Coordinates, is_nearest: bool) -> Coordinates:
        (x, y), shifts = pixels, torch.tensor(self.shifts, device=pixels[0].device)
        return [x + shifts[: y.numel(), :1], y + shifts[: x.numel(), 1]]


@dataclass
class Sphere(Mapping):
    """``circles`` has the x and y of a centre and a radius for each frame."""

    circles: np.ndarray

    def describe(self, jobs: np.ndarray) -> None:
        jobs["parameters"][:, :3] = self.circles

    def points(self, index: int, pixels: Coordinates, is_nearest: bool) -> Coordinates:
        # Tensors, because CUDA would multiply by the reciprocal of a Python number.
        centre_x, centre_y, radius = pixels[0].new_tensor(self.circles[index])
        u, v = pixels[0] + 0.5 - centre_x, pixels[1] + 0.5 - centre_y
        # Torch's vectorised root of a float32 can be a bit off.
        scale = (u * u + v * v).double().sqrt_().float().div_(radius)
        return [centre_x + u * scale, centre_y + v * scale]


@dataclass
class Jitter(Mapping):
    """Shifts by one of ``span`` whole numbers around 0, with two 32-bit ``keys`` a frame."""

    keys: np.ndarray
    span: int

    def describe(self, jobs: np.ndarray) -> None:
        jobs["inputs"], jobs["parameters"][:, 0] = self.keys, self.span

    def points(self, index: int, pixels: Coordinates, is_nearest: bool) -> Coordinates:
        x, y = pixels
        bits = Random(self.keys[index].tolist(), y.int() * x.numel() + x.int()).bits().long()
        halves = bits & 0xFFFF, bits >> 16 & 0xFFFF
        shifts = [(half * self.span >> 16) - self.span // 2 for half in halves]
        return [numbers + 0.5 + shift for numbers, shift in zip(pixels, shifts, strict=True)]
