"""Random clips from H.264 files, as for action recognition."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from format_cases import FormatCase

_HEIGHT, _WIDTH, _FRAMES, _CLIP, _DISTINCT = 480, 848, 96, 16, 3
_ENCODING = {"preset": "veryfast", "x264-params": "keyint=30:min-keyint=30:scenecut=0:bframes=3"}


def _pan(path: Path, photograph: Path) -> None:
    import av

    size = _WIDTH + 3 * _FRAMES, _HEIGHT + _FRAMES
    scene = np.asarray(Image.open(photograph).convert("RGB").resize(size))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, options=_ENCODING)
        context = stream.codec_context
        context.height, context.width, context.pix_fmt = _HEIGHT, _WIDTH, "yuv420p"
        for index in range(_FRAMES):
            crop = scene[index : index + _HEIGHT, 3 * index : 3 * index + _WIDTH]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(crop))))
        container.mux(stream.encode())


def write(folder: Path, photographs: list[Path], samples: int) -> None:
    for index in range(max(samples // (_FRAMES // _CLIP), 1)):
        path = folder / f"{index:05}.mp4"
        if index < _DISTINCT:
            _pan(path, photographs[index])
        else:
            shutil.copy(folder / f"{index % _DISTINCT:05}.mp4", path)


def graph(library: Any, folder: Path, gpu: bool, decoding: dict[str, Any]) -> tuple[Any, ...]:
    """DALI decodes H.264 only on a GPU."""
    files = sorted(map(str, folder.iterdir()))
    clips, labels = library.fn.readers.video(
        device="gpu" if gpu else "cpu",
        filenames=files,
        labels=[*range(len(files))],
        sequence_length=_CLIP,
        random_shuffle=True,
        initial_fill=64,  # DALI's buffer holds decoded clips.
        name="reader",
    )
    return library.fn.resize(clips, size=[224, 224]), labels


CASES = {"video": FormatCase(write, graph, batch_size=16, samples=1200)}
