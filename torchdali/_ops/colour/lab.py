"""sRGB to 8-bit CIELAB and back, in fixed point, with the results of OpenCV. See lab.cuh."""

import functools

import numpy as np
import torch

_WHITE = np.array([0.950456, 1, 1.088754])
_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
_FORWARD = np.rint(4096 * _TO_XYZ / _WHITE[:, None]).astype(int).tolist()
_BACKWARD = np.rint(4096 * np.linalg.inv(_TO_XYZ) * _WHITE).astype(int).tolist()
_TABLES = np.dtype(
    [
        ("linear", "u2", 256),
        ("root", "u2", 2048),
        ("luminance", "u2", 256),
        ("luminance_root", "u2", 256),
        ("encoded", "u1", 4096),
    ]
)


@functools.cache
def tables() -> np.ndarray:
    """One record of ``LabTables`` in lab.cuh."""
    record = np.zeros(1, _TABLES)
    x = np.arange(256) / 255
    linear = np.where(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4)
    record["linear"] = np.rint(2040 * linear)
    root = (100 * x + 16) / 116
    luminance = np.where(root > 6 / 29, root**3, (root - 4 / 29) * 108 / 841)
    record["luminance"], record["luminance_root"] = np.rint(16384 * np.stack([luminance, root]))
    x = np.arange(2048) / 2040
    root = np.where(x > (6 / 29) ** 3, np.cbrt(x), x * 841 / 108 + 4 / 29)
    root[[49, 628]] += -1e-8, 1e-8  # Two near ties, which single precision rounds the other way.
    record["root"] = np.rint(32768 * root)
    x = np.arange(4096) / 4096
    encoded = np.where(x <= 0.0031308, 12.92 * x, 1.055 * x ** (1 / 2.4) - 0.055)
    record["encoded"] = np.rint(255 * encoded)
    return record


def _look_up(name: str, indices: torch.Tensor) -> torch.Tensor:
    table = torch.from_numpy(tables()[name][0].astype(np.int32)).to(indices.device)
    return table.index_select(0, indices.reshape(-1)).view(indices.shape)


def _mix(row: list[int], planes: list[torch.Tensor], bits: int) -> torch.Tensor:
    total = (planes[0] * row[0]).add_(planes[1], alpha=row[1]).add_(planes[2], alpha=row[2])
    return total.add_(1 << bits - 1) >> bits


def to_lab(image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The L, a and b planes of RGB bytes, as int32."""
    linear = [_look_up("linear", plane.int()) for plane in image.unbind(-1)]
    x, y, z = (_look_up("root", _mix(row, linear, 12)) for row in _FORWARD)
    middle = 257 << 14
    return (296 * y - 1320550) >> 15, (500 * (x - y) + middle) >> 15, (200 * (y - z) + middle) >> 15


def _undo_root(root: torch.Tensor) -> torch.Tensor:
    straight = (root * 108).div(841, rounding_mode="trunc") - 290
    return torch.where(root <= 3390, straight, (root * root >> 14) * root >> 14)


def to_rgb(lightness: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    root = _look_up("luminance_root", lightness)
    x = _undo_root(root + ((a * 268435 + 128) >> 13) - 4194)
    z = _undo_root(root - ((b * 41943 + 16) >> 9) + 10484)
    planes = [x, _look_up("luminance", lightness), z]
    linear = (_mix(row, planes, 14).clamp_(0, 4095) for row in _BACKWARD)
    return torch.stack([_look_up("encoded", plane).to(torch.uint8) for plane in linear], -1)
