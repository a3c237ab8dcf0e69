"""Rotations, affine and perspective transforms.

Matrices map an output's (x, y, 1) to the source, and have one row of eight numbers per sample.
Pillow measures from the image's corner, and torchvision's affine grid from its centre.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional

from torchdali._image.effects import effects
from torchdali._image.view import ImageView
from torchdali._torch.transforms.catalogue import draws, is_v1
from torchdali._torch.transforms.coordinates import CoordinateMap, MapKind
from torchdali._torch.transforms.spec import fill_for, fill_values, interpolation_of
from torchdali._torch.transforms.trace import Edit, NotBatchable, Trace

_FIXED_POINT_LIMIT = 32768
_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


@dataclass
class _Warp(Edit):
    interpolation: InterpolationMode
    fill: Any

    moves_annotations: ClassVar[bool] = True
    kind: ClassVar[effects.Kind] = effects.Kind.AFFINE

    @abstractmethod
    def geometry(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The matrices and the output sizes of some images."""

    def settings(self, value: Any) -> dict[str, Any]:
        return {"interpolation": self.interpolation, "fill": fill_for(self.fill, type(value))}

    def extend(self, view: ImageView) -> bool:
        name, fill = self.interpolation.value, fill_values(self.fill, self.spec)
        known = effects.INTERPOLATIONS[: 2 + self.spec.is_pillow]
        if fill is None or name not in known or not effects.is_available(view.dtype, view.device):
            return False
        step = self.start_effect(self.kind)
        jobs, extent = step.jobs, self.extent[step.images]
        matrix, size = self.geometry(step.images)
        if self.spec.is_pillow and name == "nearest" and self.kind == effects.Kind.AFFINE:
            reach = abs(_apply(matrix, _CORNERS * size[:, None, ::-1])).max(axis=(1, 2))
            # Further out, Pillow adds up a rounded step for each pixel, unless it only scales.
            if matrix[reach >= _FIXED_POINT_LIMIT][:, [1, 3]].any():
                return False
        elif not self.spec.is_pillow:
            matrix = matrix.astype(np.float32)
            matrix[:, :6] /= (extent[:, ::-1] / 2).astype(np.float32).repeat(3, axis=1)
            jobs["fades"] = fill_for(self.fill, self.spec.kind) is not None
        jobs["matrix"], jobs["interpolation"] = matrix, known.index(name)
        jobs["fill"][:, : len(fill)] = fill
        add_warp(view, step, size)
        return True


def add_warp(view: ImageView, step: effects.Effect, size: np.ndarray) -> None:
    """Add a step whose images get that ``size``."""
    extent, step.jobs["size"] = view.size, size
    if (size == extent[step.images]).all():
        return view.add_effect(step)
    # The warp works in place, on a canvas that holds both its source and its result.
    sizes, corner = extent.copy(), np.zeros_like(extent)
    sizes[step.images] = size
    view.crop(corner, np.maximum(sizes, extent), "constant")
    view.add_effect(step)
    view.crop(corner, sizes)


