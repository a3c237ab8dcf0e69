"""Measures the error of optical flow on photographs that are moved in known ways.

It compares the presets of `optical_flow` with those of OpenCV's DIS. The error is the distance from
the true vector, in pixels. It is averaged over all pixels of all the frames.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from torchdali import fn

# Frames are cut from the middle of a photograph, so that real content moves in at their edges.
SIZE, MARGIN = (240, 320), 40
# The true flow of each pixel, given where it is from the frame's centre.
Motion = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def shift(places: np.ndarray, rng: np.random.Generator, pixels: float) -> np.ndarray:
    vector = pixels * np.exp(2j * np.pi * rng.random())
    return np.full_like(places, vector)


def rotation(places: np.ndarray, rng: np.random.Generator, degrees: float) -> np.ndarray:
    return places * (np.exp(1j * np.radians(degrees) * rng.choice([-1, 1])) - 1)


def disc(places: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(abs(places) < 60, shift(places, rng, 5), shift(places, rng, 2))


# Each has a motion, and the deviation of the noise that is added to both frames.
CASES: dict[str, tuple[Motion, float]] = {
    "shift by 1.5 px": (partial(shift, pixels=1.5), 0),
    "shift by 8 px": (partial(shift, pixels=8), 0),
    "shift by 24 px": (partial(shift, pixels=24), 0),
    "rotation by 2°": (partial(rotation, degrees=2), 0),
    "rotation by 5°": (partial(rotation, degrees=5), 0),
    "rotation by 2°, noise of 3 levels": (partial(rotation, degrees=2), 3),
    "a disc and its background shift apart": (disc, 0),
}


def pairs(paths: list[Path], motion: Motion, noise: float) -> Iterator[tuple[np.ndarray, ...]]:
    """Two RGB frames, and the flow from the later to the earlier one."""
    rng, (height, width) = np.random.default_rng(0), SIZE
    y, x = np.mgrid[:height, :width]
    for path in paths:
        photo = cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)
        scale = max(np.add(SIZE, 2 * MARGIN) / photo.shape[:2])
        photo = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        flow = motion(x - width / 2 + 1j * (y - height / 2), rng)
        truth = np.dstack([flow.real, flow.imag]).astype(np.float32)
        earlier = np.dstack([x, y]).astype(np.float32) + MARGIN
        frames = [cv2.remap(photo, at, None, cv2.INTER_CUBIC) for at in (earlier, earlier + truth)]
        noisy = np.stack(frames) + rng.normal(0, noise, (2, *SIZE, 3))
        yield noisy.round().clip(0, 255).astype(np.uint8), truth


def ours(frames: np.ndarray, preset: float) -> np.ndarray:
    sequence = torch.from_numpy(frames).to("cuda" if torch.cuda.is_available() else "cpu")
    return fn.optical_flow(sequence, preset=preset, output_grid=1)[0].cpu().numpy()


def dis(frames: np.ndarray, preset: int) -> np.ndarray:
    earlier, later = (cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames)
    return cv2.DISOpticalFlow.create(preset).calc(later, earlier, None)


METHODS = {f"`preset={preset}`": partial(ours, preset=preset) for preset in (0, 0.5, 1)} | {
    "DIS, fast": partial(dis, preset=cv2.DISOPTICAL_FLOW_PRESET_FAST),
    "DIS, medium": partial(dis, preset=cv2.DISOPTICAL_FLOW_PRESET_MEDIUM),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of photographs")
    parser.add_argument("--count", type=int, default=100, help="how many of them to use")
    options = parser.parse_args()
    paths = sorted(options.photos.iterdir())[: options.count]
    print(f"| Motion | {' | '.join(METHODS)} |\n|---|{'--:|' * len(METHODS)}")
    for name, case in CASES.items():
        errors = [
            [np.linalg.norm(method(frames) - truth, axis=-1).mean() for method in METHODS.values()]
            for frames, truth in pairs(paths, *case)
        ]
        cells = " | ".join(f"{error:.2f}" for error in np.mean(errors, axis=0))
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
