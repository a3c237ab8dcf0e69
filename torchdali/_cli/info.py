"""``torchdali info``: tries each fast path."""

import importlib
import io
import os
import platform
import warnings
from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np
import torch
from PIL import Image

import torchdali
from torchdali._cli.terminal import first_line, say, say_table
from torchdali._graph.eager import shared_workspace
from torchdali._image.decode.jpeg import nvjpeg
from torchdali._ops.video import nvdec
from torchdali._ops.video.cursor import Cursor
from torchdali._ops.video.index import index_video, library
from torchdali._runtime import hardware, profile
from torchdali._runtime.workspace import CPU

_SIDE = 256
# For each extra: its module, the package that has it, and its use.
_EXTRAS = {
    "arrow": ("pyarrow", "pyarrow", "Parquet, Arrow and compressed MDS files"),
    "audio": ("soundfile", "soundfile", "FLAC, OGG and NeMo manifests"),
    "video": ("av", "av", "video"),
    "heif": ("pillow_heif", "pillow-heif", "HEIC images"),
    "imagecodecs": ("imagecodecs", "imagecodecs", "rarer TIFFs, deep AVIF and JPEG 2000"),
    "fits": ("astropy", "astropy", "FITS files"),
    "lz4": ("lz4", "lz4", "decoders.inflate"),
    "remote": ("aiohttp", "aiohttp", "http:// and https:// URLs"),
    "s3": ("s3fs", "s3fs", "s3:// URLs"),
    "lightning": ("lightning", "lightning", "plugin.lightning"),
}


def _picture() -> Image.Image:
    return Image.radial_gradient("L").resize((_SIDE, _SIDE)).convert("RGB")


def _jpeg() -> np.ndarray:
    _picture().save(file := io.BytesIO(), "JPEG")
    return np.frombuffer(file.getvalue(), np.uint8).copy()


def _gpu() -> torch.device:
    if not torch.cuda.is_available():
        built_for = torch.version.cuda
        raise RuntimeError("torch sees no GPU" if built_for else "this torch is built without CUDA")
    return torch.device("cuda", torch.cuda.current_device())


def _require_path(path: str, device: torch.device, work: Callable[[], object], cause: str) -> None:
    paths = shared_workspace(device).paths
    before = paths[path]
    work()
    if paths[path] == before:
        raise RuntimeError(cause)


def _try_helper() -> str:
    resize = partial(torchdali.fn.resize, np.array(_picture()), size=32)
    _require_path("sample.native", CPU, resize, "it did not run")
    return "reads files and resizes on the CPU"


def _try_device() -> str:
    torch.ones(1, device=_gpu()).sum().item()
    found = hardware.describe(_gpu())
    generation = "ROCm" if found.kind == "rocm" else f"sm_{found.architecture}"
    return f"{torch.cuda.get_device_name()} ({generation}), {torch.cuda.device_count()} visible"


def _try_kernels() -> str:
    if obstacle := profile.of(_gpu()).obstacle:
        raise RuntimeError(obstacle)
    decode = partial(torchdali.fn.decoders.image, _jpeg(), device="mixed")
    _require_path("decode.cuda", _gpu(), decode, "they cannot be compiled")
    return "decode JPEGs and run the operators on the GPU"


def _try_nvjpeg() -> str:
    device, file = _gpu(), _jpeg()
    if (decoder := nvjpeg.open_decoder(device)) is None:
        raise RuntimeError("they do not start")
    pixels = torch.empty((_SIDE, _SIDE, 3), dtype=torch.uint8, device=device)
    row = file.ctypes.data, len(file), pixels.data_ptr(), pixels.stride(0)
    files, sizes, targets, pitches = np.array(row, np.int64)[:, None]
    if not decoder.decode(files, sizes, targets, pitches, False, device):
        raise RuntimeError("a JPEG failed to decode")
    return "used only with `nvjpeg_share`"


def _clip() -> bytes:
    av = library()
    codec = "libx264" if "libx264" in av.codecs_available else "libvpx-vp9"
    with av.open(file := io.BytesIO(), "w", format="matroska") as container:
        stream = container.add_stream(codec, 25)
        stream.height, stream.width, stream.pix_fmt = _SIDE, _SIDE, "yuv420p"
        container.mux(stream.encode(av.VideoFrame.from_image(_picture())))
        container.mux(stream.encode())
    return file.getvalue()


def _try_nvdec() -> str:
    device = _gpu()
    if nvdec.forced_route() is False:
        raise RuntimeError("TORCHDALI_NVDEC is 0")
    if (hwaccel := nvdec.accelerator(device)) is None:
        raise RuntimeError("PyAV cannot open it")
    with closing(Cursor(index_video(_clip(), _SIDE**2), hwaccel)) as cursor:
        next(cursor.read([0]))
    return "decodes long stretches of video"


def _version(module: str) -> str:
    return f"{module} {getattr(importlib.import_module(module), '__version__', '')}".strip()


def _row(name: str, attempt: Callable[[], str], advice: str) -> tuple[str, str, str]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            return name, "yes", attempt()
        except Exception as error:
            # The library warns of the cause when it falls back on a slower path.
            causes = [w.message for w in caught if w.category is UserWarning]
            cause = causes[0] if causes and isinstance(causes[0], Warning) else error
            return name, "no", f"{first_line(cause).rstrip('.')}; {advice}"


def info() -> int:
    """Shows versions, and tries each fast path and each optional extra."""
    say(f"torchdali {torchdali.__version__} in {os.path.dirname(torchdali.__file__)}")
    versions = ", ".join(map(_version, ("torch", "numpy", "PIL")))
    say(f"Python {platform.python_version()}, {versions}, CUDA {torch.version.cuda or 'none'}")
    say("")
    rows = [
        _row("C helper", _try_helper, "pip builds it, even without a C compiler"),
        _row("CUDA device", _try_device, "needs an NVIDIA GPU, its driver and torch for CUDA"),
    ]
    for name, attempt, advice in (
        ("NVRTC kernels", _try_kernels, "torch's CUDA wheels for Linux bring NVRTC"),
        ("nvJPEG engines", _try_nvjpeg, "they need nvidia-nvjpeg-cu12 and a GPU like the A100"),
        ("NVDEC", _try_nvdec, "it needs `pip install av` and the driver's libnvcuvid"),
    ):
        has_device = rows[1][1] == "yes"
        lacking = name, "no", f"needs a CUDA device; {advice}"
        rows.append(_row(name, attempt, advice) if has_device else lacking)
    for extra, (module, package, use) in _EXTRAS.items():
        name, state, detail = _row(
            f"extra {extra}", partial(_version, module), f"pip install {package}"
        )
        rows.append((name, state, f"for {use}: {detail}"))
    say_table([("path", "active", ""), *rows], "<<")
    return 0