def _apply(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The affine part of each matrix, on that sample's (x, y) points."""
    rows = matrix[:, :6].reshape(-1, 1, 2, 3)
    return rows[..., 0] * points[..., :1] + rows[..., 1] * points[..., 1:] + rows[..., 2]


def _about(linear: list[np.ndarray], centre: np.ndarray, moved_centre: np.ndarray) -> np.ndarray:
    """Matrices with a given 2x2 part that take ``moved_centre`` back to ``centre``."""
    matrix = np.zeros((len(centre), 8))
    matrix[:, [0, 1, 3, 4]] = np.stack(linear, axis=1)
    matrix[:, [2, 5]] = (
        centre - matrix[:, [0, 3]] * moved_centre[:, :1] - matrix[:, [1, 4]] * moved_centre[:, 1:]
    )
    return matrix


def _centres(centre: Any, extent: np.ndarray, from_corner: bool) -> np.ndarray:
    middle = extent[:, ::-1] / 2
    return (middle if centre is None else middle * 0 + centre) - (0 if from_corner else middle)


def _turned(angle: np.ndarray, shear: np.ndarray) -> list[np.ndarray]:
    """The 2x2 matrices of a rotation times two shears, so their determinant is 1."""
    turn, (slant_x, slant_y) = np.radians(angle), np.radians(shear).T
    first_column = np.stack([np.cos(turn - slant_y), np.sin(turn - slant_y)]) / np.cos(slant_y)
    second_column = np.stack([-np.sin(turn), np.cos(turn)]) - first_column * np.tan(slant_x)
    return [first_column[0], second_column[0], first_column[1], second_column[1]]


def _square(matrix: np.ndarray) -> np.ndarray:
    return np.insert(matrix, 8, 1, axis=1).reshape(-1, 3, 3)


@dataclass
class Affine(_Warp):
    """Angles are in degrees, and pairs are (x, y)."""

    angle: np.ndarray
    shift: np.ndarray
    scale: np.ndarray
    shear: np.ndarray
    centre: Any

    def geometry(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        a, b, c, d = _turned(self.angle[images], self.shear[images])
        extent = self.extent[images]
        centre = _centres(self.centre, extent, self.spec.is_pillow)
        linear = [entry / self.scale[images] for entry in (d, -b, -c, a)]
        return _about(linear, centre, centre + self.shift[images]), extent

    def coordinate_map(self) -> CoordinateMap:
        linear = [entry * self.scale for entry in _turned(self.angle, self.shear)]
        centre = _centres(self.centre, self.extent, from_corner=True)
        matrix = _square(_about(linear, centre + self.shift, centre))
        return CoordinateMap(MapKind.AFFINE, matrix, self.extent)

    def on_sample(self, index: int, value: Any) -> Any:
        drawn = (v[index].tolist() for v in (self.angle, self.shift, self.scale, self.shear))
        return functional.affine(value, *drawn, center=self.centre, **self.settings(value))


def _rotation(
    angle: np.ndarray, extent: np.ndarray, centre: Any, expand: bool, as_pillow: bool
) -> tuple[np.ndarray, np.ndarray]:
    cosine, sine = (f(np.radians(angle % 360)) for f in (np.cos, np.sin))
    if as_pillow:  # Its roundings decide the pixels that fall exactly on others.
        cosine, sine = (np.array([round(v, 15) for v in a.tolist()]) for a in (cosine, sine))
    centres = _centres(centre, extent, as_pillow)
    matrix = _about([cosine, -sine, sine, cosine], centres, centres)
    if as_pillow:
        matrix[:, [2, 5]] = 0
        matrix[:, [2, 5]] = _apply(matrix, -centres[:, None])[:, 0] + centres
    if not expand:
        return matrix, extent
    sides = extent[:, None, ::-1]
    if as_pillow:
        corners = _apply(matrix, _CORNERS * sides)
    else:
        corners = _apply(matrix, (_CORNERS - 0.5) * sides) + sides / 2
        corners = np.trunc(corners * 1e4 + np.copysign(1e-3, corners)) / 1e4
    size = (np.ceil(corners.max(axis=1)) - np.floor(corners.min(axis=1)))[:, ::-1].astype(np.int64)
    if centre is None:
        size = np.where((angle % 180 == 90)[:, None], extent[:, ::-1], size)
    if as_pillow:
        matrix[:, [2, 5]] = _apply(matrix, (extent - size)[:, None, ::-1] / 2)[:, 0]
    return matrix, size


@dataclass
class Rotate(_Warp):
    angle: np.ndarray
    expand: bool = False
    centre: Any = None

    def geometry(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        settings = self.centre, self.expand, self.spec.is_pillow
        return _rotation(self.angle[images], self.extent[images], *settings)

    def coordinate_map(self) -> CoordinateMap | None:
        if self.expand:  # torchvision may give boxes another canvas than their image.
            return None
        centre = _centres(self.centre, self.extent, from_corner=True)
        matrix = _about(_turned(-self.angle, np.zeros_like(centre)), centre, centre)
        return CoordinateMap(MapKind.AFFINE, _square(matrix), self.extent)

    def on_sample(self, index: int, value: Any) -> Any:
        settings = self.settings(value) | {"expand": self.expand, "center": self.centre}
        return functional.rotate(value, float(self.angle[index]), **settings)


@dataclass
class Perspective(_Warp):
    """``corners`` has where the image's corners go, clockwise from the top left, as (x, y)."""

    corners: np.ndarray

    kind: ClassVar[effects.Kind] = effects.Kind.PERSPECTIVE

    def geometry(self, images: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        extent, moved = self.extent[images], self.corners[images]
        source = _CORNERS * (extent[:, None, ::-1] - 1.0)
        # Each corner gives one linear equation for each axis.
        system = np.zeros((len(images), 4, 2, 8))
        system[:, :, 0, :2] = system[:, :, 1, 3:5] = moved
        system[:, :, 0, 2] = system[:, :, 1, 5] = 1
        system[..., 6:] = -source[..., None] * moved[:, :, None]
        square, wanted = system.reshape(-1, 8, 8), source.reshape(-1, 8, 1)
        try:
            solution = np.linalg.solve(square, wanted)
        except np.linalg.LinAlgError:  # Three corners of some image are in a line.
            solution = np.linalg.pinv(square) @ wanted
        return solution[..., 0].astype(np.float32).astype(np.float64), extent

    def coordinate_map(self) -> CoordinateMap | None:
        rows = _square(self.geometry(np.arange(len(self.extent)))[0])
        adjugate = np.cross(rows[:, [1, 2, 0]], rows[:, [2, 0, 1]]).transpose(0, 2, 1)
        if not (corner := adjugate[:, 2:, 2:]).all():
            return None
        return CoordinateMap(MapKind.PROJECTIVE, adjugate / corner, self.extent)

    def on_sample(self, index: int, value: Any) -> Any:
        matrix = self.geometry(np.array([index]))[0][0].tolist()
        return functional.perspective(
            value, None, None, coefficients=matrix, **self.settings(value)
        )


def _centre_of(transform: Any) -> list[float] | None:
    return None if transform.center is None else [float(value) for value in transform.center]


@draws("RandomRotation")
def _random_rotation(transform: Any, trace: Trace) -> None:
    angle, centre, size = trace.between(transform.degrees), _centre_of(transform), None
    if transform.expand and is_v1(transform) and not trace.spec.is_pillow:
        raise NotBatchable("v1 sizes an expanded tensor in its own way")
    if transform.expand:
        size = _rotation(angle, trace.size, centre, True, trace.spec.is_pillow)[1]
    edit = Rotate(interpolation_of(transform), transform.fill, angle, transform.expand, centre)
    trace.add(edit, size)


@draws("RandomAffine")
def _random_affine(transform: Any, trace: Trace) -> None:
    angle, scale = trace.between(transform.degrees), trace.between(transform.scale or (1, 1))
    reach = trace.size[:, ::-1] * np.array(transform.translate or 0, np.float64)
    shift = np.rint((2 * trace.uniform(2) - 1) * reach)
    slants = [*(transform.shear or ()), 0, 0, 0, 0]
    shear = np.stack([trace.between(slants[:2]), trace.between(slants[2:4])], axis=1)
    drawn = angle, shift, scale, shear
    trace.add(Affine(interpolation_of(transform), transform.fill, *drawn, _centre_of(transform)))


@draws("RandomPerspective")
def _random_perspective(transform: Any, trace: Trace) -> None:
    sides = trace.size[:, ::-1]
    limits = (transform.distortion_scale * (sides // 2)).astype(np.int64) + 1
    inwards = trace.below(np.tile(limits, 4)).reshape(-1, 4, 2)
    corners = np.where(_CORNERS, sides[:, None] - 1 - inwards, inwards)
    with trace.with_chance(transform.p):
        trace.add(Perspective(interpolation_of(transform), transform.fill, corners))
